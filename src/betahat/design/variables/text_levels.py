"""Guards for text columns: numbers that were read as text, and levels that nearly match."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter

import polars as pl

from betahat.design.variables.factors import Factor
from betahat.design.variables.near_matches import vet_spelling
from betahat.design.variables.specification import factor_operand
from betahat.errors import DataError, listing
from betahat.formula.syntax import Expr, Name, quote, unwrap
from betahat.sources.batch import Batch, as_series
from betahat.sources.files.options import setting
from betahat.sources.files.values import numerals
from betahat.sources.source import Source

_BATCH_ROWS = 1 << 17
# Scales and codes seldom have more numbered levels than a year has months.
_FEW_LEVELS = 12
_RARE_SHARE = 0.05
_MOST_VETTED = 20_000
_STARTS_AS_NUMBER = re.compile(r"[-+(\u2212$€£¥\s]*[.,]?\d")
_OPEN_CLASS = re.compile(
    r"[<>≤≥]=? ?\d+|\d+ ?(?:\+|(?:or|and|&) \w+|(?:[-\u2013]|to) ?\d+)"
    r"|(?:under|over|up to|(?:less|more|fewer) than) \d+",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"\s*[-\u2013\u2014_*/]+\s*")
_WITH_UNIT = re.compile(r"[-+]?[\d.,]*\d ?([^\W\d_][^\s\d]*[23]?|°\w?)")


@dataclass(frozen=True)
class _Census:
    """How many of a text column's values are numbers, under one decimal mark, and how many not."""

    numbers: int
    strays: int
    first_stray: tuple[int, str] | None
    """A row and its value."""

    def __add__(self, other: "_Census") -> "_Census":
        first = self.first_stray or other.first_stray
        return _Census(self.numbers + other.numbers, self.strays + other.strays, first)


def _count(batch: Batch) -> tuple[_Census, ...]:
    """A census for each decimal mark. Blanks and markers for missing count as neither kind."""
    (text,) = (as_series(values).cast(pl.String) for values in batch.columns.values())
    bare = text.str.strip_chars()
    present = (bare != "") & ~numerals.is_marker(bare)
    counts = []
    for values in numerals.readings(bare):
        rows = (present & values.is_null()).arg_true()
        first = (batch.start + rows[0], text[rows[0]]) if len(rows) else None
        counts.append(_Census(int((present & values.is_not_null()).sum()), len(rows), first))
    return tuple(counts)


def _census(source: Source, name: str) -> _Census:
    return min(source.reduce([name], _count, _BATCH_ROWS), key=attrgetter("strays"))


def _reader_remedies(source: Source, value: str) -> str:
    if not source.paths:
        return ""
    return (
        f" If it means missing, set {setting('missing', value[:80])}; if it starts a note or "
        "another table, set last_row (--last-row) to the line above."
    )


def not_numeric(source: Source, name: str) -> DataError:
    """The error for a text column where numbers are needed, with its first offending value."""
    found = _census(source, name).first_stray
    if found is None:
        return DataError(
            f"Column {name!r} holds numbers stored as text. Convert it to numbers"
            + (", all written in one way." if source.paths else ". Categories count as text.")
        )
    row, value = found
    return DataError(
        f"Column {name!r} must hold numbers, but has {value!r:.80} in {source.locate(row)}. "
        f"Correct the value if it is a slip.{_reader_remedies(source, value)} A column of "
        "categories can be a plain term, or the response of a logistic model."
    )


def _is_classes(levels: Sequence[str]) -> bool:
    """Whether levels are a few counts and classes of counts, as 0, 1, 2 and 3+ are."""
    classes = [level for level in levels if not level.isdecimal()]
    return (
        0 < len(classes) <= len(levels) <= 2 * _FEW_LEVELS
        and any(map(_OPEN_CLASS.fullmatch, classes))
        and all(
            _OPEN_CLASS.fullmatch(level) or level.lower() in numerals.MISSING_MARKERS
            for level in classes
        )
    )


def _refuse_numbers(source: Source, name: str, levels: Sequence[str]) -> None:
    """Refuse a plain term whose distinct values are those of a measurement, not of categories."""
    as_factor = f"If the values are categories, write factor({quote(name)})."
    distinct = Batch({name: pl.Series(levels, dtype=pl.String)}, 0, len(levels))
    seen = min(_count(distinct), key=attrgetter("strays"))
    units = {match and match[1] for match in map(_WITH_UNIT.fullmatch, levels)}
    if not seen.numbers and len(levels) > _FEW_LEVELS and len(units) == 1 and all(units):
        raise DataError(
            f"Column {name!r} has the unit {units.pop()!r} beside its numbers, as in "
            f"{levels[0]!r}, which makes them text. Move the unit to the name. {as_factor}"
        )
    if seen.numbers < max(seen.strays, 2) or _is_classes(levels):
        return
    # Decimals and markers for missing are not usual among codes.
    unlike_codes = sum(not level.isdecimal() for level in levels) - seen.strays
    is_varied = seen.numbers > max(2 * seen.strays, 2 if unlike_codes > 2 else _FEW_LEVELS)
    has_placeholder = any(_PLACEHOLDER.fullmatch(level) for level in levels)
    census = _census(source, name) if seen.strays or is_varied else seen
    is_rare = census.strays <= max(1, _RARE_SHARE * census.numbers) < census.numbers
    if census.first_stray and (is_rare or is_varied or has_placeholder):
        row, value = census.first_stray
        more = f", and {census.strays - 1:,} more such values" if census.strays > 1 else ""
        raise DataError(
            f"Column {name!r} holds numbers, but has {value!r:.80} in {source.locate(row)}{more}. "
            f"Replace it if it is a slip or stands for a number.{_reader_remedies(source, value)} "
            + as_factor
        )
    if unlike_codes and not census.strays and seen.numbers > _FEW_LEVELS:
        raise DataError(f"{not_numeric(source, name)} {as_factor}")


def _levels_like_numbers(batch: Batch) -> list[str]:
    """The distinct values of a lone column, unless it plainly holds words."""
    (text,) = map(as_series, batch.columns.values())
    if text.dtype != pl.String:
        return []
    opening = text.head(8).to_list()
    if any(opening) and not any(value and _STARTS_AS_NUMBER.match(value) for value in opening):
        return []
    return [value for value in dict.fromkeys(text.to_list()) if value is not None]


@contextmanager
def vetting_numbers(source: Source, variables: Sequence[Expr], first: bool) -> Iterator[None]:
    """Vet plain text terms by their first rows, before many numbers can pass for identifiers.

    That takes a pass. So unless it must come `first`, a term that starts with only digits, as
    postcodes do, is vetted only if learning its levels fails. Otherwise `vet_levels` sees them all.
    """
    waiting = []
    for term in map(unwrap, variables):
        if isinstance(term, Name) and source.kind(term.name) == "text":
            levels = source.on_head([term.name], _levels_like_numbers)
            if len(levels) <= _FEW_LEVELS or source.declared_levels(term.name) is not None:
                continue
            if first or not all(map(str.isdecimal, levels)):
                _refuse_numbers(source, term.name, levels)
            else:
                waiting.append((term.name, levels))
    try:
        yield
    except DataError:
        for name, levels in waiting:
            _refuse_numbers(source, name, levels)
        raise


def _vet_codes(source: Source, name: str, levels: Sequence[str]) -> list[str]:
    """Vet levels that are all digits. A few like 05 beside 5 are a slip."""
    known, as_factor = set(levels), f"If they are codes, write factor({quote(name)})."
    padded = [
        each for each in levels if each[0] == "0" != each and (each.lstrip("0") or "0") in known
    ]
    if source.paths and 0 < 5 * len(padded) < len(levels):
        raise DataError(
            f"Column {name!r} has {listing(map(repr, padded))} as well as the same without leading "
            f"zeros. If they are numbers, write them in one way. {as_factor}"
        )
    if len(levels) <= _FEW_LEVELS:
        return []
    return [
        f"Column {name!r} holds whole numbers stored as text, so it is fitted as a factor with "
        f"{len(levels):,} levels. If they are amounts, convert them to numbers. {as_factor}"
    ]


def vet_levels(
    source: Source, factor: Factor, is_declared: bool = False, kept: Factor | None = None
) -> list[str]:
    """Refuse text levels that are probably mistakes; return warnings for the rest.

    Declared levels are never refused. Where rare levels are pooled, spelling matters only among
    those that are `kept`.
    """
    term, kept = factor_operand(factor.variable), kept or factor
    if not isinstance(term, Name) or factor.levels.dtype != pl.String or not len(kept.levels):
        return []
    # Clusters, groups and outcomes do not come after a ~, and are categories by declaration.
    is_bare = isinstance(unwrap(factor.variable), Name) and term.position > 0 and not is_declared
    name, warnings = term.name, []
    if is_bare:
        levels = (kept if len(factor.levels) > _MOST_VETTED else factor).labels
        if all(map(str.isdecimal, levels)):
            warnings = _vet_codes(source, name, levels)
        elif sum(map(bool, map(_STARTS_AS_NUMBER.match, levels))) > 1:
            _refuse_numbers(source, name, levels)
    joined = "\0".join(kept.values).encode()  # type: ignore[arg-type]
    return warnings + vet_spelling(name, joined, is_bare)

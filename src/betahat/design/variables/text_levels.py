"""Guards for text columns: numbers that were read as text, and levels that nearly match."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from betahat.design.variables.factors import Factor
from betahat.design.variables.specification import factor_operand
from betahat.errors import DataError, listing
from betahat.formula.syntax import Expr, Name, quote, unwrap
from betahat.sources.batch import Batch, as_series
from betahat.sources.files.options import setting
from betahat.sources.files.values import numerals
from betahat.sources.source import Source, add

_BATCH_ROWS = 1 << 17
# Scales and codes seldom have more numbered levels than a year has months.
_FEW_LEVELS = 12
_RARE_SHARE = 0.05
MOST_VETTED = 20_000
_STARTS_AS_NUMBER = re.compile(r"[-+(\u2212$€£¥\s]*[.,]?\d")
_OPEN_CLASS = re.compile(
    r"[<>≤≥]=? ?\d+|\d+ ?(?:\+|(?:or|and|&) \w+|(?:[-\u2013]|to) ?\d+)"
    r"|(?:under|over|up to|(?:less|more|fewer) than) \d+",
    re.IGNORECASE,
)
_WITH_UNIT = re.compile(r"[-+]?[\d.,]*\d ?([^\W\d_][^\s\d]*[23]?|°\w?)")

Found = tuple[int, str]
"""A row and its value."""


@dataclass(frozen=True)
class _Census:
    """How a text column's values read under one decimal mark."""

    numbers: int
    strays: int
    first_stray: Found | None

    def __add__(self, other: "_Census") -> "_Census":
        first = self.first_stray or other.first_stray
        return _Census(self.numbers + other.numbers, self.strays + other.strays, first)


def _count(text: pl.Series, start: int = 0) -> tuple[_Census, ...]:
    """A census for each decimal mark. Blanks and markers for missing count as neither kind."""
    text = text.cast(pl.String)
    bare = text.str.strip_chars()
    present = (bare != "") & ~numerals.is_marker(bare)
    counts = []
    for values in numerals.readings(bare):
        rows = (present & values.is_null()).arg_true()
        first = (start + rows[0], text[rows[0]]) if len(rows) else None
        counts.append(_Census(int((present & values.is_not_null()).sum()), len(rows), first))
    return tuple(counts)


def _best(counts: Sequence[_Census]) -> _Census:
    return min(counts, key=lambda census: census.strays)


def _census(source: Source, name: str) -> _Census:
    def count(batch: Batch) -> tuple[_Census, ...]:
        return _count(as_series(batch.columns[name]), batch.start)

    return _best(source.reduce([name], count, _BATCH_ROWS, add))


def _if_missing(source: Source, value: str) -> str:
    return f" If it means missing, set {setting('missing', value[:80])}." if source.paths else ""


def not_numeric(source: Source, name: str) -> DataError:
    """The error for a text column where numbers are needed, with its first offending value."""
    found = _census(source, name).first_stray
    if found is None:
        return DataError(
            f"Column {name!r} holds numbers stored as text. Convert it to numbers"
            + (", all written in one way." if source.paths else ".")
        )
    row, value = found
    return DataError(
        f"Column {name!r} must hold numbers, but has {value!r:.80} in {source.locate(row)}. "
        f"Correct the value if it is a slip.{_if_missing(source, value)} A column of categories "
        "can be a plain term, or the response of a logistic model."
    )


def _refuse_strays(source: Source, name: str, is_many: bool) -> None:
    """Refuse text among numbers: if it is rare, or if they are too many to be categories."""
    census = _census(source, name)
    is_rare = census.strays <= max(1, _RARE_SHARE * census.numbers) < census.numbers
    if census.first_stray and (is_rare or is_many):
        row, value = census.first_stray
        more = f", and {census.strays - 1:,} more such values" * (census.strays > 1)
        raise DataError(
            f"Column {name!r} holds numbers, but has {value!r:.80} in {source.locate(row)}{more}. "
            f"Correct the value if it is a slip.{_if_missing(source, value)} If the values are "
            f"categories, write factor({quote(name)})."
        )


def _refuse_units(name: str, levels: Sequence[str]) -> None:
    matches = [_WITH_UNIT.fullmatch(level) for level in levels]
    if all(matches) and len(units := {match[1] for match in matches if match}) == 1:
        raise DataError(
            f"Column {name!r} has the unit {units.pop()!r} beside its numbers, as in "
            f"{levels[0]!r}, which makes them text. Move the unit to the column's name, or write "
            f"factor({quote(name)}) to fit a level for each value."
        )


def _levels_like_numbers(batch: Batch) -> pl.Series | None:
    """The distinct values of a lone column, unless it plainly holds words."""
    (text,) = map(as_series, batch.columns.values())
    if text.dtype != pl.String:
        return None
    opening = text.head(8).to_list()
    if any(opening) and not any(value and _STARTS_AS_NUMBER.match(value) for value in opening):
        return None
    return text.drop_nulls().unique(maintain_order=True)


def vet_numbers(source: Source, variable: Expr) -> None:
    """Refuse a bare text term that starts as many different numbers, and has a stray anywhere.

    This comes before its levels are learnt, when they would pass for those of an identifier.
    """
    term = unwrap(variable)
    if not isinstance(term, Name) or source.kind(term.name) != "text":
        return
    distinct = source.on_head([term.name], _levels_like_numbers)
    if distinct is None:
        return
    seen = _best(_count(distinct))
    if seen.numbers > 2 * seen.strays and not _is_classes(distinct.to_list()):
        _refuse_strays(source, term.name, seen.numbers > _FEW_LEVELS)
    elif len(distinct) > _FEW_LEVELS:
        _refuse_units(term.name, distinct.to_list())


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


def _refuse_stray_zeros(source: Source, name: str, levels: Sequence[str]) -> None:
    """A reader keeps 05 apart from 5 as codes, which is a slip if few values are like that."""
    known = set(levels)
    padded = [
        each for each in levels if each != (bare := each.lstrip("0") or "0") and bare in known
    ]
    if source.paths and 0 < 5 * len(padded) < len(levels):
        raise DataError(
            f"Column {name!r} has {listing(map(repr, padded))} as well as the same without leading "
            f"zeros. If it holds numbers, write them in one way; if codes, write "
            f"factor({quote(name)})."
        )


def _vet_numeric_levels(source: Source, name: str, factor: Factor, levels: list[str]) -> list[str]:
    if _is_classes(levels):
        return []
    if all(map(str.isdecimal, levels)):
        _refuse_stray_zeros(source, name, levels)
    else:
        seen = _best(_count(factor.levels))
        if not seen.numbers and len(levels) > _FEW_LEVELS:
            _refuse_units(name, levels)
        if seen.strays and seen.numbers >= max(seen.strays, 2):
            has_decimals = sum(not level.isdecimal() for level in levels) > seen.strays + 2
            is_many = seen.numbers > 2 * seen.strays and (
                seen.numbers > _FEW_LEVELS or has_decimals
            )
            _refuse_strays(source, name, is_many)
        if seen.strays:
            return []
    if len(levels) <= _FEW_LEVELS:
        return []
    return [
        f"Column {name!r} holds numbers stored as text, so it is fitted as a factor with "
        f"{len(levels):,} levels. Convert it to numbers, or write factor({quote(name)})."
    ]


def _fold(level: str) -> str:
    plain = level if level.isascii() else unicodedata.normalize("NFKC", level)
    return "".join(plain.casefold().split()).removesuffix(".")


def _near_matches(levels: Sequence[str]) -> str:
    groups: dict[str, list[str]] = {}
    for level in levels:
        groups.setdefault(_fold(level), []).append(level)
    alike = [listing(map(repr, group)) for group in groups.values() if len(group) > 1]
    return "; ".join(alike[:10]) + f"; and {len(alike) - 10:,} more" * (len(alike) > 10)


def vet_spelling(name: str, levels: Sequence[str], refuse: bool = False) -> list[str]:
    """Refuse, or else warn of, levels that differ only in how they are typed."""
    if len(set(map(_fold, levels))) == len(levels):
        return []
    problem = (
        f"Column {name!r} has levels that differ only in letter case, spaces or a final full "
        f"stop: {_near_matches(levels)}."
    )
    if refuse:
        raise DataError(
            f"{problem} Spell each category in one way, or write factor({quote(name)}) if they "
            "really are different."
        )
    return [f"{problem} They count as different levels."]


def vet_levels(source: Source, factor: Factor) -> list[str]:
    """Refuse undeclared text levels that are probably mistakes; return warnings for the rest."""
    term = factor_operand(factor.variable)
    if not isinstance(term, Name) or len(factor.levels) > MOST_VETTED:
        return []
    # Clusters, groups and outcomes do not come after a ~, and are categories by declaration.
    name, is_bare = term.name, isinstance(unwrap(factor.variable), Name) and term.position > 0
    levels: list[str] = list(map(str, factor.values))
    warnings = []
    if is_bare and any(map(_STARTS_AS_NUMBER.match, levels)):
        warnings = _vet_numeric_levels(source, name, factor, levels)
    return warnings + vet_spelling(name, levels, is_bare)

"""Decide from a column's text whether it holds numbers, dates, truth values or categories."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from betahat.errors import DataError, listing
from betahat.sources.files.options import ReadOptions, setting
from betahat.sources.files.values import dates, numerals
from betahat.sources.files.values.spelling import (
    LARGEST_EXACT,
    Numbers,
    Parsed,
    Spelling,
    Text,
    largest_size,
    tidy,
    unevenly_padded,
    without,
)

_MARK_NAMES = {".": "point", ",": "comma"}
_TELLING_ROWS = 200
# Fifteen digits, with a sign and a mark.
_LONGEST_ROUNDED = 17
# A mark that cannot be one for thousands.
_PLAINLY_DECIMAL = re.compile(r"-?\d+[.,](?:\d{1,2}|\d{4,})")
_WHOLE = re.compile(r"-?[0-9]+")
_MAY_BE_VALUE = re.compile(r"\d|inf|true|false", re.IGNORECASE)
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$|^[^.]*$"
_LEAST_SHARE_OF_DATES = 0.8
Found = tuple[Spelling, list[str]]
"""A column's spelling, and the markers for missing that it has."""


class AmbiguityError(DataError):
    """The values seen can be read in two ways. More of them may settle it."""


@dataclass(frozen=True)
class ColumnContext:
    """What is known of a column's surroundings."""

    title: str
    options: ReadOptions
    separator: str | None
    is_complete: bool
    """Whether all of the column is at hand, rather than a sample."""
    marks: Callable[[], set[str]]
    """The decimal marks that the table's columns prove to be in use."""


def proven_marks(raw: pl.Series) -> set[str]:
    """The decimal mark of a column of numbers, if its first values allow only one."""
    text = tidy(raw.drop_nulls().head(_TELLING_ROWS))
    point, comma = (values.count() for values in numerals.readings(text))
    if point == comma or 2 * max(point, comma) < text.count():
        return set()
    return {"." if point > comma else ","}


def _settle_mark(name: str, text: pl.Series, example: str, where: ColumnContext) -> str:
    """The decimal mark of a column in which every value, like 1.234, suits both."""
    if where.options.decimal:
        return where.options.decimal
    seen, other = (".", ",") if "." in example else (",", ".")
    # Software writes plain decimals between commas, and tables from elsewhere get joined to them.
    if seen == "." and where.separator == ",":
        return "."
    marks = where.marks()
    if len(marks) == 1:
        return next(iter(marks))
    # A spreadsheet would have stored its own decimals as numbers, so text in one is in doubt.
    if seen == "." and where.separator not in (";", None) and not marks:
        return "."
    # Whoever writes 950 without decimals would not write 1,200 for 1.2.
    digits = numerals.unadorned(text)
    marked = digits.str.contains(seen, literal=True)
    if not marked.all() and digits.filter(marked).str.ends_with("0").any():
        return other
    if text.str.contains(r"^-?[$£¥]").any():
        return "."
    raise AmbiguityError(
        f"Column {name!r} of {where.title} has numbers such as {example!r}, in which the "
        f"{_MARK_NAMES[seen]} may mark decimals or thousands. For decimals, set "
        f"{setting('decimal', seen)}; for thousands, {setting('decimal', other)}."
    )


def _unmarked(where: ColumnContext) -> Numbers:
    """The spelling for numbers that have shown no decimal mark so far."""
    if where.options.decimal:
        return Numbers(decimal=where.options.decimal)
    usual = "," if where.separator == ";" else "."
    if usual == "," and where.marks() == {"."}:
        usual = "."
    return Numbers(decimal=usual, is_settled=False)


def _whole_numbers(name: str, text: pl.Series, where: ColumnContext) -> Spelling | None:
    """The spelling for a column of digits, which keeps distinct codes distinct."""
    values = text.cast(pl.Int64, strict=False)
    if values.has_nulls():
        if text.head(1).str.contains(r"^-?\d+$").all() and text.str.contains(r"^-?\d+$").all():
            return Text(note=f"{name!r} has more digits than a number keeps, so it is text.")
        return None
    padded = text.gather(unevenly_padded(text, 1))
    width = len(padded[0]) if len(padded) else 1
    is_uneven = len(padded) and len(unevenly_padded(text, width))
    if is_uneven and (not where.is_complete or text.n_unique() > values.n_unique()):
        return Text(note=f"{name!r} is text, because zeros as in {padded[0]!r} tell codes apart.")
    return _counts(values, where, width)


def _counts(values: pl.Series, where: ColumnContext, width: int) -> Numbers:
    """The spelling for whole numbers, which zeros pad to this width."""
    if where.is_complete:
        return Numbers(is_integer=True)
    # Later rows may have decimals, unless these are identifiers that float64 would round.
    is_long = largest_size(values) >= LARGEST_EXACT / 1000
    return replace(_unmarked(where), is_integer=is_long, code_width=width)


def _likewise(name: str, text: str, value: object) -> str:
    return f"Read {text!r} in {name!r} as {value}, and the rest likewise."


def _is_missing(cell: str) -> bool:
    return not cell or cell.lower() in numerals.MISSING_MARKERS


def _plain_numbers(name: str, text: pl.Series, where: ColumnContext) -> Found | None:
    """The usual columns, which are quick to recognise: bare numbers, with markers for missing.

    Whole numbers must be written just as they print, and others must soon show their mark.
    """
    first = [each for each in text.head(9).to_list() if not _is_missing(each)]
    if example := next(filter(_PLAINLY_DECIMAL.fullmatch, first), None):
        found = Numbers(has_many_digits=max(map(len, first)) > _LONGEST_ROUNDED)
        if "," in example:
            note = _likewise(name, example, f"{float(example.replace(',', '.')):.15g}")
            found = replace(found, decimal=",", note=note)
        values = numerals.pointed(text, found.decimal).cast(pl.Float64, strict=False)
    elif first and all(map(_WHOLE.fullmatch, first)):
        values = text.cast(pl.Int64, strict=False)
        if not (values.cast(pl.String) == text).all():
            return None
    else:
        return None
    markers = []
    if values.has_nulls() or math.isnan(values.sum()):
        unread = text.filter(pl.Series(np.isnan(values.to_numpy())))
        markers = list(filter(None, unread.unique(maintain_order=True).to_list()))
    if not all(map(_is_missing, markers)):
        return None
    return found if example else _counts(values, where, 1), markers


def _numbers(name: str, text: pl.Series, where: ColumnContext) -> Spelling | None:
    if not text.head(1).str.contains(r"\d|(?i)inf").all():
        return None
    if text.cast(pl.Float64, strict=False).has_nulls():
        # The first values rule out most text, before all of it is parsed.
        if all(values.has_nulls() for values in numerals.readings(text.head(9))):
            return None
    elif whole := _whole_numbers(name, text, where):
        return whole
    elif not all(part.str.contains(_MAYBE_THOUSANDS).all() for part in (text.head(9), text)):
        return Numbers()
    return _formatted_numbers(name, text.unique(maintain_order=True), where)


def _formatted_numbers(name: str, text: pl.Series, where: ColumnContext) -> Numbers | None:
    """Numbers with marks for thousands, decimal commas or signs, all written in one way."""
    point, comma = numerals.readings(text)
    signs = numerals.ornaments(text)
    if (point.has_nulls() and comma.has_nulls()) or signs.drop_nulls().n_unique() > 1:
        return None
    is_proven = point.has_nulls() or comma.has_nulls()
    doubtful = [] if is_proven else (point != comma).arg_true().head(1).to_list()
    decimal = "," if point.has_nulls() else "."
    if doubtful:
        decimal = _settle_mark(name, text, text[doubtful[0]], where)
    values, ornament = point if decimal == "." else comma, next(iter(signs.drop_nulls()), None)
    # 5% beside 0.05 is on no one scale.
    if ornament == "%" and (signs.is_null() & (values != 0)).any():
        return None
    # The note shows a value that is not read as it stands, or that another column puts in doubt.
    shown = text.cast(pl.Float64, strict=False).ne_missing(values).arg_true().head(1).to_list()
    if doubtful and not where.options.decimal and "," in where.marks():
        shown += doubtful
    is_marked = is_proven or doubtful or where.is_complete
    return replace(
        Numbers(decimal=decimal) if is_marked else _unmarked(where),
        is_plain=not numerals.pointed(text, decimal).cast(pl.Float64, strict=False).has_nulls(),
        ornament=ornament,
        note=_likewise(name, text[shown[0]], f"{values[shown[0]]:.15g}") if shown else None,
    )


def _dates(name: str, text: pl.Series, where: ColumnContext) -> Spelling | None:
    if not dates.looks_like_dates(text):
        return None
    distinct, clock = text.unique(maintain_order=True), dates.has_clock(text)
    given = where.options.dates
    is_iso = distinct.str.contains(r"^\d{4}\D").all()
    orders = [given or "ymd"] if given or is_iso else dates.possible_orders(distinct)
    readings = {order: dates.parse_dates(distinct, order, clock) for order in orders}
    most = max(values.count() for values in readings.values())
    if most < _LEAST_SHARE_OF_DATES * len(distinct) and not given and len(distinct) > most + 1:
        # Dates in both orders are a fault to report, but codes of the same shape are categories.
        either = pl.DataFrame(readings).select(pl.coalesce(pl.all())).to_series()
        if either.count() < _LEAST_SHARE_OF_DATES * len(distinct):
            return None
    order, *rivals = (order for order, values in readings.items() if values.count() == most)
    for rival in rivals:
        if len(differing := distinct.filter(readings[order] != readings[rival])):
            raise AmbiguityError(
                f"Column {name!r} of {where.title} has dates such as {differing[0]!r}, which may "
                f"have the {dates.ORDER_NAMES[order]} or the {dates.ORDER_NAMES[rival]}. Set "
                f"{setting('dates', order)} or {setting('dates', rival)}."
            )
    if not most and not given:
        return None
    note = None
    if most and not is_iso and (not given or dates.has_short_years(distinct)):
        row = readings[order].is_not_null().arg_true()[0]
        note = _likewise(name, distinct[row], readings[order][row])
    parse = partial(dates.parse_dates, order=order, clock=clock)
    return Parsed(parse=parse, noun="dates", note=note)


def _truths(text: pl.Series) -> pl.Series:
    truths = {"true": True, "false": False}
    return text.str.to_lowercase().replace_strict(truths, default=None, return_dtype=pl.Boolean)


def _any_values(name: str, text: pl.Series, where: ColumnContext) -> Found | None:
    numbers, missing = text.cast(pl.Float64, strict=False), where.options.missing
    is_bare = not numbers.has_nulls() and not missing and not numbers.is_nan().any()
    markers: list[str] = []
    if not is_bare:
        text = without(tidy(text), missing).drop_nulls()
        marked = numerals.is_marker(text)
        markers = text.filter(marked).unique(maintain_order=True).to_list()
        text = text.filter(~marked)
    if not len(text):
        return None
    if not _MAY_BE_VALUE.search(" ".join(text.head(9).to_list())):
        return Text(), markers
    # The column's own name among numbers starts another table, which `convert` will report.
    values = text if is_bare else text.filter(text != name)
    found = _numbers(name, values, where) if len(values) else None
    found = found or _dates(name, text, where)
    if found is None and dates.looks_like_durations(text):
        found = Parsed(parse=dates.parse_durations, noun="durations")
    for parse, noun in ((_truths, "true and false"), (dates.parse_clocks, "times of day")):
        if found is None and parse(text.head(1)).count() and not parse(text).has_nulls():
            found = Parsed(parse=parse, noun=noun)
    return found or Text(), markers


def infer(name: str, raw: pl.Series, where: ColumnContext) -> Spelling | None:
    """How a column is spelt, or None if it has no values to tell by."""
    missing = where.options.missing
    if name in where.options.text:
        return Text(missing=missing)
    text = raw.drop_nulls() if raw.has_nulls() else raw
    plain = None if missing else _plain_numbers(name, text, where)
    if not (outcome := plain or _any_values(name, text, where)):
        return None
    found, markers = outcome
    notes = [found.note] if found.note else []
    if isinstance(found, Numbers) and markers:
        found = replace(found, marker=markers[0])
    if not isinstance(found, Text):
        if unusual := [repr(marker) for marker in markers if marker.lower() not in ("na", "nan")]:
            notes.append(f"Read {listing(unusual)} in {name!r} as missing.")
    elif markers := [marker for marker in markers if marker.lower() != "none"]:
        notes.append(
            f"Read {markers[0]!r} in {name!r} as a category. If it means missing, set "
            f"{setting('missing', markers[0])}."
        )
    return replace(found, missing=missing, note=" ".join(notes) or None)

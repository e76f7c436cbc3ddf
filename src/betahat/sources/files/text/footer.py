"""Find the footnotes, totals and means below a table."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from betahat.errors import counted
from betahat.sources.files.text.cells import Row, filled, is_number, is_word, numeric_columns
from betahat.sources.files.values import numerals

Floats = NDArray[np.float64]
BOTTOM_ROWS = 60
_SUMMARY_ROWS = 6
_ROUNDED_MEAN, _ROUNDED_SUM = 5e-3, 1e-3
_SUMMED_COLUMNS = 20
_TOTAL = re.compile(
    r"(?:grand |overall )?totals?:?|sum:?|summe|gesamt|totaal|totale|合計|合计|итого"
)
_MEAN = re.compile(r"(?:mean|average|avg)s?[.:]?", re.I)
_DATE_OR_TIME = re.compile(r"\d[-/:]\d")
_PROSE = re.compile(r"[*#`†‡©(\[]|.*:(?:\s|$)|\S+\s+\S+\s+\S|(?:end|notes?|sources?)\b", re.I)


def _is_footnote(row: Row, above: Sequence[Row], width: int) -> bool:
    cells = filled(row)
    is_set_apart = len(cells) == 1 and bool(above) and not any(above[-1])
    if width == 1 or not is_word(cells[0]) or not (is_set_apart or _PROSE.match(cells[0])):
        return False
    if len(row) != width:
        # Commas cut a sentence into fields, but a row that was cut short is still mostly numbers.
        return len(cells) == 1 or 2 * sum(map(is_number, cells)) < len(cells) or ":" in cells[0]
    if len(cells) == 1 and not any(row[max(width // 2, 1) :]):
        return True
    return all(map(is_word, cells)) and any(row[at] for at in numeric_columns(above, width))


def is_total(row: Row, above: Sequence[Row]) -> bool:
    """Whether a row is labelled as a total, and the label is not a category of the other rows."""
    at = next((at for at, cell in enumerate(row) if is_word(cell)), 0)
    # pandas labels the margins of a pivot table "All".
    is_label = any(row) and (_TOTAL.fullmatch(row[at].lower()) or row[0] == "All")
    return bool(is_label) and not any(other[at : at + 1] == [row[at]] for other in above)


def find_footer(rows: Sequence[Row], width: int, has_totals: bool) -> tuple[int, list[str]]:
    """How many of a table's last rows are blank, footnotes or totals; and notes that say so."""
    end, footnotes, totals = len(rows), 0, 0
    while end:
        row, above = rows[end - 1], rows[: end - 1]
        is_mean = above and any(map(_MEAN.fullmatch, row)) and is_total(above[-1], above[:-1])
        if has_totals and above and (is_mean or is_total(row, above)):
            totals += 1
        elif any(row):
            if totals or not _is_footnote(row, above, width):
                break
            footnotes += 1
        end -= 1
    return len(rows) - end, [
        f"Skipped {counted(count, 'row')} of {what} below the table."
        for count, what in ((footnotes, "notes"), (totals, "totals"))
        if count
    ]


def as_numbers(column: pl.Series, decimal: str) -> pl.Series:
    """A column's numbers, with the other decimal mark only if that reads more of them."""
    if column.dtype != pl.String:
        return column.cast(pl.Float64, strict=False)
    values = numerals.pointed(column, decimal).cast(pl.Float64, strict=False)
    if values.null_count() == column.null_count():
        return values
    point, comma = numerals.readings(column.fill_null(""))
    return max((point, comma) if decimal == "." else (comma, point), key=pl.Series.count)


@dataclass(frozen=True)
class _Totals:
    """For each column: its sum, and how many of its values are numbers, and are not zero."""

    sums: Floats
    counts: Floats
    nonzero: Floats

    @staticmethod
    def of(values: Floats) -> "_Totals":
        is_number = np.isfinite(values)
        known = np.where(is_number, values, 0)
        return _Totals(known.sum(axis=1), is_number.sum(axis=1), (known != 0).sum(axis=1))

    def plus(self, other: "_Totals", sign: int = 1) -> "_Totals":
        return _Totals(
            self.sums + sign * other.sums,
            self.counts + sign * other.counts,
            self.nonzero + sign * other.nonzero,
        )

    @property
    def means(self) -> Floats:
        return self.sums / np.maximum(self.counts, 1)


def _is_striking(ratios: Floats) -> bool:
    """Whether values stand out so far that only a sum would also match the columns' sums."""
    return bool((ratios > 3).sum() > 1 or (ratios > 20).any())


@dataclass(frozen=True)
class _Candidate:
    """A row that may sum up the table, and the sizes of the values just above it."""

    stated: Floats
    nearby: Floats

    @staticmethod
    def last_of(values: Floats) -> "_Candidate":
        return _Candidate(values[:, -1], np.abs(np.nan_to_num(values[:, :-1])))

    @property
    def ratio(self) -> Floats:
        """How far each value stands out. A column of nearly all zeros has no scale for that."""
        scale = np.where((self.nearby > 0).sum(axis=1) > 3, self.nearby.max(axis=1), np.inf)
        return np.abs(np.where(np.isinf(self.stated), np.nan, self.stated)) / scale

    @property
    def may_be_sum(self) -> bool:
        """A sum of values of one sign is at least the sum of any of them, however sparse."""
        exceeds = (np.abs(self.stated) >= self.nearby.sum(axis=1)) & (self.stated != 0)
        return bool((self.ratio > 1.5).any() or exceeds[np.isfinite(self.stated)].all())

    def agreement(self, expected: Floats, tolerance: float | Floats) -> NDArray[np.bool_]:
        allowed = tolerance * np.abs(self.stated) + 1e-9 * self.nearby.max(axis=1)
        return np.asarray(np.abs(expected - self.stated) <= allowed)

    def matches(self, rest: _Totals, is_mean: bool, needed: int | None) -> bool:
        """Whether it sums up the `rest`: beyond doubt, or in all columns and `needed` that tell."""
        ratio = self.ratio
        # A value far beyond the others is no chance match, even if rounding has moved it a little.
        tolerance = _ROUNDED_MEAN if is_mean else np.where(ratio > 3, _ROUNDED_SUM, 1e-9)
        agrees = self.agreement(rest.means if is_mean else rest.sums, tolerance)
        telling = agrees & (rest.nonzero > 3) & (self.stated != 0)
        if _is_striking(ratio[telling]):
            return True
        is_whole = (agrees | np.isnan(self.stated)).all()
        return bool(needed is not None and is_whole and telling.sum() >= needed)


def _has_means_above(row: _Candidate, values: Floats, rest: _Totals) -> bool:
    """Whether a row of sums leaves out the last of `values`, which holds the others' means."""
    means, others = _Candidate.last_of(values), rest.plus(_Totals.of(values[:, -1:]), -1)
    is_closer = np.abs(others.sums - row.stated) < np.abs(rest.sums - row.stated)
    agrees = means.agreement(others.means, _ROUNDED_MEAN) & is_closer
    return agrees.sum() > 1 and row.matches(others, False, None)


def _may_add(cell: str) -> bool:
    return is_number(cell) and not _DATE_OR_TIME.search(cell)


def count_summaries(
    bottom: Sequence[Row],
    read: Callable[[Sequence[int]], Iterable[Mapping[int, pl.Series]]],
    decimal: str,
    is_short: bool,
) -> int:
    """How many of the `bottom` rows sum up the table: sums and what follows, or a labelled mean.

    `read` gives all the table's rows at some positions. A long table is read only if one of its
    last rows could be a sum.
    """
    width = len(bottom[-1]) if bottom else 0
    places = [at for at, row in enumerate(bottom) if len(row) == width and any(row)]
    rows = [bottom[at] for at in places]
    ending = rows[-_SUMMARY_ROWS:]
    numeric = (at for at in range(width) if any(_may_add(row[at]) for row in ending))
    positions = tuple(islice(numeric, _SUMMED_COLUMNS))
    if len(rows) < 5 or not positions:
        return 0
    cells = [[row[at] if is_number(row[at]) else None for row in rows] for at in positions]
    tail = np.array([as_numbers(pl.Series(each), decimal).to_numpy() for each in cells])

    @cache
    def whole(positions: tuple[int, ...]) -> _Totals:
        blocks = (
            np.array([as_numbers(columns[at], decimal).to_numpy() for at in positions])
            for columns in read(positions)
        )
        return reduce(_Totals.plus, map(_Totals.of, blocks))

    for at in range(max(len(rows) - _SUMMARY_ROWS, 4), len(rows)):
        row, is_last = _Candidate.last_of(tail[:, : at + 1]), at == len(rows) - 1
        is_mean = is_last and any(map(_MEAN.fullmatch, rows[at]))
        if not ((is_short or is_mean or row.may_be_sum) if is_last else _is_striking(row.ratio)):
            continue
        if not (is_short or is_mean or _is_striking(row.ratio)):
            # Then every column must add up, and one is much quicker to read than all.
            first = int(np.isfinite(row.stated).argmax())
            others = whole((positions[first],)).sums - row.stated[first]
            if not row.agreement(others, _ROUNDED_SUM)[first]:
                continue
        rest = whole(positions).plus(_Totals.of(tail[:, at:]), -1)
        if not is_mean and _has_means_above(row, tail[:, :at], rest):
            return len(bottom) - places[at - 1]
        # Short columns of whole numbers can add up by chance, as 1, 1, 2, 4, 8 does.
        needed = 1 if not all(rows[at]) else 2 if is_mean or at > 7 else 3
        if row.matches(rest, is_mean, needed if is_last else None):
            return len(bottom) - places[at]
    return 0


def summary_note(count: int) -> str:
    """What to tell the user of the rows that `count_summaries` found."""
    if count == 1:
        return "Skipped the last row, which is the sum or mean of the others."
    return f"Skipped the last {count} rows, which hold sums and other summaries of the rest."

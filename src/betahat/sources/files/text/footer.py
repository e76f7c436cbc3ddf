"""Find the footnotes, totals and means below a table."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from betahat.errors import counted
from betahat.sources.files.text.cells import Row, filled, is_number, is_word, numeric_columns
from betahat.sources.files.values import numerals

BOTTOM_ROWS = 60
SUMMARY_NOTE = "Skipped the last row, which is the sum or mean of the others."
_SUMMED_COLUMNS = 20
_TOTAL = re.compile(
    r"(?:grand |overall )?totals?:?|sum:?|summe|gesamt|totaal|totale|合計|合计|итого"
)
_MEAN = re.compile(r"(?:mean|average|avg)s?[.:]?", re.I)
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


def _is_total(row: Row, above: Sequence[Row]) -> bool:
    """Whether a row is labelled as a total, and the label is not a category of the rows above."""
    at = next((at for at, cell in enumerate(row) if is_word(cell)), 0)
    is_label = any(row) and _TOTAL.fullmatch(row[at].lower())
    return bool(is_label) and not any(other[at : at + 1] == [row[at]] for other in above)


def find_footer(rows: Sequence[Row], width: int, has_totals: bool) -> tuple[int, list[str]]:
    """How many of a table's last rows are blank, footnotes or totals; and notes that say so."""
    end, footnotes, totals = len(rows), 0, 0
    while end:
        row, above = rows[end - 1], rows[: end - 1]
        is_mean = above and any(map(_MEAN.fullmatch, row)) and _is_total(above[-1], above[:-1])
        if has_totals and above and (is_mean or _is_total(row, above)):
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


def _numbers(column: pl.Series, decimal: str) -> pl.Series:
    """A column's numbers, with the other decimal mark only if that reads more of them."""
    if column.dtype != pl.String:
        return column.cast(pl.Float64, strict=False)
    values = numerals.pointed(column, decimal).cast(pl.Float64, strict=False)
    if values.null_count() == column.null_count():
        return values
    point, comma = numerals.readings(column.fill_null(""))
    return max((point, comma) if decimal == "." else (comma, point), key=pl.Series.count)


def ends_with_summary(
    bottom: Sequence[Row],
    read: Callable[[Sequence[int]], Iterable[Mapping[int, pl.Series]]],
    decimal: str,
    is_short: bool,
) -> bool:
    """Whether the last row is the sum of all the others, or is labelled as their mean and is that.

    `read` gives all the table's rows at some positions. A long table is read only if its last row
    stands out from the `bottom` rows, as a sum of many does.
    """
    *above, last = bottom or [[]]
    above = [row for row in above if len(row) == len(last)]
    positions = [at for at, cell in enumerate(last) if is_number(cell)][:_SUMMED_COLUMNS]
    if len(above) < 4 or not positions:
        return False
    cells = [
        [row[at] if is_number(row[at]) else None for row in (*above, last)] for at in positions
    ]
    tail = np.array([_numbers(pl.Series(each), decimal).to_numpy() for each in cells])
    stated, nearby = tail[:, -1], np.abs(np.nan_to_num(tail[:, :-1]))
    largest = nearby.max(axis=1)
    # How far the last value stands out. A column that is nearly all zeros has no scale for that.
    ratio = np.abs(stated) / np.where((nearby > 0).sum(axis=1) > 3, largest, np.inf)
    is_mean = any(map(_MEAN.fullmatch, last))
    if not (is_short or is_mean or (ratio > 1.5).any()):
        return False
    sums, counts, nonzero = np.zeros((3, len(positions)))
    for columns in read(positions):
        values = np.array([_numbers(columns[at], decimal).to_numpy() for at in positions])
        sums += np.where(np.isfinite(values), values, 0).sum(axis=1)
        counts += np.isfinite(values).sum(axis=1)
        nonzero += (np.abs(values) > 0).sum(axis=1)
    expected = (sums - stated) / (np.maximum(counts - 1, 1) if is_mean else 1)
    # A value far beyond the others is no chance match, even if rounding has moved it a little.
    tolerance = 5e-3 if is_mean else np.where(ratio > 3, 1e-3, 1e-9)
    agrees = np.abs(expected - stated) <= tolerance * np.abs(stated) + 1e-9 * largest
    telling = agrees & (nonzero > 4) & (stated != 0)
    if (ratio[telling] > 3).sum() > 1 or (ratio[telling] > 20).any():
        return True
    # Short columns of whole numbers can add up by chance, as 1, 1, 2, 4, 8 does.
    needed = 1 if not all(last) else 2 if is_mean or len(above) > 7 else 3
    return bool((agrees | np.isnan(stated)).all() and telling.sum() >= needed)

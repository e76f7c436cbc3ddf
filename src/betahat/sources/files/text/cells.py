"""What the cells at the top and bottom of a table look like, before any column has a type."""

import re
from collections import Counter
from collections.abc import Sequence

from betahat.sources.files.values.numerals import MISSING_MARKERS

Row = Sequence[str]
"""Cells without surrounding spaces; empty where blank."""

_NUMBER = re.compile(r"[-+(\u2212]?[$€£¥]? ?[.,]?\d[\d.,:/' \xa0-]*(?:[eE][-+]?\d+)? ?[%€)]?")


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, a date or a time."""
    return cell.isdecimal() or _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether a cell holds text, other than a marker for missing."""
    return bool(cell) and not is_number(cell) and cell.lower() not in MISSING_MARKERS


def filled(row: Row) -> list[str]:
    """The cells that are not blank."""
    return list(filter(None, row))


def usual_width(rows: Sequence[Row]) -> int:
    """The number of fields in most rows, of those that have several values if any has."""
    full = [row for row in rows if len(filled(row)) > 1]
    single = [row for row in rows if len(row) == 1 and is_number(row[0])]
    widths = Counter(map(len, single if len(single) > len(full) else full or rows[-1:]))
    return max(reversed(widths), key=widths.__getitem__, default=0)


def numeric_columns(rows: Sequence[Row], width: int) -> list[int]:
    """The positions at which most rows of this width have a number."""
    columns = zip(*(row for row in rows if len(row) == width and any(row)), strict=True)
    return [at for at, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) >= len(cells)]

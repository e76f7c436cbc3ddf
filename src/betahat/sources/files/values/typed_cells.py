"""Columns from cells that each declare their own type, as those of workbooks and JSON do."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import polars as pl

from betahat.sources.files.options import ReadOptions
from betahat.sources.files.values import numerals
from betahat.sources.files.values.spelling import tidy, without


def as_text(cell: Any) -> str:
    """A cell as a person would type it."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return "" if cell is None else str(cell).strip()


def without_mark(number: float) -> str:
    """1.234 as 1234e-3, which is the same number whichever decimal mark its neighbours have."""
    sign, digits, exponent = Decimal(repr(number)).as_tuple()
    return f"{'-' if sign else ''}{''.join(map(str, digits))}e{exponent}"


def column_of(name: str, cells: Sequence[Any], options: ReadOptions) -> pl.Series:
    """A column in its cells' own type, or as text to be interpreted if their types differ."""
    types = set(map(type, cells)) - {type(None)}
    if types == {date, datetime}:
        cells = [datetime.combine(each, time()) if type(each) is date else each for each in cells]
        return pl.Series(cells)
    if float in types and types <= {int, float}:
        return pl.Series(cells, dtype=pl.Float64)
    if len(types) == 1 and types <= {str, bool, date, datetime, time, timedelta}:
        return pl.Series(cells)
    typed = pl.Series([cell for cell in cells if isinstance(cell, str)], dtype=pl.String)
    typed = without(tidy(typed), options.missing).drop_nulls()
    point, comma = numerals.readings(typed.filter(~numerals.is_marker(typed)))
    is_numeric = not point.fill_null(comma).has_nulls() and name not in options.text
    text = (
        without_mark(cell) if is_numeric and type(cell) is float and cell % 1 > 0 else as_text(cell)
        for cell in cells
    )
    return pl.Series([each or None for each in text], dtype=pl.String)

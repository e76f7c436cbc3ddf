"""A paper's first table: a row of statistics for each column."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from betahat.errors import listing
from betahat.present.document.numbers import number
from betahat.present.document.parts import Table

_STATISTICS = {"mean": "Mean", "sd": "SD", "min": "Min", "median": "Median", "max": "Max"}
_LARGEST_EXACT = 1e15


def _cell(value: float | None) -> str:
    if value is None:
        return ""
    if 1 <= abs(value) < _LARGEST_EXACT or value == 0:
        return f"{value:,.0f}" if value.is_integer() else f"{value:,.2f}"
    return number(value, 3)


def _line(row: Mapping[str, Any], name: str) -> list[str]:
    if row["kind"] == "number":
        count = row["count"] - (row["infinite"] or 0)
        return [name, f"{count:,}", *(_cell(row[key]) for key in _STATISTICS)]
    share = _cell(row["commonest_count"] / row["count"])
    return [f"{name}: {row['commonest']}", f"{row['count']:,}", share, "", "", "", ""]


def summary_statistics(columns: pl.DataFrame) -> Table:
    """From the table of `describe`. A category gets the share of its commonest level."""
    # Text that never repeats names the rows, and has no statistics.
    has_line = (pl.col("kind") == "number") | (pl.col("commonest_count").fill_null(0) > 1)
    rows = columns.filter(has_line).to_dicts()
    lines = [_line(row, row["label"] or row["column"]) for row in rows]
    notes = []
    if any(row["kind"] != "number" for row in rows):
        notes.append("The mean of a category is the share of its commonest level.")
    if others := columns.filter(~has_line)["column"].to_list():
        notes.append(f"Not shown: {listing(others)}.")
    return Table(["", "N", *_STATISTICS.values()], lines, "lcccccc", [len(lines)], notes)

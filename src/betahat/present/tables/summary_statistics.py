"""A paper's first table: a row of statistics for each number, and of shares for each level."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from betahat.design.description import Census, RowChoice
from betahat.errors import listing
from betahat.present.document.numbers import number
from betahat.present.document.parts import Table

_STATISTICS = {"mean": "Mean", "sd": "SD", "min": "Min", "median": "Median", "max": "Max"}
_LARGEST_EXACT = 1e15
_INDENT = "    "


def _cell(value: float | None, decimals: int | None) -> str:
    if value is None:
        return ""
    if decimals is not None:
        return f"{value:z,.{decimals}f}"
    if 1 <= abs(value) < _LARGEST_EXACT or value == 0:
        return f"{value:,.0f}" if value.is_integer() else f"{value:,.2f}"
    return number(value, 3)


def choice_notes(choice: RowChoice) -> Iterator[str]:
    """Which rows the statistics cover, and how they are weighted."""
    if choice.where is not None:
        yield f"Only rows where {choice.where}."
    if choice.complete:
        yield "Only rows with no missing value."
    if choice.sampling_weights is not None:
        yield f"Statistics are weighted by {choice.sampling_weights}, and counts are not."


def _lines(
    census: Census, row: Mapping[str, Any], name: str, decimals: int | None
) -> Iterator[list[str]]:
    count = row["count"] - (row["infinite"] or 0)
    yield [name, f"{count:,}", *(_cell(row[key], decimals) for key in _STATISTICS)]
    for level, rows, share in census.shares.get(row["column"], ()):
        yield [_INDENT + level, f"{rows:,}", _cell(share, decimals), "", "", "", ""]


def summary_statistics(census: Census, names: Mapping[str, str], decimals: int | None) -> Table:
    """A column goes by the user's name for it, or else by its label."""
    # Text that never repeats names the rows, and has no statistics.
    has_shares = pl.col("column").is_in([*census.shares]) & (pl.col("commonest_count") > 1)
    is_shown = (pl.col("kind") == "number") | has_shares
    rows, lines = census.table.filter(is_shown).to_dicts(), list[list[str]]()
    for row in rows:
        name = names.get(row["column"]) or row["label"] or row["column"]
        lines += _lines(census, row, name, decimals)
    header, kinds = ["", "N", *_STATISTICS.values()], {row["kind"] == "number" for row in rows}
    if kinds == {False}:
        header, lines = ["", "N", "Share"], [line[:3] for line in lines]
    elif False in kinds:
        header[2] = "Mean or share"
    notes = [*choice_notes(census.choice)]
    if others := census.table.filter(~is_shown)["column"].to_list():
        notes.append(f"Not shown: {listing(others)}.")
    return Table(header, lines, "l" + "c" * (len(header) - 1), [len(lines)], notes)


def with_level_rows(census: Census) -> pl.DataFrame:
    """The numbers behind the table: a row for each column, and then for each level."""
    levels = [(name, *level) for name, own in census.shares.items() for level in own]
    schema = {"column": pl.String, "level": pl.String, "count": pl.Int64, "share": pl.Float64}
    return pl.concat([census.table, pl.DataFrame(levels, schema, orient="row")], how="diagonal")

"""What `describe` prints: a table of the numeric columns, one of times, and one of categories."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import polars as pl

from betahat.design.description import CATEGORIES, MOST_LEVELS, Census
from betahat.design.frame import TIME_UNITS
from betahat.errors import counted, listing
from betahat.present.document.document import Document
from betahat.present.document.numbers import plain
from betahat.present.document.parts import Heading, Paragraph, Part, Table
from betahat.present.prose.naming import shortened
from betahat.present.tables.summary_statistics import choice_notes

_Row = Mapping[str, Any]
_MOST_ROWS, _LONGEST_LEVEL = 500, 30


def _number(value: float | None) -> str:
    return "" if value is None else plain(value, 4)


def _time(kind: str, value: float | None) -> str:
    if value is None:
        return ""
    try:
        if kind == "date":
            return str((datetime(1970, 1, 1) + timedelta(value)).date())
        length = timedelta(seconds=round(value))
        return str(datetime(1970, 1, 1) + length if kind == "datetime" else length)
    except OverflowError:
        return _number(value)


def _numbers(row: _Row, decimals: int | None = None) -> list[str]:
    values = [row[key] for key in ("mean", "sd", "min", "q25", "median", "q75", "max")]
    return [_number(e) if e is None or decimals is None else f"{e:z,.{decimals}f}" for e in values]


def _times(row: _Row) -> list[str]:
    return [row["kind"], *(_time(row["kind"], row[key]) for key in ("min", "median", "max"))]


def _categories(row: _Row) -> list[str]:
    if row["commonest"] is None:
        has_many = row["kind"] in CATEGORIES and row["levels"] is None
        return [row["kind"], f"over {MOST_LEVELS:,}" if has_many else "", "", ""]
    commonest = shortened(row["commonest"], _LONGEST_LEVEL)
    return [row["kind"], f"{row['levels']:,}", commonest, f"{row['commonest_count']:,}"]


_SECTIONS = (
    (
        "Numbers",
        ["number"],
        ["Mean", "SD", "Min", "25%", "Median", "75%", "Max"],
        "rrrrrrr",
        _numbers,
    ),
    ("Dates and times", [*TIME_UNITS], ["Kind", "Min", "Median", "Max"], "lrrr", _times),
    (
        "Categories",
        [*CATEGORIES],
        ["Kind", "Levels", "Commonest", "Rows"],
        "lrlr",
        _categories,
    ),
)


def description_document(
    census: Census,
    notes: Sequence[str],
    title: str | None,
    names: Mapping[str, str],
    decimals: int | None,
) -> Document:
    """The columns by kind, each kind in the data's order."""
    table = census.table.with_columns(pl.col("column").replace(names))
    size = f"{counted(census.rows, 'row')} and {counted(table.height, 'column')}"
    lacking = table.filter(pl.col("missing") > 0).height
    gaps = (
        f"Values are missing in {counted(lacking, 'column')}."
        if lacking
        else "No value is missing."
    )
    parts: list[Part] = [Heading(title or "The data", 1), Paragraph(f"{size}. {gaps}")]
    for section, kinds, header, align, cells in _SECTIONS:
        own = table.filter(pl.col("kind").is_in(kinds))
        write = partial(_numbers, decimals=decimals) if cells is _numbers else cells
        rows = [
            [row["column"], f"{row['missing']:,}", *write(row)]
            for row in own.head(_MOST_ROWS).iter_rows(named=True)
        ]
        rest = own.height - len(rows)
        more = [f"{rest:,} more columns are in tidy() and --format csv."] if rest else []
        if rows:
            parts += [
                Heading(section),
                Table(["Column", "Missing", *header], rows, "lr" + align, notes=more),
            ]
    if labels := table.select("column", "label").drop_nulls().head(_MOST_ROWS).rows():
        parts += [Heading("Labels"), Table(["Column", "Label"], labels, "ll")]
    if coded := [
        [names.get(name, name), listing(f'{code:.15g} = "{label}"' for label, code in own.items())]
        for name, own in [*census.codes.items()][:_MOST_ROWS]
    ]:
        parts += [Heading("Value labels"), Table(["Column", "Code = label"], coded, "ll")]
    notes = [*notes, *choice_notes(census.choice)]
    if infinite := table.filter(pl.col("infinite") > 0).select("column", "infinite").rows():
        where = listing(f"{name} ({counted(count, 'row')})" for name, count in infinite)
        notes.append(f"The statistics leave out the infinite values of {where}.")
    if others := table.filter(kind="other")["column"].to_list():
        notes.append(f"Not summarised, as neither numbers, text nor times: {listing(others)}.")
    parts += [Paragraph(f"Note: {note}", "note") for note in notes]
    return Document(
        [*parts, *(Paragraph(f"Warning: {each}", "warning") for each in census.problems)]
    )

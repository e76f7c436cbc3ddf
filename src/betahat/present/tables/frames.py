"""Result tables as documents."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from betahat.errors import counted
from betahat.present.document.document import Document
from betahat.present.document.numbers import number, p_value
from betahat.present.document.parts import Heading, Table

if TYPE_CHECKING:
    from betahat.inference.resampling.comparison import Ranking

_MOST_ROWS, _FIRST_ROWS, _MOST_COLUMNS, _MOST_ACROSS, _LONG_TEXT = 500, 30, 60, 8, 80
_LARGEST_EXACT = 1e15


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        is_count = "df" in name.split("_") and value.is_integer()
        # Large sums are written out, so that they line up with their smaller neighbours.
        if (is_count or abs(value) >= 1e5) and abs(value) < _LARGEST_EXACT:
            return f"{value:.0f}"
        return p_value(value) if name.endswith("p_value") else number(value, 5)
    return str(value)


def frame_table(frame: pl.DataFrame, notes: Sequence[str] = ()) -> Table:
    """A table with the frame's own column names. Nulls are blank."""
    rows = [[*map(_cell, frame.columns, row)] for row in frame.iter_rows()]
    align = "".join("d" if dtype.is_numeric() else "l" for dtype in frame.dtypes)
    return Table(frame.columns, rows, align, notes=notes)


def _is_long(column: pl.Series) -> bool:
    return column.dtype == pl.String and bool((column.str.len_chars() > _LONG_TEXT).any())


def frame_document(frame: pl.DataFrame, remarks: Sequence[str] = ()) -> Document:
    """A table to read. One long row is turned on its side, and a huge table says what it omits."""
    part, notes = frame[:, :_MOST_COLUMNS], [*remarks]
    if part.height > _MOST_ROWS:
        part = part.head(_FIRST_ROWS)
    # Long text goes last, where it does not push the numbers out of sight.
    part = part[sorted(part.columns, key=lambda name: _is_long(part[name]))] if part.width else part
    if part.shape != frame.shape:
        notes.append(
            f"This is the start of {counted(frame.height, 'row')} and "
            f"{counted(frame.width, 'column')}. Filter or slice the table to see the rest."
        )
    table = frame_table(part, notes)
    if part.height == 1 and part.width > _MOST_ACROSS:
        pairs = [*zip(table.header, table.rows[0], strict=True)]
        table = Table(["column", "value"], pairs, "ld", notes=notes)
    return Document([table])


def comparison_document(comparison: "Ranking") -> Document:
    """The ranking, with how to read it."""
    table = comparison.table
    notes = [
        f"cv_error is the {comparison.loss} on held-out rows, over {comparison.folds} shared "
        "folds, with any tuning repeated inside each. A difference from the best model is noise "
        "when it is under about twice its paired standard error."
    ]
    if comparison.scheme:
        notes.append(f"The folds are {comparison.scheme}.")
    if (table["verdict"] == "within noise of the best").any():
        notes.append("The data cannot rank the best model above those within noise of it.")
    if comparison.has_instruments:
        notes.append(
            "Least squares predicts better than a fit with instruments even where its slopes are "
            "biased, so this ranking says nothing of which estimates an effect."
        )
    if table["aic"].has_nulls():
        notes.append(
            "AIC and BIC are blank for penalised, Bayesian, feasible weighted, AR(1), "
            "instrumented, quantile and robust fits, for a root of zero, and where only some fits "
            "are of counts or events."
        )
    return Document([Heading("Out-of-sample comparison", 1), frame_table(table, notes)])

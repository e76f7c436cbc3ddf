"""Rows as the data itself names them, so that a name can be used to find or drop the row."""

from collections.abc import Iterator, Sequence

import polars as pl

from betahat.sources.batch import Batch, as_series
from betahat.sources.source import ROW_NAMES, Source

_AT_ONCE = 1 << 20


def row_names(source: Source, indices: Sequence[int]) -> dict[int, str]:
    """Rows by their label if the data has labels, and otherwise by number, from 1."""
    first = 0 if source.has_range_index else 1
    names = {index: f"row {index + first}" for index in indices}
    column = source.label_column if indices else None
    if column is None:
        return names

    def look(batch: Batch) -> list[tuple[int, str]]:
        labels = as_series(batch.columns[column])
        inside = [index for index in indices if 0 <= index - batch.start < batch.size]
        found = [(index, labels[index - batch.start]) for index in inside]
        return [(index, str(label)) for index, label in found if label is not None]

    labelled = source.reduce([column], look, _AT_ONCE)
    return names | {at: f"row {text}" if text.isdecimal() else text for at, text in labelled}


def with_labels(source: Source, tables: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Tables of consecutive rows, with a column `row` if the data has an index or row names."""
    labels, start = None, 0
    if source.label_column == ROW_NAMES:
        labels = source.stream([ROW_NAMES], lambda b: as_series(b.columns[ROW_NAMES]), _AT_ONCE)
    elif not source.has_range_index:
        yield from tables
        return
    waiting = None
    for table in tables:
        if labels is None:
            own = pl.int_range(start, start + table.height, eager=True)
        else:
            waiting = next(labels) if waiting is None else waiting
            while len(waiting) < table.height:
                waiting = pl.concat([waiting, next(labels)])
            own, waiting = waiting[: table.height], waiting[table.height :]
        start += table.height
        yield table.with_columns(row=own)

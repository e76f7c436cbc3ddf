"""Parquet files, decoded a page at a time.

Polars decodes several whole row groups at once, which takes gigabytes for a file that pandas
wrote with its defaults. So PyArrow does the reading.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

import polars as pl
import pyarrow
from pyarrow.parquet import ParquetFile

from betahat.sources.files.finding import DataFile
from betahat.sources.files.formats import columnar
from betahat.sources.files.table import Span, reading
from betahat.sources.tables.memory import readable_type

_BUFFER_BYTES = 1 << 16
_MOST_CATEGORIES = 10_000
_TEXT_DICTIONARIES = ("dictionary<values=string", "dictionary<values=large_string")


def _open(file: DataFile) -> Any:
    return ParquetFile(file.path, pre_buffer=False, buffer_size=_BUFFER_BYTES)


def _readable(table: Any) -> pl.DataFrame:
    """An Arrow table or batch as a frame, by way of its fields, which carry Polars' own types."""
    fields = [field.with_type(readable_type(field.type)) for field in table.schema]
    if fields != list(table.schema):
        table = table.cast(pyarrow.schema(fields), safe=False)
    return pl.DataFrame(table)


def _pandas_categories(parquet: Any) -> dict[str, pl.DataType]:
    """The order of pandas' categories, which only each row group's dictionary records."""
    schema = parquet.schema_arrow
    names = [field.name for field in schema if str(field.type).startswith(_TEXT_DICTIONARIES)]
    if not (names and b"pandas" in (schema.metadata or ())):
        return {}
    levels: dict[str, dict[str, None]] = {name: {} for name in names}
    for group in range(parquet.num_row_groups):
        for first in islice(parquet.iter_batches(1, [group], list(levels)), 1):
            for name in list(levels):
                found = first[name].dictionary
                if 0 < len(found) <= _MOST_CATEGORIES:
                    levels[name] |= dict.fromkeys(found.to_pylist())
                else:
                    del levels[name]
    return {name: pl.Enum(list(found)) for name, found in levels.items() if found}


class ParquetTable(columnar.ColumnarTable):
    """Spans are whole row groups."""

    errors = (pyarrow.ArrowException,)

    def __init__(self, file: DataFile) -> None:
        with reading(file.title, *self.errors), _open(file) as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            self._edges = list(accumulate((group.num_rows for group in groups), initial=0))
            schema = _readable(pyarrow.Table.from_batches([], parquet.schema_arrow)).schema
            schema.update(_pandas_categories(parquet))
        super().__init__(file, schema, self._edges[-1])

    def frames(
        self, names: Sequence[str], start: int, stop: int, size: int, serial: bool
    ) -> Iterator[pl.DataFrame]:
        groups = range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, stop))
        stored = [self.stored[name] for name in names]
        with _open(self.file) as parquet:
            for batch in parquet.iter_batches(size, groups, stored, use_threads=not serial):
                yield _readable(batch.select(stored).slice(0, stop - start))
                if (start := start + batch.num_rows) >= stop:
                    return

    def spans(self) -> Iterator[tuple[Span, int | None]]:
        start = 0
        for edge in self._edges[1:-1]:
            if edge - start >= columnar.SPAN_ROWS and edge < self.rows:
                yield (start, edge), edge - start
                start = edge
        yield (start, self.rows), self.rows - start

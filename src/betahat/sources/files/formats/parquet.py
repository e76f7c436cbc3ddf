"""Parquet files, decoded a page at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pyarrow.parquet import ParquetFile

from betahat.sources.files.data_file import DataFile
from betahat.sources.files.formats.columnar import ColumnarTable, native_file

_BUFFER_BYTES = 1 << 16
_STREAMED_BUFFER_BYTES = 1 << 21


@contextmanager
def _open(file: DataFile) -> Iterator[Any]:
    size = _STREAMED_BUFFER_BYTES if file.is_streamed else _BUFFER_BYTES
    with native_file(file) as handle:
        # In nanoseconds, the 96-bit times of Spark and Impala would overflow after the year 2262.
        yield ParquetFile(
            handle, pre_buffer=False, buffer_size=size, coerce_int96_timestamp_unit="us"
        )


def _lists_all_values(dictionary: Any, column: Any) -> bool:
    """Whether a row group's metadata agrees that its dictionary was stored, and is complete."""
    if not column.has_dictionary_page:
        return False
    summary = column.statistics
    ends = {summary.min, summary.max} if summary and summary.has_min_max else set()
    return ends <= set(dictionary.to_pylist())


class ParquetTable(ColumnarTable):
    """Its groups are Parquet's row groups."""

    def __init__(self, file: DataFile) -> None:
        with _open(file) as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            super().__init__(file, parquet.schema_arrow, (group.num_rows for group in groups))

    def batches(
        self, stored: Sequence[str], groups: range, size: int, serial: bool
    ) -> Iterator[Any]:
        with _open(self.file) as parquet:
            yield from parquet.iter_batches(size, groups, stored, use_threads=not serial)

    def dictionaries(self, stored: str) -> Iterator[Any]:
        with _open(self.file) as parquet:
            place = [column.path for column in parquet.schema].index(stored)
            for group in range(parquet.num_row_groups):
                column = parquet.metadata.row_group(group).column(place)
                if column.num_values:
                    dictionary = next(parquet.iter_batches(1, [group], [stored]))[stored].dictionary
                    yield dictionary if _lists_all_values(dictionary, column) else None

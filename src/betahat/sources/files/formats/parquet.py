"""Parquet files, decoded a page at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pyarrow.parquet import ParquetFile

from betahat.sources.files.data_file import DataFile
from betahat.sources.files.formats.columnar import ColumnarTable, native_file

_LONG_GROUP_ROWS = 40_000
# Text that is not coded takes this much for the length of each value alone.
_LENGTH_BYTES = 4
_BUFFER_BYTES = 1 << 16
_STREAMED_BUFFER_BYTES = 1 << 21


@contextmanager
def _open(file: DataFile, coded: Sequence[str] = ()) -> Iterator[Any]:
    size = _STREAMED_BUFFER_BYTES if file.is_streamed else _BUFFER_BYTES
    with native_file(file) as handle:
        # In nanoseconds, the 96-bit times of Spark and Impala would overflow after the year 2262.
        yield ParquetFile(
            handle,
            read_dictionary=coded,
            pre_buffer=False,
            buffer_size=size,
            coerce_int96_timestamp_unit="us",
        )


def _lists_all_values(dictionary: Any, column: Any) -> bool:
    """Whether a row group's metadata agrees that its dictionary was stored, and is complete."""
    if not column.has_dictionary_page:
        return False
    summary = column.statistics
    ends = {summary.min, summary.max} if summary and summary.has_min_max else set()
    return ends <= set(dictionary.to_pylist())


def _worth_leaving_coded(groups: Sequence[Any]) -> set[str]:
    """Columns of short codes, which take longer to spell out as text than all else in a pass.

    Each group has its own codes and so its own batches, which must not be short.
    """
    if not groups or sum(group.num_rows for group in groups) < _LONG_GROUP_ROWS * len(groups):
        return set()
    columns = map(groups[0].column, range(groups[0].num_columns))
    return {
        each.path_in_schema
        for each in columns
        if each.total_uncompressed_size < _LENGTH_BYTES * each.num_values
    }


class ParquetTable(ColumnarTable):
    """Its groups are Parquet's row groups."""

    def __init__(self, file: DataFile) -> None:
        with _open(file) as parquet:
            groups = [*map(parquet.metadata.row_group, range(parquet.num_row_groups))]
            super().__init__(file, parquet.schema_arrow, (group.num_rows for group in groups))
            self._coded = self.plain_text & _worth_leaving_coded(groups)

    def batches(
        self, stored: Sequence[str], groups: range, size: int, serial: bool
    ) -> Iterator[Any]:
        coded = [name for name in stored if name in self._coded]
        with _open(self.file, coded) as parquet:
            for some in ([group] for group in groups) if coded else [groups]:
                yield from parquet.iter_batches(size, some, stored, use_threads=not serial)

    def dictionaries(self, stored: str) -> Iterator[Any]:
        with _open(self.file) as parquet:
            place = [column.path for column in parquet.schema].index(stored)
            for group in range(parquet.num_row_groups):
                column = parquet.metadata.row_group(group).column(place)
                if column.num_values:
                    dictionary = next(parquet.iter_batches(1, [group], [stored]))[stored].dictionary
                    yield dictionary if _lists_all_values(dictionary, column) else None

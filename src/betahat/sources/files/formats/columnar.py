"""Files with an Arrow schema, which state their types: Parquet and Arrow.

PyArrow does the reading. Polars would map an Arrow file into memory, so that cutting the file
short kills the process, and it decodes whole row groups of Parquet ahead, which takes gigabytes.
"""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import polars as pl
import pyarrow

from betahat.errors import DataError
from betahat.sources.arrow_text import TEXT_TYPES, ArrowText
from betahat.sources.batch import Stored, for_any_reader
from betahat.sources.files.data_file import DataFile
from betahat.sources.files.table import Chunk, FileTable, LoadedTable, Plain, Span, reading
from betahat.sources.source import with_row_names
from betahat.sources.tables.arrow import declares_levels, readable_type, stored_index

CHUNK_CELLS = 1 << 20
SPAN_ROWS = 1 << 21
_MOST_CHUNK_ROWS = 1 << 17
_MOST_LEVELS = 10_000


def native_file(file: DataFile) -> Any:
    """A file opened for PyArrow."""
    if file.is_streamed:
        return pyarrow.PythonFile(file.open(), "r")
    return pyarrow.OSFile(str(file.local()))


def _as_frame(table: Any) -> pl.DataFrame:
    """An Arrow table or batch as a frame, by way of its fields, which carry Polars' own types."""
    fields = []
    for field in table.schema:
        is_extension = b"ARROW:extension:name" in (field.metadata or ())
        plain = field.remove_metadata() if is_extension else field
        fields.append(plain.with_type(readable_type(field.type)))
    schema = pyarrow.schema(fields)
    if not schema.equals(table.schema.remove_metadata(), check_metadata=True):
        table = table.cast(schema, safe=False)
    return pl.DataFrame(table)


class ColumnarTable(FileTable):
    """A file whose rows come in groups, each of which can be read on its own."""

    def __init__(self, file: DataFile, schema: Any, group_sizes: Iterable[int]) -> None:
        super().__init__(file)
        self._edges = list(accumulate(group_sizes, initial=0))
        self.rows = self._edges[-1]
        fields = self._usable_fields(schema)
        self.stored = dict(zip(with_row_names(list(fields)), fields, strict=True))
        empty = _as_frame(pyarrow.Table.from_batches([], pyarrow.schema(fields.values())))
        self.dtypes = dict(zip(self.stored, empty.dtypes, strict=True))
        self.stored_index = stored_index(schema)
        self.plain_text = {own for own, field in fields.items() if field.type in TEXT_TYPES}
        self._unread_levels = {
            name
            for name, own in self.stored.items()
            if self.dtypes[name] == pl.Categorical and declares_levels(fields[own], schema)
        }

    def _usable_fields(self, schema: Any) -> dict[str, Any]:
        fields = {}
        for field in schema:
            if field.name in fields:
                raise DataError(
                    f"Several columns of {self.file.title} are named {field.name!r}. "
                    "Rename all but one."
                )
            if readable_type(field.type) is None:
                self.note(f"Left out {field.name!r}, whose type {field.type} cannot be read.")
            else:
                fields[field.name] = field
        return fields

    @abstractmethod
    def batches(
        self, stored: Sequence[str], groups: range, size: int, serial: bool
    ) -> Iterator[Any]:
        """Some columns of some groups, as Arrow batches of about `size` rows."""

    @abstractmethod
    def dictionaries(self, stored: str) -> Iterator[Any]:
        """A categorical column's dictionaries, with None where its levels were not recorded."""

    @property
    def weight(self) -> int:
        return max(8 * self.rows * len(self.dtypes), self.file.size)

    def _levels(self, name: str) -> list[str]:
        levels: dict[str, None] = {}
        for dictionary in self.dictionaries(self.stored[name]):
            if dictionary is None or len(dictionary) > _MOST_LEVELS:
                return []
            levels |= dict.fromkeys(dictionary.drop_null().to_pylist())
        return list(levels)

    def expect(self, names: Iterable[str]) -> None:
        for name in self._unread_levels.intersection(names):
            with reading(self.file.title, pyarrow.ArrowException):
                if levels := self._levels(name):
                    self.dtypes[name] = pl.Enum(levels)
            self._unread_levels.discard(name)

    def _columns_of(self, batch: Any, names: Sequence[str]) -> Mapping[str, pl.Series]:
        columns: dict[str, Stored] = {
            name: ArrowText(batch.column(self.stored[name]))
            for name in names
            if self.stored[name] in self.plain_text
        }
        others = [name for name in names if name not in columns]
        frame = _as_frame(batch.select([self.stored[name] for name in others]))
        columns |= zip(others, frame.get_columns(), strict=True)
        return for_any_reader({name: columns[name] for name in names})

    def chunks(
        self, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
    ) -> Iterator[Chunk]:
        start, stop = span or (0, self.rows)
        if not names:
            yield Chunk({}, stop - start, range(start + 1, stop + 1), 1.0)
            return
        size = min(max(CHUNK_CELLS // len(names), 1), _MOST_CHUNK_ROWS, stop - start)
        groups = range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, stop))
        stored = [self.stored[name] for name in names]
        with reading(self.file.title, pyarrow.ArrowException):
            for batch in self.batches(stored, groups, size, serial) if size else ():
                batch = batch.slice(0, stop - start)
                places = range(start + 1, start + len(batch) + 1)
                start += len(batch)
                yield Chunk(self._columns_of(batch, names), len(batch), places, start / self.rows)
                if start == stop:
                    break
        if start != stop:
            self.file.require_unchanged()
            raise DataError(
                f"{self.file.title} lacks some of the rows that it lists: it is corrupt."
            )

    def opening(self, rows: int) -> Span:
        return 0, min(rows, self.rows)

    def spans(self) -> Iterator[tuple[Span, int | None]]:
        start = 0
        for edge in self._edges[1:-1]:
            if edge - start >= SPAN_ROWS and edge < self.rows:
                yield (start, edge), edge - start
                start = edge
        yield (start, self.rows), self.rows - start


class PolarsTable(LoadedTable):
    """A file with Polars' own 128-bit integers, which no other library reads."""

    def __init__(self, file: DataFile, kind: str) -> None:
        self._kind = kind
        super().__init__(file)

    def load(self) -> Mapping[str, pl.Series]:
        readers: Mapping[str, Any] = {"parquet": pl.read_parquet, "arrow": pl.read_ipc}
        frame = readers.get(self._kind, pl.read_ipc_stream)(self.file.local().read_bytes())
        columns = dict(zip(with_row_names(frame.columns), frame.get_columns(), strict=True))
        self.dtypes = {name: values.dtype for name, values in columns.items()}
        return columns

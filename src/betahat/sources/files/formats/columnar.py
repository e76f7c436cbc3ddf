"""Files that carry their own types and row counts, and the Arrow formats among them."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from betahat.errors import DataError
from betahat.sources.files.finding import DataFile
from betahat.sources.files.table import (
    Chunk,
    FileTable,
    LoadedTable,
    Plain,
    Span,
    reading,
)
from betahat.sources.source import ROW_NAMES, with_row_names

CHUNK_CELLS = 1 << 20
SPAN_ROWS = 1 << 21
_MAPPED_CELLS = 1 << 23
_MOST_CHUNK_ROWS = 1 << 16
_PANDAS_INDEX = "__index_level_"


def _positions(names: Sequence[str]) -> dict[str, int]:
    """Columns by name. pandas stores an unnamed index under a name of its own making."""
    names = [ROW_NAMES if name == f"{_PANDAS_INDEX}0__" else name for name in names]
    names = names if ROW_NAMES in names else with_row_names(names)
    return {name: at for at, name in enumerate(names) if not name.startswith(_PANDAS_INDEX)}


def _scan(file: DataFile) -> pl.LazyFrame:
    return pl.scan_ipc(file.path, glob=False, hive_partitioning=False)


class ColumnarTable(FileTable):
    """A file that states its types and its number of rows."""

    errors: tuple[type[Exception], ...] = ()
    """What the reader raises for a damaged file, besides the usual."""

    def __init__(self, file: DataFile, schema: pl.Schema, rows: int) -> None:
        super().__init__(file)
        names = schema.names()
        self.rows, self.stored = rows, {name: names[at] for name, at in _positions(names).items()}
        self.dtypes = {name: schema[stored] for name, stored in self.stored.items()}

    @abstractmethod
    def frames(
        self, names: Sequence[str], start: int, stop: int, size: int, serial: bool
    ) -> Iterator[pl.DataFrame]:
        """Some columns of a span, about `size` rows at a time."""

    @property
    def weight(self) -> int:
        return max(8 * self.rows * len(self.dtypes), self.file.size)

    def chunks(
        self, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
    ) -> Iterator[Chunk]:
        start, stop = span or (0, self.rows)
        if not names:
            yield Chunk({}, stop - start, range(start + 1, stop + 1), 1.0)
            return
        size = min(max(CHUNK_CELLS // len(names), 1), _MOST_CHUNK_ROWS, stop - start)
        with reading(self.file.title, *self.errors):
            for frame in self.frames(names, start, stop, size, serial) if size else ():
                places = range(start + 1, start + frame.height + 1)
                start += frame.height
                columns = dict(zip(names, frame.get_columns(), strict=True))
                yield Chunk(columns, frame.height, places, start / self.rows)
        if start != stop:
            self.file.require_unchanged()
            raise DataError(
                f"{self.file.title} lacks some of the rows that it lists: it is corrupt."
            )

    def opening(self, rows: int) -> Span:
        return 0, min(rows, self.rows)


class ArrowTable(ColumnarTable):
    """An Arrow IPC (Feather) file."""

    def __init__(self, file: DataFile) -> None:
        with reading(file.title):
            scan = _scan(file)
            super().__init__(file, scan.collect_schema(), scan.select(pl.len()).collect().item())

    def frames(
        self, names: Sequence[str], start: int, stop: int, size: int, serial: bool
    ) -> Iterator[pl.DataFrame]:
        scan = _scan(self.file)
        # By position, because Polars reads some names as patterns.
        positions = _positions(scan.collect_schema().names())
        columns = scan.select(pl.nth([positions[name] for name in names]))
        # Polars maps the file into memory, where its pages stay until the query ends.
        step = max(_MAPPED_CELLS // len(self.dtypes), 1)
        for offset in range(start, stop, step):
            rows = min(step, stop - offset)
            query = columns.slice(offset, rows)
            yield from [query.collect()] if rows <= size else query.collect_batches(chunk_size=size)

    def spans(self) -> Iterator[tuple[Span, int | None]]:
        for start in range(0, max(self.rows, 1), SPAN_ROWS):
            stop = min(start + SPAN_ROWS, self.rows)
            yield (start, stop), stop - start


class ArrowStreamTable(LoadedTable):
    """Arrow's streaming format, which has no index of its batches."""

    def load(self) -> Mapping[str, pl.Series]:
        with reading(self.file.title):
            frame = pl.read_ipc_stream(self.file.path)
        columns = {name: frame.to_series(at) for name, at in _positions(frame.columns).items()}
        self.dtypes = {name: values.dtype for name, values in columns.items()}
        return columns

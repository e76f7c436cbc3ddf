"""Parquet and Arrow files, which carry their own types and row counts."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from betahat.errors import DataError
from betahat.sources.files.finding import Found
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.table import (
    Chunk,
    LoadedTable,
    Plain,
    Span,
    Table,
    reading,
)
from betahat.sources.source import ROW_NAMES, with_row_names

CHUNK_CELLS = 1 << 20
SPAN_ROWS = 1 << 21
_MAPPED_CELLS = 1 << 23
_MOST_CHUNK_ROWS = 1 << 18
_PANDAS_INDEX = "__index_level_"


def _positions(names: Sequence[str]) -> dict[str, int]:
    """Columns by name. pandas stores an unnamed index under a name of its own making."""
    names = [ROW_NAMES if name == f"{_PANDAS_INDEX}0__" else name for name in names]
    names = names if ROW_NAMES in names else with_row_names(names)
    return {name: at for at, name in enumerate(names) if not name.startswith(_PANDAS_INDEX)}


class ColumnarTable(Table):
    """A Parquet file, or an Arrow IPC (Feather) file."""

    def __init__(self, file: Found, is_parquet: bool, options: ReadOptions) -> None:
        super().__init__(file)
        options.refuse_others(file.title)
        self._is_parquet = is_parquet
        with reading(file.title):
            scan = self._scan()
            schema = scan.collect_schema()
            self._rows: int = scan.select(pl.len()).collect().item()
        self._positions = _positions(schema.names())
        dtypes = schema.dtypes()
        self.dtypes = {name: dtypes[at] for name, at in self._positions.items()}

    def _scan(self, serial: bool = False) -> pl.LazyFrame:
        if not self._is_parquet:
            return pl.scan_ipc(self.file.path, glob=False, hive_partitioning=False)
        return pl.scan_parquet(
            self.file.path,
            glob=False,
            hive_partitioning=False,
            parallel="none" if serial else "auto",
        )

    @property
    def weight(self) -> int:
        return max(8 * self._rows * len(self.dtypes), self.file.size)

    def chunks(
        self, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
    ) -> Iterator[Chunk]:
        start, stop = span or (0, self._rows)
        if not names:
            yield Chunk({}, stop - start, range(start + 1, stop + 1), 1.0)
            return
        # Polars maps an Arrow file into memory, where its pages stay until the query ends.
        step = max(_MAPPED_CELLS // len(self.dtypes), 1)
        if not self._is_parquet and stop - start > step:
            for offset in range(start, stop, step):
                yield from self.chunks(names, plain, (offset, min(offset + step, stop)))
            return
        size = min(max(CHUNK_CELLS // len(names), 1), _MOST_CHUNK_ROWS)
        with reading(self.file.title):
            # By position, because Polars reads some names as patterns.
            query = self._scan(serial).select(pl.nth([self._positions[name] for name in names]))
            query = query.slice(start, stop - start) if span else query
            few = stop - start <= size
            for frame in [query.collect()] if few else query.collect_batches(chunk_size=size):
                places = range(start + 1, start + frame.height + 1)
                start += frame.height
                columns = dict(zip(names, frame.get_columns(), strict=True))
                yield Chunk(columns, frame.height, places, start / max(self._rows, 1))
        if start != stop:
            self.file.require_unchanged()
            raise DataError(
                f"{self.file.title} lacks some of the rows that it lists: it is corrupt."
            )

    def opening(self, rows: int) -> Span:
        return 0, min(rows, self._rows)

    def spans(self) -> Iterator[tuple[Span, int | None]]:
        for start in range(0, max(self._rows, 1), SPAN_ROWS):
            stop = min(start + SPAN_ROWS, self._rows)
            yield (start, stop), stop - start


class ArrowStreamTable(LoadedTable):
    """Arrow's streaming format, which has no index of its batches."""

    def load(self) -> Mapping[str, pl.Series]:
        with reading(self.file.title):
            frame = pl.read_ipc_stream(self.file.path)
        columns = {name: frame.to_series(at) for name, at in _positions(frame.columns).items()}
        self.dtypes = {name: values.dtype for name, values in columns.items()}
        return columns

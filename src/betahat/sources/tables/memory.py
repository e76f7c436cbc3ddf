"""Tables in memory: Polars, pandas, Arrow and mappings of columns, read without copying."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import filterfalse
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError, listing
from betahat.sources.batch import (
    Batch,
    Kind,
    Stored,
    ValueCodes,
    as_read,
    as_series,
    for_any_reader,
    kind_of,
)
from betahat.sources.forking import require_polars_threads
from betahat.sources.source import (
    HEAD_ROWS,
    ROW_NAMES,
    BatchLoader,
    Source,
    loaded,
    row_names_notes,
    with_row_names,
)
from betahat.sources.tables.columns import as_stored, factor_from_dictionary, with_many_categories

# Enough loaders to balance threads, and few enough that handing them out costs nothing.
_TARGET_LOADERS = 16
_MOST_BATCHES_PER_LOADER = 8
# A short, wide table's floats are copied in one call: pandas takes longer to hand over thousands
# of columns one by one than a fit of them takes.
_MANY_COLUMNS, _SHORT_ROWS = 6, 2_000


_FetchFloats = Callable[[], tuple[Sequence[int], Any]]
"""Gives the positions of the float64 columns, and those columns as one matrix."""


class MemorySource(Source):
    """Columns that are converted when first used, so that unused ones cannot fail a fit."""

    is_in_memory = True

    def __init__(
        self,
        names: Sequence[str],
        fetch: Callable[[int], Any],
        fetch_floats: _FetchFloats | None = None,
    ) -> None:
        names = with_row_names(names)
        self._names = tuple(names)
        if ROW_NAMES in names:
            self._names = tuple(name for name in names if name != ROW_NAMES)
        self._positions = dict(zip(names, range(len(names)), strict=True))
        self._repeated: set[str] = set()
        if len(self._positions) < len(names):
            self._repeated = {name for name, count in Counter(names).items() if count > 1}
        self._fetch, self._fetch_floats = fetch, fetch_floats
        self._in_order = names
        self._columns: dict[str, Stored] = {}
        self._declared: dict[str, pl.Series] = {}
        self.codes: dict[str, ValueCodes] = {}
        """Filled in by a `fetch` that gives labelled columns."""

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def notes(self) -> Sequence[str]:
        return row_names_notes(self._in_order)

    @property
    def label_column(self) -> str | None:
        return ROW_NAMES if ROW_NAMES in self._positions else super().label_column

    def _column(self, name: str) -> Stored:
        if name not in self._columns:
            if name in self._repeated:
                raise DataError(f"Several columns are named {name!r}. Rename all but one.")
            given = self._fetch(self._positions[name])
            if name not in self.codes and (coded := with_many_categories(given)):
                values, self._declared[name] = coded
            else:
                values = as_stored(name, given)
            if not isinstance(values, np.ndarray):
                require_polars_threads()
            if name == ROW_NAMES and not (labels := as_series(as_read(values))).dtype.is_integer():
                values = labels.cast(pl.String)
            self._columns[name] = values
        return self._columns[name]

    def declared_levels(self, name: str) -> pl.Series | None:
        if name in self._positions:
            self._column(name)
        return self._declared.get(name)

    def kind(self, name: str) -> Kind:
        return kind_of(self._column(name).dtype)

    def kinds(self, names: Sequence[str]) -> tuple[Kind, ...]:
        is_many = len(names) > max(_MANY_COLUMNS, len(self._names) // 2)
        if not (is_many and self._fetch_floats) or self._repeated:
            return super().kinds(names)
        positions, matrix = self._fetch_floats()
        floats = dict(zip(map(self._in_order.__getitem__, positions), matrix.T, strict=True))
        floats.pop(ROW_NAMES, None)
        self._columns.update(floats)
        return tuple(["number" if name in floats else self.kind(name) for name in names])

    def whole(self, names: Sequence[str]) -> Batch:
        """All rows of some columns."""
        names = names or self._names[:1]
        for name in filterfalse(self._columns.__contains__, names):
            self._column(name)
        columns = dict(zip(names, map(self._columns.__getitem__, names), strict=True))
        sizes = set(map(len, columns.values()))
        if len(sizes) > 1:
            lengths = listing(f"{name!r} has {len(values):,}" for name, values in columns.items())
            raise DataError(f"Columns must have the same number of rows, but {lengths}.")
        return Batch(for_any_reader(columns), 0, max(sizes, default=0), self.codes)

    def size(self, names: Sequence[str]) -> int | None:
        return len(self._column(names[0])) if names else None

    def head(self, names: Sequence[str]) -> Batch:
        return self.whole(names).slice(0, HEAD_ROWS)

    def loaders(self, names: Sequence[str], rows: int) -> Iterable[BatchLoader]:
        whole = self.whole(names)
        if whole.size <= rows:
            return [loaded(whole)]
        batches = min(max(whole.size // (rows * _TARGET_LOADERS), 1), _MOST_BATCHES_PER_LOADER)
        count = -(-whole.size // (rows * batches))
        size = -(-whole.size // (count + count % 2))
        return [partial(whole.slice, start, size) for start in range(0, whole.size, size)]


def from_polars(frame: pl.DataFrame) -> MemorySource:
    """A Polars frame, as it is now."""
    frame = frame.clone()

    def floats() -> tuple[Sequence[int], Any]:
        positions = [at for at, dtype in enumerate(frame.dtypes) if type(dtype) is pl.Float64]
        part = (
            frame
            if len(positions) == frame.width
            else frame.select(pl.selectors.by_dtype(pl.Float64))
        )
        return positions, part.to_numpy()

    return MemorySource(
        frame.columns, frame.to_series, floats if frame.height <= _SHORT_ROWS else None
    )


def from_pandas(frame: Any) -> MemorySource:
    """A pandas frame. Rows go by position, so the index cannot put them out of step."""
    frame = frame.copy(deep=False)
    labels, index = frame.columns.tolist(), frame.index
    names = with_row_names([str(label) for label in labels])
    is_default = getattr(index, "step", None) == 1 and index.start == 0
    if names and not is_default and ROW_NAMES not in names:
        names = [*names, ROW_NAMES]

    def fetch(position: int) -> Any:
        if position < len(labels):
            return frame[labels[position]]
        return index.to_numpy() if index.dtype.kind in "iu" else [*map(str, index.to_flat_index())]

    def floats() -> tuple[Sequence[int], Any]:
        positions = (frame.dtypes.to_numpy() == np.dtype(np.float64)).nonzero()[0]
        return positions.tolist(), np.asfortranarray(frame.iloc[:, positions].to_numpy())

    source = MemorySource(names, fetch, floats if len(frame) <= _SHORT_ROWS else None)
    source.has_range_index = is_default
    return source


def from_arrow(table: Any) -> MemorySource:
    """An Arrow table or record batch."""
    from betahat.sources.tables.arrow import declares_levels, stored_index

    schema = table.schema

    def fetch(position: int) -> Any:
        is_factor = declares_levels(schema.field(position), schema)
        column = table.column(position)
        return factor_from_dictionary(column) if is_factor else column

    source = MemorySource(schema.names, fetch)
    source.stored_index = stored_index(schema)
    return source


def from_arrow_stream(data: Any) -> MemorySource:
    """Anything that exports Arrow's C stream, such as a DuckDB relation."""
    import pyarrow

    try:
        # Many streams can be read only once, so the rows are kept.
        table = pyarrow.RecordBatchReader.from_stream(data).read_all()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise DataError(f"Cannot read the {type(data).__name__} as a table: {cause}") from error
    return from_arrow(table)


def from_mapping(columns: Mapping[Any, Any]) -> MemorySource:
    """A mapping from names to columns. A single value stands for every row."""
    values = list(columns.values())

    def is_single(value: Any) -> bool:
        return isinstance(value, str | bytes) or not isinstance(value, Iterable)

    def fetch(index: int) -> Any:
        if type(values[index]) is np.ndarray or not is_single(values[index]):
            return values[index]
        return [values[index]] * next((len(other) for other in values if not is_single(other)), 1)

    return MemorySource([str(name) for name in columns], fetch)

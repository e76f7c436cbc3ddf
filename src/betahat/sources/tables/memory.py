"""Tables in memory: Polars, pandas, Arrow and mappings of columns, read without copying."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError, listing
from betahat.sources.batch import Batch, Column, Kind, ValueCodes, as_series, kind_of
from betahat.sources.source import (
    HEAD_ROWS,
    ROW_NAMES,
    ROW_NAMES_NOTE,
    BatchLoader,
    Source,
    loaded,
    with_row_names,
)

# Enough parts to balance threads, and few enough that handing them out costs nothing.
_TARGET_PARTS = 16
_MOST_BATCHES_PER_PART = 8
# Copying a short table's numbers in one call costs less than wrapping each of many columns.
_MANY_COLUMNS, _SHORT_ROWS = 6, 2_000

_SHARED_TYPES = frozenset([pl.Float64, pl.Int64])

_Floats = Callable[[], tuple[Sequence[int], Any]]
"""Gives the positions of the float64 columns, and those columns as one matrix."""


class MemorySource(Source):
    """Columns that are converted when first used, so that unused ones cannot fail a fit."""

    def __init__(
        self, names: Sequence[str], fetch: Callable[[int], Any], fetch_floats: _Floats | None = None
    ) -> None:
        names = names if ROW_NAMES in names else with_row_names(names)
        self._names = tuple(names)
        if ROW_NAMES in names:
            self._names = tuple(name for name in names if name != ROW_NAMES)
        self._positions = dict(zip(names, range(len(names)), strict=True))
        self._repeated: set[str] = set()
        if len(self._positions) < len(names):
            self._repeated = {name for name, count in Counter(names).items() if count > 1}
        self._fetch, self._fetch_floats = fetch, fetch_floats
        self._in_order = names
        self._columns: dict[str, Column] = {}
        self.codes: dict[str, ValueCodes] = {}
        """Filled in by a `fetch` that gives labelled columns."""

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def notes(self) -> Sequence[str]:
        return [ROW_NAMES_NOTE] if self._positions.get(ROW_NAMES) == 0 else ()

    @property
    def label_column(self) -> str | None:
        return ROW_NAMES if ROW_NAMES in self._positions else super().label_column

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            if name in self._repeated:
                raise DataError(f"Several columns are named {name!r}. Rename all but one.")
            values = _convert(name, self._fetch(self._positions[name]))
            self._columns[name] = as_series(values).cast(pl.String) if name == ROW_NAMES else values
        return self._columns[name]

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
        return Batch(columns, 0, max(sizes, default=0), self.codes)

    def head(self, names: Sequence[str]) -> Batch:
        return self.whole(names).slice(0, HEAD_ROWS)

    def loaders(self, names: Sequence[str], rows: int) -> Iterable[BatchLoader]:
        whole = self.whole(names)
        if whole.size <= rows:
            return [loaded(whole)]
        if any(isinstance(each, pl.Series) and each.has_nulls() for each in whole.columns.values()):
            # Polars will drop the incomplete rows, and slicing a Series costs less than making one.
            wrapped = {name: _wrapped(each) for name, each in whole.columns.items()}
            whole = replace(whole, columns=wrapped)
        batches = min(max(whole.size // (rows * _TARGET_PARTS), 1), _MOST_BATCHES_PER_PART)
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

    return MemorySource(names, fetch, floats if len(frame) <= _SHORT_ROWS else None)


def from_arrow(table: Any) -> MemorySource:
    """An Arrow table or record batch."""
    return MemorySource(table.schema.names, table.column)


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


def _convert(name: str, values: Any) -> Column:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "fiu":
        return values
    try:
        if isinstance(values, pl.Series):
            return _from_series(name, values)
        library = type(values).__module__.partition(".")[0]
        if library == "pandas":
            return _from_pandas_column(name, values)
        if library == "pyarrow":
            return _from_arrow_column(name, values)
        if isinstance(values, np.ndarray):
            return _from_array(name, values)
        if isinstance(values, Mapping | set | frozenset):
            raise TypeError("it has no order")
        return _from_objects(name, list(values))
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise DataError(
            f"Column {name!r} is not a sequence of numbers, text, booleans or dates: {error}"
        ) from error


def _from_series(name: str, series: pl.Series) -> Column:
    values = unwrapped(series)
    is_objects = values is series and isinstance(series.dtype, pl.Object)
    return _from_objects(name, series.to_list()) if is_objects else values


def unwrapped(series: pl.Series) -> Column:
    """As a NumPy array where that takes no copy."""
    if type(series.dtype) in _SHARED_TYPES and series.n_chunks() == 1:
        return series if series.has_nulls() else series.to_numpy()
    return series


def _wrapped(values: Column) -> Column:
    """As a Series where that takes no copy."""
    if isinstance(values, np.ndarray) and values.dtype == np.float64 and values.flags.contiguous:
        return pl.Series(values)
    return values


def _from_array(name: str, array: Any) -> Column:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"it has shape {array.shape}")
    if isinstance(array, np.ma.MaskedArray) or array.dtype.kind in "OT":
        return _from_objects(name, array.tolist())
    if array.dtype.kind in "fiu":
        return np.asarray(array)
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] not in ("ms", "us", "ns"):
        is_date = array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] in "YMWD"
        array = array.astype("M8[D]" if is_date else f"{array.dtype.kind}8[us]")
    if array.dtype.kind == "c":
        raise TypeError("it holds complex numbers")
    return pl.Series(array)


def _declared(codes: Any, labels: Sequence[Any]) -> pl.Series:
    """A factor from codes, negative where missing, into labels in their declared order."""
    texts = [str(label) for label in labels]
    lookup = pl.Series([*texts, None], dtype=pl.Enum(texts))
    return lookup.gather(np.where(codes < 0, len(texts), codes.astype(np.int64)))


def _from_pandas_column(name: str, column: Any) -> Column:
    dtype = column.dtype
    if dtype.name == "category":
        categorical = getattr(column, "array", column)
        return _declared(categorical.codes, dtype.categories.tolist())
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_array(name, np.asarray(column))
    if dtype.kind in "fiu" and not column.isna().any():
        return _from_array(name, column.to_numpy())
    if dtype.kind == "f":
        return _from_array(name, column.to_numpy(dtype=np.float64, na_value=np.nan))
    if getattr(dtype, "storage", None) == "pyarrow":
        import pyarrow

        return _from_arrow_column(name, pyarrow.array(column))
    return _from_objects(name, column.to_numpy(dtype=object, na_value=None).tolist())


def readable_type(stored: Any) -> Any:
    """An Arrow type as Polars needs it: it takes date64 for a time, and lacks decimal256."""
    import pyarrow

    if pyarrow.types.is_date64(stored):
        return pyarrow.date32()
    return pyarrow.float64() if pyarrow.types.is_decimal256(stored) else stored


def _from_arrow_column(name: str, column: Any) -> Column:
    if (readable := readable_type(column.type)) != column.type:
        column = column.cast(readable, safe=False)
    if getattr(column.type, "ordered", False):
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        codes = whole.indices.cast("int64").fill_null(-1).to_numpy()
        return _declared(codes, whole.dictionary.to_pylist())
    series = pl.from_arrow(column, rechunk=False)
    assert isinstance(series, pl.Series)
    return _from_series(name, series)


def _from_objects(name: str, values: list[Any]) -> Column:
    """Python objects of one kind. Numbers mixed with text are refused, never made a factor."""
    types = set(map(type, values)) - {type(None)}
    if types <= {float}:
        return np.array(values, dtype=np.float64)
    if len(types) > 1 or issubclass(next(iter(types)), np.generic):
        # NaN marks a missing value in a column of any kind.
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        values = [
            None if isinstance(value, float) and value != value else value for value in values
        ]
        types = set(map(type, values)) - {type(None)}
    if len(types) > 1 and any(issubclass(kind, str) for kind in types):
        row = next(index for index, value in enumerate(values) if isinstance(value, str))
        other = next(value for value in values if not isinstance(value, str | None))
        raise DataError(
            f"Column {name!r} mixes text ({values[row]!r} in row {row + 1:,}) with other values "
            f"such as {other!r}. Correct the text, or make the whole column text."
        )
    if len(types) > 1 and all(hasattr(kind, "__float__") for kind in types):
        return np.array(values, dtype=np.float64)
    return pl.Series(values)

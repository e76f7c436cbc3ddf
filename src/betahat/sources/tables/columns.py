"""A column of any library as a NumPy array or a Polars Series, without a copy where possible."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.sources.arrow_text import (
    LONG_TEXT_ROWS,
    TEXT_TYPES,
    ArrowText,
    coded_text,
    text_series,
)
from betahat.sources.batch import Column, Stored

_MANY_CATEGORIES = 10_000
_COPIED_ROWS = 2_000
SHARED_TYPES: Mapping[type, Any] = {
    pl.Float64: np.float64,
    pl.Float32: np.float32,
    pl.Int64: np.int64,
    pl.Int32: np.int32,
}
"""The types whose values NumPy reads where Polars holds them."""


def _is_plain(array: Any) -> bool:
    """Whether both NumPy and Polars can compute on an array as it is."""
    dtype = array.dtype
    return bool(dtype.kind in "fiu" and dtype.isnative and dtype.char not in "eg")


def _long_arrow_array(values: Any) -> Any:
    """A long column as Arrow holds it, or would hold its Python text. Otherwise None."""
    library = type(values).__module__.partition(".")[0]
    is_flat = (library == "pandas" or type(values) is np.ndarray) and values.ndim == 1
    if not (is_flat or library == "pyarrow") or len(values) < LONG_TEXT_ROWS:
        return None
    if library == "pyarrow":
        return values
    if values.dtype.kind not in "OU" or values.dtype.name == "category":
        return None
    import pyarrow

    if getattr(values.dtype, "storage", None) == "pyarrow":
        return pyarrow.array(getattr(values, "array", values))
    if str in map(type, np.asarray(values)[:100]):
        # Whatever is not all text gets its error from `as_column`.
        with suppress(pyarrow.ArrowException, UnicodeError):
            return pyarrow.array(np.asarray(values), from_pandas=True)
    return None


def with_many_categories(values: Any) -> tuple[Stored, pl.Series] | None:
    """A long factor of identifiers as coded text, and apart from it its categories.

    Polars copies and checks an Enum's categories whenever it is asked for the column's type.
    """
    if type(values).__name__ != "Series" or len(values) < LONG_TEXT_ROWS:
        return None
    dtype = values.dtype
    is_declared = isinstance(dtype, pl.Enum) or getattr(dtype, "name", None) == "category"
    if not is_declared or len(dtype.categories) <= _MANY_CATEGORIES:
        return None
    if isinstance(values, pl.Series):
        return coded_text(values.to_physical(), dtype.categories), dtype.categories
    codes, levels = values.array.codes, pl.Series([*map(str, dtype.categories.tolist())])
    return coded_text(pl.Series(codes).scatter(np.flatnonzero(codes < 0), None), levels), levels


def as_stored(name: str, values: Any) -> Stored:
    """`as_column`, but long text that Arrow holds stays where it is."""
    array = _long_arrow_array(values)
    if array is not None and array.type in TEXT_TYPES:
        return ArrowText(array)
    return as_column(name, values)


def as_column(name: str, values: Any) -> Column:
    """The values as a column of a batch."""
    if type(values) is np.ndarray and values.ndim == 1 and _is_plain(values):
        return values
    try:
        if isinstance(values, pl.Series):
            return _from_series(name, values)
        library = type(values).__module__.partition(".")[0]
        if library == "pandas" and values.ndim == 2:
            return _from_array(name, values.to_numpy(dtype=np.float64, na_value=np.nan))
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
    kind = type(series.dtype)
    if kind is pl.Object:
        return _from_objects(name, series.to_list())
    return unwrapped(series.cast(pl.Float32) if kind is pl.Float16 else series)


def unwrapped(series: pl.Series) -> Column:
    """As a NumPy array where that takes no copy, or a short one of floats with NaN for null."""
    kind = type(series.dtype)
    if kind in (pl.Float64, pl.Float32) and series.len() <= _COPIED_ROWS:
        return series.to_numpy()
    is_shared = kind in SHARED_TYPES and series.n_chunks() == 1 and not series.has_nulls()
    return series.to_numpy() if is_shared else series


def _from_array(name: str, array: Any) -> Column:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 2 and array.dtype.kind in "fiub" and array.shape[1]:
        floats = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
        return pl.Series(np.ma.filled(floats, np.nan))
    if array.ndim != 1:
        raise ValueError(f"it has shape {array.shape}")
    if isinstance(array, np.ma.MaskedArray) or array.dtype.kind in "OT":
        return _from_objects(name, array.tolist())
    if array.dtype.kind in "fiu":
        if _is_plain(array):
            return np.asarray(array)
        # Half and extended precision, and the other byte order.
        is_whole, is_short = array.dtype.kind != "f", array.dtype.itemsize < 8
        native = array.dtype.newbyteorder("=")
        with np.errstate(over="ignore"):
            return np.asarray(array, native if is_whole else np.float32 if is_short else np.float64)
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] not in ("ms", "us", "ns"):
        is_date = array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] in "YMWD"
        array = array.astype("M8[D]" if is_date else f"{array.dtype.kind}8[us]")
    if array.dtype.kind == "c":
        raise TypeError("it holds complex numbers")
    return pl.Series(array)


def factor_from_codes(codes: Any, labels: Sequence[Any]) -> pl.Series:
    """A factor from codes, negative where missing, into labels in their declared order."""
    texts = pl.Series([*map(str, labels), None], dtype=pl.String)
    lookup = texts.cast(pl.Enum(texts[:-1]))
    return lookup.gather(np.where(codes < 0, len(labels), codes.astype(np.int64)))


def _from_pandas_column(name: str, column: Any) -> Column:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_array(name, column.to_numpy())
    if dtype.name == "category":
        categorical = getattr(column, "array", column)
        return factor_from_codes(categorical.codes, dtype.categories.tolist())
    if dtype.name.startswith("period"):
        # A period stands for its start, which is a date unless periods are shorter than a day.
        starts = pl.Series(np.asarray(getattr(column, "array", column).to_timestamp(), "M8[us]"))
        dates = starts.cast(pl.Date)
        return dates if (dates == starts).all() else starts
    if dtype.kind in "fiu" and not column.isna().any():
        return _from_array(name, column.to_numpy())
    if dtype.kind == "f":
        return _from_array(name, column.to_numpy(dtype=np.float64, na_value=np.nan))
    is_long = dtype.kind in "iub" and len(column) >= LONG_TEXT_ROWS and "Sparse" not in dtype.name
    if getattr(dtype, "storage", None) == "pyarrow" or dtype.kind == "M" or is_long:
        import pyarrow

        return _from_arrow_column(name, pyarrow.array(column))
    return _from_objects(name, column.to_numpy(dtype=object, na_value=None).tolist())


def factor_from_dictionary(column: Any) -> pl.Series:
    """An Arrow dictionary column as a factor, with its levels in the dictionary's order."""
    whole = column.combine_chunks() if hasattr(column, "chunks") else column
    codes = whole.indices.cast("int64").fill_null(-1).to_numpy()
    return factor_from_codes(codes, whole.dictionary.to_pylist())


def _from_arrow_column(name: str, column: Any) -> Column:
    from betahat.sources.tables.arrow import readable_type

    if (readable := readable_type(column.type)) is None:
        raise TypeError(f"its type is {column.type}")
    if readable != column.type:
        column = column.cast(readable, safe=False)
    if getattr(column.type, "ordered", False):
        return factor_from_dictionary(column)
    if column.type in TEXT_TYPES:
        return text_series(column)
    series = pl.from_arrow(column, rechunk=False)
    assert isinstance(series, pl.Series)
    return _from_series(name, series)


def _native(value: np.generic) -> Any:
    return float(value) if isinstance(value, np.floating) else value.item()


def _from_objects(name: str, values: list[Any]) -> Column:
    """Python objects of one kind. Numbers mixed with text are refused, never made a factor."""
    types = set(map(type, values)) - {type(None)}
    if types <= {float}:
        return np.array(values, dtype=np.float64)
    if len(types) > 1 or issubclass(next(iter(types)), np.generic):
        # NaN marks a missing value in a column of any kind.
        values = [_native(value) if isinstance(value, np.generic) else value for value in values]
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

"""A column that holds a row of numbers in each row, seen as the columns X[1], X[2] and so on."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from betahat.errors import DataError, counted
from betahat.sources.batch import Batch, Kind, ValueCodes, as_series
from betahat.sources.source import Source
from betahat.sources.wrapping import WrappedSource

T = TypeVar("T")


class OtherKindError(DataError):
    """A column is of no plain kind, and so may be a matrix."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def _columns_of(name: str, values: pl.Series, width: int) -> Any:
    """The matrix with one of its columns in each row, and NaN for null."""
    inner: Any = getattr(values.dtype, "inner", None)
    try:
        rows = values.cast(pl.Array(pl.Float32 if inner == pl.Float32 else pl.Float64, width))
    except pl.exceptions.PolarsError:
        raise DataError(
            f"Column {name!r} must have {counted(width, 'number')} in every row."
        ) from None
    columns = np.array(rows.to_numpy().reshape(-1, width).T, order="C")
    if rows.has_nulls():
        columns[:, rows.is_null().to_numpy()] = np.nan
    return columns


def _on_columns(
    name: str,
    width: int,
    places: Mapping[str, int | None],
    work: Callable[[Batch], T],
    batch: Batch,
) -> T:
    """`places` has each column to give, with its place in the matrix if it is from there."""
    columns = _columns_of(name, as_series(batch.columns[name]), width)
    own = {each: batch.columns[each] if at is None else columns[at] for each, at in places.items()}
    return work(replace(batch, columns=own))


def _shape(batch: Batch) -> tuple[int, Kind] | None:
    """The width and kind of a lone column's rows, if they are runs of numbers."""
    (values,) = map(as_series, batch.columns.values())
    inner: Any = getattr(values.dtype, "inner", pl.String())
    if not (inner.is_numeric() or inner == pl.Boolean):
        return None
    width: Any = (
        values.dtype.size if isinstance(values.dtype, pl.Array) else values.list.len().max()
    )
    return (width, "float32" if inner == pl.Float32 else "number") if width else None


class _WithMatrix(WrappedSource):
    def __init__(self, source: Source, name: str, width: int, kind: Kind) -> None:
        super().__init__(source)
        self._name, self._kind = name, kind
        self._places = {f"{name}[{at + 1}]": at for at in range(width)}
        if taken := self._places.keys() & {*source.names}:
            raise DataError(
                f"{min(taken)!r} names a column, and one of the matrix {name!r}. Rename it."
            )
        # A formula's dot takes the matrix whole.
        self.stored_index = [*source.stored_index, *self._places]

    @cached_property
    def names(self) -> Sequence[str]:
        return [*self._source.names, *self._places]

    def kind(self, name: str) -> Kind:
        return self._kind if name in self._places else self._source.kind(name)

    def value_codes(self, names: Sequence[str]) -> Mapping[str, ValueCodes]:
        return self._source.value_codes([name for name in names if name not in self._places])

    def _task(
        self, names: Sequence[str], work: Callable[[Batch], T]
    ) -> tuple[list[str], Callable[[Batch], T]]:
        if self._places.keys().isdisjoint(names):
            return [*names], work
        places = {name: self._places.get(name) for name in names}
        stored = dict.fromkeys(name if at is None else self._name for name, at in places.items())
        return [*stored], partial(_on_columns, self._name, len(self._places), places, work)


def matrix_widths(source: Source) -> Mapping[str, int]:
    """The matrices whose columns a source has been given."""
    if not source.stored_index:
        return {}
    counts = Counter(name.rpartition("[")[0] for name in source.stored_index)
    return {name: width for name, width in counts.items() if f"{name}[1]" in source.stored_index}


def with_matrix(source: Source, name: str) -> Source | None:
    """The source with the columns of one of its own. None if that is no matrix of numbers."""
    if name in matrix_widths(source):
        return source
    is_other = name in source.names and source.kind(name) == "other"
    shape = source.on_head([name], _shape) if is_other else None
    return None if shape is None else _WithMatrix(source, name, *shape)


def with_matrices(source: Source, widths: Mapping[str, int]) -> Source:
    """New data, with the columns of the matrices that a model was fitted on."""
    for name, width in widths.items():
        found = with_matrix(source, name)
        if found is None and f"{name}[1]" in source.names:
            continue
        if found is None or matrix_widths(found)[name] != width:
            raise DataError(
                f"The model needs {name!r} as a matrix of {counted(width, 'column')}, with a row "
                "for each row of the new data."
            )
        source = found
    return source


def with_parts(source: Source, wanted: Iterable[object]) -> Source:
    """The source, with the columns of any matrix of which one, such as X[2], is wanted."""
    names = {
        each.rpartition("[")[0] for each in wanted if isinstance(each, str) and each[-1:] == "]"
    }
    for name in sorted(names):
        source = with_matrix(source, name) or source
    return source

"""A Dask DataFrame, whose partitions are turned into batches where they are computed."""

import glob
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
from dask.task_spec import Task
from fsspec.core import OpenFile

from betahat.errors import BetahatError, DataError
from betahat.sources.batch import Batch, Column, Kind, as_series, kind_of
from betahat.sources.dask.cluster import ClusterSource, Stretch, default_client, reduce_tree, task
from betahat.sources.source import HEAD_ROWS, BatchLoader, add, loaded
from betahat.sources.tables.memory import from_pandas

T = TypeVar("T")


@contextmanager
def _computing() -> Iterator[None]:
    """The frame's own tasks read files and run the user's code, so they can raise anything."""
    try:
        yield
    except BetahatError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise DataError(
            f"Cannot compute the Dask DataFrame: {type(error).__name__}: {cause}"
        ) from error


def _conform(name: str, values: Column, dtype: pl.DataType, start: int) -> Column:
    """A partition's column in the whole frame's type, from which pandas lets partitions drift."""
    series = as_series(values)
    if series.dtype == dtype:
        return values
    converted = series.cast(dtype, strict=False)
    lost = converted.is_null() & series.is_not_null()
    if dtype.is_integer() and series.dtype.is_float():
        lost |= (converted != series).fill_null(False)
    if lost.any():
        row = lost.arg_true()[0]
        raise DataError(
            f"Column {name!r} of the Dask DataFrame is declared as {dtype}, but has "
            f"{series[row]!r} in row {start + row + 1:,}. Correct its dtype with astype or meta."
        )
    return converted


def _batches(
    partition: Any, dtypes: Mapping[str, pl.DataType], start: int, size: int
) -> Iterator[Batch]:
    if len(partition) != size:
        raise DataError(
            f"A partition of the Dask DataFrame had {size:,} rows and now has {len(partition):,}. "
            "Its files or its computation changed between passes; persist() it to hold it still."
        )
    whole = from_pandas(partition).whole(list(dtypes))
    columns = {name: _conform(name, whole.columns[name], dtypes[name], start) for name in dtypes}
    yield Batch(columns, start, size)


def _dtype_of(name: str, rows: Any) -> pl.DataType:
    return as_series(from_pandas(rows).whole([name]).columns[name]).dtype


def _stretch(place: tuple[Mapping[str, pl.DataType], int, int], partition: Any) -> Any:
    return partial(_batches, partition, *place)


def _opened_files(operand: Any) -> Iterator[Path]:
    """The files in the tasks of a text reader."""
    if isinstance(operand, OpenFile):
        yield Path(operand.path)
    elif isinstance(operand, list | tuple | Task):
        for part in operand.args if isinstance(operand, Task) else operand:
            yield from _opened_files(part)


def _files_read(frame: Any) -> Iterator[Path]:
    """The local files behind Dask's own readers of text and Parquet."""
    for step in frame.expr.walk():
        operands = dict(zip(step._parameters, step.operands, strict=False))
        yield from _opened_files(operands.get("iterables"))
        places = operands.get("path", [])
        for place in places if isinstance(places, list | tuple) else [places]:
            for match in map(Path, glob.glob(str(place), recursive=True)):
                yield from match.rglob("*") if match.is_dir() else [match]


class DaskSource(ClusterSource):
    """Rows go by position, so the partitions are counted before the first pass."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.client = default_client()
        self._labels = {str(label): label for label in frame.columns}
        self._declared = from_pandas(frame._meta.reset_index(drop=True))
        self._dtypes: dict[str, pl.DataType] = {}
        self._sizes: dict[int, list[int]] = {}

    @property
    def names(self) -> Sequence[str]:
        return self._declared.names

    @property
    def inputs(self) -> Sequence[Path]:
        return list(_files_read(self._frame))

    def _partitions(self, names: Sequence[str]) -> list[Any]:
        with _computing():
            labels = [self._labels[name] for name in names or self.names[:1]]
            return list(self._frame[labels].to_delayed())

    def _on_opening_rows(self, names: Sequence[str], work: Callable[[Any], T]) -> T:
        """`work` of the start of the first partition that has rows."""

        def on_start(part: Any) -> tuple[bool, T]:
            return len(part) > 0, work(part.head(HEAD_ROWS))

        for partition in self._partitions(names):
            with _computing():
                found: tuple[bool, T] = reduce_tree(self.client, on_start, [partition], add)
            if found[0]:
                break
        return found[1]

    def _dtype(self, name: str) -> pl.DataType:
        if name not in self._dtypes:
            declared = self._frame._meta[self._labels[name]]
            storage = declared.dtype
            if storage.name == "category":
                from dask.dataframe.utils import UNKNOWN_CATEGORIES

                unknown = UNKNOWN_CATEGORIES in storage.categories
                if unknown or not len(storage.categories):
                    return self._dtypes.setdefault(name, pl.String())
            if storage == np.dtype(object):
                dtype = self._on_opening_rows([name], partial(_dtype_of, name))
            else:
                dtype = _dtype_of(name, self._frame._meta_nonempty[[self._labels[name]]])
            self._dtypes[name] = pl.Float64() if dtype == pl.Null else dtype
        return self._dtypes[name]

    def kind(self, name: str) -> Kind:
        return kind_of(self._dtype(name))

    def on_head(self, names: Sequence[str], work: Callable[[Batch], T]) -> T:
        dtypes = {name: self._dtype(name) for name in names}
        return self._on_opening_rows(
            names, lambda rows: work(*_batches(rows, dtypes, 0, len(rows)))
        )

    def head(self, names: Sequence[str]) -> Batch:
        return self.on_head(names, lambda batch: batch)

    def stretches(self, names: Sequence[str]) -> Sequence[Stretch]:
        partitions = self._partitions(names)
        # Dask joins small partitions, and how many depends on the columns that are read.
        if len(partitions) not in self._sizes:
            with _computing():
                counted = reduce_tree(
                    self.client, lambda part: [len(part)], partitions, add, self.threads
                )
            self._sizes[len(partitions)] = counted
        sizes = self._sizes[len(partitions)]
        dtypes = {name: self._dtype(name) for name in names}
        return [
            task(_stretch, (dtypes, start, size), partition)
            for partition, start, size in zip(
                partitions, accumulate(sizes, initial=0), sizes, strict=False
            )
        ]

    def reduce(
        self,
        names: Sequence[str],
        work: Callable[[Batch], T],
        rows: int,
        merge: Callable[[T, T], T] = add,
    ) -> T:
        with _computing():
            return super().reduce(names, work, rows, merge)

    def stream(self, names: Sequence[str], work: Callable[[Batch], T], rows: int) -> Iterator[T]:
        with _computing():
            yield from super().stream(names, work, rows)

    def loaders(self, names: Sequence[str], rows: int) -> Iterable[BatchLoader]:
        return map(loaded, self.stream(names, lambda batch: batch, rows))

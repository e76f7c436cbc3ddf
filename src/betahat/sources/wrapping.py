"""A source that changes the columns of another's batches, wherever those are read."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import polars as pl

from betahat.sources.batch import Batch
from betahat.sources.source import BatchLoader, Source, add

T = TypeVar("T")


class WrappedSource(Source):
    """The same rows as another source."""

    def __init__(self, source: Source) -> None:
        self._source, self.threads = source, source.threads
        self.is_distributed = source.is_distributed
        self.is_in_memory = source.is_in_memory
        self.shared_constants = source.shared_constants
        self.variable_labels = source.variable_labels
        self.has_range_index = source.has_range_index

    @abstractmethod
    def _task(
        self, names: Sequence[str], work: Callable[[Batch], T]
    ) -> tuple[list[str], Callable[[Batch], T]]:
        """The other source's columns to read, and the work to do on its batches."""

    @property
    def notes(self) -> Sequence[str]:
        return self._source.notes

    @property
    def label_column(self) -> str | None:
        return self._source.label_column

    @property
    def inputs(self) -> Sequence[Path]:
        return self._source.inputs

    @property
    def paths(self) -> Sequence[Path]:
        return self._source.paths

    def declared_levels(self, name: str) -> pl.Series | None:
        return self._source.declared_levels(name)

    def locate(self, row: int) -> str:
        return self._source.locate(row)

    def require_row_order(self) -> None:
        self._source.require_row_order()

    def size(self, names: Sequence[str]) -> int | None:
        return self._source.size(self._task(names, lambda batch: batch)[0])

    def head(self, names: Sequence[str]) -> Batch:
        own, change = self._task(names, lambda batch: batch)
        return change(self._source.head(own))

    def on_head(self, names: Sequence[str], work: Callable[[Batch], T]) -> T:
        return self._source.on_head(*self._task(names, work))

    def loaders(self, names: Sequence[str], rows: int) -> Iterator[BatchLoader]:
        own, change = self._task(names, lambda batch: batch)
        for load in self._source.loaders(own, rows):
            yield partial(lambda load: change(load()), load)

    def reduce(
        self,
        names: Sequence[str],
        work: Callable[[Batch], T],
        rows: int,
        merge: Callable[[T, T], T] = add,
    ) -> T:
        return self._source.reduce(*self._task(names, work), rows, merge)

    def stream(self, names: Sequence[str], work: Callable[[Batch], T], rows: int) -> Iterator[T]:
        return self._source.stream(*self._task(names, work), rows)

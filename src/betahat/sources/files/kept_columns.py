"""The parsed columns of long text files, kept between passes while they are small.

A model often uses a few columns of a wide file, and parsing them costs more than any pass.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import polars as pl

from betahat.sources.batch import Batch, Column

_TEXT_VIEW_BYTES = 16


@dataclass(frozen=True)
class FileBatch:
    """A loader that knows how far through the files it is."""

    batch: Batch
    share: float

    def __call__(self) -> Batch:
        return self.batch

    def beside(self, other: "FileBatch") -> "FileBatch":
        """With the other's columns of the same rows."""
        columns = {**self.batch.columns, **other.batch.columns}
        return replace(self, batch=replace(self.batch, columns=columns))

    def of(self, names: Sequence[str]) -> "FileBatch":
        """Only these columns, in this order."""
        columns = {name: self.batch.columns[name] for name in names}
        return replace(self, batch=replace(self.batch, columns=columns))


def _bytes_of(values: Column) -> int:
    if not isinstance(values, pl.Series):
        return values.nbytes
    views = _TEXT_VIEW_BYTES * len(values) if values.dtype == pl.String else 0
    return int(values.estimated_size()) + views


class KeptColumns:
    """Only the files that were read last keep any, so that many fits do not add up."""

    _latest: ClassVar[Callable[[], "KeptColumns | None"]] = staticmethod(lambda: None)

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._kept: dict[bool, list[FileBatch]] = {}
        """By whether they were read on one thread, which cuts a file into other batches."""

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return KeptColumns, (self._most_bytes,)

    def _keep(self, is_serial: bool, batches: list[FileBatch]) -> None:
        if (earlier := KeptColumns._latest()) is not None:
            earlier._kept = {}
        self._kept, KeptColumns._latest = {is_serial: batches}, weakref.ref(self)

    def batches(
        self,
        names: Sequence[str],
        is_serial: bool,
        read: Callable[[Sequence[str]], Iterator[FileBatch]],
    ) -> Iterator[FileBatch]:
        """What `read` gives, which is asked only for the columns that are not at hand."""
        kept = self._kept.get(is_serial)
        lacking = [name for name in names if not kept or name not in kept[0].batch.columns]
        if kept and not lacking:
            yield from (each.of(names) for each in kept)
            return
        keeping: list[FileBatch] | None = []
        size = 0
        for at, each in enumerate(read(lacking)):
            each = each.beside(kept[at]) if kept else each
            yield each.of(names)
            size += sum(map(_bytes_of, each.batch.columns.values()))
            if keeping is None or size > self._most_bytes * each.share:
                keeping = None
            else:
                keeping.append(each)
        if keeping:
            self._keep(is_serial, keeping)

"""The parsed columns of long files, kept between passes while they are small.

A model often uses a few columns of a wide file, and parsing them costs more than any pass.
Columns that would not fit as they are get packed, without loss.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from betahat.sources.arrow_text import ArrowText
from betahat.sources.batch import Batch, Column, Stored, for_any_reader, stored

_TEXT_VIEW_BYTES, _ROWS_PER_LEVEL = 16, 8


@dataclass(frozen=True)
class _Packed:
    """A column in a narrower type, which holds each of its values exactly."""

    values: Column
    dtype: Any

    def unpacked(self) -> Column:
        if isinstance(self.values, pl.Series):
            return self.values.cast(self.dtype)
        return self.values.astype(self.dtype)


def _packed(values: Stored | _Packed) -> Stored | _Packed:
    if isinstance(values, np.ndarray) and values.dtype.itemsize == 8:
        with np.errstate(over="ignore", invalid="ignore"):
            packed = _Packed(values.astype(np.float32), values.dtype)
            return packed if np.array_equal(packed.unpacked(), values, equal_nan=True) else values
    if isinstance(values, pl.Series) and values.dtype.is_integer():
        return _Packed(values.shrink_dtype(), values.dtype)
    if isinstance(values, pl.Series) and values.dtype == pl.String:
        levels = values.unique().drop_nulls()
        if _ROWS_PER_LEVEL * len(levels) <= len(values):
            return _Packed(values.cast(pl.Enum(levels)), values.dtype)
    return values


@dataclass(frozen=True)
class FileBatch:
    """A loader that knows how far through the files it is."""

    batch: Batch
    share: float

    def __call__(self) -> Batch:
        return self._with(lambda own: own.unpacked() if type(own) is _Packed else own).batch

    def _with(self, change: Callable[[Any], Any]) -> "FileBatch":
        columns = {name: change(own) for name, own in stored(self.batch.columns).items()}
        return replace(self, batch=replace(self.batch, columns=for_any_reader(columns)))

    @property
    def nbytes(self) -> int:
        """The memory that its columns take."""
        return sum(map(_bytes_of, stored(self.batch.columns).values()))

    def packed(self) -> "FileBatch":
        """In less memory, if its columns allow."""
        return self._with(_packed)

    def beside(self, other: "FileBatch") -> "FileBatch":
        """With the other's columns of the same rows."""
        columns = for_any_reader({**stored(self.batch.columns), **stored(other.batch.columns)})
        return replace(self, batch=replace(self.batch, columns=columns))

    def of(self, names: Sequence[str]) -> "FileBatch":
        """Only these columns, in this order."""
        columns = {name: stored(self.batch.columns)[name] for name in names}
        # What a pass makes of Arrow's text is not kept.
        columns |= {
            name: ArrowText(own.array) for name, own in columns.items() if type(own) is ArrowText
        }
        return replace(self, batch=replace(self.batch, columns=for_any_reader(columns)))


def _bytes_of(values: Stored | _Packed) -> int:
    if isinstance(values, _Packed):
        dtype = values.values.dtype
        levels = _bytes_of(dtype.categories) if isinstance(dtype, pl.Enum) else 0
        return _bytes_of(values.values) + levels
    if isinstance(values, ArrowText):
        return int(values.array.get_total_buffer_size())
    if not isinstance(values, pl.Series):
        return np.asarray(values).nbytes
    views = _TEXT_VIEW_BYTES * len(values) if values.dtype == pl.String else 0
    return int(values.estimated_size()) + views


class KeptColumns:
    """Only the files that were read last keep any, so that many fits do not add up."""

    _latest: ClassVar[Callable[[], "KeptColumns | None"]] = staticmethod(lambda: None)

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._kept: dict[Hashable, list[FileBatch]] = {}
        """By what decides where the files are cut into batches."""

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return KeptColumns, (self._most_bytes,)

    def _keep(self, cuts: Hashable, batches: list[FileBatch]) -> None:
        if (earlier := KeptColumns._latest()) is not None:
            earlier._kept = {}
        self._kept, KeptColumns._latest = {cuts: batches}, weakref.ref(self)

    def batches(
        self,
        names: Sequence[str],
        cuts: Hashable,
        read: Callable[[Sequence[str]], Iterator[FileBatch]],
    ) -> Iterator[FileBatch]:
        """What `read` gives, which is asked only for the columns that are not at hand."""
        kept = self._kept.get(cuts)
        lacking = [name for name in names if not kept or name not in kept[0].batch.columns]
        if kept and not lacking:
            yield from (each.of(names) for each in kept)
            return
        keeping: list[FileBatch] | None = []
        size, is_packing = 0, False
        for at, each in enumerate(read(lacking)):
            each = each.beside(kept[at]) if kept else each
            yield each.of(names)
            if keeping is None:
                continue
            allowed = self._most_bytes * each.share
            is_packing |= size + each.nbytes > allowed
            each = each.packed() if is_packing else each
            size += each.nbytes
            keeping = [*keeping, each] if size <= allowed else None
        if keeping:
            self._keep(cuts, keeping)

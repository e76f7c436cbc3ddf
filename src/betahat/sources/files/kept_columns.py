"""The parsed columns of long files, kept between passes while they are small.

A model often uses a few columns of a wide file, and parsing them costs more than any pass.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import polars as pl

from betahat.sources.arrow_text import ArrowText
from betahat.sources.batch import Batch, Stored, stored, uncopied_text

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
        columns = uncopied_text({**stored(self.batch.columns), **stored(other.batch.columns)})
        return replace(self, batch=replace(self.batch, columns=columns))

    def of(self, names: Sequence[str]) -> "FileBatch":
        """Only these columns, in this order."""
        columns = {name: stored(self.batch.columns)[name] for name in names}
        # What a pass makes of Arrow's text is not kept.
        columns |= {
            name: ArrowText(own.array) for name, own in columns.items() if type(own) is ArrowText
        }
        return replace(self, batch=replace(self.batch, columns=uncopied_text(columns)))


def _bytes_of(values: Stored) -> int:
    if isinstance(values, ArrowText):
        return int(values.array.get_total_buffer_size())
    if not isinstance(values, pl.Series):
        return values.nbytes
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
        size = 0
        for at, each in enumerate(read(lacking)):
            each = each.beside(kept[at]) if kept else each
            yield each.of(names)
            size += sum(map(_bytes_of, stored(each.batch.columns).values()))
            if keeping is None or size > self._most_bytes * each.share:
                keeping = None
            else:
                keeping.append(each)
        if keeping:
            self._keep(cuts, keeping)

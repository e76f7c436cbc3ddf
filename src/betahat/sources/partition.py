"""Each group's rows as a source of its own, in two passes however many groups there are.

One pass counts the groups' rows, and a second sorts the rows into buckets of neighbouring groups.
One bucket is held in memory at a time, and the others wait in a temporary file that has no name.
"""

import io
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from betahat.errors import DataError
from betahat.sources.batch import Batch, Kind, UnnumberedRowsError, as_series
from betahat.sources.source import HEAD_ROWS, BatchLoader, Source, loaded
from betahat.sources.tables.columns import unwrapped

Codes = Callable[[Batch], NDArray[np.intp]]
"""The group of each row of a batch, or -1 for none."""
Frames = Callable[[Sequence[str]], Iterable[pl.DataFrame]]
"""Gives some columns and `ROW`, as at least one frame of consecutive rows."""

ROW, GROUP = "\0row", "\0group"
BUCKET_BYTES = 64_000_000
_READ_BYTES = 16_000_000


def numbered_frame(batch: Batch, names: Iterable[str], codes: Codes) -> pl.DataFrame:
    """Some columns of a batch, with each row's number and group."""
    own = codes(batch).astype(np.int32)
    places = [pl.Series(ROW, batch.start + np.arange(batch.size)), pl.Series(GROUP, own)]
    return pl.DataFrame([*(as_series(batch.columns[name], name) for name in names), *places])


def by_group(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Numbered frames as one, in which each group's rows are together and keep their order."""
    joined = pl.concat(frames, how="vertical_relaxed")
    return joined.sort(GROUP, maintain_order=True).rechunk()


class PartSource(Source):
    """Some rows of another source, numbered from 0 as if they were all the data."""

    def __init__(
        self, whole: Source, frames: Frames, label: Callable[[], str | None] = lambda: None
    ) -> None:
        self._whole, self._frames, self._label = whole, frames, label
        self.threads, self.stored_index = whole.threads, whole.stored_index
        self.variable_labels = whole.variable_labels

    @property
    def names(self) -> Sequence[str]:
        return self._whole.names

    @property
    def notes(self) -> Sequence[str]:
        return self._whole.notes

    @property
    def paths(self) -> Sequence[Path]:
        return self._whole.paths

    @property
    def label_column(self) -> str | None:
        return self._label() or super().label_column

    def kind(self, name: str) -> Kind:
        return self._whole.kind(name)

    def value_codes(self, names: Sequence[str]) -> Mapping[str, Mapping[str, float]]:
        return self._whole.value_codes(names)

    def require_row_order(self) -> None:
        self._whole.require_row_order()

    def locate(self, row: int) -> str:
        for frame in self._frames([]):
            if row < frame.height:
                return self._whole.locate(frame[ROW][row])
            row -= frame.height
        raise IndexError(row)

    def _batch(self, frame: pl.DataFrame, names: Sequence[str], start: int) -> Batch:
        columns = {name: unwrapped(frame.get_column(name)) for name in names}
        return Batch(columns, start, frame.height, self.value_codes(names))

    def head(self, names: Sequence[str]) -> Batch:
        opening: list[pl.DataFrame] = []
        for frame in self._frames(names):
            opening.append(frame)
            if sum(map(len, opening)) >= HEAD_ROWS:
                break
        frame = opening[0] if len(opening) == 1 else pl.concat(opening, how="vertical_relaxed")
        return self._batch(frame, names, 0).slice(0, HEAD_ROWS)

    def loaders(self, names: Sequence[str], rows: int) -> Iterable[BatchLoader]:
        def each(frames: Iterable[pl.DataFrame]) -> Iterator[BatchLoader]:
            start = 0
            for frame in frames:
                yield from map(loaded, self._batch(frame, names, start).split(rows))
                start += frame.height

        frames = self._frames(names)
        return list(each(frames)) if isinstance(frames, list) else each(frames)


@contextmanager
def _using_temporary_file() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"by= sorts long data in a temporary file, which failed: {error.strerror}. "
            "Set the environment variable TMPDIR to a folder with room for the columns used."
        ) from error


class _Spilled:
    """Frames in a temporary file, by bucket."""

    def __init__(self) -> None:
        with _using_temporary_file():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._pieces: dict[int, list[tuple[int, int]]] = {}
        self._lock = threading.Lock()

    def append(self, bucket: int, frame: pl.DataFrame) -> None:
        content = frame.write_ipc(None).getbuffer()
        self._pieces.setdefault(bucket, []).append((self._file.tell(), len(content)))
        with _using_temporary_file():
            self._file.write(content)

    def frames(self, bucket: int) -> Iterator[pl.DataFrame]:
        for offset, size in self._pieces[bucket]:
            with self._lock, _using_temporary_file():
                self._file.seek(offset)
                content = self._file.read(size)
            yield pl.read_ipc(io.BytesIO(content))


class _SortedCopy:
    """Some columns of a source, by group."""

    def __init__(
        self, source: Source, names: Sequence[str], codes: Codes, sizes: NDArray[np.intp]
    ) -> None:
        self.names, self._sizes = dict.fromkeys(names), sizes
        self._starts = sizes.cumsum() - sizes
        row_bytes = 8 * (len(names) + 2)
        self._most = int(sizes.sum()) + 1 if source.is_in_memory else BUCKET_BYTES // row_bytes + 1
        # A group too long to hold gets a bucket to itself, and is streamed from there.
        opens = (np.diff(self._starts // self._most, prepend=0) > 0) | (sizes > self._most)
        self._buckets = opens.cumsum()

        def grouped_rows(batch: Batch) -> pl.DataFrame:
            frame = numbered_frame(batch, names, codes)
            return frame.filter(frame[GROUP] >= 0)

        frames = source.stream(names, grouped_rows, _READ_BYTES // row_bytes + 1)
        self._held: tuple[int, pl.DataFrame] | None = None
        if not self._buckets[-1]:
            self._held = 0, self._checked(by_group(frames), 0)
            return
        self._spilled = _Spilled()
        for frame in frames:
            buckets = pl.Series("\0bucket", self._buckets[frame[GROUP].to_numpy()])
            parts = frame.hstack([buckets]).partition_by(
                buckets.name, include_key=False, as_dict=True
            )
            for (bucket,), part in parts.items():
                self._spilled.append(bucket, part)

    def _checked(self, frame: pl.DataFrame, bucket: int) -> pl.DataFrame:
        found = np.bincount(frame[GROUP].to_numpy(), minlength=len(self._sizes))
        if (found != self._sizes)[self._buckets == bucket].any():
            raise DataError("The data has changed since its groups were counted. Fit it again.")
        return frame

    def frames(self, group: int) -> Iterable[pl.DataFrame]:
        bucket, size = int(self._buckets[group]), int(self._sizes[group])
        if size > self._most:
            return self._spilled.frames(bucket)
        if (held := self._held) is None or held[0] != bucket:
            held = self._held = None
            frame = self._checked(by_group(self._spilled.frames(bucket)), bucket)
            held = self._held = bucket, frame
        first = self._starts[self._buckets.searchsorted(bucket)]
        return [held[1].slice(int(self._starts[group] - first), size)]


class Partition:
    """The rows of a source, in `count` groups by the column `by`.

    The columns `expected` are copied at once, and any others when they are first read.
    """

    def __init__(
        self, source: Source, by: str, codes: Codes, count: int, expected: Sequence[str]
    ) -> None:
        def sizes_in(batch: Batch) -> NDArray[np.intp]:
            if not batch.is_numbered:
                raise UnnumberedRowsError
            return np.bincount(codes(batch) + 1, minlength=count + 1)[1:]

        self._source, self._by, self._codes = source, by, codes
        self.sizes = source.reduce([by], sizes_in, _READ_BYTES // 16)
        self._copy = self._copied(expected)

    def _copied(self, names: Iterable[str]) -> _SortedCopy:
        names = [*dict.fromkeys([self._by, *names])]
        return _SortedCopy(self._source, names, self._codes, self.sizes)

    @cached_property
    def _label_column(self) -> str | None:
        return self._source.label_column

    def _frames(self, group: int, names: Sequence[str]) -> Iterable[pl.DataFrame]:
        copy = self._copy
        if not all(name in copy.names for name in names):
            copy = self._copy = self._copied([*copy.names, *names])
        return copy.frames(group)

    def part(self, group: int) -> Source:
        """One group's rows. A formula's dot leaves out the column that they all share."""
        part = PartSource(
            self._source, lambda names: self._frames(group, names), lambda: self._label_column
        )
        part.stored_index = [*part.stored_index, self._by]
        return part

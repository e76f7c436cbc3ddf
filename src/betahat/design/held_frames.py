"""The usable rows of data in memory, kept from one pass to the next while one fit lasts.

Dropping incomplete rows and finding each row's levels can take longer than a pass's arithmetic.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from betahat.design.frame import Frame, RequiredColumns, Tally
from betahat.design.reading import kept_rows, read_frame
from betahat.linalg.kernels.loops import Loops
from betahat.records import record
from betahat.sources.batch import Batch
from betahat.sources.source import Source

MOST_HELD_CELLS = 7_000_000
_Place = tuple[int, int, bool]


@dataclass(eq=False)
class _Held:
    """The frames that were read last, by their first row, their size and their loops."""

    of: tuple[Source, RequiredColumns] | None = None
    frames: dict[_Place, Frame] = field(default_factory=dict)
    wider: dict[_Place, Frame] = field(default_factory=dict)
    """Those that were read before some rows were set aside, until each has been narrowed."""


_held: ContextVar[_Held | None] = ContextVar("held_frames", default=None)


@contextmanager
def holding_frames() -> Iterator[None]:
    """Let passes share their frames, for as long as the data cannot change."""
    token = _held.set(_Held())
    try:
        yield
    finally:
        _held.reset(token)


@record
class FrameReader:
    """Reads the frames of one pass."""

    used_columns: RequiredColumns
    tally: Tally | None
    loops: Loops
    held: dict[_Place, Frame] | None = None
    wider: dict[_Place, Frame] | None = None

    @staticmethod
    def of(
        source: Source, used_columns: RequiredColumns, tally: Tally | None, loops: Loops
    ) -> "FrameReader":
        """With the frames of earlier passes, if they are held."""
        held, names = _held.get(), used_columns.names
        rows = None if held is None else source.size(names)
        if held is None or rows is None or rows * len(names) > MOST_HELD_CELLS:
            return FrameReader(used_columns, tally, loops)
        if held.of != (source, used_columns):
            narrows = held.of and held.of[0] is source and used_columns.narrows(held.of[1])
            held.wider = held.frames if narrows else {}
            held.of, held.frames = (source, used_columns), {}
        return FrameReader(used_columns, tally, loops, held.frames, held.wider)

    def __call__(self, batch: Batch) -> Frame:
        """`read_frame`."""
        place, tally = (batch.start, batch.size, self.loops.is_compiled), self.tally
        frame = None if self.held is None else self.held.get(place)
        # Only a frame that was read before any tally has the ranges that a tally needs.
        if frame is not None and (tally is not None or frame.ranges):
            return frame
        if self.wider is not None and place in self.wider:
            frame = replace(self.wider.pop(place), used_columns=self.used_columns)
            frame = kept_rows(frame, self.used_columns, with_ranges=tally is None)
        else:
            incomplete = None if tally is None else tally.missing
            memory: Any = {} if self.loops.is_compiled or self.held is not None else None
            frame = read_frame(batch, self.used_columns, incomplete, self.loops, memory)
        room = MOST_HELD_CELLS // max(len(self.used_columns.names), 1)
        # Frames of a pass with other batches would only take room.
        if self.held is not None and sum(size for _, size, _ in [*self.held]) < room:
            self.held[place] = frame
        return frame

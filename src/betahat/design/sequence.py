"""Ordered passes within units, whatever order the rows are stored in."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.design.timeline import Timeline, stamps_of
from betahat.errors import DataError
from betahat.linalg.arrays import Floats, Mask

# Unsorted data is sorted in stretches of about this many numbers, one pass for each.
MOST_HELD = 8_000_000
_ROWS_AT_ONCE = 50_000


def timeline_of(sample: Sample, order: str) -> Timeline:
    """The rows that a sample uses, by its panel's unit and then by time."""
    panel = sample.used_columns.panel
    units = [] if panel is None else [panel]
    stamps = sample.reduce(lambda rows: stamps_of(rows.frame, order, units))
    return Timeline.of(stamps, sample.source, order, units)


def _can_stream(sample: Sample, timeline: Timeline) -> bool:
    with suppress(DataError):
        sample.source.require_row_order()
        return bool((np.diff(timeline.rows) > 0).all())
    return False


def _parts(
    sample: Sample, timeline: Timeline, values: Callable[[Rows], Floats], width: int
) -> Iterator[Floats]:
    step = max(MOST_HELD // width, 1)
    if len(timeline.rows) > step and _can_stream(sample, timeline):
        yield from sample.stream(values)
        return

    def gather(wanted: Mask, rows: Rows) -> list[Floats]:
        return [values(rows).T.take(wanted[rows.frame.index].nonzero()[0], axis=0)]

    for start in range(0, len(timeline.rows), step):
        numbers, wanted = timeline.rows[start : start + step], np.zeros(sample.counted.total, bool)
        wanted[numbers] = True
        held = np.concatenate(sample.reduce(partial(gather, wanted), extra_width=width))
        places = (wanted.cumsum() - 1)[numbers]
        for at in range(0, len(places), _ROWS_AT_ONCE):
            yield held.take(places[at : at + _ROWS_AT_ONCE], axis=0).T


def in_sequence(
    sample: Sample, timeline: Timeline, values: Callable[[Rows], Floats], width: int
) -> Iterator[tuple[slice, Floats]]:
    """Consecutive parts of the timeline, each with `width` values for each of its rows."""
    start = 0
    for part in _parts(sample, timeline, values, width):
        if size := part.shape[1]:
            yield slice(start, start + size), part
            start += size

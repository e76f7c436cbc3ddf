"""Sums over windows of consecutive rows in time order, whatever order the data is stored in."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.design.sequence import MOST_HELD, in_sequence, timeline_of
from betahat.errors import DataError
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.grouped import GroupSums, number_keys
from betahat.sources.source import add

_SORTED_AT_ONCE = 50_000
_TIMES_SAMPLED = 100_000

Statistic = Callable[[Floats], Any]
"""Sums over every complete window of lags + 1 consecutive columns of its argument."""


@dataclass(frozen=True, eq=False)
class Run:
    """A stretch of time: its sum, and the rows at each end that later windows need."""

    statistic: Statistic
    lags: int
    total: Any
    head: Floats
    tail: Floats

    @staticmethod
    def of(statistic: Statistic, lags: int, values: Floats) -> "Run":
        """The run of some rows that are in order."""
        size = values.shape[1]
        total = statistic(values) if size > lags else None
        head, tail = values[:, :lags].copy(), values[:, max(size - lags, 0) :].copy()
        return Run(statistic, lags, total, head, tail)

    def __add__(self, later: "Run") -> "Run":
        seam = np.hstack([self.tail, later.head])
        across = self.statistic(seam) if seam.shape[1] > self.lags else None
        tail = np.hstack([self.tail, later.tail])
        return replace(
            self,
            total=reduce(
                add, [part for part in (self.total, across, later.total) if part is not None], None
            ),
            head=np.hstack([self.head, later.head])[:, : self.lags],
            tail=tail[:, max(tail.shape[1] - self.lags, 0) :],
        )

    def padded(self, before: bool, after: bool) -> Any:
        """The sum, with the windows that reach into zeros before the start or after the end."""
        zeros = np.zeros((len(self.head), self.lags))
        padding = replace(self, total=None, head=zeros, tail=zeros)
        run = padding + self if before else self
        return (run + padding if after else run).total


@dataclass(frozen=True, eq=False)
class _AsStored:
    """A sum over rows as they are stored, which is given up once they prove out of order."""

    total: Any
    first: float = math.inf
    last: float = -math.inf
    is_sorted: bool = True

    @staticmethod
    def of(times: Floats, total: Callable[[], Any]) -> "_AsStored":
        if not len(times):
            return _AsStored(None)
        if not (times[1:] > times[:-1]).all():
            return _AsStored(None, is_sorted=False)
        return _AsStored(total(), times[0], times[-1])

    def __add__(self, later: "_AsStored") -> "_AsStored":
        if not (self.is_sorted and later.is_sorted and self.last < later.first):
            return _AsStored(None, is_sorted=False)
        ends = min(self.first, later.first), max(self.last, later.last)
        return _AsStored(add(self.total, later.total), *ends)


def _if_sorted(
    sample: Sample, order: str, kernel: Callable[[Rows], Any], width: int
) -> tuple[Any, Floats]:
    """The sum of `kernel` if the rows are stored in time order, else None; and a few times."""
    # An odd step does not fall in with data that alternates.
    step = (sample.counted.used // _TIMES_SAMPLED) | 1

    def work(rows: Rows) -> tuple[_AsStored, list[Floats]]:
        times = rows.frame.floats(order)
        return _AsStored.of(times, lambda: kernel(rows)), [times[::step].copy()]

    stored, times = sample.reduce(work, extra_width=width)
    return stored.total, np.concatenate(times)


def _sorted_parts(
    sample: Sample, order: str, values: Callable[[Rows], Floats], width: int, some_times: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """The times and values of all rows in order, a part at a time."""

    def gather(low: float, high: float, rows: Rows) -> tuple[list[Floats], list[Floats]]:
        times = rows.frame.floats(order)
        inside = (times >= low) & (times < high)
        return [times[inside]], [values(rows).T[inside]]

    stretches = -(-sample.counted.used * (width + 1) // MOST_HELD)
    inner = np.quantile(some_times, np.arange(1, stretches) / stretches)
    for span in pairwise([-np.inf, *inner, np.inf]):
        times, held = map(np.concatenate, sample.reduce(partial(gather, *span), extra_width=width))
        ranks = times.argsort()
        times = times[ranks]
        if (repeated := times[1:] == times[:-1]).any():
            raise DataError(
                f"order={order!r} must give each row its own time, but "
                f"{times[repeated.argmax()]:.15g} appears more than once. For several series in "
                "one table, name their column in panel=."
            )
        for start in range(0, len(times), _SORTED_AT_ONCE):
            part = slice(start, start + _SORTED_AT_ONCE)
            yield times[part], held[ranks[part]].T


def _units_apart(
    sample: Sample, order: str, values: Callable[[Rows], Floats], width: int, lags: int
) -> Iterator[Floats]:
    """A panel as one series: zeros fill its gaps, and keep any window within one unit."""
    timeline = timeline_of(sample, order)
    skipped = np.minimum(np.diff(timeline.periods, prepend=0) - 1, lags)
    zeros = np.where(timeline.starts, lags, skipped)
    zeros[0] = 0
    step = max(int(_SORTED_AT_ONCE / (1 + zeros.mean())), 1)
    for part, held in in_sequence(sample, timeline, values, width):
        for start in range(0, held.shape[1], step):
            ends = np.cumsum(zeros[part][start : start + step] + 1)
            series = np.zeros((width, ends[-1]))
            series[:, ends - 1] = held[:, start : start + step]
            yield series


def in_time_order(
    sample: Sample,
    order: str,
    values: Callable[[Rows], Floats],
    width: int,
    lags: int,
    statistic: Statistic,
) -> Run:
    """Apply `statistic` to `width` values a row, as if the rows were sorted by `order`.

    In a panel, no window holds rows of two units.
    """
    if sample.used_columns.panel is not None:
        series = _units_apart(sample, order, values, width, lags)
        return reduce(operator.add, (Run.of(statistic, lags, part) for part in series))
    run, times = _if_sorted(
        sample, order, lambda rows: Run.of(statistic, lags, values(rows)), width
    )
    if isinstance(run, Run):
        return run
    parts = _sorted_parts(sample, order, values, width, times)
    return reduce(operator.add, (Run.of(statistic, lags, held) for _, held in parts))


def _span_starts(sample: Sample, order: str, count: int, some_times: Floats) -> Floats:
    """The first time of each of `count` spans with equally many rows."""
    firsts, starts, seen = -(-np.arange(count) * sample.counted.used // count), [], 0
    parts = _sorted_parts(sample, order, lambda rows: np.empty((0, rows.xy.rows)), 0, some_times)
    for times, _ in parts:
        inside = slice(*firsts.searchsorted([seen, seen + len(times)]))
        starts.append(times[firsts[inside] - seen])
        seen += len(times)
    return np.concatenate(starts)


def sums_over_spans(
    sample: Sample,
    order: str,
    count: int,
    summed: Callable[[Rows, Indices, int], Floats],
    width: int,
) -> Floats:
    """A row of sums for each of `count` spans of time with equally many rows.

    `summed` adds up a batch within numbered groups. Only the times are ever sorted.
    """
    used, extra = sample.counted.used, max(width - sample.design.dense_width, 0) // 4

    def by_span(rows: Rows, spans: Indices) -> GroupSums:
        keys, codes = number_keys(spans)
        return GroupSums.of(keys, codes, summed(rows, codes, len(keys)))

    def by_place(rows: Rows) -> GroupSums:
        return by_span(rows, rows.frame.index * count // used)

    def outline(rows: Rows) -> list[tuple[float, int]]:
        return [(rows.frame.floats(order)[0], rows.frame.size)]

    # Where rows were dropped, a row's place in the data is not its rank in time.
    is_whole = used == sample.counted.total
    found, some_times = _if_sorted(sample, order, by_place if is_whole else outline, extra)
    if isinstance(found, GroupSums):
        return found.pooled()[1]
    if found is None:
        starts = _span_starts(sample, order, count, some_times)

        def spans_of(times: Floats) -> Indices:
            return starts.searchsorted(times, "right") - 1
    else:
        firsts, sizes = map(np.array, zip(*found, strict=True))
        earlier = sizes.cumsum() - sizes

        def spans_of(times: Floats) -> Indices:
            ranks: Indices = earlier[firsts.searchsorted(times[:1])] + np.arange(len(times))
            return ranks * count // used

    sums = sample.reduce(
        lambda rows: by_span(rows, spans_of(rows.frame.floats(order))), extra_width=extra
    )
    return sums.pooled()[1]

"""Sums over windows of consecutive rows in time order, whatever order the data is stored in."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import DataError
from betahat.linalg.arrays import Floats
from betahat.sources.source import add

# Unsorted data is sorted in stretches of about this many numbers, one pass for each.
MOST_HELD = 8_000_000
_SORTED_AT_ONCE = 50_000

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
    first: float
    last: float

    @staticmethod
    def of(statistic: Statistic, lags: int, times: Floats, values: Floats) -> "Run":
        """The run of some rows that are in order."""
        total = statistic(values) if len(times) > lags else None
        head, tail = values[:, :lags].copy(), values[:, max(len(times) - lags, 0) :].copy()
        return Run(statistic, lags, total, head, tail, times[0], times[-1])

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
            last=later.last,
        )

    def padded(self, before: bool, after: bool) -> Any:
        """The sum, with the windows that reach into zeros before the start or after the end."""
        zeros = np.zeros((len(self.head), self.lags))
        padding = replace(self, total=None, head=zeros, tail=zeros)
        run = padding + self if before else self
        return (run + padding if after else run).total


def in_time_order(
    sample: Sample,
    order: str,
    values: Callable[[Rows], Floats],
    width: int,
    lags: int,
    statistic: Statistic,
) -> Run:
    """Apply `statistic` to `width` values a row, as if the rows were sorted by `order`."""
    stride = max(1, sample.counted.total // 100_000)
    stride += stride > 1 and stride % 2 == 0

    def as_stored(rows: Rows) -> tuple[Any, list[Floats]]:
        times = rows.frame.floats(order)
        glimpse = [times[rows.frame.index % stride == 0]]
        if not len(times):
            return None, glimpse
        increasing = (times[1:] > times[:-1]).all()
        return increasing and Run.of(statistic, lags, times, values(rows)), glimpse

    def join(first: tuple[Any, list[Floats]], second: tuple[Any, list[Floats]]) -> tuple[Any, Any]:
        earlier, later = first[0], second[0]
        if earlier is None or later is None:
            return add(earlier, later), first[1] + second[1]
        return earlier and later and earlier.last < later.first and earlier + later, first[
            1
        ] + second[1]

    run, glimpses = sample.reduce(as_stored, join, extra_width=width)
    if isinstance(run, Run):
        return run

    stretches = -(-sample.counted.used * (width + 1) // MOST_HELD)
    inner = np.quantile(np.concatenate(glimpses), np.arange(1, stretches) / stretches)
    runs = (
        _sorted_run(sample, order, values, width, (low, high), lags, statistic)
        for low, high in pairwise([-np.inf, *inner, np.inf])
    )
    return reduce(operator.add, filter(None, runs))


def _sorted_run(
    sample: Sample,
    order: str,
    values: Callable[[Rows], Floats],
    width: int,
    span: tuple[float, float],
    lags: int,
    statistic: Statistic,
) -> Run | None:
    def gather(rows: Rows) -> tuple[list[Floats], list[Floats]]:
        times = rows.frame.floats(order)
        inside = (times >= span[0]) & (times < span[1])
        return [times[inside]], [values(rows).T[inside]]

    times, held = map(np.concatenate, sample.reduce(gather, extra_width=width))
    ranks = times.argsort()
    times = times[ranks]
    if (repeated := times[1:] == times[:-1]).any():
        raise DataError(
            f"order={order!r} must give each row its own time, but {times[repeated.argmax()]:.15g} "
            "appears more than once. For several series in one table, use cluster= instead."
        )
    parts = (
        slice(start, start + _SORTED_AT_ONCE) for start in range(0, len(times), _SORTED_AT_ONCE)
    )
    runs = (Run.of(statistic, lags, times[part], held[ranks[part]].T) for part in parts)
    result: Run | None = reduce(add, runs, None)
    return result

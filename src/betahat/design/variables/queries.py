"""Summaries of one variable, asked for pass by pass so that several can share each pass."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from betahat.linalg.arrays import Floats
from betahat.linalg.columns import sums_by
from betahat.sources.source import add

K = TypeVar("K")
T = TypeVar("T")

# Quantiles come from the values themselves once at most this many are in question.
MOST_HELD = 1 << 20
_BINS = 1 << 16
# Variables that are summarised together share the memory of this many.
_SHARES, _FEWEST_BINS = 4, 256
# Shares of the weight that are closer than this differ only by rounding.
_TIE = 1e-11


@dataclass(frozen=True, eq=False)
class Query:
    """A mergeable summary of a variable's values and their counts."""

    summarise: Callable[[Any, Floats | None], Any]
    merge: Callable[[Any, Any], Any] = add


Learner = Generator[Query, Any, T]
"""Yields a query for each pass that it needs, is sent the answer, and returns what it learnt."""


def learn_together(
    learners: Mapping[K, Learner[T]], answer: Callable[[Mapping[K, Query]], Sequence[Any]]
) -> dict[K, T]:
    """Run learners side by side. `answer` takes one pass for a query from each."""
    learnt: dict[K, T] = {}
    answers: dict[K, Any] = dict.fromkeys(learners)
    while True:
        queries = {}
        for key, last in answers.items():
            try:
                queries[key] = learners[key].send(last)
            except StopIteration as finished:
                learnt[key] = finished.value
        if not queries:
            return {key: learnt[key] for key in learners}
        answers = dict(zip(queries, answer(queries), strict=True))


def merged(queries: Sequence[Query], first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """The answers to some queries over two runs of rows."""
    return [query.merge(a, b) for query, a, b in zip(queries, first, second, strict=True)]


@dataclass(frozen=True, slots=True)
class Spread:
    """Count, mean, centred sum of squares and range, merged by Chan's formulas."""

    count: float = 0.0
    mean: float = 0.0
    squares: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    @staticmethod
    def of(values: Floats, counts: Floats | None) -> "Spread":
        """The spread of some values."""
        if not len(values):
            return Spread()
        count = len(values) if counts is None else counts.sum()
        mean = values[0] + np.average(values - values[0], weights=counts)
        deviations = values - mean
        squares = np.dot(deviations if counts is None else deviations * counts, deviations)
        return Spread(*map(float, (count, mean, squares, values.min(), values.max())))

    def __add__(self, other: "Spread") -> "Spread":
        if not self.count or not other.count:
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        return Spread(
            count,
            self.mean + gap * other.count / count,
            self.squares + other.squares + gap * gap * self.count * other.count / count,
            min(self.low, other.low),
            max(self.high, other.high),
        )

    @property
    def sd(self) -> float:
        """The standard deviation, with divisor n - 1."""
        return math.sqrt(self.squares / (self.count - 1)) if self.count > 1 else 0.0


def _keys(values: Floats) -> NDArray[np.uint64]:
    """Integers in the same order as the floats."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits >> 63, ~bits, bits | np.uint64(1 << 63))


def _float_of(key: int) -> float:
    bits = key ^ (1 << 63) if key >> 63 else ~key % (1 << 64)
    return float(np.uint64(bits).view(np.float64))


def _look_between(
    windows: Sequence[tuple[int, int, bool]], size: int, values: Floats, counts: Floats | None
) -> tuple[Any, ...]:
    """For each window of keys: its distinct values with their counts, or else a histogram."""
    keys, found = _keys(values), list[Any]()
    for low, high, few in windows:
        inside = (keys >= low) & (keys <= high)
        chosen, weights = keys[inside], None if counts is None else counts[inside]
        if few:
            distinct, codes = np.unique(chosen, return_inverse=True)
            found.append([(distinct, sums_by(codes, weights, len(distinct)))])
        else:
            bins = (chosen - np.uint64(low)) // np.uint64((high - low) // size + 1)
            found.append(sums_by(bins.astype(np.intp), weights, size))
    return tuple(found)


def quantiles(
    spread: Spread, shares: Sequence[float], among: int = 1, weighted: bool = False
) -> Learner[list[float]]:
    """Exact quantiles (R's type 7) in bounded memory, by narrowing a window on each rank.

    The variable is one `among` so many that are summarised in the same passes. If the counts are
    `weighted`, a quantile is where their running share passes it, or midway at a tie, as in Stata.
    """
    parts = max(among // _SHARES, 1)
    held, bins = MOST_HELD // parts, max(_BINS // parts, min(_BINS, _FEWEST_BINS))
    places = [share * (spread.count - 1) for share in shares]
    # For each quantile: two ranks, and how far it lies from the first to the second.
    between: list[tuple[float, float, float]] = [
        (math.floor(place), math.ceil(place), place % 1) for place in places
    ]
    if weighted:
        between = [((s - _TIE) * spread.count, (s + _TIE) * spread.count, 0.5) for s in shares]
    low, high = map(int, _keys(np.array([spread.low, spread.high])))
    whole = (low, high, spread.count <= held)
    # For each rank: its window, and how many values lie below that.
    state = {rank: (whole, 0.0) for *ranks, _ in between for rank in ranks}
    while windows := sorted({window for window, _ in state.values() if window[0] < window[1]}):
        answers = yield Query(partial(_look_between, windows, bins))
        for window, answer in zip(windows, answers, strict=True):
            low, high, few = window
            if few:
                keys, counts = map(np.concatenate, zip(*answer, strict=True))
                order = keys.argsort()
                keys, answer = keys[order], counts[order]
            running, width = answer.cumsum(), (high - low) // bins + 1
            for rank, (own, below) in state.items():
                if own == window:
                    at = int(np.searchsorted(running, rank - below, side="right"))
                    start = int(keys[at]) if few else low + at * width
                    end = start if few else min(start + width - 1, high)
                    narrower = (start, end, bool(answer[at] * len(state) <= held))
                    state[rank] = (narrower, below + running[at] - answer[at])
    value = {rank: _float_of(window[0]) for rank, (window, _) in state.items()}
    return [value[first] + part * (value[second] - value[first]) for first, second, part in between]

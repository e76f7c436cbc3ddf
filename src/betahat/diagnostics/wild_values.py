"""A predictor's value that lies far beyond all its others, as a slip of 350 for an age of 35 does.

Such a row can make a curve, hide one, or be excused by one. No test on all rows can tell which, so
it is found from the predictor alone, and the other rows give the verdicts.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.extremes import Leaders, Pairs, largest_rows
from betahat.formula.syntax import is_read, quote
from betahat.inference.margins.round_numbers import power_of_ten
from betahat.linalg.arrays import Floats

# A few may be wild, and more if they are a small share. Beyond that they are a group.
_FEW, _SHARE_OF_FEW, _MANY, _SHARE_OF_MANY = 5, 0.1, 25, 0.02
# How many times as far out as the next a wild value lies, from the other end of the range: always
# the first, and never need it be more than the second.
_LEAST_RATIO, _MOST_RATIO = 2.0, 30.0
# In between, its gap must be this many times those of the tail, which needs a few to show them.
_WIDE_GAP, _FEWEST_GAPS, _MOST_GAPS = 6.0, 5, 25


@dataclass(frozen=True)
class WildValue:
    """One value, and the range of its column's values that are not wild."""

    column: str
    index: int
    value: float
    low: float
    high: float

    @property
    def condition(self) -> str:
        """A `where` that keeps the others. Its limit is a round number just beyond them."""
        sign, end = (1, self.high) if self.value > self.high else (-1, self.low)
        grain = power_of_ten(min(self.high - self.low, abs(self.value - end)) / 2)
        limit = sign * (math.floor(sign * end / grain + 1e-9) + 1) * grain
        return f"{quote(self.column)} {'<' if sign > 0 else '>'} {limit:.15g}"


def _count_apart(tops: Pairs, origin: float, most: int) -> int:
    """How many of the largest values lie above a gap that the tail below it does not account for.

    In a power-law tail, the gaps between the logs of the largest values, times their ranks, have
    one mean (Hill). So the top of a skewed predictor is not taken for wild.
    """
    gaps = -np.diff(np.log([value - origin for value, _ in tops if value > origin]))
    for count in range(min(most, len(gaps)), 0, -1):
        tail, needed = gaps[count : count + _MOST_GAPS], math.log(_MOST_RATIO)
        if len(tail) >= _FEWEST_GAPS:
            needed = min(needed, _WIDE_GAP * np.mean(tail * np.arange(1, len(tail) + 1)))
        if gaps[count - 1] > max(needed, math.log(_LEAST_RATIO)):
            return count
    return 0


def _with_long_tails(sample: Sample, most: int) -> list[str]:
    """The columns that the first rows do not clear, which spares most fits a pass."""
    specification, ranges = sample.design.specification, sample.counted.ranges
    instruments = specification.formula.instruments
    further = [] if instruments is None else filter(is_read, instruments.walk())
    wanted = {*specification.predictors.numbers, *(each.name for each in further)}
    names = [
        name
        for name, kind in sample.used_columns.numbers.items()
        if name in wanted and name in ranges and kind in ("number", "float32")
    ]
    heads = sample.on_head(lambda rows: [np.sort(rows.frame.floats(name)) for name in names])

    def is_long(name: str, head: Floats) -> bool:
        if len(head) <= 2 * most:
            return True
        (least, greatest), low, high = ranges[name], head[most], head[-most - 1]
        return bool(max(greatest - low, high - least) > _LEAST_RATIO * (high - low))

    return [name for name, head in zip(names, heads, strict=True) if is_long(name, head)]


def wild_values(sample: Sample) -> list[WildValue]:
    """Those at either end of each numeric predictor and instrument."""
    used = sample.counted.used
    most = int(max(min(_FEW, _SHARE_OF_FEW * used), min(_MANY, _SHARE_OF_MANY * used), 1))
    if used < 4 * most or not (names := _with_long_tails(sample, most)):
        return []

    in_tail = min(used // 2, most + 1 + np.clip(used // 4, 2 * _FEWEST_GAPS, _MOST_GAPS))

    def ends(rows: Rows) -> tuple[tuple[Leaders, Leaders], ...]:
        columns, index = map(rows.frame.floats, names), rows.frame.index
        top = partial(largest_rows, index=index, most=int(in_tail))
        return tuple((top(each), top(-each)) for each in columns)

    found = []
    for name, both in zip(names, sample.reduce(ends), strict=True):
        tops, bottoms = (each.pairs for each in both)
        above = _count_apart(tops, -bottoms[most][0], most)
        below = _count_apart(bottoms, -tops[most][0], most)
        wild = [*tops[:above], *((-value, index) for value, index in bottoms[:below])]
        low, high = -bottoms[below][0], tops[above][0]
        found += [WildValue(name, index, value, low, high) for value, index in wild]
    return found

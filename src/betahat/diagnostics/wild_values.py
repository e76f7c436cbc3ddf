"""A predictor's value that lies far beyond all its others, as a slip of 350 for an age of 35 does.

Such a row can make a curve, hide one, or be excused by one. No test on all rows can tell which, so
it is found from the predictor alone, and the other rows give the verdicts.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.extremes import Leaders, Pairs, largest_rows
from betahat.formula.syntax import quote
from betahat.inference.margins.round_numbers import power_of_ten
from betahat.linalg.arrays import Floats

_MOST_WILD, _ROWS_FOR_EACH = 5, 10
# How many times as far out as the next a wild value lies, from the other end of the range: always
# the first, and never need it be more than the second.
_LEAST_RATIO, _MOST_RATIO = 2.0, 30.0
# In between, its gap must be this many times those of the tail, which needs a few to show them.
_WIDE_GAP, _FEWEST_GAPS = 6.0, 5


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
        tail, needed = gaps[count:], math.log(_MOST_RATIO)
        if len(tail) >= _FEWEST_GAPS:
            needed = min(needed, _WIDE_GAP * np.mean(tail * np.arange(1, len(tail) + 1)))
        if gaps[count - 1] > max(needed, math.log(_LEAST_RATIO)):
            return count
    return 0


def _with_long_tails(sample: Sample, most: int) -> list[str]:
    """The columns that the first rows do not clear, which spares most fits a pass."""
    specification, ranges = sample.design.specification, sample.counted.ranges
    names = [
        name
        for name in specification.predictors.numbers
        if name in ranges and specification.kinds[name] in ("number", "float32")
    ]
    heads = sample.on_head(lambda rows: [np.sort(rows.frame.floats(name)) for name in names])

    def is_long(name: str, head: Floats) -> bool:
        if len(head) <= 2 * most:
            return True
        (least, greatest), low, high = ranges[name], head[most], head[-most - 1]
        return bool(max(greatest - low, high - least) > _LEAST_RATIO * (high - low))

    return [name for name, head in zip(names, heads, strict=True) if is_long(name, head)]


def wild_values(sample: Sample) -> list[WildValue]:
    """Those at either end of each numeric predictor."""
    used = sample.counted.used
    most = min(_MOST_WILD, max(used // _ROWS_FOR_EACH, 1))
    if used < 4 * most or not (names := _with_long_tails(sample, most)):
        return []

    def ends(rows: Rows) -> tuple[tuple[Leaders, Leaders], ...]:
        columns, index = map(rows.frame.floats, names), rows.frame.index
        return tuple((largest_rows(each, index), largest_rows(-each, index)) for each in columns)

    found, in_tail = [], min(used // 2, max(used // 4, 2 * _FEWEST_GAPS) + most)
    for name, both in zip(names, sample.reduce(ends), strict=True):
        tops, bottoms = (each.pairs[:in_tail] for each in both)
        above = _count_apart(tops, -bottoms[most][0], most)
        below = _count_apart(bottoms, -tops[most][0], most)
        wild = [*tops[:above], *((-value, index) for value, index in bottoms[:below])]
        low, high = -bottoms[below][0], tops[above][0]
        found += [WildValue(name, index, value, low, high) for value, index in wild]
    return found

"""A predictor's value that lies far beyond all its others, as a slip of 350 for an age of 35 does.

Such a row can make a curve, hide one, or be excused by one. No test on all rows can tell which, so
it is found from the predictor alone, and the other rows give the verdicts.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from betahat.design.missing_codes import Codes, missing_codes
from betahat.design.sample import Rows, Sample
from betahat.diagnostics.extremes import Leaders, Pairs, largest_rows
from betahat.formula.syntax import is_read, quote
from betahat.inference.margins.round_numbers import power_of_ten
from betahat.linalg.arrays import Floats, Indices

# A few may be wild, and more if they are a small share. Beyond that they are a group.
_FEW, _SHARE_OF_FEW, _MANY, _SHARE_OF_MANY = 5, 0.1, 25, 0.02
# How many times as far out as the next a wild value lies, from the other end of the range: always
# the first, and never need it be more than the second.
_LEAST_RATIO, _MOST_RATIO = 2.0, 30.0
# In between, its gap must be this many times those of the tail, which needs a few to show them.
_WIDE_GAP, _FEWEST_GAPS, _MOST_GAPS = 6.0, 5, 25
_CLEARING_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class WildValue:
    """One value, the rows that have it, and the range of its column's values that are not wild."""

    column: str
    rows: Indices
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


def _is_cleared(values: Floats, span: tuple[float, float], most: int) -> bool:
    """Whether some of a column's values already reach halfway to both of its ends."""
    if len(values) <= 2 * most:
        return False
    low, high = np.sort(values[:_CLEARING_ROWS])[[most, -most - 1]]
    return bool(max(span[1] - low, high - span[0]) <= _LEAST_RATIO * (high - low))


def _predictors(sample: Sample) -> list[str]:
    """The numeric columns of the predictors and instruments."""
    specification = sample.design.specification
    instruments = specification.formula.instruments
    further = [] if instruments is None else filter(is_read, instruments.walk())
    wanted = {*specification.predictors.numbers, *(each.name for each in further)}
    return [
        name
        for name, kind in sample.used_columns.numbers.items()
        if name in wanted and name in sample.counted.ranges and kind in ("number", "float32")
    ]


def _in_doubt(sample: Sample, names: list[str], most: int) -> list[str]:
    """The columns that the first rows do not clear, which spares most fits a pass."""
    ranges = sample.counted.ranges
    return sample.on_head(
        lambda rows: [
            name for name in names if not _is_cleared(rows.frame.floats(name), ranges[name], most)
        ]
    )


def _beyond_tails(sample: Sample, predictors: list[str]) -> list[WildValue]:
    used, ranges = sample.counted.used, sample.counted.ranges
    most = int(max(min(_FEW, _SHARE_OF_FEW * used), min(_MANY, _SHARE_OF_MANY * used), 1))
    if used < 4 * most or not (names := _in_doubt(sample, predictors, most)):
        return []
    in_tail = min(used // 2, most + 1 + max(min(used // 4, _MOST_GAPS), 2 * _FEWEST_GAPS))

    def ends(rows: Rows, name: str) -> tuple[bool, Leaders, Leaders]:
        values, index = rows.frame.floats(name), rows.frame.index
        if _is_cleared(values, ranges[name], most):
            return True, Leaders([]), Leaders([])
        return False, largest_rows(values, index, in_tail), largest_rows(-values, index, in_tail)

    found, summed = [], sample.reduce(lambda rows: tuple(ends(rows, name) for name in names))
    for name, (cleared, *both) in zip(names, summed, strict=True):
        if cleared:
            continue
        tops, bottoms = (each.pairs for each in both)
        above = _count_apart(tops, -bottoms[most][0], most)
        below = _count_apart(bottoms, -tops[most][0], most)
        wild = [*tops[:above], *((-value, index) for value, index in bottoms[:below])]
        low, high = -bottoms[below][0], tops[above][0]
        found += [WildValue(name, np.array([index]), value, low, high) for value, index in wild]
    return found


def _coded(sample: Sample, name: str, codes: Codes) -> list[WildValue]:
    def work(rows: Rows) -> dict[float, list[Indices]]:
        values, index = rows.frame.floats(name), rows.frame.index
        return {code: [index[values == code]] for code in sorted(codes.counts)}

    found = {code: np.concatenate(parts) for code, parts in sample.reduce(work).items()}
    return [
        WildValue(name, rows, code, codes.low, codes.high)
        for code, rows in found.items()
        if len(rows)
    ]


def wild_values(sample: Sample) -> list[WildValue]:
    """Those at either end of each predictor; and codes for missing, however many rows have them."""
    names = _predictors(sample)
    found = _beyond_tails(sample, names)
    for name, codes in missing_codes(sample.source, sample.counted, names).items():
        own = [each for each in found if each.column == name]
        if len(rows_of(coded := _coded(sample, name, codes))) > len(own):
            found = [each for each in found if each not in own] + coded
    return found


def rows_of(values: Iterable[WildValue]) -> Indices:
    """The rows that have any of them, in order."""
    return np.unique(np.concatenate([np.empty(0, np.intp), *(each.rows for each in values)]))

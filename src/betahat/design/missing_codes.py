"""Warn of codes such as -999 that stand for a missing value, and would be fitted as numbers."""

import math
from collections.abc import Iterable, Set
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.frame import Tally
from betahat.errors import counted, listing
from betahat.sources.batch import Batch, as_series
from betahat.sources.files.options import setting
from betahat.sources.source import HEAD_ROWS, Source, add

_NINES = [10**digits - 1 for digits in range(2, 10)]
_SIZES = [
    *(nines + end for nines in _NINES for end in (0, -1, -2, 0.9, 0.99)),
    *(nines // 9 * digit for nines in _NINES for digit in (7, 8)),
]
_NEGATIVE_ONLY = [9, 9.9, 9.99, *range(100, 1000, 100), 1000, 10_000, 32_767, 32_768]
_WRITTEN = [*_SIZES, *(-size for size in (*_SIZES, *_NEGATIVE_ONLY))]
# Each as it is typed, and as single precision stores it.
_CODES = frozenset(
    {round(code, 2) for code in _WRITTEN} | set(np.array(_WRITTEN, np.float32).tolist())
)
# Surveys also use these. In a short table, or beside zero, they are as likely to be values.
_SMALL_CODES = frozenset(range(-8, 0))
_ANY_CODES = _CODES | _SMALL_CODES
_MANY_ROWS = 100
_OPENING_ROWS, _BATCH_ROWS = 1 << 13, 1 << 17
_VARIED = 10


@dataclass(frozen=True)
class Codes:
    """How often a column has each code for missing, and the range of its other values."""

    counts: dict[float, int]
    low: float
    high: float


@dataclass(frozen=True)
class _Census(Codes):
    """Of every value that might be a code, with the variety and least spacing of the others."""

    distinct: int
    step: float

    def __add__(self, other: "_Census") -> "_Census":
        low, high = min(self.low, other.low), max(self.high, other.high)
        distinct, step = max(self.distinct, other.distinct), min(self.step, other.step)
        return _Census(add(self.counts, other.counts), low, high, distinct, step)

    def apart(self, is_whole: bool = True) -> Codes:
        """Those that are far from the other values, or are the only negatives among many.

        From the nearest on, one that is neither is a value, and widens the range. Unless the
        census `is_whole`, more rows might yet make the others varied.
        """
        low, high, found = self.low, self.high, {}
        for code in sorted(self.counts, key=lambda own: max(self.low - own, own - self.high)):
            gap = max(low - code, code - high)
            is_far = gap > 2 * (high - low) and (high > low or not is_whole)
            is_negative = code < 0 <= low and (self.distinct >= _VARIED or not is_whole)
            if (is_far or is_negative) and (code not in _SMALL_CODES or gap > 2 * self.step):
                found[code] = self.counts[code]
            else:
                low, high = min(low, code), max(high, code)
        return Codes(found, low, high)


def _census(batch: Batch) -> _Census:
    (column,) = batch.columns.values()
    values = as_series(column).cast(float).to_numpy()
    values = values[np.isfinite(values)]
    # Against all the codes at once, NumPy would sort the values.
    least, most = values.min(initial=math.inf), values.max(initial=-math.inf)
    is_code = np.isin(values, [each for each in _ANY_CODES if least <= each <= most])
    others, (codes, counts) = values[~is_code], np.unique(values[is_code], return_counts=True)
    # The first rows alone mislead if the column is sorted, and spaced ones if it cycles.
    distinct = np.union1d(others[:HEAD_ROWS], others[:: len(others) // HEAD_ROWS | 1])
    return _Census(
        dict(zip(codes.tolist(), counts.tolist(), strict=True)),
        float(others.min(initial=math.inf)),
        float(others.max(initial=-math.inf)),
        len(distinct),
        float(np.diff(distinct).min(initial=math.inf)),
    )


def _written(code: float) -> str:
    return f"{code:.9g}" if code % 1 == 0 else f"{code:.7g}"


def _clears(some: _Census, ends: Set[float]) -> bool:
    """Whether some of a column's rows show that its ends are no codes."""
    some = replace(some, counts=dict.fromkeys(ends, 0) | some.counts)
    return some.distinct > 0 and ends.isdisjoint(some.apart(is_whole=False).counts)


def _codes(source: Source, name: str, ends: Set[float], rows: int) -> Codes | None:
    # The first rows clear most columns that merely end at 99, without a pass.
    if _clears(source.on_head([name], _census), ends):
        return None
    # It takes more of them to show a thin tail below zero.
    if rows > _BATCH_ROWS and _clears(next(source.stream([name], _census, _OPENING_ROWS)), ends):
        return None
    found: Codes = source.reduce([name], _census, _BATCH_ROWS).apart()
    is_unmistakable = any(_written(each).startswith(("-99", "999")) for each in found.counts)
    if ends.isdisjoint(found.counts) or sum(found.counts.values()) < (1 if is_unmistakable else 2):
        return None
    return found


def missing_codes(source: Source, tally: Tally, names: Iterable[str]) -> dict[str, Codes]:
    """Of each named column whose least or greatest value in the rows used looks like one."""
    known = _CODES if tally.used < _MANY_ROWS else _ANY_CODES
    return {
        name: codes
        for name in names
        if (ends := known.intersection(tally.ranges[name]))
        if source.kind(name) in ("number", "float32")
        if (codes := _codes(source, name, ends, tally.total))
    }


def _warning(source: Source, name: str, codes: Codes) -> str:
    counts = {_written(code): count for code, count in sorted(codes.counts.items())}
    places = listing(f"{code} in {counted(count, 'row')}" for code, count in counts.items())
    remedy = f"set {setting('missing', *counts)}" if source.paths else "replace it with NaN or null"
    return (
        f"Column {name!r} is {places}, and otherwise runs from {codes.low:.6g} to "
        f"{codes.high:.6g}. That was fitted as a number. If it is a code for missing, {remedy}."
    )


def code_warnings(source: Source, tally: Tally) -> list[str]:
    """A warning for each column that has `missing_codes`."""
    return [_warning(source, *each) for each in missing_codes(source, tally, tally.ranges).items()]

"""Warn of codes such as -999 that stand for a missing value, and would be fitted as numbers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.errors import counted
from betahat.sources.batch import Batch, as_series
from betahat.sources.files.options import setting
from betahat.sources.source import HEAD_ROWS, Source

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
_BATCH_ROWS = 1 << 17
_VARIED = 10


@dataclass(frozen=True)
class _Census:
    """How often a column has one code, and the spread of its values that are no codes."""

    count: int
    low: float
    high: float
    distinct: int

    def __add__(self, other: "_Census") -> "_Census":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return _Census(self.count + other.count, low, high, max(self.distinct, other.distinct))

    def _is_far(self, code: float) -> bool:
        return max(self.low - code, code - self.high) > 2 * (self.high - self.low)

    def sets_apart(self, code: float) -> bool:
        """Whether a code is far from the other values, or is the only negative among many."""
        is_far = self._is_far(code) and self.high > self.low
        return is_far or (code < 0 <= self.low and self.distinct >= _VARIED)

    def clears(self, code: float) -> bool:
        """Whether no further values could set the code apart, since they only widen the range."""
        return not (self._is_far(code) or code < 0 <= self.low)


def _census(code: float, batch: Batch) -> _Census:
    (column,) = batch.columns.values()
    values = as_series(column).cast(float).to_numpy()
    values = values[np.isfinite(values)]
    # Against all the codes at once, NumPy would sort the values.
    least, most = values.min(initial=math.inf), values.max(initial=-math.inf)
    others = values[~np.isin(values, [each for each in _CODES if least <= each <= most])]
    low, high = others.min(initial=math.inf), others.max(initial=-math.inf)
    # Spaced out, since the table may be sorted by this column.
    distinct = len(np.unique(others[:: len(others) // HEAD_ROWS | 1]))
    return _Census(int((values == code).sum()), low, high, distinct)


def _warning(source: Source, name: str, code: float) -> str | None:
    # The first rows clear most columns that merely end at 99, without a pass.
    if source.on_head([name], partial(_census, code)).clears(code):
        return None
    whole = source.reduce([name], partial(_census, code), _BATCH_ROWS)
    written = f"{code:.9g}" if code % 1 == 0 else f"{code:.7g}"
    is_unmistakable = written.startswith(("-99", "999"))
    if not whole.sets_apart(code) or whole.count < (1 if is_unmistakable else 2):
        return None
    remedy = f"set {setting('missing', written)}" if source.paths else "replace it with NaN or null"
    return (
        f"Column {name!r} is {written} in {counted(whole.count, 'row')}, and otherwise runs from "
        f"{whole.low:.6g} to {whole.high:.6g}. That was fitted as a number. If it is a code for "
        f"missing, {remedy}."
    )


def code_warnings(source: Source, ranges: Mapping[str, tuple[float, float]]) -> list[str]:
    """A warning for each column whose least or greatest value looks like a code for missing."""
    found = (
        _warning(source, name, code)
        for name, ends in ranges.items()
        if not _CODES.isdisjoint(ends) and source.kind(name) in ("number", "float32")
        for code in sorted(_CODES.intersection(ends))
    )
    return list(filter(None, found))

"""Double-double arrays: about 30 digits from pairs of float64, with products done by BLAS."""

from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.records import record

_SPLITTER = 2.0**27 + 1


@record
class Extended:
    """The unevaluated sum `high + low`, where `high` is that sum rounded to float64."""

    high: Floats
    low: Floats

    @staticmethod
    def of(values: Any) -> "Extended":
        """Float64 values, exactly."""
        high = np.asarray(values, dtype=np.float64)
        return Extended(high, np.zeros(high.shape))

    @property
    def T(self) -> "Extended":  # noqa: N802
        """The transpose."""
        return Extended(self.high.T, self.low.T)

    def __getitem__(self, index: Any) -> "Extended":
        return Extended(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: "Extended") -> None:
        self.high[index] = value.high
        self.low[index] = value.low

    def __add__(self, other: "Extended") -> "Extended":
        total = exact_sum(self.high, other.high)
        return exact_sum(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: "Extended") -> "Extended":
        rounded = self.high * other.high
        a1, a2 = _halves(self.high)
        b1, b2 = _halves(other.high)
        error = ((a1 * b1 - rounded) + a1 * b2 + a2 * b1) + a2 * b2
        error += self.high * other.low + self.low * other.high
        high = rounded + error
        return Extended(high, error - (high - rounded))


def exact_sum(first: Any, second: Any) -> Extended:
    """Add two float64 arrays without error (Knuth's two-sum)."""
    high = first + second
    carried = high - first
    return Extended(high, (first - (high - carried)) + (second - carried))


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Split into 26-bit halves, whose products are exact (Dekker)."""
    scaled = _SPLITTER * values
    upper = scaled - (scaled - values)
    return upper, values - upper


def _slices(high: Floats, low: Floats, axis: int, bits: int) -> tuple[Floats, Floats, Floats]:
    """Cut into two slices of `bits` bits on a grid shared along `axis`, and a remainder."""
    _, exponent = np.frexp(np.abs(high).max(axis=axis, keepdims=True, initial=0.0))
    # Adding and removing a large constant rounds to the grid.
    rounder = np.ldexp(1.5, exponent + (52 - bits))
    first = (high + rounder) - rounder
    rest = high - first
    rounder *= 2.0**-bits
    second = (rest + rounder) - rounder
    rest -= second
    rest += low
    return first, second, rest


def product(left: Extended, right: Extended, sizes: Floats | None = None) -> Extended:
    """The matrix product to about 28 digits, by Ozaki's scheme.

    Slices are narrow enough that BLAS sums their products without rounding. `sizes` gives the
    natural size of each column of `left`, so that columns in small units keep their digits.
    """
    left_high, left_low, right_high, right_low = left.high, left.low, right.high, right.low
    if sizes is not None:
        scale = np.ldexp(1.0, np.frexp(sizes)[1])
        left_high, left_low = left_high / scale, left_low / scale
        right_high, right_low = right_high * scale[:, None], right_low * scale[:, None]
    bits = (52 - len(right_high).bit_length()) // 2
    a1, a2, a3 = _slices(left_high, left_low, 1, bits)
    b1, b2, b3 = _slices(right_high, right_low, 0, bits)
    leading = exact_sum(np.dot(a1, b1), np.dot(a1, b2) + np.dot(a2, b1))
    trailing = np.dot(a1, b3) + np.dot(a2, b2 + b3) + np.dot(a3, right_high)
    return exact_sum(leading.high, leading.low + trailing)


def accurate_sum(values: Floats) -> Extended:
    """Each value is split at a place so high that the leading parts add without rounding."""
    lift = 4 * np.sqrt(len(values) * np.dot(values, values))
    part = values + lift
    part -= lift
    leading = part.sum()
    return exact_sum(leading, np.subtract(values, part, out=part).sum())

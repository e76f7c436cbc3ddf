"""Plain arithmetic on two columns, fused into one compiled loop.

The C library's exp and log take one number at a time, which would keep such a loop from using the
processor's vectors. These stand in for them, and are within two units in the last place.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.elementary import Arithmetic, exp, log
from betahat.linalg.kernels.compiling import StandIns, compiled

_FRACTION_BITS, _BIAS = 52, 1023
# Adding this to a small number rounds it to a whole one, which then fills the low bits.
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS
# log(2) in two parts, of which the first has so few bits that its multiples are exact.
_LOG_2 = round(math.log(2) * 2**32) / 2**32
_LOG_2_REST = (
    float.fromhex("0x1.62e42fefa39efp-1") - _LOG_2 + float.fromhex("0x1.abc9e3b39803fp-56")
)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(2, 14))
_LOG_SERIES = tuple(2 / odd for odd in range(3, 27, 2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _series(c: tuple[float, ...], x: float) -> float:
    """Twelve terms, written out because an inner loop would keep the outer one from vectors."""
    square = x * x
    low = (c[0] + c[1] * x) + square * (c[2] + c[3] * x)
    middle = (c[4] + c[5] * x) + square * (c[6] + c[7] * x)
    high = (c[8] + c[9] * x) + square * (c[10] + c[11] * x)
    return low + square * square * (middle + square * square * high)


def _power_of_two(rounded: float) -> Any:
    """Of the whole number k, given k + _ROUNDER."""
    return np.int64((np.float64(rounded).view(np.int64) + _BIAS) << _FRACTION_BITS).view(np.float64)


def _exp(x: float) -> float:
    """2^k exp(r), where r is at most log(2) / 2. Two halves of k reach beyond float64's range."""
    x = -750.0 if x < -750.0 else 750.0 if x > 750.0 else x
    twos = (x * (1 / math.log(2)) + _ROUNDER) - _ROUNDER
    rest, half = (x - twos * _LOG_2) - twos * _LOG_2_REST, twos * 0.5 + _ROUNDER
    other_half = (twos - (half - _ROUNDER)) + _ROUNDER
    value = 1 + (rest + rest * rest * _series(_EXP_SERIES, rest))
    return value * _power_of_two(half) * _power_of_two(other_half)  # type: ignore[no-any-return]


def _log(x: float) -> float:
    """k log(2) + 2 atanh(f / (2 + f)), where x = 2^k (1 + f) and f is from -0.3 to 0.42."""
    lift = 64.0 if x < 1e-300 else 0.0
    bits = np.float64(x * 2.0**64 if lift else x).view(np.int64)
    whole = (bits - _ROOT_HALF_BITS) >> _FRACTION_BITS
    f = np.int64(bits - (whole << _FRACTION_BITS)).view(np.float64) - 1
    twos, s = np.float64(np.int32(whole)) - lift, f / (2 + f)
    near = f - s * (f - s * s * _series(_LOG_SERIES, s * s))
    value = twos * _LOG_2 + (near + twos * _LOG_2_REST)
    unusual = -math.inf if x == 0 else math.nan if x < 0 else x
    return value if (x > 0) & (x < math.inf) else unusual


STAND_INS: StandIns = {exp: _exp, log: _log}


@cache
def over_rows(arithmetic: Arithmetic) -> Callable[[Floats, Floats, Floats], None]:
    """The loop that writes the three results of each row to the rows of an array."""

    def each_row(first: Floats, second: Floats, out: Floats) -> None:
        a, b, c = out[0], out[1], out[2]
        for row in range(len(first)):
            a[row], b[row], c[row] = arithmetic(first[row], second[row])

    return each_row


@cache
def fused(arithmetic: Arithmetic) -> Callable[[Floats, Floats, Floats], None]:
    """`over_rows`, compiled."""
    return compiled(over_rows(arithmetic), STAND_INS)

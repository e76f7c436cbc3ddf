"""Shapiro and Wilk's W: the squared correlation of the ordered values with their normal weights.

The weights and the p-value are Royston's approximations (1992, 1995), as in R. SciPy's are in
`scipy.stats`, whose import takes longer than all the checks of a small fit.
"""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from betahat.linalg.arrays import Floats

# Polynomials in 1 / sqrt(n), highest power first, that correct the last weight and the one before.
_CORRECTIONS = (
    (-2.706056, 4.434685, -2.07119, -0.147981, 0.221157, 0.0),
    (-3.582633, 5.682633, -1.752461, -0.293762, 0.042981, 0.0),
)


def _weights(n: int) -> Floats:
    """For the upper half of the values, from the largest down."""
    scores = -ndtri((np.arange(n // 2) + 0.625) / (n + 0.25))
    weights: Floats = scores / math.sqrt(2 * scores @ scores)
    ends = 2 if n > 5 else 1
    weights[:ends] += [np.polyval(each, n**-0.5) for each in _CORRECTIONS[:ends]]
    rest = weights[ends:]
    rest *= math.sqrt((0.5 - weights[:ends] @ weights[:ends]) / (rest @ rest))
    return weights


def shapiro_wilk(values: Floats) -> tuple[float, float]:
    """W and its p-value, for 4 to 5,000 values."""
    n, ordered = len(values), np.sort(values - values.mean())
    if n < 4 or ordered[0] == ordered[-1]:
        return 1.0, 1.0
    gaps = (ordered[::-1] - ordered)[: n // 2]
    statistic = float((_weights(n) @ gaps) ** 2 / (ordered @ ordered))
    if statistic >= 1:
        return 1.0, 1.0
    # A transformation of W is close to normal.
    normal = math.log1p(-statistic)
    if n > 11:
        mean = np.polyval((0.0038915, -0.083751, -0.31082, -1.5861), math.log(n))
        log_sd = np.polyval((0.0030302, -0.082676, -0.4803), math.log(n))
    else:
        normal = -math.log(0.459 * n - 2.273 - normal)
        mean = np.polyval((-0.0006714, 0.025054, -0.39978, 0.544), n)
        log_sd = np.polyval((-0.0020322, 0.062767, -0.77857, 1.3822), n)
    return statistic, float(ndtr((mean - normal) / math.exp(log_sd)))

"""What Stirling's formula leaves of log gamma(z), which is small where log gamma is large.

Likelihoods written with it keep their digits as a shape parameter grows without limit.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval
from scipy.special import digamma, gammaln, zeta

from betahat.linalg.arrays import Floats

# In powers of 1 / z. The first term left out is under 1e-17 from where the series is used.
_SERIES = (0, 1 / 12, 0, -1 / 360, 0, 1 / 1260, 0, -1 / 1680, 0, 1 / 1188, 0, -691 / 360360)
_SERIES_FROM = 15.0


def stirling_remainder(z: Any) -> Floats:
    """log gamma(z) - (z - 1/2) log z + z - log(2 pi) / 2."""
    direct = gammaln(z) - (z - 0.5) * np.log(z) + z - math.log(2 * math.pi) / 2
    series = polyval(1 / np.maximum(z, 1), _SERIES)
    return np.asarray(np.where(z < _SERIES_FROM, direct, series))


def stirling_derivatives(z: Any) -> tuple[Floats, Floats]:
    """The first and second derivatives of the remainder."""
    inverse, is_small = 1 / z, z < _SERIES_FROM
    first, second = (polyval(inverse, polyder(_SERIES, order)) for order in (1, 2))
    return (
        np.where(is_small, digamma(z) - np.log(z) + inverse / 2, -first * inverse**2),
        np.where(
            is_small,
            zeta(2, z) - inverse - inverse**2 / 2,
            (2 * first + second * inverse) * inverse**3,
        ),
    )

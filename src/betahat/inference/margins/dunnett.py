"""Dunnett's adjustment: the largest of some correlated t statistics.

With k statistics, t = r A u, where A A' is their correlation, u is uniform on the sphere and
r^2 / k has an F distribution. The tail is exact in r, and averaged over fixed quasi-random u.
"""

import numpy as np
from scipy import optimize, special
from scipy.stats import qmc

from betahat.errors import OptionError
from betahat.inference.distributions import require_level, t_two_sided
from betahat.linalg.arrays import Floats

_MOST_COMPARISONS = 200
_DIRECTIONS, _BINS = 2**16, 512


def _reaches(covariance: Floats) -> tuple[Floats, Floats]:
    """The distribution of max |A u|: its mean in each narrow bin, and the bin's share."""
    errors = np.sqrt(covariance.diagonal())
    spectrum, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    root = (vectors * np.sqrt(spectrum.clip(min=0)))[:, ::-1]
    points = qmc.Sobol(len(errors), seed=0).random(_DIRECTIONS)
    normals = special.ndtri(points.clip(min=1e-12))
    reaches = np.abs(normals @ root.T).max(axis=1) / np.linalg.norm(normals, axis=1)
    bins = (reaches * _BINS).astype(np.intp)
    counts, sums = np.bincount(bins), np.bincount(bins, reaches)
    return sums[counts > 0] / counts[counts > 0], counts[counts > 0] / _DIRECTIONS


def dunnett(
    statistics: Floats, df: Floats, covariance: Floats, level: float
) -> tuple[Floats, Floats]:
    """P-values, and half-widths of intervals in standard errors, for these estimates."""
    count, alpha = len(statistics), 1 - require_level(level)
    if count > _MOST_COMPARISONS:
        raise OptionError(
            f"That is {count:,} comparisons, and Dunnett's method takes {_MOST_COMPARISONS}. "
            "Use adjust='holm'."
        )
    reaches, shares = _reaches(covariance)

    def tail(size: float, degrees: float) -> float:
        tails = special.fdtrc(count, min(degrees, 1e7), np.square(size / reaches) / count)
        # Far out, where few directions count, Bonferroni's bounds keep the average in order.
        alone = float(t_two_sided(np.array(size), degrees))
        return float(np.clip(shares @ tails, alone, min(count * alone, 1)))

    def critical(degrees: float) -> float:
        beyond = -special.stdtrit(degrees, alpha / (4 * count))
        return float(optimize.brentq(lambda size: tail(size, degrees) - alpha, 0, beyond))

    distinct, places = np.unique(df, return_inverse=True)
    p_values = np.array([*map(tail, np.abs(statistics).clip(max=1e100), df)])
    return p_values, np.array([*map(critical, distinct)])[places]

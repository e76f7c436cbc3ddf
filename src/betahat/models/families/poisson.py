"""The Poisson family, for counts and rates.

The estimates need only the mean to be right, so the response need not be whole. Classical errors
also need the variance to equal the mean, which few counts do, so errors are robust by default.
"""

from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln

from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.elementary import Arithmetic, log
from betahat.models.families.family import Family, Wording
from betahat.models.families.links import LOG, bounded_exp


def y_log(y: Any, ratios: Any) -> Any:
    """y log(ratio), which is zero where y is."""
    return y * log(ratios + (y == 0))


def _deviances(y: Any, means: Any) -> Any:
    return 2 * np.maximum(y_log(y, y / means) - (y - means), 0.0)


def _assess(y: Any, linear: Any) -> tuple[Any, Any, Any]:
    means = bounded_exp(linear)
    return _deviances(y, means), y - means, means


def _saturated(y: Floats) -> Floats:
    return np.asarray(y_log(y, y) - y - gammaln(y + 1))


# Looking up a small count is ten times faster than taking its log gamma.
_SATURATED = _saturated(np.arange(1024.0))


class Poisson(Family):
    """The variance equals the mean."""

    name = "poisson"
    links = (LOG,)
    support = "values of zero or more"
    is_discrete = True
    default_vcov = "HC3"
    may_be_overdispersed = True
    can_absorb = True

    @property
    def wording(self) -> Wording:
        return Wording("Poisson regression", "Poisson", "log rate", "rate")

    def variance(self, means: Floats) -> Floats:
        return means

    def deviances(self, y: Floats, means: Floats) -> Floats:
        return np.asarray(_deviances(y, means))

    def is_possible(self, y: Floats) -> Mask:
        return y >= 0

    def saturated_log_lik(self, y: Floats, precision: Floats | None = None) -> Floats:
        whole = np.minimum(y, len(_SATURATED) - 1).astype(np.intp)
        values: Floats = _SATURATED.take(whole, mode="clip")
        if (others := whole != y).any():
            values[others] = _saturated(y[others])
        return values

    def tails(self, y: Floats, linear: Floats, precision: Any) -> tuple[Floats, Floats]:
        means = LOG.mean(linear)
        return gammaincc(y + 1, means), gammainc(y + 1, means)

    def limit_sides(self, y: Floats) -> Floats:
        return np.where(y == 0, -1.0, 0.0)

    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        means = LOG.mean(linear)
        return y - means, means

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats]:
        return _assess(y, linear)

    @property
    def arithmetic(self) -> Arithmetic | None:
        return _assess if self.is_canonical else None


POISSON = Poisson(LOG)

"""The negative binomial family: counts whose variance is mean + mean^2 / theta."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import betainc

from betahat.linalg.arrays import Floats
from betahat.models.families.family import Wording
from betahat.models.families.links import LOG
from betahat.models.families.poisson import Poisson
from betahat.models.families.stirling import stirling_remainder


def log_ratio(top: Floats, bottom: Floats, difference: Floats) -> Floats:
    """log(top / bottom), to full precision if their `difference` is known to it."""
    return np.asarray(np.sign(difference) * np.log1p(np.abs(difference) / np.minimum(top, bottom)))


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Poisson counts whose means vary by a gamma factor. Infinite theta is Poisson's family."""

    theta: float = math.inf
    theta_std_error: float = field(default=math.nan, compare=False)

    name = "negative_binomial"
    default_vcov = "classical"
    has_guarded_errors = True
    may_be_overdispersed = False
    can_absorb = False
    is_canonical = False
    shape_parameters = 1

    @property
    def wording(self) -> Wording:
        return Wording("Negative binomial regression", "Negative binomial", "log rate", "rate")

    def measures(self) -> dict[str, float]:
        return {"theta": self.theta, "theta_std_error": self.theta_std_error}

    def warnings(self) -> list[str]:
        if math.isfinite(self.theta):
            return []
        return [
            "The data shows no overdispersion: the counts vary no more than Poisson counts would, "
            "so theta runs to infinity and this is the Poisson fit. Use the poisson family, whose "
            "robust errors also suit counts that vary less."
        ]

    def variance(self, means: Floats) -> Floats:
        return means * (1 + means / self.theta)

    def deviances(self, y: Floats, means: Floats) -> Floats:
        theta, residuals = self.theta, y - means
        if math.isinf(theta):
            return super().deviances(y, means)
        shares = log_ratio(
            (y + (y == 0)) / (y + theta),
            means / (means + theta),
            residuals / (means + theta) * theta / (y + theta),
        )
        totals = log_ratio(y + theta, means + theta, residuals)
        return 2 * np.maximum(y * shares - theta * totals, 0.0)

    def saturated_log_lik(self, y: Floats, precision: Floats | None = None) -> Floats:
        poisson, theta = super().saturated_log_lik(y), self.theta
        if math.isinf(theta):
            return poisson
        remainders = stirling_remainder(y + theta) - stirling_remainder(theta)
        return poisson + remainders - np.log1p(y / theta) / 2

    def tails(self, y: Floats, linear: Floats, precision: Any) -> tuple[Floats, Floats]:
        theta, means = self.theta, LOG.mean(linear)
        if math.isinf(theta):
            return super().tails(y, linear, precision)
        return (
            betainc(theta, y + 1, theta / (means + theta)),
            betainc(y + 1, theta, means / (means + theta)),
        )

    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        means = LOG.mean(linear)
        shrinkage = 1 / (1 + means / self.theta)
        return (y - means) * shrinkage, means * shrinkage

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats]:
        return self.deviances(y, LOG.mean(linear)), *self.scores(y, linear)

    def losses(self, y: Floats, linear: Floats) -> Floats:
        """Measured from Poisson's saturated model, which does not change with theta."""
        gaps = super().saturated_log_lik(y) - self.saturated_log_lik(y)
        return self.deviances(y, LOG.mean(linear)) + 2 * gaps

    def assess_observed(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats]:
        deviances, scores, weights = self.assess(y, linear)
        return (
            deviances,
            scores,
            weights * (1 + y / self.theta) / (1 + LOG.mean(linear) / self.theta),
        )

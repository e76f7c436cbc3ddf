"""The gamma family: a positive response whose standard deviation is proportional to its mean."""

import math
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc

from betahat.linalg.arrays import Floats, Mask
from betahat.models.families.family import Family, Wording
from betahat.models.families.links import LOG
from betahat.models.families.stirling import stirling_remainder


class Gamma(Family):
    """The variance is the dispersion times the square of the mean."""

    name = "gamma"
    links = (LOG,)
    support = "values above zero"
    alternative = "poisson(), which allows zeros, or ols()"
    is_canonical = False
    has_dispersion = True
    has_guarded_errors = True
    shape_parameters = 1

    @property
    def wording(self) -> Wording:
        return Wording("Gamma regression", "Gamma", "log mean", "mean")

    def variance(self, means: Floats) -> Floats:
        return means * means

    def deviances(self, y: Floats, means: Floats) -> Floats:
        ratios = y / means
        return 2 * np.maximum(ratios - 1 - np.log(ratios), 0.0)

    def is_possible(self, y: Floats) -> Mask:
        return y > 0

    def saturated_log_lik(self, y: Floats, precision: Floats | None = None) -> Floats:
        return -np.log(y)

    def log_lik(self, saturated: float, deviance: float, weight: float) -> float:
        """As in R, at the dispersion that is the mean deviance."""
        if not deviance:
            return math.inf
        shape = weight / deviance
        per_row = (math.log(shape / (2 * math.pi)) - 1) / 2 - stirling_remainder(shape)
        return float(saturated + weight * per_row)

    def tails(self, y: Floats, linear: Floats, precision: Any) -> tuple[Floats, Floats]:
        scaled = precision * y / LOG.mean(linear)
        return gammainc(precision, scaled), gammaincc(precision, scaled)

    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        return y / LOG.mean(linear) - 1, np.ones(linear.shape)

    def assess_observed(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats]:
        means = LOG.mean(linear)
        ratios = y / means
        return self.deviances(y, means), ratios - 1, ratios

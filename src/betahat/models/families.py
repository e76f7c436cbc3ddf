"""The two response families: how a mean and a loss follow from the linear predictor."""

from typing import Any

import numpy as np

from betahat.design.matrix.design import Design
from betahat.design.sample import Rows
from betahat.linalg.arrays import Floats


class Gaussian:
    """The mean is the predictor, and the loss is the squared error."""

    def mean_and_slope(self, linear: Floats) -> tuple[Floats, Floats | None]:
        """The mean, and None for a slope of 1."""
        return linear, None

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats | None]:
        """Each row's deviance, residual and slope."""
        residuals = y - linear
        return residuals * residuals, residuals, None


class Binomial:
    """The mean is the logistic function of the predictor. Both tails keep full precision."""

    def mean_and_slope(self, linear: Floats) -> tuple[Floats, Floats]:
        """The probability p, and p(1 - p)."""
        with np.errstate(over="ignore"):
            means, complements = 1 / (1 + np.exp(-linear)), 1 / (1 + np.exp(linear))
        return means, means * complements

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's deviance, residual and slope."""
        signs = 2 * y - 1
        against = -signs * linear
        capped = np.minimum(against, 700.0)
        odds = np.exp(capped)
        observed = 1 / (1 + odds)
        missed = odds * observed
        return 2 * (np.log1p(odds) + (against - capped)), signs * missed, missed * observed


Family = Gaussian | Binomial
GAUSSIAN, BINOMIAL = Gaussian(), Binomial()


def family_of(design: Design) -> Family:
    """The family that a design's response calls for."""
    return BINOMIAL if design.specification.binary else GAUSSIAN


def predictor(design: Design, rows: Rows, coef: Floats) -> Floats:
    """X b on the scale of `rows.y`, from which only a Gaussian response has the offset taken."""
    linear = rows.x.times(coef)
    offset = design.offset(rows.frame) if design.specification.binary else None
    return linear if offset is None else linear + offset


def total(values: Floats, weights: Floats | None) -> Any:
    """The weighted sum along the last axis."""
    return values.sum(axis=-1) if weights is None else np.dot(values, weights)

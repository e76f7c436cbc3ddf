"""The mean on the original scale: Duan's (1983) average of undo(prediction + residual).

The residuals are not kept. A Gauss rule with the same first moments stands for them, with too few
points to give them away. It is exact where the inverse is a polynomial, as for a square root. For
a log, the mean of exp(residual) is all that is needed, and is kept exactly.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import DataError
from betahat.inference.prediction.noise import precision_of
from betahat.inference.prediction.transformation import Transformation, response_transformation
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total
from betahat.linalg.quadrature import GaussRule
from betahat.models.protocol import HasBread

_MOST_NODES = 24
# A rule of k points reveals 2k - 1 moments, which must leave the residuals undetermined.
_ROWS_FOR_EACH_NODE = 3
_FACTOR, _RULE = "smearing factor", "error distribution"


@dataclass(frozen=True, eq=False)
class Smearing:
    """A transformation, with the distribution of the errors of a row of precision 1."""

    transformation: Transformation
    errors: Floats
    shares: Floats
    nobs: int
    shift: float | None = None
    """What to add to a prediction so that undoing it gives the mean, if one number does."""

    def mean(self, predictions: Floats, precision: Floats | float = 1.0) -> Floats:
        """The mean original. NaN where errors reach a pole, as they can with 1 / y."""
        undo, spreads = self.transformation.undo, 1 / np.sqrt(precision)
        if self.shift is not None:
            return undo(predictions + self.shift)
        means = np.zeros(np.shape(predictions))
        with np.errstate(invalid="ignore"):
            for error, share in zip(self.errors, self.shares, strict=True):
                means += share * undo(predictions + error * spreads)
        return np.where(np.isfinite(means), means, np.nan)

    def added_variance(self, predictions: Floats, precision: Floats | float = 1.0) -> Floats:
        """What estimating the errors' distribution adds to the variance of a prediction.

        On the response's scale, a row moves the smeared mean by undo(prediction + error) over
        the mean's slope. The prediction's own variance counts the part that is the error itself.
        """
        undo, spreads = self.transformation.undo, 1 / np.sqrt(precision)
        variance = float(self.shares @ np.square(self.errors - self.shares @ self.errors))
        if self.transformation.is_affine or not variance:
            return np.zeros(np.shape(predictions))
        step = 1e-4 * math.sqrt(variance) * spreads
        with np.errstate(all="ignore"):
            ahead, behind = (self.mean(predictions + each, precision) for each in (step, -step))
            means, slopes = (ahead + behind) / 2, (ahead - behind) / (2 * step)
            squares = sum(
                share * np.square((undo(predictions + error * spreads) - means) / slopes)
                for error, share in zip(self.errors, self.shares, strict=True)
            )
        return np.fmax(squares - variance * spreads**2, 0.0) / self.nobs


def _measure(result: Result, sample: Sample, log_scale: float | None) -> None:
    """Have the result remember what its residuals give."""
    equation, nobs, precision = result.equation, sample.counted.nobs, precision_of(result)
    size = min(sample.counted.used // _ROWS_FOR_EACH_NODE, _MOST_NODES)

    def work(rows: Rows) -> tuple[GaussRule, float]:
        residuals, weights = equation.residuals(rows), rows.frame.average_weights
        residuals = residuals * np.sqrt(precision(rows.frame))
        factors = np.exp(residuals * (log_scale or 0.0))
        return GaussRule.of(max(size, 2), residuals, weights), float(total(factors, weights))

    rule, factors = sample.reduce(work, extra_width=_MOST_NODES)
    rule = rule.reduced()
    errors, shares = rule.nodes + rule.origin, rule.weights / rule.weights.sum()
    if size < 2:
        errors, shares = math.sqrt(shares @ errors**2) * np.array([-1.0, 1.0]), np.full(2, 0.5)
    if log_scale is not None:
        result.remembered[_FACTOR] = factors / nobs
    result.remembered[_RULE] = np.array([errors, shares])


def _normal_errors(result: Result) -> Floats:
    """For a fit whose residuals were gone before they were summarised."""
    estimate = result.estimate
    variance = estimate.deviance / estimate.tally.nobs
    if result.weighted and isinstance(estimate, HasBread):
        variance = estimate.dispersion
    nodes, weights = np.polynomial.hermite_e.hermegauss(_MOST_NODES)
    return np.array([nodes * math.sqrt(variance), weights / weights.sum()])


def smearing_of(result: Result) -> Smearing:
    """The way from a fit's predictions to means. The first call takes a pass, if one is needed."""
    transformation, nobs = response_transformation(result), result.estimate.tally.nobs
    # A quantile passes through a monotone function as it is.
    if transformation.is_affine or result.family.quantile is not None:
        return Smearing(transformation, np.zeros(1), np.ones(1), nobs, 0.0)
    known = result.remembered
    log_scale = None if result.weighted else transformation.log_scale
    if _RULE not in known and result.sample is not None:
        _measure(result, result.sample, log_scale)
    errors, shares = known[_RULE] if _RULE in known else _normal_errors(result)
    shift = None
    if log_scale is not None and _FACTOR in known:
        shift = math.log(known[_FACTOR]) / log_scale
    return Smearing(transformation, errors, shares, nobs, shift)


def remember_smearing(result: Result) -> None:
    """Summarise the residuals while the rows are at hand, as before saving."""
    with suppress(DataError):
        precision_of(result)
        smearing_of(result)

"""The precision of a single row's error, which prediction intervals and smeared means need.

The weights of a feasible fit are kept deliberately mild, so that no row takes over. Taken as
precisions, they would make the noisiest rows look too quiet. So their log is stretched by the one
factor that fits the residuals, then shifted so that the dispersion still applies.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Rows, Sample
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total
from betahat.models.equation import Equation
from betahat.models.linear.feasible import log_variances, unbiased_squares
from betahat.models.protocol import HasLeverage

Precision = Callable[[Frame], Floats | float]
_STRETCH = "variance stretch"
# Keeps the log of a residual near zero from counting for much.
_LEAST_SQUARE = 1e-3


def _stretch(estimate: HasLeverage, variance_model: Equation, sample: Sample) -> Floats:
    """The a and b for which the variance is the dispersion times exp(a + b modelled log)."""
    origin = variance_model.design.response_shift

    def logs_and_squares(rows: Rows) -> tuple[Floats, Floats]:
        logs = log_variances(variance_model, rows.frame)
        leverages, residuals = estimate.leverages(rows), estimate.equation.residuals(rows)
        squares = np.square(residuals) * np.exp(-logs) / estimate.dispersion
        return logs - origin, unbiased_squares(squares, leverages, 1.0)

    def moments(rows: Rows) -> Floats:
        t, squares = logs_and_squares(rows)
        z = np.log(np.maximum(squares, _LEAST_SQUARE))
        return np.asarray(total(np.array([t, z, t * t, t * z]), rows.frame.average_weights))

    t, z, tt, tz = sample.reduce(moments) / sample.counted.nobs
    slope = (tz - t * z) / (tt - t * t) if tt - t * t > 1e-8 else 0.0

    def rescaled(rows: Rows) -> float:
        logs, squares = logs_and_squares(rows)
        return float(total(squares * np.exp(-slope * logs), rows.frame.average_weights))

    level = np.log(sample.reduce(rescaled) / sample.counted.nobs)
    return np.array([level - slope * origin, 1 + slope])


def _modelled(variance_model: Equation, shift: float, stretch: float, frame: Frame) -> Floats:
    return np.exp(-shift - stretch * log_variances(variance_model, frame))


def _given(frame: Frame) -> Floats | float:
    return 1.0 if frame.precision is None else frame.precision


def precision_of(result: Result) -> Precision:
    """For rows like the fit's own. The first call for a feasible fit takes two passes."""
    if result.variance_model is None:
        return _given
    if _STRETCH not in result.remembered and result.sample is not None:
        estimate = result.estimate.require(HasLeverage, "A model of the variance")
        result.remembered[_STRETCH] = _stretch(estimate, result.variance_model, result.sample)
    return partial(_modelled, result.variance_model, *result.remembered.get(_STRETCH, (0.0, 1.0)))

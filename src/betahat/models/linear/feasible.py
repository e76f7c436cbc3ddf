"""Feasible weighted least squares, with a log-linear model of the error variance.

The log of the squared least-squares residuals is regressed on the variance terms, and each row
is then weighted by the reciprocal of its fitted variance (Harvey, 1976).
"""

from functools import partial

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Sample
from betahat.errors import FitError
from betahat.linalg.arrays import Floats
from betahat.models.equation import Equation
from betahat.models.linear.least_squares import LinearEstimate, fit_linear


def precision_by(variance_model: Equation, frame: Frame) -> Floats:
    """The reciprocal of each row's modelled variance."""
    return np.exp(-variance_model.link(variance_model.x(frame), frame))


def fit_feasible(sample: Sample, variance: Sample) -> tuple[LinearEstimate, Sample, Equation]:
    """The weighted fit, its sample, and the model of the log variance."""
    first, counted = fit_linear(sample)
    if not first.rss:
        raise FitError("The fit is exact, so there is no error variance to model. Use ols().")
    squares, negligible = first.equation.squared_errors, 1e-20 * first.dispersion
    # A residual that is zero by construction, as in a level with one row, says nothing.
    variance = variance.but(
        respond=lambda frame: np.log(np.maximum(squares(frame), negligible)),
        reweight=lambda frame: (squares(frame) > negligible).astype(np.float64),
    )
    variance_model = fit_linear(variance)[0].equation
    weighted = sample.but(tally=counted.tally, reweight=partial(precision_by, variance_model))
    return *fit_linear(weighted), variance_model

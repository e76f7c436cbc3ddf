"""Feasible weighted least squares, with a log-linear model of the error variance.

The log of the squared least-squares residuals is regressed on the variance terms, and each row
is then weighted by the reciprocal of its fitted variance (Harvey, 1976).
"""

import numpy as np

from betahat.design.frame import Frame
from betahat.design.preparation import learn_sample, prepare, specification_for
from betahat.design.sample import Rows, Sample
from betahat.errors import FitError, FormulaError
from betahat.formula.parser import parse
from betahat.linalg.arrays import Floats
from betahat.models.equation import Equation
from betahat.models.families.gaussian import Gaussian
from betahat.models.linear.least_squares import LinearEstimate, fit_linear
from betahat.models.options import (
    BY,
    ERRORS,
    SAMPLING_WEIGHTS,
    Option,
    Options,
    roles_of,
)
from betahat.models.registration import Estimator, Fitted, Model
from betahat.sources.source import Source


def precision_by(variance_model: Equation, frame: Frame) -> Floats:
    """The reciprocal of each row's modelled variance."""
    return np.exp(-variance_model.link(variance_model.x(frame), frame))


def fit_feasible(sample: Sample, variance: Sample) -> Fitted:
    """The weighted fit, with the model of the log variance."""
    first, counted = fit_linear(sample)
    if not first.deviance:
        raise FitError("The fit is exact, so there is no error variance to model. Use ols().")
    squares, negligible = first.equation.squared_errors, 1e-20 * first.dispersion

    # A residual that is zero by construction, as in a level with one row, says nothing.
    def log_squares(rows: Rows) -> Rows:
        own = squares(rows.frame)
        informative = (own > negligible).astype(np.float64)
        return rows.with_response(np.log(np.maximum(own, negligible))).reweighted(informative)

    variance_model = fit_linear(variance.transformed(log_squares))[0].equation
    weighted = counted.transformed(
        lambda rows: rows.reweighted(precision_by(variance_model, rows.frame))
    )
    return Fitted(*fit_linear(weighted), variance_model)


def _prepare(formula: str, source: Source, options: Options) -> Estimator:
    roles, stated = roles_of(options), options.get("variance")
    if stated is None:
        sample = prepare(formula, source, roles)
        terms = sample.design.specification.terms.terms
        text = " + ".join(":".join(each.text for each in term) for term in terms) or "1"
        of_variance = specification_for(f"~ {text}", source, (), "shifted")
    else:
        if (
            not isinstance(stated, str)
            or parse(text := stated if "~" in stated else "~" + stated).response
        ):
            raise FormulaError('variance takes a one-sided formula, as in variance="~ x + z".')
        response = specification_for(formula, source, roles.named(source), "shifted").terms.response
        of_variance = specification_for(
            text, source, response.columns if response else (), "shifted"
        )
        sample = prepare(formula, source, roles, also=of_variance.used_columns)
    variance = learn_sample(source, of_variance, sample.used_columns)
    return lambda subset: fit_feasible(sample.restricted(subset), variance.restricted(subset))


FWLS = Model(
    "fwls",
    (
        Option("variance", str, 'fwls: the variance model, such as "~ x".'),
        SAMPLING_WEIGHTS,
        *ERRORS,
        BY,
    ),
    _prepare,
    lambda options, family: ("Feasible weighted least squares", "FWLS"),
    (LinearEstimate,),
    (Gaussian,),
)

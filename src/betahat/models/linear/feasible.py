"""Feasible weighted least squares, with a log-linear model of the error variance.

The log of the squared least-squares residuals is regressed on the variance terms, and each row
is then weighted by the reciprocal of its fitted variance (Harvey, 1976). The log of a residual near
zero is hugely negative, and can hand one row nearly all the weight. So the squares are floored,
by less as rows grow. While that visibly flattens the variance, the floor is bent to follow the
fitted variance and the regression is repeated.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from betahat.design.frame import Frame
from betahat.design.preparation import learn_sample, prepare, specification_for
from betahat.design.sample import Rows, Sample
from betahat.errors import FitError, FormulaError
from betahat.formula.parser import parse
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times, total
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

# Squares are floored at this many times the coefficients per row, as a share of their mean.
_FLOOR_FACTOR, _HIGHEST_FLOOR = 50, 0.5
# A lower floor than this flattens the variance too little to need another round.
_HARMLESS_FLOOR = 0.005
# Further rounds fit the noise too, and intervals then cover less than they claim.
_MOST_ROUNDS = 2


def log_variances(variance_model: Equation, frame: Frame) -> Floats:
    """The log of each row's modelled variance, up to a constant."""
    return variance_model.link(variance_model.x(frame), frame)


def unbiased_squares(squares: Floats, leverages: Floats, typical: float) -> Floats:
    """Squared residuals over 1 - leverage. A row fitted exactly says nothing, and is `typical`."""
    spare = 1 - leverages
    return np.where(spare > 1e-10, squares / np.maximum(spare, 1e-10), typical)


def _shrunk(fit: LinearEstimate) -> Equation:
    """With slopes shrunk by 1 - 1/F, the share of their spread that is not noise (James-Stein)."""
    equation, noise = fit.equation, fit.df_model * fit.dispersion
    change = -equation.coef * (noise / fit.model_ss if fit.model_ss > noise else 1.0)
    change[: int(equation.design.intercept)] = 0
    estimates = equation.estimates + equation.term_rows @ change
    return replace(equation, coef=equation.coef + change, estimates=estimates)


def _differ(later: LinearEstimate, earlier: Equation, sample: Sample) -> bool:
    """Whether an F test at 5% tells two models of the log variance apart, their levels aside."""
    equation = later.equation

    def work(rows: Rows) -> Floats:
        gaps = log_variances(equation, rows.frame) - log_variances(earlier, rows.frame)
        return np.asarray(total(np.array([gaps, gaps * gaps]), rows.weights))

    summed, squares = sample.reduce(work)
    critical = special.fdtri(later.df_model, later.df_residual, 0.95)
    spread = squares - summed * summed / later.tally.nobs
    return bool(spread > critical * later.df_model * later.dispersion)


def _variance_model(first: LinearEstimate, variance: Sample) -> Equation:
    """Regress the log squared residuals of `first` on the variance terms."""
    equation, bread, dispersion = first.equation, first.bread, first.dispersion
    nobs = first.tally.nobs
    share = min(_HIGHEST_FLOOR, _FLOOR_FACTOR * len(variance.design.names) / nobs)

    def squares(rows: Rows) -> Floats:
        block = equation.basis.apply(equation.design.block(rows.frame))
        leverages = times(block.without_last().quadratic(bread), rows.frame.sampling_weights)
        residuals = block.times(equation.residual_mix)
        return unbiased_squares(np.square(residuals), leverages, dispersion)

    def fit_above(floors: Callable[[Frame], Floats | float]) -> tuple[LinearEstimate, Sample]:
        def logs(rows: Rows) -> Rows:
            return rows.with_response(np.log(np.maximum(squares(rows), floors(rows.frame))))

        return fit_linear(variance.transformed(logs))

    def refined(model: Equation, counted: Sample) -> LinearEstimate:
        def ratios(rows: Rows) -> float:
            own = squares(rows) * np.exp(-log_variances(model, rows.frame))
            return float(total(own, rows.weights))

        level = share * counted.reduce(ratios) / nobs
        return fit_above(lambda frame: level * np.exp(log_variances(model, frame)))[0]

    fit, counted = fit_above(lambda _: share * dispersion)
    model = _shrunk(fit)
    for _ in range(_MOST_ROUNDS if share > _HARMLESS_FLOOR and fit.df_model else 0):
        fit = refined(model, counted)
        if not _differ(fit, model, counted):
            break
        model = _shrunk(fit)
    return model


def fit_feasible(sample: Sample, variance: Sample) -> Fitted:
    """The weighted fit, with the model of the log variance."""
    first, counted = fit_linear(sample)
    if not first.deviance or not first.df_residual:
        raise FitError("The fit is exact, so there is no error variance to model. Use ols().")
    model = _variance_model(first, variance)
    weighted = counted.transformed(
        lambda rows: rows.reweighted(np.exp(-log_variances(model, rows.frame)))
    )
    return Fitted(*fit_linear(weighted), model)


def _prepare(formula: str, source: Source, options: Options) -> Estimator:
    roles, stated = roles_of(options), options.get("variance")
    of_terms = f"~{stated}" if isinstance(stated, str) and "~" not in stated else stated
    source = roles.with_lags(source, formula, of_terms)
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

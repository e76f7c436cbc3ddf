"""The tables of one row a term and one row a model."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from betahat.errors import OptionError, require_choice
from betahat.inference.covariance.matrix import JointTest
from betahat.inference.dispersion import pearson_dispersion
from betahat.inference.distributions import f_upper_tail, t_upper_tail
from betahat.inference.result import Result
from betahat.inference.tables import t_columns, term_table
from betahat.linalg.arrays import Floats
from betahat.models.protocol import (
    HasBread,
    HasInstruments,
    HasLikelihood,
    HasPath,
    HasPosterior,
    HasScores,
    HasSumsOfSquares,
)

if TYPE_CHECKING:
    from betahat.models.tuning.folds import CrossValidation

_GLANCE_ORDER = (
    *("nobs", "df_residual", "df_posterior", "penalty", "l1_ratio", "nonzero"),
    *("deviance", "null_deviance", "pseudo_r_squared", "r_squared", "adj_r_squared", "sigma"),
    *("auc", "f_statistic", "f_p_value", "lr_statistic", "lr_p_value"),
    *("wald_statistic", "wald_p_value", "log_lik", "aic", "bic"),
)


def term_errors(result: Result) -> Floats:
    """The standard error of each kept term; NaN for a penalised model."""
    covariance = result.covariance
    return np.full(result.equation.rank, np.nan) if covariance is None else covariance.term_errors


def term_covariance(result: Result) -> Floats:
    """The covariance of all terms; NaN for those that are aliased or have no standard error."""
    result.estimate.require(HasBread, "vcov()")
    assert result.covariance is not None
    equation, errors = result.equation, result.covariance.term_errors
    matrix = equation.term_rows @ result.covariance.matrix @ equation.term_rows.T
    matrix = np.where(np.isnan(np.add.outer(errors, errors)), np.nan, (matrix + matrix.T) / 2)
    np.fill_diagonal(matrix, errors * errors)
    return equation.padded(equation.padded(matrix).T)


def inferred(
    result: Result, estimates: Floats, errors: Floats, df: Any, level: float
) -> dict[str, Floats]:
    """The numeric columns of `tidy`. A posterior has a probability in place of a test."""
    columns = t_columns(estimates, errors, df, level)
    if isinstance(result.estimate, HasPosterior):
        positive, blank = t_upper_tail(-columns["statistic"], df), np.full(len(errors), np.nan)
        columns |= {"statistic": blank, "p_value": blank, "prob_positive": positive}
    return columns


def exponentiated(columns: Mapping[str, Floats]) -> dict[str, Floats]:
    """The columns of `tidy` for ratios. Standard errors follow by the delta method."""
    with np.errstate(over="ignore"):
        ratios = {key: np.exp(columns[key]) for key in ("estimate", "conf_low", "conf_high")}
    return {**columns, **ratios, "std_error": columns["std_error"] * ratios["estimate"]}


def tidy(
    result: Result, level: float = 0.95, interval: str = "wald", exponentiate: bool = False
) -> pl.DataFrame:
    """Estimates with their standard errors, tests and intervals."""
    equation, df = result.equation, result.covariance.degrees if result.covariance else math.nan
    columns = inferred(result, equation.estimates, term_errors(result), df, level)
    if interval != "wald":
        from betahat.inference.hypotheses.anderson_rubin import anderson_rubin_limits
        from betahat.inference.hypotheses.profile import profile_limits

        limits = {"profile": profile_limits, "anderson_rubin": anderson_rubin_limits}
        require_choice("interval", interval, ("wald", *limits))
        columns["conf_low"], columns["conf_high"] = limits[interval](result, level)
    if exponentiate:
        if not (result.family.is_linear or result.family.wording.multiplied):
            raise OptionError(
                f"The exponential of a {result.family.link.name} coefficient is no ratio of "
                "anything. Use effects() for changes in probability, or logit() for odds ratios."
            )
        columns = exponentiated(columns)
    if len(equation.aliases):
        columns = {name: equation.padded(values) for name, values in columns.items()}
    return term_table(result.design.names, columns)


def classical_f(model_ss: Any, df_model: Any, rss: Any, df_residual: Any) -> tuple[Any, Any]:
    """The F statistic of all terms and its p-value, for one fit or for arrays of them."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = np.divide(model_ss, df_model) / np.divide(rss, df_residual)
    return statistic, f_upper_tail(statistic, df_model, df_residual)


def overall_test(result: Result) -> JointTest:
    """The Wald test that every coefficient but the intercept is zero."""
    fit, covariance = result.estimate, result.test_covariance
    if covariance.kind == "classical" and isinstance(fit, HasSumsOfSquares):
        statistic, p_value = classical_f(fit.model_ss, fit.df_model, fit.deviance, fit.df_residual)
        return JointTest(statistic, fit.df_model, covariance.df, p_value)
    first = int(result.design.intercept)
    return covariance.wald(np.eye(fit.equation.rank)[first:], fit.equation.coef[first:])


def _design_effect(result: Result, fit: HasLikelihood) -> float:
    """How far the likelihood overstates its ratio, by Rao and Scott's first-order factor."""
    if "design effect" in result.remembered:
        return float(result.remembered["design effect"])
    kind = result.test_covariance.kind
    # Independent events of equal weight cannot vary more than the binomial allows.
    is_binomial = result.has_event and result.sampling_column is None and kind.startswith("HC")
    if kind == "classical" or is_binomial or not fit.df_model:
        return 1.0
    slopes = (slice(int(result.design.intercept), None),) * 2
    ratios = np.linalg.solve(fit.bread[slopes], result.test_covariance.matrix[slopes])
    effect = float(np.trace(ratios)) / fit.df_model / (fit.dispersion or math.nan)
    return effect if effect > 0 else math.nan


def _overall_tests(result: Result) -> dict[str, Any]:
    fit, wald, kind = result.estimate, overall_test(result), result.test_covariance.kind
    if not isinstance(fit, HasLikelihood) and not result.family.is_linear:
        statistic = wald.statistic * wald.df
        return {"wald_statistic": statistic, "wald_p_value": wald.p_value, "vcov": kind}
    if not isinstance(fit, HasLikelihood):
        return {"f_statistic": wald.statistic, "f_p_value": wald.p_value, "vcov": kind}
    statistic = max(fit.null_objective - fit.objective, 0.0) if fit.df_model else math.nan
    statistic /= fit.dispersion or math.nan
    per_term = statistic / _design_effect(result, fit) / max(fit.df_model, 1)
    return {
        "lr_statistic": statistic,
        "lr_p_value": float(f_upper_tail(per_term, fit.df_model, fit.test_df)),
        "wald_statistic": wald.statistic * wald.df,
        "wald_p_value": wald.p_value,
        "vcov": kind,
    }


def _penalty_choice(curve: "CrossValidation | None") -> dict[str, float]:
    return {
        "penalty_min": curve.candidates[curve.best] if curve else math.nan,
        "penalty_1se": curve.candidates[curve.simplest] if curve else math.nan,
        "cv_error": curve.errors[curve.chosen] if curve else math.nan,
        "cv_std_error": curve.standard_errors[curve.chosen] if curve else math.nan,
    }


def in_glance_order(measures: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that models share, then a model's own, then the kind of covariance."""
    shared = {key: measures[key] for key in _GLANCE_ORDER if key in measures}
    return dict(sorted({**shared, **measures}.items(), key=lambda pair: pair[0] == "vcov"))


def glance(result: Result) -> dict[str, Any]:
    """Measures of the whole model."""
    estimate = result.estimate
    measures = {"nobs": estimate.tally.nobs, **estimate.measures(), **result.settings}
    if isinstance(estimate, HasScores):
        measures |= _overall_tests(result)
        if result.has_event:
            from betahat.inference.prediction.ranking import area_under_curve

            measures["auc"] = area_under_curve(result)
        if result.family.may_be_overdispersed:
            measures["dispersion"] = pearson_dispersion(result)
    if isinstance(estimate, HasInstruments):
        from betahat.inference.instruments import instrument_measures

        measures |= instrument_measures(result)
    if result.covariance is not None and result.covariance.kind in ("CR1", "CR2"):
        measures["clusters"] = int(result.covariance.df) + 1
    if isinstance(estimate, HasPath):
        measures |= _penalty_choice(result.validation)
    return in_glance_order(measures)


def cross_validation(result: Result) -> pl.DataFrame:
    """The held-out error of each candidate."""
    curve = result.validation
    if curve is None:
        raise OptionError(
            "This fit was not cross-validated. Leave out penalty= or degree= to have it chosen."
        )
    candidates = curve.candidates if curve.parameter == "penalty" else curve.candidates.astype(int)
    return pl.DataFrame(
        {
            curve.parameter: candidates,
            "cv_error": curve.errors,
            "std_error": curve.standard_errors,
            "chosen": np.arange(len(candidates)) == curve.chosen,
        }
    )

"""The tables of one row a term and one row a model."""

import math
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import OptionError, require_choice
from betahat.inference.covariance.matrix import JointTest
from betahat.inference.distributions import chi_squared_upper_tail, f_upper_tail, t_upper_tail
from betahat.inference.hypotheses.profile import profile_limits
from betahat.inference.prediction.ranking import area_under_curve
from betahat.inference.result import Result
from betahat.inference.tables import t_columns, term_table
from betahat.linalg.arrays import Floats
from betahat.models.bayes.conjugate import BayesEstimate
from betahat.models.glm.logistic import LogitEstimate
from betahat.models.linear.least_squares import LinearEstimate, gaussian_log_lik
from betahat.models.penalised.elastic_net import PenalisedEstimate


def term_errors(result: Result) -> Floats:
    """The standard error of each kept term; NaN for a penalised model."""
    covariance = result.covariance
    return np.full(result.equation.rank, np.nan) if covariance is None else covariance.term_errors


def inferred(
    result: Result, estimates: Floats, errors: Floats, df: Any, level: float
) -> dict[str, Floats]:
    """The numeric columns of `tidy`. A posterior has a probability in place of a test."""
    columns = t_columns(estimates, errors, df, level)
    if isinstance(result.estimate, BayesEstimate):
        positive, blank = t_upper_tail(-columns["statistic"], df), np.full(len(errors), np.nan)
        columns |= {"statistic": blank, "p_value": blank, "prob_positive": positive}
    return columns


def tidy(
    result: Result, level: float = 0.95, interval: str = "wald", exponentiate: bool = False
) -> pl.DataFrame:
    """Estimates with their standard errors, tests and intervals."""
    equation, df = result.equation, result.covariance.degrees if result.covariance else math.nan
    columns = inferred(result, equation.estimates, term_errors(result), df, level)
    if interval != "wald":
        require_choice("interval", interval, ("wald", "profile"))
        columns["conf_low"], columns["conf_high"] = profile_limits(result, level)
    if exponentiate:
        with np.errstate(over="ignore"):
            columns |= {key: np.exp(columns[key]) for key in ("estimate", "conf_low", "conf_high")}
        columns["std_error"] = columns["std_error"] * columns["estimate"]
    if len(equation.aliases):
        columns = {name: equation.padded(values) for name, values in columns.items()}
    return term_table(result.design.names, columns)


def overall_test(result: Result) -> JointTest:
    """The Wald test that every coefficient but the intercept is zero."""
    estimate, covariance = result.likelihood, result.tested
    if covariance.kind == "classical" and isinstance(estimate, LinearEstimate):
        measures = linear_glance(estimate)
        return JointTest(
            measures["f_statistic"], estimate.df_model, covariance.df, measures["f_p_value"]
        )
    first = int(result.design.intercept)
    return covariance.wald(np.eye(estimate.equation.rank)[first:], estimate.equation.coef[first:])


def _criteria(log_lik: Any, parameters: Any, nobs: Any) -> dict[str, Any]:
    return {
        "log_lik": log_lik,
        "aic": 2 * parameters - 2 * log_lik,
        "bic": np.log(nobs) * parameters - 2 * log_lik,
    }


def linear_measures(
    nobs: Any, rank: Any, intercept: bool, rss: Any, model_ss: Any, log_weights: Any
) -> dict[str, Any]:
    """The measures of one linear fit, or of arrays of them. AIC and BIC count sigma."""
    df, df_model, total = nobs - rank, rank - intercept, np.add(rss, model_ss)
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.divide(rss, df)
        statistic = np.divide(model_ss, df_model) / variance
        return {
            "nobs": nobs,
            "df_residual": df,
            "r_squared": model_ss / total,
            "adj_r_squared": 1 - variance * (df + df_model) / total,
            "sigma": np.sqrt(variance),
            "f_statistic": statistic,
            "f_p_value": f_upper_tail(statistic, df_model, df),
            **_criteria(gaussian_log_lik(rss, nobs, log_weights), rank + 1, nobs),
        }


def linear_glance(fit: LinearEstimate) -> dict[str, Any]:
    """The measures of a least-squares fit, with the classical F test."""
    tally, equation = fit.tally, fit.equation
    return linear_measures(
        tally.nobs,
        equation.rank,
        equation.design.intercept,
        fit.rss,
        fit.model_ss,
        tally.log_weights,
    )


def _logit_glance(result: Result, fit: LogitEstimate) -> dict[str, Any]:
    statistic = max(fit.null_objective - fit.objective, 0.0) if fit.df_model else math.nan
    wald = overall_test(result)
    return {
        "nobs": fit.tally.nobs,
        "df_residual": fit.df_residual,
        "deviance": fit.deviance,
        "null_deviance": fit.null_deviance,
        "pseudo_r_squared": 1 - fit.deviance / fit.null_deviance,
        "auc": area_under_curve(result),
        "lr_statistic": statistic,
        "lr_p_value": float(chi_squared_upper_tail(statistic, fit.df_model)),
        "wald_statistic": wald.statistic * wald.df,
        "wald_p_value": wald.p_value,
        **_criteria(fit.log_lik, fit.equation.rank, fit.tally.nobs),
    }


def _penalised_glance(result: Result, fit: PenalisedEstimate) -> dict[str, Any]:
    explained = 1 - fit.deviance / fit.null_deviance if fit.null_deviance else math.nan
    curve, undefined = result.validation, math.nan
    return {
        "nobs": fit.tally.nobs,
        "penalty": fit.penalty,
        "l1_ratio": fit.l1_ratio,
        "nonzero": int(np.count_nonzero(fit.equation.estimates[int(result.design.intercept) :])),
        "deviance": fit.deviance,
        "pseudo_r_squared" if result.binary else "r_squared": explained,
        "penalty_min": curve.candidates[curve.best] if curve else undefined,
        "penalty_1se": curve.candidates[curve.simplest] if curve else undefined,
        "cv_error": curve.errors[curve.chosen] if curve else undefined,
        "cv_std_error": curve.standard_errors[curve.chosen] if curve else undefined,
    }


def _bayes_glance(fit: BayesEstimate) -> dict[str, Any]:
    return {
        "nobs": fit.tally.nobs,
        "df_posterior": float(fit.test_df),
        "r_squared": 1 - fit.deviance / fit.total_ss,
        "sigma": math.sqrt(fit.dispersion),
        "log_marginal_likelihood": fit.log_marginal_likelihood,
    }


def glance(result: Result) -> dict[str, Any]:
    """Measures of the whole model."""
    match result.estimate:
        case PenalisedEstimate() as penalised:
            return _penalised_glance(result, penalised)
        case BayesEstimate() as posterior:
            return _bayes_glance(posterior)
        case LogitEstimate() as logistic:
            measures = _logit_glance(result, logistic)
        case LinearEstimate() as linear:
            measures = linear_glance(linear)
            if result.tested.kind != "classical":
                robust = overall_test(result)
                measures |= {"f_statistic": robust.statistic, "f_p_value": robust.p_value}
    if result.model == "polynomial":
        curve = result.validation
        measures["degree"] = curve.chosen + 1 if curve else int(result.options["degree"])
    return measures | {"vcov": result.tested.kind}


def cross_validation(result: Result) -> pl.DataFrame:
    """The held-out error of each candidate."""
    curve = result.validation
    if curve is None:
        raise OptionError(
            "This fit was not cross-validated. Leave out penalty= or degree= to have it chosen."
        )
    candidates = curve.candidates.astype(int) if curve.parameter == "degree" else curve.candidates
    return pl.DataFrame(
        {
            curve.parameter: candidates,
            "cv_error": curve.errors,
            "std_error": curve.standard_errors,
            "chosen": np.arange(len(candidates)) == curve.chosen,
        }
    )

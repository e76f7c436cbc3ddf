"""The tables of one row a term and one row a model."""

import math
from typing import Any

import polars as pl

from betahat.inference.distributions import f_upper_tail
from betahat.inference.result import Result
from betahat.inference.tables import t_columns, term_table


def tidy(result: Result, level: float = 0.95) -> pl.DataFrame:
    """Estimates with their standard errors, tests and intervals."""
    equation, covariance = result.equation, result.covariance
    columns = t_columns(equation.estimates, covariance.term_errors, covariance.term_df, level)
    padded = {name: equation.padded(values) for name, values in columns.items()}
    return term_table(result.design.names, padded)


def glance(result: Result) -> dict[str, Any]:
    """Measures of the whole model. AIC and BIC count sigma as a parameter."""
    estimate = result.estimate
    nobs, df, explained = estimate.tally.nobs, estimate.df_residual, estimate.model_ss
    total = explained + estimate.rss
    statistic = math.nan
    if estimate.df_model and df and total:
        statistic = (
            explained / estimate.df_model / estimate.dispersion if estimate.rss else math.inf
        )
    parameters = estimate.equation.rank + 1
    return {
        "nobs": nobs,
        "df_residual": df,
        "r_squared": explained / total if total else math.nan,
        "adj_r_squared": 1 - estimate.dispersion * (df + estimate.df_model) / total
        if total
        else math.nan,
        "sigma": math.sqrt(estimate.dispersion),
        "f_statistic": statistic,
        "f_p_value": float(f_upper_tail(statistic, estimate.df_model, df)),
        "log_lik": estimate.log_lik,
        "aic": 2 * parameters - 2 * estimate.log_lik,
        "bic": math.log(nobs) * parameters - 2 * estimate.log_lik,
        "vcov": result.covariance.kind,
    }

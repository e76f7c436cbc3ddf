"""Bayesian linear regression with the conjugate normal-inverse-gamma prior.

Given sigma, each coefficient is normal with its stated mean, and with its stated standard
deviation times sigma / s. Sigma squared is scaled inverse chi-squared about s squared. The
posterior updates the least-squares fit, so it needs no further pass and inherits its accuracy.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.design.frame import Tally
from betahat.errors import FitError, OptionError, suggestion
from betahat.linalg.arrays import Floats
from betahat.linalg.elimination import upper_root
from betahat.models.equation import Equation
from betahat.models.linear.least_squares import LinearEstimate

DEFAULT_WIDTH = 2.5
_FORM = (
    'prior must be "flat", or a mapping from terms to (mean, sd), as in {"x": (0, 1)}; the key '
    '"sigma" takes (a guess, its degrees of freedom).'
)


@dataclass(frozen=True, eq=False)
class Prior:
    """Means and standard deviations of the kept terms, and the guess at sigma."""

    means: Floats
    sds: Floats
    stated: tuple[str, ...]
    """The names that the user gave a prior for."""
    centred: bool
    """Whether the intercept's prior is on the mean response at the mean of the predictors."""
    sigma: float
    sigma_df: float


@dataclass(frozen=True, eq=False)
class BayesEstimate:
    """A posterior: the coefficients are Student's t about the equation's."""

    equation: Equation
    tally: Tally
    prior: Prior | None
    """None for the flat prior, uniform in the coefficients and in log sigma."""
    bread: Floats
    unscaled_variances: Floats
    dispersion: float
    test_df: float
    deviance: float
    total_ss: float
    log_marginal_likelihood: float
    surprises: Floats
    """How many standard deviations each least-squares estimate lies from its prior mean."""


def _pair(name: str, value: Any) -> tuple[float, float]:
    if isinstance(value, Mapping):
        value = (value.get("mean"), value.get("sd")) if set(value) == {"mean", "sd"} else None
    try:
        first, second = map(float, value)
    except (TypeError, ValueError):
        raise OptionError(f"The prior for {name!r} is {value!r}, but {_FORM}") from None
    if not (math.isfinite(first + second) and second > 0):
        raise OptionError(f"The prior for {name!r} needs finite numbers, the second above zero.")
    return first, second


def _prior(
    fit: LinearEstimate, mean_row: Floats, weight: float, stated: Mapping[Any, Any]
) -> Prior:
    """The default: a term may explain 2.5 standard deviations of the response by itself."""
    equation, design = fit.equation, fit.equation.design
    names = equation.names
    total_ss = fit.rss + fit.model_ss
    if not total_ss:
        raise FitError(f"{design.response.label} is constant, so there is nothing to model.")
    means, sds = np.zeros(len(names)), DEFAULT_WIDTH * np.sqrt(total_ss * fit.unscaled_variances)
    centred = design.intercept and names[0] not in stated
    if centred:
        means[0] = mean_row @ equation.coef + design.response_shift
        sds[0] = DEFAULT_WIDTH * math.sqrt(total_ss / weight)
    sigma, sigma_df = math.sqrt(fit.dispersion if fit.rss else total_ss / fit.tally.nobs), 1.0
    for name, value in stated.items():
        if name in names:
            means[names.index(name)], sds[names.index(name)] = _pair(name, value)
        elif name == "sigma":
            sigma, sigma_df = _pair(name, value)
            if sigma <= 0:
                raise OptionError("The prior's guess at sigma must be above zero.")
        elif name in design.names:
            raise OptionError(f"{name} is aliased, so it takes no prior. Remove the term.")
        else:
            hint = suggestion(str(name), [*names, "sigma"], "terms")
            raise OptionError(f"The prior names {name!r}, which is not a term. {hint}")
    return Prior(means, sds, tuple(stated), centred, sigma, sigma_df)


def fit_bayes(fit: LinearEstimate, prior: object) -> BayesEstimate:
    """The posterior under the default prior (None), 'flat', or one stated by term."""
    equation, nobs, total_ss = fit.equation, fit.tally.nobs, fit.rss + fit.model_ss
    if isinstance(prior, str) and prior == "flat":
        if not fit.rss:
            raise FitError("The fit is exact, so a flat prior gives no posterior. Use the default.")
        return BayesEstimate(
            equation,
            fit.tally,
            None,
            fit.bread,
            fit.unscaled_variances,
            fit.dispersion,
            fit.df_residual,
            fit.rss,
            total_ss,
            math.nan,
            np.zeros(equation.rank),
        )
    stated = {} if prior is None or (isinstance(prior, str) and prior == "default") else prior
    if not isinstance(stated, Mapping):
        raise OptionError(f"prior={prior!r} is not understood: {_FORM}")

    # In coordinates where the data's information is the identity, the prior's rows are `pulls`.
    root = upper_root(fit.bread)
    weight = float(root[0, 0]) ** -2
    mean_row = np.linalg.solve(root.T, np.eye(equation.rank)[0]) * root[0, 0]
    chosen = _prior(fit, mean_row, weight, stated)
    rows, gaps = equation.term_rows.copy(), chosen.means - equation.estimates
    if chosen.centred:
        rows[0], gaps[0] = mean_row, 0.0
    strengths = chosen.sigma / chosen.sds
    pulls, targets = strengths[:, None] * (rows @ root), strengths * gaps
    stacked = np.block([[pulls, targets[:, None]], [np.eye(equation.rank, equation.rank + 1)]])
    # Heavy rows first, so that a very tight prior does not swamp the data's digits.
    triangle: Any = np.linalg.qr(
        stacked[np.argsort(-np.abs(stacked[:, :-1]).max(axis=1))], mode="r"
    )
    inverse = np.linalg.inv(triangle[:-1, :-1])
    shift = inverse @ triangle[:-1, -1]
    change, posterior_root = root @ shift, root @ inverse

    prior_ss = chosen.sigma_df * chosen.sigma**2
    df, squares = chosen.sigma_df + nobs, prior_ss + fit.rss + float(triangle[-1, -1]) ** 2
    # Both changes of basis have determinant 1, so only the diagonals count.
    log_volumes = np.log(strengths * root.diagonal() / np.abs(triangle.diagonal()[:-1])).sum()
    log_marginal = (
        (fit.tally.log_weights - nobs * math.log(math.pi)) / 2
        + log_volumes
        + (chosen.sigma_df * math.log(prior_ss) - df * math.log(squares)) / 2
        + math.lgamma(df / 2)
        - math.lgamma(chosen.sigma_df / 2)
    )
    estimates = equation.estimates + equation.term_rows @ change
    return BayesEstimate(
        replace(equation, coef=equation.coef + change, estimates=estimates),
        fit.tally,
        chosen,
        posterior_root @ posterior_root.T,
        np.square(equation.term_rows @ posterior_root).sum(axis=1),
        squares / df,
        df,
        fit.rss + float(shift @ shift),
        total_ss,
        float(log_marginal),
        -gaps / np.sqrt(chosen.sds**2 + chosen.sigma**2 * fit.unscaled_variances),
    )

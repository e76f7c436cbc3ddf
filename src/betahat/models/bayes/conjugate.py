"""Bayesian linear regression with the conjugate normal-inverse-gamma prior.

Given sigma, each coefficient is normal with its stated mean, and with its stated standard
deviation times sigma / s. Sigma squared is scaled inverse chi-squared about s squared. The
posterior updates the least-squares fit, so it needs no further pass and inherits its accuracy.

A prior that widens with sigma counts each coefficient as one more observation of sigma. For a
wide prior that observation is near zero, so sigma comes out too small. Unless the user has stated
both a term's prior and sigma's, the term therefore gives its degree of freedom back, as it would
under a prior that did not depend on sigma.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from betahat.design.frame import RequiredColumns, Tally
from betahat.design.preparation import prepare
from betahat.errors import FitError, OptionError, suggestion
from betahat.linalg.arrays import Floats
from betahat.linalg.elimination import upper_root
from betahat.models.equation import Equation
from betahat.models.families.gaussian import Gaussian
from betahat.models.linear.least_squares import LinearEstimate, fit_linear
from betahat.models.options import (
    BY,
    COUNTS,
    WEIGHTS,
    Option,
    Options,
    roles_of,
)
from betahat.models.protocol import (
    HasLeverage,
    HasPosterior,
    HasScores,
    Prior,
    Saved,
)
from betahat.models.registration import Estimator, Fitted, Model
from betahat.sources.source import Source

DEFAULT_WIDTH = 2.5
_MOST_COLUMNS = 3_500
_FORM = (
    'prior must be "flat", or a mapping from terms to (mean, sd), as in {"x": (0, 1)}; the key '
    '"sigma" takes (a guess, its degrees of freedom).'
)


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesEstimate(HasPosterior, HasLeverage):
    """The conjugate posterior."""

    variance: float
    """The scale of the posterior of sigma squared."""
    df_posterior: float
    total_ss: float

    method = "conjugate posterior"

    @property
    def dispersion(self) -> float:
        return self.variance

    @property
    def test_df(self) -> float:
        return self.df_posterior

    def measures(self) -> dict[str, Any]:
        return {
            "df_posterior": float(self.df_posterior),
            "r_squared": 1 - self.deviance / self.total_ss,
            "sigma": math.sqrt(self.variance),
            "log_marginal_likelihood": self.log_marginal_likelihood,
        }

    def why_not(self, capability: type) -> str:
        if not issubclass(capability, HasScores):
            return ""
        return (
            "A Bayesian fit has a posterior rather than significance tests. Read prob_positive "
            "in tidy(), take draws(), or weigh two models with bayes_factor()."
        )

    def saved(self) -> Saved:
        prior = self.prior
        return self.saved_bread() | {
            "variance": self.variance,
            "df_posterior": self.df_posterior,
            "total_ss": self.total_ss,
            "log_marginal_likelihood": self.log_marginal_likelihood,
            "prior_conflicts": self.prior_conflicts,
            "prior": prior
            and {
                "means": prior.means,
                "sds": prior.sds,
                "stated": prior.stated,
                "centred": prior.centred,
                "sigma": prior.sigma,
                "sigma_df": prior.sigma_df,
            },
        }

    @classmethod
    def restore(cls, equation: Equation, tally: Tally, saved: Saved) -> Self:
        prior = None
        if (own := saved["prior"]) is not None:
            stated = tuple(own["stated"])
            prior = Prior(
                own["means"], own["sds"], stated, own["centred"], own["sigma"], own["sigma_df"]
            )
        return cls(
            **cls.restored_bread(equation, tally, saved),
            variance=saved["variance"],
            df_posterior=saved["df_posterior"],
            total_ss=saved["total_ss"],
            log_marginal_likelihood=saved["log_marginal_likelihood"],
            prior_conflicts=saved["prior_conflicts"],
            prior=prior,
        )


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
    total_ss = fit.deviance + fit.model_ss
    if not total_ss:
        raise FitError(f"{design.response.label} is constant, so there is nothing to model.")
    means, sds = (
        np.zeros(len(names)),
        DEFAULT_WIDTH * math.sqrt(total_ss) * np.sqrt(fit.unscaled_variances),
    )
    centred = design.intercept and names[0] not in stated
    if centred:
        means[0] = mean_row @ equation.coef + design.response_shift
        sds[0] = DEFAULT_WIDTH * math.sqrt(total_ss / weight)
    # A guess that comes from the residuals adds nothing to them. An exact fit has none.
    sigma, sigma_df = math.sqrt(total_ss / fit.tally.nobs), 1.0
    if fit.deviance and fit.df_residual:
        sigma, sigma_df = math.sqrt(fit.dispersion), 0.0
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


def _degrees_spent(prior: Prior, names: Sequence[str], prior_shares: Floats) -> float:
    """One for each default term. Without a stated sigma, also the data's share of each other."""
    is_stated = np.array([name in prior.stated for name in names])
    is_conjugate = "sigma" in prior.stated
    return float(np.where(is_stated, 0.0 if is_conjugate else 1 - prior_shares, 1.0).sum())


def _log_marginal(prior: Prior, tally: Tally, df: float, squares: float, volumes: float) -> float:
    """The log density of the response, given the log of posterior over prior volume."""
    if prior.sigma_df:
        half = prior.sigma_df / 2
        height = half * math.log(half) - math.lgamma(half)
    else:
        # Flat in log sigma squared, as high as the peak of a guess that is worth one observation.
        height = -(math.log(2 * math.pi) + 1) / 2
    return (
        (tally.log_weights - tally.nobs * math.log(2 * math.pi * prior.sigma**2)) / 2
        + volumes
        + height
        + math.lgamma(df / 2)
        - df / 2 * math.log(squares / (2 * prior.sigma**2))
    )


def fit_bayes(fit: LinearEstimate, prior: object) -> BayesEstimate:
    """The posterior under the default prior (None), 'flat', or one stated by term."""
    equation, nobs, total_ss = fit.equation, fit.tally.nobs, fit.deviance + fit.model_ss
    if isinstance(prior, str) and prior == "flat":
        if not fit.deviance:
            raise FitError("The fit is exact, so a flat prior gives no posterior. Use the default.")
        return BayesEstimate(
            equation=equation,
            tally=fit.tally,
            deviance=fit.deviance,
            bread=fit.bread,
            unscaled_variances=fit.unscaled_variances,
            variance=fit.dispersion,
            df_posterior=fit.df_residual,
            total_ss=total_ss,
            log_marginal_likelihood=math.nan,
            prior_conflicts=np.zeros(equation.rank),
            prior=None,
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
    prior_shares = np.square(pulls @ inverse).sum(axis=1)
    df = chosen.sigma_df + nobs - _degrees_spent(chosen, equation.names, prior_shares)
    squares = prior_ss + fit.deviance + float(triangle[-1, -1]) ** 2
    # Both changes of basis have determinant 1, so only the diagonals count.
    log_volumes = np.log(strengths * root.diagonal() / np.abs(triangle.diagonal()[:-1])).sum()
    estimates = equation.estimates + equation.term_rows @ change
    return BayesEstimate(
        equation=replace(equation, coef=equation.coef + change, estimates=estimates),
        tally=fit.tally,
        deviance=fit.deviance + float(shift @ shift),
        bread=posterior_root @ posterior_root.T,
        unscaled_variances=np.square(equation.term_rows @ posterior_root).sum(axis=1),
        variance=squares / df,
        df_posterior=df,
        total_ss=total_ss,
        log_marginal_likelihood=_log_marginal(chosen, fit.tally, df, squares, float(log_volumes)),
        prior_conflicts=-gaps / np.sqrt(chosen.sds**2 + chosen.sigma**2 * fit.unscaled_variances),
        prior=chosen,
    )


def _prepare(formula: str, source: Source, options: Options) -> Estimator:
    sample = prepare(formula, source, roles_of(options), max_columns=_MOST_COLUMNS)

    def fit(subset: RequiredColumns | None) -> Fitted:
        least_squares, used = fit_linear(sample.restricted(subset))
        with used.between_passes():
            return Fitted(fit_bayes(least_squares, options.get("prior")), used)

    return fit


def _prior_from_flags(entries: Sequence[str]) -> Any:
    if entries in (["flat"], ["default"]):
        return entries[0]
    try:
        pairs = [entry.rsplit("=", 1) for entry in entries]
        return {term: tuple(map(float, numbers.split(","))) for term, numbers in pairs}
    except ValueError:
        raise OptionError("--prior takes flat, or TERM=MEAN,SD as in --prior wt=-4,1.") from None


_PRIOR = Option(
    "prior", list[str], "bayes: flat, or TERM=MEAN,SD. Repeatable.", from_flag=_prior_from_flags
)
BAYES = Model(
    "bayes",
    (_PRIOR, WEIGHTS, COUNTS, BY),
    _prepare,
    lambda options, family: ("Bayesian linear regression", "Bayes"),
    (BayesEstimate,),
    (Gaussian,),
)

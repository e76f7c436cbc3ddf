"""Quantile regression: the coefficients that minimise the weighted sum of check losses."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betahat.design.preparation import prepare
from betahat.design.sample import Rows, Sample
from betahat.errors import OptionError, counted
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times, total
from betahat.linalg.held import weighted_quantiles
from betahat.linalg.simplex import Plane
from betahat.models.equation import Equation
from betahat.models.families.family import Wording
from betahat.models.families.links import IDENTITY
from betahat.models.linear.least_squares import least_squares
from betahat.models.options import (
    BY,
    COUNTS,
    ERRORS,
    SAMPLING_WEIGHTS,
    WEIGHTS,
    Option,
    Options,
    lone_or_list,
    roles_of,
)
from betahat.models.protocol import HasLeverage, HasQuantile, Multiplicities
from betahat.models.registration import Estimator, Fitted, Model, family_titles
from betahat.models.resistant.estimate import (
    Resistant,
    ResistantEstimate,
    moved_to,
    term_variances,
)
from betahat.models.resistant.narrowing import Search
from betahat.models.resistant.pilot import many_small_products
from betahat.models.resistant.quantile_replicates import quantile_replicates
from betahat.models.resistant.sparsity import Window
from betahat.models.scores import Scores
from betahat.sources.source import Source

# With fewer observations beyond the fit, its error follows a law of extremes, not a normal one.
FEWEST_BEYOND = 5
_MANY_TIES = 0.1


def _ordinal(number: float) -> str:
    text = f"{number:.10g}"
    endings = {} if "." in text or text[-2:-1] == "1" else {"1": "st", "2": "nd", "3": "rd"}
    return text + endings.get(text[-1], "th")


@dataclass(frozen=True)
class Quantile(Resistant):
    """A share `tau` of the response lies below the linear predictor."""

    tau: float

    name = "quantile"

    @property
    def quantile(self) -> float:
        return self.tau

    @property
    def wording(self) -> Wording:
        if self.tau == 0.5:
            return Wording("Median regression", "Median", "median")
        percentile = f"{_ordinal(100 * self.tau)} percentile"
        return Wording(
            f"Quantile regression at tau {self.tau:.10g}", f"Quantile {self.tau:.10g}", percentile
        )

    def mirrored(self) -> "Quantile":
        return Quantile(self.link, round(1 - self.tau, 12))

    def deviances(self, y: Floats, means: Floats) -> Floats:
        return (y - means) * self.scores(y, means)[0]

    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, None]:
        return np.where(y < linear, self.tau - 1, self.tau), None


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileEstimate(HasQuantile, ResistantEstimate):
    """The deviance is the sum of check losses; the bread inverts X'WX weighted by density."""

    null_loss: float
    rows_in_window: float
    """How many observations the density rests on."""
    share_tied: float
    response_size: float
    tie: float

    method = "quantile"
    covariance_kind = "kernel"
    covariance_description = "robust to unequal spread (kernel sandwich)"

    @property
    def tau(self) -> float:
        assert isinstance(self.equation.family, Quantile)
        return self.equation.family.tau

    @property
    def plane(self) -> Plane:
        """The fit, with what counts as lying on it."""
        coef = self.equation.coef
        return Plane(coef, np.zeros(len(coef)), self.response_size, self.tie)

    @property
    def dispersion(self) -> float:
        return self.tau * (1 - self.tau) / self.density

    @property
    def test_df(self) -> float:
        # A density from k rows has relative variance 1 / k, as a variance with k / 2 df has.
        return min(self.df_residual, max(math.ceil(self.rows_in_window / 2), 1))

    @property
    def why_no_errors(self) -> str:
        if not math.isnan(self.density):
            return ""
        nobs, needed = self.tally.nobs, max(FEWEST_BEYOND, self.parameters)
        if _is_extreme(self.tau, nobs, self.parameters):
            beyond = nobs * min(self.tau, 1 - self.tau)
            remedy = "Use more rows or fewer terms"
            if 2 * needed <= nobs:
                least = math.ceil(1000 * needed / nobs) / 1000
                remedy = f"Choose tau from {least:g} to {1 - least:g}, or use more rows"
            return (
                f"There are no standard errors: tau = {self.tau:.10g} is an extreme quantile for "
                f"{counted(nobs, 'observation')}, with {beyond:.3g} expected beyond the fit where "
                f"at least {needed:,} are needed. {remedy}."
            )
        return (
            f"There are no standard errors: {self.share_tied:.0%} of the rows lie exactly on the "
            "fit, and so do the neighbouring quantiles. For a response of few values, try "
            "poisson() or logit()."
        )

    def warnings(self) -> list[str]:
        warnings = super().warnings()
        spare_ties = self.share_tied - 2 * self.parameters / self.tally.used
        if spare_ties > _MANY_TIES and not self.why_no_errors:
            warnings.append(
                f"{self.share_tied:.0%} of the rows lie exactly on the fit. The quantiles of a "
                "response with such ties move in jumps, so the standard errors are rough, and a "
                "coefficient can be exactly 0 although its term matters."
            )
        return warnings

    def measures(self) -> dict[str, Any]:
        explained = 1 - self.deviance / self.null_loss if self.null_loss > 0 else math.nan
        return {
            "df_residual": self.df_residual,
            "tau": self.tau,
            "check_loss": self.deviance,
            "pseudo_r_squared": float(np.maximum(explained, 0.0)),
        }

    def why_not(self, capability: type) -> str:
        if capability is HasLeverage:
            return "The default errors of a quantile fit already allow for unequal spread."
        return "It minimises a sum of check losses. explain() says what its numbers mean."

    def scores(self, rows: Rows) -> Scores:
        residuals = self.equation.residuals(rows)
        # Rows on the fit share the pull that balances all others.
        above = 1 - self.share_below - self.share_tied
        balance = ((1 - self.tau) * self.share_below - self.tau * above) / self.share_tied
        tied = np.abs(residuals) <= self.plane.rounding(rows.y)
        pulls = np.where(tied, np.clip(balance, self.tau - 1, self.tau), self.tau - (residuals < 0))
        return Scores(rows.x, times(pulls, rows.precision))

    def replicates(self, sample: Sample, multiplicities: Multiplicities, draws: int) -> Floats:
        if _is_extreme(self.tau, self.tally.nobs, self.parameters):
            raise OptionError(f"The bootstrap fails here too. {self.why_no_errors}")
        with many_small_products(sample):
            return quantile_replicates(sample, self.plane, self.tau, multiplicities, draws)


def _is_extreme(tau: float, nobs: int, parameters: int) -> bool:
    return nobs * min(tau, 1 - tau) < max(FEWEST_BEYOND, parameters) - 1e-9


def _summing(
    family: Quantile, null: float, window: Window | None, plane: Plane
) -> Callable[[Rows], dict[str, Any]]:
    def work(rows: Rows) -> dict[str, Any]:
        fitted, weights = rows.x.times(plane.coef), rows.weights
        residuals = rows.y - fitted
        tied = np.abs(residuals) <= plane.rounding(rows.y)
        residuals[tied] = 0.0
        below = (residuals < 0).astype(np.float64)
        sums = {
            "weight": len(fitted) if weights is None else weights.sum(),
            "below": total(below, weights),
            "tied": total(tied.astype(np.float64), weights),
            "loss": total(residuals * (family.tau - below), weights),
            "null_loss": total(family.deviances(rows.y, np.asarray(null)), weights),
        }
        if window is not None:
            densities, sums["level"] = window.densities(rows, residuals)
            densities = times(densities, weights)
            sums |= {"density": densities.sum(), "curvature": rows.x.gram(densities)}
            if rows.precision is not None:
                sums["meat"] = rows.x.gram(times(rows.precision, weights))
        return sums

    return work


def _inverse(matrix: Floats) -> Floats:
    scales = np.outer(*[np.sqrt(matrix.diagonal())] * 2)
    return np.asarray(np.linalg.inv(matrix / scales) / scales)


def _estimate(search: Search, equation: Equation, family: Quantile) -> QuantileEstimate:
    tau, tally, pilot, thinning = family.tau, search.sample.counted, search.pilot, search.thinning
    start, window = search.pilot_fit(tau, equation.coef), None
    if not _is_extreme(tau, tally.nobs, equation.rank):
        window = search.window(tau, start)
    null = 0.0
    if equation.design.intercept:
        (null,) = weighted_quantiles(pilot.y, pilot.weights, [tau])
    plane, sums = search.minimum(tau, start, partial(_summing, family, null, window))

    bread, density, in_window = thinning.inverse_gram, math.nan, 0.0
    sandwich = np.full(bread.shape, np.nan)
    if window is not None and sums["level"][0] > 0:
        level = sums["level"][0] / sums["level"][1]
        bread = _inverse(level * sums["curvature"])
        meat = sums["meat"] if "meat" in sums else _inverse(thinning.inverse_gram)
        sandwich = tau * (1 - tau) * bread @ meat @ bread
        density = level * sums["density"] / sums["weight"]
        in_window = 2 * window.half_width * tally.nobs
    return QuantileEstimate(
        equation=moved_to(equation, plane.coef, family),
        tally=tally,
        deviance=float(sums["loss"]),
        bread=bread,
        unscaled_variances=term_variances(equation, bread),
        sandwich=(sandwich + sandwich.T) / 2,
        share_below=float(sums["below"] / sums["weight"]),
        share_tied=float(sums["tied"] / sums["weight"]),
        is_unique=plane.is_unique,
        null_loss=float(sums["null_loss"]),
        density=float(density),
        rows_in_window=in_window,
        response_size=plane.size,
        tie=plane.tie,
    )


def fit_quantile(sample: Sample, tau: float) -> Fitted:
    """Least squares first settles the rank and the basis."""
    solution, sample = least_squares(sample)
    family = Quantile(IDENTITY, tau)
    with many_small_products(sample):
        search = Search.of(sample.cached(), solution.inverse)
        equation = Equation.of(sample.design, solution, family)
        return Fitted(_estimate(search, equation, family), sample)


def require_tau(tau: object) -> float:
    """Check one quantile."""
    if isinstance(tau, bool) or not isinstance(tau, numbers.Real):
        raise OptionError(f"tau={tau!r} must be a number between 0 and 1, or a list of them.")
    if not 0 < (value := float(tau)) < 1:
        hint = f" For that percentile, use tau={value / 100:g}." if 1 < value < 100 else ""
        raise OptionError(f"tau={tau!r} must lie strictly between 0 and 1.{hint}")
    return value


def _prepare(formula: str, source: Source, options: Options) -> Estimator:
    tau = require_tau(options.get("tau", 0.5))
    sample = prepare(formula, source, roles_of(options))
    return lambda subset: fit_quantile(sample.restricted(subset), tau)


TAU = Option(
    "tau",
    list[float],
    "The quantile, 0.5 by default. Repeat it for several.",
    "Model",
    lone_or_list,
)
QUANTILE = Model(
    "quantile",
    (TAU, WEIGHTS, SAMPLING_WEIGHTS, COUNTS, *ERRORS, BY),
    _prepare,
    family_titles,
    (QuantileEstimate,),
    (Quantile,),
)

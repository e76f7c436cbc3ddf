"""Generalised least squares with AR(1) errors within units, by restricted maximum likelihood.

Errors g periods apart have correlation f = rho^g. With p the row before it in its unit, a row z
is whitened to (z - f p) / sqrt(1 - f^2), so the whitened Gram matrix is

    sum(z z') + sum(f / (1 - f^2) (z - p)(z - p)' - f / (1 + f) (z z' + p p')).

One ordered pass takes these sums for each length of gap, and they give the likelihood at any rho.
The conventions are those of nlme's `gls` with `corAR1`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from betahat.design.frame import RequiredColumns, Tally
from betahat.design.preparation import prepare
from betahat.design.sample import Rows, Sample
from betahat.design.sequence import in_sequence, timeline_of
from betahat.design.timeline import Timeline
from betahat.errors import FitError, OptionError
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block
from betahat.models.criteria import information_criteria
from betahat.models.equation import Equation
from betahat.models.families.gaussian import Gaussian
from betahat.models.linear.least_squares import LinearEstimate, fit_linear
from betahat.models.options import BY, ERRORS, WEIGHTS, Options, roles_of
from betahat.models.protocol import HasLeverage, HasSerialErrors, Saved
from betahat.models.registration import Estimator, Fitted, Model
from betahat.models.scores import Scores
from betahat.sources.source import Source, add

# The likelihood can have several peaks, so these are tried before one is refined.
_TRIED = np.tanh(np.linspace(-6, 6, 49))
_NEAR_UNIT_ROOT = 0.995


@dataclass(frozen=True, eq=False, kw_only=True)
class AutoregressiveEstimate(HasSerialErrors):
    """`deviance` is the whitened sum of squares, and the dispersion the variance of one error."""

    log_lik: float
    whitened: Floats | None = field(default=None, repr=False)
    """For robust errors: the whitened columns and residual, by row number. It is never saved."""

    method = "generalised least squares"

    @property
    def dispersion(self) -> float:
        return self.deviance / self.df_residual

    @property
    def test_df(self) -> float:
        return self.df_residual

    def scores(self, rows: Rows) -> Scores:
        assert self.whitened is not None
        own = self.whitened.take(rows.frame.index, axis=1)
        return Scores(Block(own[:-1]), own[-1])

    def measures(self) -> dict[str, Any]:
        return {
            "df_residual": self.df_residual,
            "sigma": math.sqrt(self.dispersion),
            "rho": self.rho,
            **information_criteria(self.log_lik, self.parameters + 2, self.df_residual),
        }

    def warnings(self) -> list[str]:
        if abs(self.rho) < _NEAR_UNIT_ROOT:
            return super().warnings()
        return [
            *super().warnings(),
            f"rho is {self.rho:.4f}, so the errors hardly return to their mean, and the intercept "
            "and sigma mean little. Fit the changes instead, as in diff(y) ~ diff(x).",
        ]

    def why_not(self, capability: type) -> str:
        if capability is HasLeverage:
            return "Choose vcov='HC1', or cluster by the unit."
        return "Its errors are correlated in time."

    def saved(self) -> Saved:
        return {name: getattr(self, name) for name in _SAVED}

    @classmethod
    def restore(cls, equation: Equation, tally: Tally, saved: Saved) -> Self:
        return cls(equation=equation, tally=tally, **{name: saved[name] for name in _SAVED})


_SAVED = ("deviance", "bread", "unscaled_variances", "rho", "log_lik")


def _pairs(
    sample: Sample, timeline: Timeline, equation: Equation
) -> Iterator[tuple[slice, Floats, Floats]]:
    """In order: the weighted columns and residual of some rows, and those of the rows before."""

    def values(rows: Rows) -> Floats:
        own = np.vstack([rows.x.transposed(), equation.residuals(rows)])
        return own if rows.precision is None else own * np.sqrt(rows.precision)

    last = np.zeros((equation.rank + 1, 1))
    for part, current in in_sequence(sample, timeline, values, equation.rank + 1):
        yield part, current, np.hstack([last, current[:, :-1]])
        last = current[:, -1:]


@dataclass(frozen=True, eq=False)
class _Moments:
    """The sums in this module's formula. The last column is the least-squares residual."""

    gram: Floats
    gaps: Indices
    counts: Floats
    differences: Floats
    squares: Floats
    df: int

    @staticmethod
    def of(sample: Sample, timeline: Timeline, gaps: Indices, start: LinearEstimate) -> "_Moments":
        gram, by_gap = np.zeros(()), dict[int, tuple[int, Floats, Floats]]()
        for part, current, previous in _pairs(sample, timeline, start.equation):
            gram = gram + current @ current.T
            for gap in np.unique(gaps[part][gaps[part] > 0]).tolist():
                z, p = (each.compress(gaps[part] == gap, axis=1) for each in (current, previous))
                change = z - p
                sums = z.shape[1], change @ change.T, z @ z.T + p @ p.T
                by_gap[gap] = add(by_gap.get(gap), sums)
        counts, differences, squares = map(np.array, zip(*by_gap.values(), strict=True))
        return _Moments(gram, np.array([*by_gap]), counts, differences, squares, start.df_residual)

    def _combined(self, of_differences: Floats, of_squares: Floats) -> Floats:
        differences: Floats = np.tensordot(of_differences, self.differences, 1)
        return differences - np.tensordot(of_squares, self.squares, 1)

    def whitened(self, rho: float) -> Floats:
        f = rho**self.gaps
        return self.gram + self._combined(f / (1 - f * f), f / (1 + f))

    def criterion(self, rho: float) -> float:
        """Twice the negative restricted log-likelihood, less a constant."""
        logs = 2 * np.log(np.linalg.cholesky(self.whitened(rho)).diagonal())
        correlations = self.counts @ np.log1p(-np.square(rho**self.gaps))
        return float(self.df * logs[-1] + logs[:-1].sum() + correlations)

    def slope(self, rho: float) -> float:
        """The derivative of the criterion."""
        f, rates = rho**self.gaps, self.gaps * rho ** (self.gaps - 1)
        change = self._combined(rates * (1 + f * f) / (1 - f * f) ** 2, rates / (1 + f) ** 2)
        inverse = np.linalg.inv(np.linalg.cholesky(self.whitened(rho)))
        logs = ((inverse @ change) * inverse).sum(axis=1)
        correlations = self.counts @ (-2 * f * rates / (1 - f * f))
        return float(self.df * logs[-1] + logs[:-1].sum() + correlations)

    def best_rho(self) -> float:
        from scipy.optimize import brentq

        # If every gap is even, the data say nothing of rho's sign.
        tried = _TRIED if (self.gaps % 2).any() else _TRIED[_TRIED >= 0]
        best = int(np.argmin([self.criterion(rho) for rho in tried]))
        low, high = tried[max(best - 1, 0)], tried[min(best + 1, len(tried) - 1)]
        if self.slope(low) < 0 < self.slope(high):
            return float(brentq(self.slope, low, high, xtol=1e-14))
        return float(tried[best])


def _whitened_rows(
    sample: Sample, timeline: Timeline, gaps: Indices, estimate: AutoregressiveEstimate
) -> Floats:
    held = np.zeros((estimate.equation.rank + 1, sample.counted.total))
    for part, current, previous in _pairs(sample, timeline, estimate.equation):
        held[:, timeline.rows[part]] = estimate.innovations(current, previous, gaps[part])
    return held


def fit_autoregressive(sample: Sample, order: str, with_scores: bool) -> Fitted:
    """Start from least squares, which finds aliased columns and a well-conditioned basis."""
    start, sample = fit_linear(sample)
    timeline = timeline_of(sample, order)
    if timeline.starts.all():
        raise FitError("No unit has two rows, so rho cannot be estimated. Check panel=.")
    if start.df_residual < 2 or start.deviance <= 1e-28 * start.model_ss:
        raise FitError("The fit leaves too few errors to estimate rho from. Use ols().")
    gaps = timeline.gaps()
    moments = _Moments.of(sample, timeline, gaps, start)
    rho, df, rows = moments.best_rho(), start.df_residual, start.equation.term_rows
    root = np.linalg.cholesky(moments.whitened(rho))
    inverse = np.linalg.inv(root[:-1, :-1])
    change = root[-1, :-1] @ inverse
    # The restricted likelihood depends on the columns' units, so it is stated for the user's terms.
    in_terms = moments.criterion(rho) - 2 * np.linalg.slogdet(rows)[1] - start.tally.log_weights
    estimate = AutoregressiveEstimate(
        equation=replace(
            start.equation,
            coef=start.equation.coef + change,
            estimates=start.equation.estimates + rows @ change,
        ),
        tally=start.tally,
        deviance=float(root[-1, -1] ** 2),
        bread=inverse.T @ inverse,
        unscaled_variances=np.square(rows @ inverse.T).sum(axis=1),
        rho=rho,
        log_lik=float(-(in_terms + df * (math.log(2 * math.pi / df) + 1)) / 2),
    )
    if with_scores:
        estimate = replace(estimate, whitened=_whitened_rows(sample, timeline, gaps, estimate))
    return Fitted(estimate, sample)


def _prepare(formula: str, source: Source, options: Options) -> Estimator:
    if "order" not in options:
        raise OptionError(
            "gls() needs order=, the column of times, and for several series panel=, the column "
            "of units."
        )
    sample = prepare(formula, source, roles_of(options))
    is_robust = "cluster" in options or str(options.get("vcov", "classical")).lower() != "classical"

    def fit(subset: RequiredColumns | None) -> Fitted:
        with sample.between_passes():
            own = sample.restricted(subset)
            return fit_autoregressive(own, options["order"], is_robust and subset is None)

    return fit


GLS = Model(
    "gls",
    (WEIGHTS, *ERRORS, BY),
    _prepare,
    lambda options, family: ("Generalised least squares with AR(1) errors", "GLS"),
    (AutoregressiveEstimate,),
    (Gaussian,),
)

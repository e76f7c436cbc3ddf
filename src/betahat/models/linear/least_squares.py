"""Ordinary and weighted least squares."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.design.sample import Sample
from betahat.errors import FitError
from betahat.linalg.arrays import Floats
from betahat.linalg.basis import mixed_moments
from betahat.linalg.least_squares.solver import Problem, Solution, solve
from betahat.models.equation import Equation, Unpenalised
from betahat.sources.threads import blas_for


@dataclass(frozen=True, eq=False)
class LinearEstimate(Unpenalised):
    """A least-squares fit."""

    effects: Floats
    """Signed roots of the sequential sums of squares, one for each column."""
    rss: float

    @property
    def dispersion(self) -> float:
        """The error variance at weight 1: RSS / df."""
        return self.rss / self.df_residual if self.df_residual else math.nan

    @property
    def model_ss(self) -> float:
        """The explained sum of squares: about the mean with an intercept, else about zero."""
        explained = self.effects[int(self.equation.design.intercept) :]
        return float(explained @ explained)

    @property
    def test_df(self) -> float:
        """The degrees of freedom of tests and intervals."""
        return self.df_residual

    @property
    def deviance(self) -> float:
        """What the fit minimises."""
        return self.rss


def gaussian_log_lik(rss: Any, nobs: Any, log_weights: Any) -> Any:
    """The maximised log-likelihood of a weighted linear model. Infinite for a perfect fit."""
    with np.errstate(divide="ignore"):
        return (log_weights - nobs * (np.log(2 * math.pi * rss / nobs) + 1)) / 2


def least_squares(sample: Sample) -> tuple[Solution, Sample]:
    """Solve the normal equations, going back to the rows when precision demands.

    Also returns the sample in the solution's basis.
    """
    gram, sample = sample.measured()

    def remeasure(mix: Floats, sizes: Floats, precise: bool) -> Floats:
        return sample.reduce(
            lambda rows: mixed_moments(rows.xy, rows.weights, mix, sizes),
            extra_width=len(mix) + (4 * sample.design.dense_width if precise else 0),
            precise=precise,
        ).high

    design = sample.design
    noise = design.noise(np.sqrt(gram.diagonal()))
    problem = Problem(gram, sample.counted.used, design.shifts, noise, design.shifting.density)
    with blas_for(len(gram), sample.source.threads):
        solution = solve(problem, remeasure)
    if not len(solution.kept):
        raise FitError("Every term is zero in all rows used, so there is nothing to estimate.")
    return solution, sample.but(basis=solution.basis)


def fit_linear(sample: Sample) -> tuple[LinearEstimate, Sample]:
    """Minimise the weighted sum of squared residuals."""
    solution, sample = least_squares(sample)
    estimate = LinearEstimate(
        Equation.of(sample.design, solution),
        sample.counted,
        solution.inverse,
        solution.variances,
        solution.effects,
        solution.rss,
    )
    return estimate, sample


def linear_warnings(estimate: LinearEstimate) -> list[str]:
    """What a reader must know about a degenerate fit."""
    response = estimate.equation.design.response.label
    if not estimate.df_residual:
        return [
            "There are as many coefficients as observations, so the fit is exact and has no "
            "standard errors. Use fewer terms or more rows, or a ridge or lasso model."
        ]
    if not estimate.rss and not estimate.model_ss:
        return [f"{response} is constant, so R-squared and the tests are undefined."]
    if estimate.rss <= 1e-28 * estimate.model_ss:
        return [
            f"The terms determine {response} exactly, so standard errors and tests mean little."
        ]
    return []

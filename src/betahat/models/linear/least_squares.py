"""Ordinary and weighted least squares."""

import math
from typing import Any, Self

import numpy as np

from betahat.design.frame import Tally
from betahat.design.sample import Sample
from betahat.errors import FitError
from betahat.linalg.arrays import Floats
from betahat.linalg.basis import mixed_moments
from betahat.linalg.least_squares.solver import Problem, Solution, solve
from betahat.models.criteria import information_criteria
from betahat.models.equation import Equation
from betahat.models.families.gaussian import GAUSSIAN
from betahat.models.glm.replicates import family_replicates
from betahat.models.protocol import (
    HasBread,
    HasLikelihood,
    HasReplicates,
    HasSumsOfSquares,
    Multiplicities,
    Saved,
)
from betahat.sources.threads import blas_for


def linear_measures(
    nobs: Any, df_residual: Any, intercept: bool, rss: Any, model_ss: Any, log_weights: Any
) -> dict[str, Any]:
    """The measures of one linear fit, or of arrays of them. AIC and BIC count sigma."""
    total = np.add(rss, model_ss)
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.divide(rss, df_residual)
        log_lik = (log_weights - nobs * (np.log(2 * math.pi * rss / nobs) + 1)) / 2
        return {
            "df_residual": df_residual,
            "r_squared": model_ss / total,
            "adj_r_squared": 1 - variance * (nobs - intercept) / total,
            "sigma": np.sqrt(variance),
            **information_criteria(log_lik, nobs - df_residual + 1, nobs),
        }


def variance_explained(estimate: HasBread, within_ss: float) -> dict[str, float]:
    """R-squared and sigma, given the response's sum of squares less any absorbed effects."""
    absorbed, terms = estimate.equation.absorbed, estimate.equation.design.specification.terms
    total = np.float64(within_ss if absorbed is None else absorbed.total_ss)
    with np.errstate(divide="ignore", invalid="ignore"):
        measures = {
            "r_squared": 1 - estimate.deviance / total,
            "adj_r_squared": 1
            - estimate.dispersion * (estimate.tally.nobs - terms.has_constant) / total,
            "sigma": math.sqrt(estimate.dispersion),
        }
        if absorbed is not None:
            measures["within_r_squared"] = 1 - estimate.deviance / np.float64(within_ss)
    return measures


class LinearEstimate(HasSumsOfSquares, HasReplicates):
    """A least-squares fit."""

    method = "least squares"

    @property
    def dispersion(self) -> float:
        return self.deviance / self.df_residual if self.df_residual else math.nan

    @property
    def test_df(self) -> float:
        return self.df_residual

    def measures(self) -> dict[str, Any]:
        tally, intercept = self.tally, self.equation.design.intercept
        measures = linear_measures(
            tally.nobs, self.df_residual, intercept, self.deviance, self.model_ss, tally.log_weights
        )
        if self.equation.absorbed is None:
            return measures
        return measures | variance_explained(self, self.deviance + self.model_ss)

    def warnings(self) -> list[str]:
        return [*super().warnings(), *self._exactness_warnings()]

    def _exactness_warnings(self) -> list[str]:
        response = self.equation.design.response.label
        if not self.df_residual:
            return [
                "There are as many coefficients as observations, so the fit is exact and has no "
                "standard errors. Use fewer terms or more rows, or a ridge or lasso model."
            ]
        if not self.deviance and not self.model_ss:
            if self.equation.absorbed is not None:
                return [f"The absorbed effects determine {response}, so the tests are undefined."]
            return [f"{response} is constant, so R-squared and the tests are undefined."]
        if self.deviance <= 1e-28 * self.model_ss:
            return [
                f"The terms determine {response} exactly, so standard errors and tests mean little."
            ]
        return []

    def why_not(self, capability: type) -> str:
        return "Its own intervals are already exact." if capability is HasLikelihood else ""

    def replicates(self, sample: Sample, multiplicities: Multiplicities, draws: int) -> Floats:
        return family_replicates(self, sample, multiplicities, draws)

    def saved(self) -> Saved:
        return self.saved_bread() | {"sequential_roots": self.sequential_roots}

    @classmethod
    def restore(cls, equation: Equation, tally: Tally, saved: Saved) -> Self:
        shared = cls.restored_bread(equation, tally, saved)
        return cls(**shared, sequential_roots=saved["sequential_roots"])


def solved(sample: Sample, problem: Problem) -> Solution:
    """Solve the normal equations of a sample, going back to its rows when precision demands."""

    def remeasure(mix: Floats, sizes: Floats, precise: bool) -> Floats:
        return (
            sample.unwatched()
            .reduce(
                lambda rows: mixed_moments(
                    rows.xy, rows.weights, mix, sizes, problem.starts_with_ones
                ),
                extra_width=len(mix) + (4 * sample.design.dense_width if precise else 0),
                precise=precise,
            )
            .high
        )

    with blas_for(len(problem.gram), sample.source.threads):
        return solve(problem, remeasure)


def least_squares(sample: Sample, noise: Floats | float = 0.0) -> tuple[Solution, Sample]:
    """The solution, and the sample in its basis.

    `noise` is the norm of any rounding error that stages left in each column.
    """
    return least_squares_from(*sample.measured(), noise)


def least_squares_from(
    gram: Floats, sample: Sample, noise: Floats | float = 0.0
) -> tuple[Solution, Sample]:
    """`least_squares`, for a sample whose first pass gave this Gram matrix."""
    design = sample.design
    noise = noise + design.noise(np.sqrt(gram.diagonal()))
    density = design.shifting.density
    has_ones = design.intercept and not sample.stages
    problem = Problem(gram, sample.counted.used, design.shifts, noise, density, has_ones)
    solution = solved(sample, problem)
    if not len(solution.kept):
        raise FitError("Every term is zero in all rows used, so there is nothing to estimate.")
    return solution, sample.with_basis(solution.basis)


def fit_linear(sample: Sample, noise: Floats | float = 0.0) -> tuple[LinearEstimate, Sample]:
    """Minimise the weighted sum of squared residuals."""
    return linear_fit(*least_squares(sample, noise))


def linear_fit(solution: Solution, sample: Sample) -> tuple[LinearEstimate, Sample]:
    """The estimate that a least-squares solution gives, beside its sample."""
    estimate = LinearEstimate(
        equation=Equation.of(sample.design, solution, GAUSSIAN),
        tally=sample.counted,
        deviance=solution.rss,
        bread=solution.inverse,
        unscaled_variances=solution.variances,
        sequential_roots=solution.effects,
    )
    return estimate, sample

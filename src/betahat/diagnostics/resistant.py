"""Checks of a fit that is no mean, such as a quantile, by way of least squares on its scores.

The fitted values plus the scores are a response whose least-squares fit is the fit itself. Tests
of added terms on that response are the fit's own score tests, which no outlier can dominate.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.extremes import Leaders, largest_rows
from betahat.diagnostics.findings import Finding, skipped
from betahat.diagnostics.row_labels import row_names
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.models.linear.least_squares import fit_linear
from betahat.models.protocol import HasQuantile, HasRobustnessWeights, HasScores
from betahat.models.resistant.bulk import in_basis

MOST_NAMED = 10
OUTLIERS = "outliers and influence"
# A discounted row must have no say in a test, however far out its predictors lie.
_TRACE = 1e-30
# Within this share of the rows of a quantile a row counts about fully, and never far less.
_NEAR, _FARTHEST = 0.1, 6.0
# The chance that a normal error is discounted, and the allowance for an estimated scale.
_CHANCE_DISCOUNTED, _SCALE_DF_SHARE = 1.07e-4, 0.5


def _twin_weights(estimate: HasScores, rows: Rows) -> Floats:
    """Weights that follow the slope of each row's score, so that projections are the fit's own."""
    if isinstance(estimate, HasRobustnessWeights):
        return np.where(estimate.robustness_weights(rows) > 0, 1.0, _TRACE)
    assert isinstance(estimate, HasQuantile)
    sizes = np.abs(estimate.equation.residuals(rows)) * estimate.density
    return np.asarray(1 / (1 + np.minimum(sizes / _NEAR, _FARTHEST)))


def least_squares_twin(result: Result, sample: Sample) -> Result:
    """The least-squares fit to the scores. It keeps the covariance, for its kind alone."""
    estimate = result.estimate.require(HasScores, "Checking")
    equation = estimate.equation

    def to_scores(raw: Rows) -> Rows:
        rows = in_basis(equation.basis, raw)
        weights = _twin_weights(estimate, rows)
        scores = estimate.scores(rows).multipliers / times(weights, rows.precision)
        if isinstance(estimate, HasQuantile):
            # This gives them the response's units.
            scores /= estimate.density * _FARTHEST
        return raw.with_response(equation.linear(rows) + scores).reweighted(weights)

    twin, rows = fit_linear(sample.transformed(to_scores))
    return replace(result, estimate=twin, sample=rows, refit=None, remembered={})


def farthest_discounted(estimate: HasRobustnessWeights, sample: Sample) -> list[tuple[str, float]]:
    """The names of the discounted rows that lie farthest out, with their distance in scales."""

    def work(rows: Rows) -> Leaders:
        sizes = np.abs(estimate.scaled_residuals(rows))
        sizes[~estimate.are_discounted(rows)] = np.nan
        return largest_rows(sizes, rows.frame.index, MOST_NAMED)

    pairs = sample.reduce(work).pairs
    names = row_names(sample.source, [index for _, index in pairs])
    return [(names[index], size) for size, index in pairs]


def _discounted(estimate: HasRobustnessWeights, sample: Sample) -> Finding:
    """A warning if normal errors do not explain so many discounted rows, or one so far out."""
    count, nobs = estimate.discounted, estimate.tally.nobs
    finding = Finding(OUTLIERS, "discounted", "pass", count, size=count / nobs)
    if not count:
        return finding
    rows, df = farthest_discounted(estimate, sample), _SCALE_DF_SHARE * estimate.df_residual
    chance = 2 * special.stdtr(df, special.ndtri(_CHANCE_DISCOUNTED / 2))
    by_count = special.bdtrc(count - 1, nobs, chance)
    by_size = 2 * nobs * special.stdtr(df, -rows[0][1])
    finding = finding.with_details(rows=rows)
    if min(by_count, by_size) < 0.025:
        return replace(finding, verdict="warning", allowed_for=True)
    return replace(finding, details={})


def unassumed(result: Result, sample: Sample) -> list[Finding]:
    """In place of the checks that only least squares needs."""
    findings = [skipped(name, None, "unassumed") for name in ("constant variance", "normality")]
    if isinstance(result.estimate, HasRobustnessWeights):
        return [*findings, _discounted(result.estimate, sample)]
    return [*findings, skipped(OUTLIERS, None, "bounded")]

"""Shapiro-Wilk and Jarque-Bera: could the weighted residuals come from a normal distribution?"""

import math

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import residual_scale, weighted_residuals
from betahat.diagnostics.findings import Finding, judge
from betahat.diagnostics.sharing import Checking
from betahat.diagnostics.thinning import sampled
from betahat.inference.distributions import chi_squared_upper_tail
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total

# The skewness, or half the excess kurtosis, from which prediction intervals are noticeably off.
MATTERS_FROM = 0.3
SHAPIRO_LIMIT = 5_000


def _shapiro_wilk(values: Floats, counts: Floats, nobs: int, size: float) -> Finding:
    from scipy.stats import shapiro

    if counts.sum() > SHAPIRO_LIMIT:
        rng = np.random.default_rng(0)
        counts = rng.multivariate_hypergeometric(
            np.ceil(counts * min(1.0, 5e8 / counts.sum())).astype(np.int64), SHAPIRO_LIMIT
        ).astype(np.float64)
    values = values.repeat(counts.astype(np.intp))
    statistic, p_value = map(float, shapiro(values))
    verdict = judge(p_value, max(size, 30 * (1 - statistic)), MATTERS_FROM, tests=2)
    details = {"sampled": len(values)} if len(values) < nobs else {}
    return Finding("normality", "shapiro_wilk", verdict, statistic, None, p_value, size, details)


def normality_tests(result: Result, sample: Sample) -> Checking:
    """Jarque-Bera on every row; Shapiro-Wilk on a seeded sample if there are over 5,000."""
    equation, scale, tally = result.equation, residual_scale(result), sample.counted

    def work(rows: Rows) -> tuple[Floats, list[Floats]]:
        residuals, counts = weighted_residuals(equation, rows) / scale, rows.frame.counts
        squares = residuals * residuals
        powers = np.array([residuals, squares, squares * residuals, squares * squares])
        chosen = sampled(rows.frame, SHAPIRO_LIMIT, tally.used)
        repeats = np.ones(len(chosen)) if counts is None else counts[chosen]
        return total(powers, counts), [np.array([residuals[chosen], repeats])] * bool(len(chosen))

    sums, held = yield work, 4
    mean, second, third, fourth = sums / tally.nobs
    variance = second - mean**2
    if tally.nobs < 4 or variance < 1e-12:
        return [Finding("normality", None, "skipped")]
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2 - 3
    statistic = tally.nobs * (skewness**2 + kurtosis**2 / 4) / 6
    p_value = float(chi_squared_upper_tail(statistic, 2))
    size = max(abs(skewness), math.fabs(kurtosis) / 2)
    verdict = judge(p_value, size, MATTERS_FROM, tests=2)
    details = {"skewness": float(skewness), "kurtosis": float(kurtosis)}
    values, counts = np.hstack(held)
    return [
        _shapiro_wilk(values, counts, tally.nobs, size),
        Finding("normality", "jarque_bera", verdict, statistic, 2, p_value, size, details),
    ]

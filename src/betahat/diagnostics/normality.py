"""Shapiro-Wilk and Jarque-Bera: could the weighted residuals come from a normal distribution?"""

import math
from collections.abc import Callable

import numpy as np

from betahat.design.sample import Rows
from betahat.diagnostics.extremes import apart
from betahat.diagnostics.findings import Finding, judge, skipped
from betahat.diagnostics.reference import Values
from betahat.diagnostics.review import Review
from betahat.diagnostics.shapiro_wilk import shapiro_wilk
from betahat.diagnostics.sharing import Checking
from betahat.diagnostics.thinning import sampled
from betahat.inference.distributions import chi_squared_upper_tail
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times, total

# The skewness, or half the excess kurtosis, from which prediction intervals are noticeably off.
MATTERS_FROM = 0.3
SHAPIRO_LIMIT = 5_000


def _shapiro_wilk(values: Floats, counts: Floats, nobs: int, size: float) -> Finding:
    if counts.sum() > SHAPIRO_LIMIT:
        rng = np.random.default_rng(0)
        counts = rng.multivariate_hypergeometric(
            np.ceil(counts * min(1.0, 5e8 / counts.sum())).astype(np.int64), SHAPIRO_LIMIT
        ).astype(np.float64)
    values = values.repeat(counts.astype(np.intp))
    statistic, p_value = shapiro_wilk(values)
    verdict = judge(p_value, max(size, 30 * (1 - statistic)), MATTERS_FROM, tests=2)
    details = {"sampled": len(values)} if len(values) < nobs else {}
    return Finding("normality", "shapiro_wilk", verdict, statistic, None, p_value, size, details)


Sums = tuple[Floats, list[Floats]]


def _kernel(residuals_of: Values, available: int) -> Callable[[Rows], Sums]:
    """Sums of powers, and a sample of the residuals. One that is NaN is left out."""

    def work(rows: Rows) -> Sums:
        residuals = residuals_of(rows)
        known = np.isfinite(residuals)
        counts = times(known.astype(np.float64), rows.frame.counts)
        residuals[~known] = 0.0
        squares = residuals * residuals
        powers = (residuals, squares, squares * residuals, squares * squares)
        chosen = sampled(rows.frame, SHAPIRO_LIMIT, available)
        sums = np.array([counts.sum(), *(total(each, counts) for each in powers)])
        return sums, [np.array([residuals[chosen], counts[chosen]])]

    return work


def _tests(sums: Floats, held: list[Floats]) -> list[Finding]:
    nobs = round(sums[0])
    mean, second, third, fourth = sums[1:] / max(nobs, 1)
    variance = second - mean**2
    if nobs < 4 or variance < 1e-12:
        return [skipped("normality", None)]
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2 - 3
    statistic = nobs * (skewness**2 + kurtosis**2 / 4) / 6
    p_value = float(chi_squared_upper_tail(statistic, 2))
    size = max(abs(skewness), math.fabs(kurtosis) / 2)
    verdict = judge(p_value, size, MATTERS_FROM, tests=2)
    details = {"skewness": float(skewness), "kurtosis": float(kurtosis)}
    values, counts = np.hstack(held)
    return [
        _shapiro_wilk(values, counts, nobs, size).with_details(**details),
        Finding("normality", "jarque_bera", verdict, statistic, 2, p_value, size, details),
    ]


def _design_effect(review: Review, residuals_of: Values) -> float:
    """How much dependence inflates the variance of the skewness or the kurtosis."""
    if review.dependence is None:
        return 1.0

    def hermite(rows: Rows) -> Floats:
        z = np.nan_to_num(residuals_of(rows))
        squares = z * z
        return np.array([z * (squares - 3), squares * (squares - 6) + 3])

    return float(review.dependence.design_effects(hermite, 2, centred=True)[0].max())


def _other_causes(review: Review, findings: list[Finding]) -> list[str]:
    """The other problems that account for the residuals' shape; none if it survives them."""
    fit, causes = review.trimmed, review.taken_out
    if review.is_exact_curve or fit.deviance <= 1e-12 * review.reference.deviance:
        return causes
    spread, hidden = None, []
    if review.is_uneven:
        fit, spread, causes = review.evened, review.spread.of, [*causes, "constant variance"]
        hidden = [index for _, index in apart(review.mended, review.scaled_leaders[0].pairs)]

    def residuals_of(rows: Rows) -> Floats:
        if spread is None:
            return fit.standardised(rows)
        scaled = fit.standardised(rows)
        if fit.precisions is None:
            scaled /= spread(rows)
        return np.where(np.isin(rows.frame.index, hidden), np.nan, scaled)

    if causes:
        work = _kernel(residuals_of, review.sample.counted.used)
        findings = _tests(*review.sample.reduce(work, extra_width=fit.width))
    # An estimated spread leaves some of the unequal variance behind.
    matters_from = MATTERS_FROM if spread is None else 2 * MATTERS_FROM
    left = [each for each in findings if each.is_concern]
    if not left or (spread is not None and max(each.size for each in left) < matters_from):
        return causes
    # Dividing a chi-squared with 2 degrees of freedom takes that root of its p-value.
    p_value = min(each.p_value for each in left) ** (1 / _design_effect(review, residuals_of))
    return [*causes, "independence"] if p_value >= 0.05 / 2 else []


def normality_tests(review: Review) -> Checking:
    """Jarque-Bera on every row; Shapiro-Wilk on a seeded sample if there are over 5,000."""
    findings = _tests(*(yield _kernel(review.reference.pearson, review.sample.counted.used), 8))
    if not any(each.is_concern for each in findings):
        return findings
    causes = _other_causes(review, findings)
    return [each.explained_by(causes) if causes and each.is_concern else each for each in findings]

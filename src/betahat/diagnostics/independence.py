"""Durbin-Watson and Breusch-Godfrey: do residuals that are close in time resemble each other?"""

import math
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import Auxiliary
from betahat.diagnostics.dependence import autocorrelation
from betahat.diagnostics.findings import Finding, judge, skipped
from betahat.diagnostics.panel_independence import tests_within_units
from betahat.diagnostics.reference import Reference
from betahat.diagnostics.review import Review
from betahat.inference.covariance.serial import Run, in_time_order
from betahat.inference.distributions import chi_squared_upper_tail, t_upper_tail
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.models.protocol import HasSerialErrors

# The autocorrelation from which standard errors are noticeably off.
MATTERS_FROM = 0.05
_EXACT_BELOW = 100
# Breusch-Godfrey's regression has a column for each lag, and loses power as they grow.
MOST_LAGS = 100


def _window_sums(window: int, lags: int, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Gram matrices: of columns, lagged residuals and residual; of first and second differences."""
    lagged = [values[-1, window - lag : values.shape[1] - lag] for lag in (*range(1, lags + 1), 0)]
    columns = np.vstack([values[:-1, window:], *lagged])
    first, second = (np.diff(values[:, window - order :], order) for order in (1, 2))
    return np.dot(columns, columns.T), np.dot(first, first.T), np.dot(second, second.T)


def _exact_p_value(columns: Floats, statistic: float) -> float:
    """P(d <= statistic) for normal errors, by Imhof's integral."""
    residual_space = np.linalg.qr(columns.T, mode="complete")[0][:, len(columns) :]
    differences = np.diff(residual_space, axis=0)
    weights = np.linalg.eigvalsh(differences.T @ differences) - statistic
    # On a log scale the integrand is smooth and dies away, so equal steps are nearly exact.
    step = 0.04
    scaled = np.exp(np.arange(-36, 40, step))[:, None] * weights
    heights = np.sin(np.arctan(scaled).sum(axis=1) / 2) * np.exp(
        -np.log1p(scaled**2).sum(axis=1) / 4
    )
    return float(np.clip(0.5 - heights.sum() * step / math.pi, 1e-15, 1.0))


def _approximate_p_value(gram: Floats, first: Floats, second: Floats, nobs: int, d: float) -> float:
    """From the exact mean and variance of d, as lmtest does for 100 rows or more."""
    scales = np.outer(*[np.sqrt(np.maximum(gram.diagonal(), 1e-300))] * 2)
    inverse, df = np.linalg.pinv(gram / scales, hermitian=True) / scales, nobs - len(gram)
    smoothness = first @ inverse
    trace = 2 * (nobs - 1) - np.trace(smoothness)
    squares = 2 * (3 * nobs - 4) - 2 * np.sum(second * inverse) + np.sum(smoothness * smoothness.T)
    variance = 2 * (squares - trace * trace / df) / (df * (df + 2))
    return float(t_upper_tail((trace / df - d) / math.sqrt(variance), math.inf))


def _durbin_watson(run: Run, sums: tuple[Floats, ...], nobs: int) -> Finding:
    (gram, first, second), head, tail = sums, run.head, run.tail
    width = len(head) - 1

    def square(values: Floats) -> Floats:
        return np.outer(values, values)

    # Take out the windows that reached before the start, and put in the two end rows.
    first = first - square(head[:, 0])
    second = second - square(head[:, 0]) - square(head[:, 1] - 2 * head[:, 0])
    second += square(head[:, 1] - head[:, 0]) + square(tail[:, -1] - tail[:, -2])
    d = float(first[-1, -1] / gram[-1, -1])
    if nobs < _EXACT_BELOW:
        p_value = _exact_p_value(head[:-1], d)
    else:
        p_value = _approximate_p_value(
            gram[:width, :width], first[:-1, :-1], second[:-1, :-1], nobs, d
        )
    verdict = judge(p_value, 1 - d / 2, MATTERS_FROM, tests=2)
    return Finding("independence", "durbin_watson", verdict, d, None, p_value, 1 - d / 2)


def _tests(reference: Reference, sample: Sample, order: str, lags: int) -> list[Finding]:
    nobs, width = reference.nobs, reference.width

    def values(rows: Rows) -> Floats:
        weights = times(reference.working(rows)[1], rows.inverse_variances)
        columns = reference.columns(rows).transposed()
        scaled = columns if weights is None else columns * np.sqrt(weights)
        return np.vstack([scaled, reference.pearson(rows)])

    # For the exact p-value, a window as long as the data keeps all of it in the run's head.
    window = nobs if nobs < _EXACT_BELOW else max(lags, 2)
    statistic = partial(_window_sums, window, lags)
    run = in_time_order(sample, order, values, width + 1, window, statistic)
    sums = run.padded(True, False)
    share = Auxiliary.of(sums[0]).gain(np.arange(width + lags))[0] / sums[0][-1, -1]
    p_value, size = float(chi_squared_upper_tail(nobs * share, lags)), math.sqrt(share)
    verdict = judge(p_value, size, MATTERS_FROM, tests=2)
    godfrey = Finding("independence", "breusch_godfrey", verdict, nobs * share, lags, p_value, size)
    if not reference.equation.family.is_linear:
        return [godfrey]
    return [_durbin_watson(run, sums, nobs), godfrey]


def _deflated(finding: Finding, inflation: float) -> float:
    """The p-value, if the autocorrelations vary `inflation` times as much as it assumed."""
    if finding.df is not None:
        return float(chi_squared_upper_tail(finding.statistic / inflation, finding.df))
    return float(ndtr(ndtri(finding.p_value) / math.sqrt(inflation)))


def serial_tests(review: Review) -> list[Finding]:
    """Durbin-Watson against positive autocorrelation, and Breusch-Godfrey at `lags` (default 1).

    An alarm stands only if it survives taking out a missed curve, outliers and unequal variance.
    """
    options, reference, sample = review.result.options, review.reference, review.sample
    order, lags = options.get("order"), min(max(options.get("lags", 1), 1), MOST_LAGS)
    if order is None:
        return [skipped("independence", None, "unordered")]
    if reference.df_residual < lags + 2:
        return [skipped("independence", None)]
    if "panel" in options or isinstance(review.result.estimate, HasSerialErrors):
        return tests_within_units(review, order, MATTERS_FROM)
    findings = again = _tests(reference, sample, order, lags)
    if not any(finding.is_concern for finding in findings):
        return findings
    mended = review.trimmed
    if review.is_exact_curve:
        return [each.explained_by(["linearity"]) if each.is_concern else each for each in findings]
    if review.taken_out and mended.df_residual >= lags + 2:
        again = _tests(mended, sample, order, lags)
    correlation, inflation = autocorrelation(mended, sample, order)
    # Autocorrelation inflates that measure by itself, by this much for normal errors.
    inflation = max(inflation / (1 + 2 * correlation**2), 1.0)

    def confirmed(finding: Finding, second: Finding) -> Finding:
        if not second.is_concern:
            return finding.explained_by(review.taken_out)
        if second.test == "durbin_watson" and correlation < second.size / 2:
            # A large first or last residual lowers d, though it resembles no neighbour.
            return finding.explained_by(["outliers and influence"])
        if _deflated(second, inflation) >= 0.05 / 2:
            return finding.explained_by(["constant variance"])
        return finding.allowed(review.errors == "time")

    pairs = zip(findings, again, strict=True)
    return [confirmed(first, second) if first.is_concern else first for first, second in pairs]

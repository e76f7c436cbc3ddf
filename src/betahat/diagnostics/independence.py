"""Durbin-Watson and Breusch-Godfrey: do residuals that are close in time resemble each other?"""

import math
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import regressor_count, regressors, sequential
from betahat.diagnostics.findings import Finding, judge
from betahat.inference.covariance.serial import Run, in_time_order
from betahat.inference.distributions import chi_squared_upper_tail, t_upper_tail
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats

# The autocorrelation from which standard errors are noticeably off.
MATTERS_FROM = 0.05
_EXACT_BELOW = 100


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


def serial_tests(result: Result, sample: Sample) -> list[Finding]:
    """Durbin-Watson against positive autocorrelation, and Breusch-Godfrey at `lags` (default 1)."""
    equation, order, nobs = result.equation, result.options.get("order"), sample.counted.nobs
    width, lags = regressor_count(equation), max(result.options.get("lags", 1), 1)
    if order is None or nobs < width + lags + 2:
        return [Finding("independence", None, "skipped", details={"ordered": order is not None})]

    def values(rows: Rows) -> Floats:
        residuals, slopes = equation.scores(rows)
        roots = np.sqrt(np.maximum(1.0 if slopes is None else slopes, 1e-12))
        columns = np.vstack([regressors(equation, rows).transposed() * roots, residuals / roots])
        return columns if rows.precision is None else columns * np.sqrt(rows.precision)

    # For the exact p-value, a window as long as the data keeps all of it in the run's head.
    window = nobs if nobs < _EXACT_BELOW else max(lags, 2)
    run = in_time_order(
        sample, order, values, width + 1, window, partial(_window_sums, window, lags)
    )
    sums = run.padded(True, False)
    size = 1 - sequential(sums[0])[1] / sums[0][-1, -1]
    p_value = float(chi_squared_upper_tail(nobs * size, lags))
    verdict = judge(p_value, math.sqrt(max(size, 0)), MATTERS_FROM, tests=2)
    godfrey = Finding(
        "independence",
        "breusch_godfrey",
        verdict,
        nobs * size,
        lags,
        p_value,
        math.sqrt(max(size, 0)),
    )
    return [_durbin_watson(run, sums, nobs), godfrey] if result.family.is_linear else [godfrey]

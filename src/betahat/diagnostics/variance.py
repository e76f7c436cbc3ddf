"""Breusch-Pagan and White: do the regressors explain the squared residuals?

Both statistics are n R-squared of that regression (Koenker's form, which does not assume
normality). White's adds squares and products. After weighting, the residuals are sqrt(w) e.
"""

import math

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import (
    extended,
    regressor_count,
    regressors,
    residual_scale,
    sequential,
    weighted_residuals,
)
from betahat.diagnostics.findings import Finding, judge
from betahat.diagnostics.sharing import Checking
from betahat.inference.distributions import chi_squared_upper_tail
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats

# How much the variance must vary across rows, relative to its mean, to matter.
MATTERS_FROM = 0.1
_MOST_PRODUCTS = 300


def _finding(test: str, gram: Floats, nobs: int, **details: bool) -> Finding:
    """From the Gram matrix of a constant, the regressors and the scaled squared residuals."""
    explained, left = sequential(gram)
    df, gain = int(np.isfinite(explained[1:]).sum()), float(np.nansum(explained[1:]))
    if not df or df >= nobs - 1 or gain + left <= 1e-20 * nobs:
        return Finding("constant variance", test, "skipped")
    statistic = nobs * gain / (gain + left)
    p_value = float(chi_squared_upper_tail(statistic, df))
    # Chance alone explains about df of the statistic.
    size = math.sqrt(max(statistic - df, 0) * (gain + left)) / nobs
    verdict = judge(p_value, size, MATTERS_FROM, tests=2)
    return Finding("constant variance", test, verdict, statistic, df, p_value, size, details)


def breusch_pagan_and_white(result: Result, sample: Sample) -> Checking:
    """Both tests. With many regressors, White's uses the fitted values instead."""
    equation, scale, nobs = result.equation, residual_scale(result), sample.counted.nobs
    width = regressor_count(equation)
    first = int(result.design.intercept or equation.to_terms is None)
    products = (width - first) * (width - first + 1) // 2
    in_full = products <= _MOST_PRODUCTS and width + products < nobs - 1

    def work(rows: Rows) -> Floats:
        x = regressors(equation, rows)
        extra = np.empty((2 + (products if in_full else 2), x.rows))
        extra[0], extra[-1] = 1, np.square(weighted_residuals(equation, rows) / scale) - 1
        with np.errstate(over="ignore", invalid="ignore"):
            if in_full:
                columns, at = x.transposed()[first:], 1
                for index, column in enumerate(columns):
                    np.multiply(columns[index:], column, out=extra[at : at + len(columns) - index])
                    at += len(columns) - index
            else:
                extra[1] = rows.x.times(equation.coef) / scale
                extra[2] = np.square(extra[1])
            return extended(x, extra).gram(rows.frame.counts)

    gram = np.nan_to_num((yield work, 2 * products * in_full + 4))
    linear = np.array([width, *range(first, width), -1])
    quadratic = np.array([*(linear[:-1] if in_full else [width]), *range(width + 1, len(gram))])
    return [
        _finding("breusch_pagan", gram[linear[:, None], linear], nobs),
        _finding("white", gram[quadratic[:, None], quadratic], nobs, on_fitted=not in_full),
    ]

"""P-values and critical values that allow for a family of comparisons.

Tukey's come from the studentised range W/s, where W is the range of k standard normals and
s^2 an independent chi-squared over its degrees of freedom. SciPy's version takes a double
integral for each value and has no digits in the far tail; here the inner integral is tabulated.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from betahat.inference.distributions import require_level, t_two_sided
from betahat.linalg.arrays import Floats

ADJUSTMENTS = ("tukey", "dunnett", "holm", "none")
# The chance of a wider range underflows.
_WIDEST_RANGE = 52.0
_ENTRIES_AT_ONCE = 1_000_000


@lru_cache(maxsize=8)
def _log_range_tail(means: float) -> Callable[[Floats], Any]:
    """log P(W > w): the largest normal is at z, and not all the others are within w of it."""
    from scipy.interpolate import make_interp_spline

    ranges = np.append(np.arange(0, 12, 0.04), np.linspace(12, _WIDEST_RANGE, 101))[:, None]
    step = 0.08
    z = ranges / 2 + np.arange(-9, 9, step)
    below = special.log_ndtr(z)
    with np.errstate(divide="ignore"):
        all_within = (means - 1) * np.log1p(-np.exp(special.log_ndtr(z - ranges) - below))
    density = means * np.exp((means - 1) * below - z * z / 2) / math.sqrt(2 * math.pi)
    tails = step * (density * -np.expm1(all_within)).sum(axis=1)
    spline = make_interp_spline(ranges[:, 0], np.log(tails), k=5)
    return lambda w: np.where(w < _WIDEST_RANGE, spline(np.minimum(w, _WIDEST_RANGE)), -np.inf)


def studentised_range_tail(q: Floats, means: float, df: Floats) -> Floats:
    """P(W/s > q), by the trapezium rule in log s about the integrand's peak."""
    log_tail = _log_range_tail(means)
    if (df > 1e9).all():
        return np.asarray(np.exp(log_tail(q)).clip(max=1))
    df = df.clip(max=1e9)
    # In standard deviations of log s. With few degrees of freedom its left tail is long.
    spread = 1 / math.sqrt(2 * df.min())
    nodes = np.arange(-9 - 60 * spread, 9 + 2 / max(spread, 0.25), step := min(0.4, 0.04 / spread))
    tails, count = np.empty(len(q)), max(_ENTRIES_AT_ONCE // len(nodes), 1)
    for start in range(0, len(q), count):
        own, degrees = q[start : start + count, None], df[start : start + count, None]
        half, scale = degrees / 2, 1 / np.sqrt(2 * degrees)
        logs = nodes * scale - np.log1p(own * own / (2 * degrees)) / 2
        log_density = half * (np.log(half) - 1) - special.gammaln(half) + math.log(2)
        log_density = log_density + half * (2 * logs - np.expm1(2 * logs))
        heights = np.exp(log_density + log_tail(own * np.exp(logs))) * scale
        tails[start : start + count] = step * heights.sum(axis=1)
    return tails.clip(max=1)


def _tukey(statistics: Floats, df: Floats, means: int, alpha: float) -> tuple[Floats, Floats]:
    from scipy.optimize import newton

    distinct, places = np.unique(df, return_inverse=True)

    def excess(log_t: Any) -> Any:
        q = math.sqrt(2) * np.exp(np.atleast_1d(log_t))
        return np.log(studentised_range_tail(q, means, distinct) / alpha).squeeze()

    bonferroni = -special.stdtrit(distinct, alpha / (means * (means - 1)))
    critical = np.exp(np.atleast_1d(newton(excess, np.log(bonferroni).squeeze(), tol=1e-10)))
    sizes = np.abs(statistics).clip(max=1e100)
    return studentised_range_tail(math.sqrt(2) * sizes, means, df), critical[places]


def adjusted(
    method: str, statistics: Floats, df: Floats, level: float, means: int, all_pairs: bool
) -> tuple[Floats, Floats]:
    """The p-values of a family of t statistics, and its intervals' half-widths in standard errors.

    As in emmeans, Holm's tests go with Bonferroni's intervals, and Sidak's method stands in for
    Tukey's when the family is not all pairs of the `means`. Contrasts that have no
    statistic still count.
    """
    count = means * (means - 1) // 2 if all_pairs else means - 1
    alpha = 1 - require_level(level)
    p_values = t_two_sided(statistics, df)
    if method == "holm":
        order = p_values.argsort()
        stepped = np.maximum.accumulate(p_values[order] * (count - np.arange(len(order))))
        p_values[order], alpha = stepped.clip(max=1), alpha / count
    elif method == "tukey" and count > 1 and all_pairs:
        return _tukey(statistics, df, means, alpha)
    elif method == "tukey":
        p_values = -np.expm1(special.xlog1py(count, -p_values))
        alpha = -math.expm1(math.log1p(-alpha) / count)
    distinct, places = np.unique(df, return_inverse=True)
    return p_values, -special.stdtrit(distinct, alpha / 2)[places]

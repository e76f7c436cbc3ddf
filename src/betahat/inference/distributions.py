"""Tail areas and quantiles, from `scipy.special` because `scipy.stats` is slow to import.

Infinite degrees of freedom give the normal and chi-squared limits.
"""

import math
import numbers
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from betahat.errors import OptionError


def require_level(level: object) -> float:
    """Check a confidence level."""
    if not isinstance(level, float | numbers.Real) or not 0 < float(level) < 1:
        raise OptionError(f"level={level!r} must lie between 0 and 1, as in level=0.95.")
    return float(level)


def t_upper_tail(statistic: Any, df: Any) -> Any:
    """P(T > statistic)."""
    return special.stdtr(df, -statistic)


def t_two_sided(statistic: Any, df: Any) -> Any:
    """P(|T| > |statistic|)."""
    return 2 * special.stdtr(df, -np.abs(statistic))


@lru_cache(maxsize=64)
def _t_quantile(df: float, tail: float) -> float:
    return float(-special.stdtrit(df, tail))


def t_critical(level: float, df: Any) -> Any:
    """The half-width, in standard errors, of a central interval."""
    tail = (1 - require_level(level)) / 2
    if not isinstance(df, np.ndarray):
        return _t_quantile(df, tail)
    if df.size < 100:
        return -special.stdtrit(df, tail)
    # Quantiles are slow, and many groups share few degrees of freedom.
    distinct, places = np.unique(df, return_inverse=True)
    return -special.stdtrit(distinct, tail)[places]


def f_upper_tail(statistic: Any, df1: Any, df2: Any) -> Any:
    """P(F > statistic)."""
    if np.ndim(df2) == 0 and math.isinf(df2):
        return chi_squared_upper_tail(statistic * df1, df1)
    return special.fdtrc(df1, df2, statistic)


def chi_squared_upper_tail(statistic: Any, df: Any) -> Any:
    """P(chi-squared > statistic)."""
    return special.chdtrc(df, statistic)

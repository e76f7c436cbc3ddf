"""Tail areas and quantiles, from `scipy.special` because `scipy.stats` is slow to import.

The few that a small table of estimates needs come from `f_tails.py`, which imports nothing.
Infinite degrees of freedom give the normal and chi-squared limits.
"""

import math
import numbers
from functools import lru_cache
from typing import Any

import numpy as np

from betahat.errors import OptionError
from betahat.inference import f_tails

_FEW = 30


def _special() -> Any:
    from scipy import special

    return special


def _shared(df: Any) -> float | None:
    """The one number of degrees of freedom that a few statistics have, if they have only one."""
    if isinstance(df, np.ndarray):
        distinct = set(df.ravel().tolist()) if df.size <= _FEW else set()
        return float(distinct.pop()) if len(distinct) == 1 else None
    return float(df) if isinstance(df, int | float) else None


def require_level(level: object) -> float:
    """Check a confidence level."""
    if not isinstance(level, float | numbers.Real) or not 0 < float(level) < 1:
        raise OptionError(f"level={level!r} must lie between 0 and 1, as in level=0.95.")
    return float(level)


def t_upper_tail(statistic: Any, df: Any) -> Any:
    """P(T > statistic)."""
    return _special().stdtr(df, -statistic)


def t_two_sided(statistic: Any, df: Any) -> Any:
    """P(|T| > |statistic|)."""
    is_few = getattr(statistic, "ndim", 0) == 1 and len(statistic) <= _FEW
    if is_few and getattr(df, "shape", ()) in ((), statistic.shape) and (shared := _shared(df)):
        squares = [each * each for each in statistic.tolist()]
        if all(f_tails.covers(each, 1, shared) for each in squares):
            return np.array([f_tails.f_tail(each, 1.0, shared) for each in squares])
    return 2 * _special().stdtr(df, -np.abs(statistic))


@lru_cache(maxsize=64)
def _t_quantile(df: float, tail: float) -> float:
    if 1e-17 < tail <= 0.25 and f_tails.covers(1, 1, df):
        return f_tails.t_beyond(2 * tail, df)
    return float(-_special().stdtrit(df, tail))


def t_critical(level: float, df: Any) -> Any:
    """The half-width, in standard errors, of a central interval."""
    tail = (1 - require_level(level)) / 2
    if not isinstance(df, np.ndarray):
        return _t_quantile(df, tail)
    if shared := _shared(df):
        return np.full(df.shape, _t_quantile(shared, tail))
    if df.size < 100:
        return -_special().stdtrit(df, tail)
    # Quantiles are slow, and many groups share few degrees of freedom.
    distinct, places = np.unique(df, return_inverse=True)
    return -_special().stdtrit(distinct, tail)[places]


def f_upper_tail(statistic: Any, df1: Any, df2: Any) -> Any:
    """P(F > statistic)."""
    if np.ndim(df2) == 0 and math.isinf(df2):
        return chi_squared_upper_tail(statistic * df1, df1)
    if not any(map(np.ndim, (statistic, df1, df2))) and f_tails.covers(statistic, df1, df2):
        return np.float64(f_tails.f_tail(float(statistic), float(df1), float(df2)))
    return _special().fdtrc(df1, df2, statistic)


def chi_squared_upper_tail(statistic: Any, df: Any) -> Any:
    """P(chi-squared > statistic)."""
    return _special().chdtrc(df, statistic)

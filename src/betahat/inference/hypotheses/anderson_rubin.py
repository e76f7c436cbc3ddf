"""The Anderson-Rubin set: the slopes whose residuals the instruments do not predict.

It has its stated coverage however weak the instruments are. The price is that it can be
unbounded, when they are too weak to say anything, or empty, when they contradict each other.
"""

import math
from itertools import pairwise

import numpy as np

from betahat.errors import OptionError
from betahat.inference.distributions import require_level, t_critical
from betahat.inference.instruments import covariance_along, moments_of, quadratic_form
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.models.protocol import HasInstruments


def anderson_rubin_set(result: Result, level: float) -> list[tuple[float, float]]:
    """Its intervals, in order. Their ends may be infinite."""
    from scipy.linalg import eigvals
    from scipy.special import fdtri

    first = result.estimate.require(HasInstruments, "The Anderson-Rubin set").first_stage
    if len(first.endogenous) != 1:
        raise OptionError(
            f"The Anderson-Rubin set is for one endogenous column, and this fit has "
            f"{len(first.endogenous)}. Use the Wald intervals if the instruments are strong."
        )
    moments, count = moments_of(result), len(first.coef)
    df = first.df_residual if math.isnan(moments.df) else moments.df
    critical = count * float(fdtri(count, df, require_level(level)))
    place = result.equation.names.index(first.endogenous[0])
    centre = float(result.equation.estimates[place])
    # Distances from the estimate are measured in a unit that makes the matrices alike in size.
    products = first.residual_products
    unit = math.sqrt(products[1, 1] / (products[0, 0] + float(np.square(first.coef).sum()))) or 1.0
    slopes, errors = first.coef[:, 0] * unit, first.error_coef

    def boundary(distance: float) -> Floats:
        """Singular where the test's statistic equals its critical value."""
        gap, covariance = (
            errors - distance * slopes,
            covariance_along(moments, np.array([-distance * unit, 1.0])),
        )
        return np.asarray(critical * covariance - np.outer(gap, gap))

    def is_accepted(distance: float) -> bool:
        covariance = covariance_along(moments, np.array([-distance * unit, 1.0]))
        return not quadratic_form(errors - distance * slopes, covariance) > critical

    # That matrix is quadratic in the distance, so its roots are generalised eigenvalues.
    constant, above, below = (boundary(at) for at in (0.0, 1.0, -1.0))
    size = np.abs([constant, above, below]).max() or 1.0
    linear, square = (above - below) / 2, (above + below) / 2 - constant
    identity, zero = size * np.eye(count), np.zeros((count, count))
    roots = eigvals(
        np.block([[zero, identity], [-constant, -linear]]),
        np.block([[identity, zero], [zero, square]]),
    )
    real = np.unique(roots[np.isfinite(roots) & (np.abs(roots.imag) <= 1e-9 * np.abs(roots))].real)
    reach = 2 * float(np.abs(real).max(initial=0.0)) + 1
    intervals: list[tuple[float, float]] = []
    for low, high in pairwise([-math.inf, *real.tolist(), math.inf]):
        if is_accepted((max(low, -reach) + min(high, reach)) / 2):
            start = intervals.pop()[0] if intervals and intervals[-1][1] == low else low
            intervals.append((start, high))
    return [(centre + unit * low, centre + unit * high) for low, high in intervals]


def anderson_rubin_limits(result: Result, level: float) -> tuple[Floats, Floats]:
    """The ends of the set for the endogenous term, and the Wald limits of the others."""
    intervals = anderson_rubin_set(result, level)
    equation, covariance = result.equation, result.test_covariance
    margins = t_critical(level, covariance.degrees) * covariance.term_errors
    low, high = equation.estimates - margins, equation.estimates + margins
    first = result.estimate.require(HasInstruments, "The Anderson-Rubin set").first_stage
    place = equation.names.index(first.endogenous[0])
    low[place], high[place] = (intervals[0][0], intervals[-1][1]) if intervals else (np.nan, np.nan)
    return low, high

"""The density of the response at a fitted quantile, which sets the standard errors.

Fits at tau - h and tau + h lie further apart where the response is more spread out, and the share
of rows between them over that gap is a density (Hendricks and Koenker, 1992). But a gap that is
linear in the terms misses any other pattern of spread. So the gap only sets each row's bandwidth
and the overall level, and a kernel of the residuals (Powell, 1991) says where the density lies.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from betahat.design.sample import Rows
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.linalg.held import HeldRows, weighted_quantiles
from betahat.linalg.simplex import Plane, lowest_vertex
from betahat.models.resistant.pilot import Thinning

# The kernel's standard deviation, and the least gap, as shares of the gap and the typical gap.
_BANDWIDTH, _LEAST_GAP = 1 / 3, 1 / 3
# The kernel widens where fewer rows than this, such as those of a rare level, lie in the gap.
_FEWEST_IN_GAP = 4.0
# A gap that rests on more rows than this may be narrower in proportion.
_ROWS_FOR_NARROW_GAP = 15.0
# Beside a gap of more typical gaps than this, the others would be lost in rounding.
_WIDEST_GAP = 1e5


def hall_sheather(tau: float, size: float) -> float:
    """The half-width h in tau that suits 95% intervals, kept within the rows."""
    z = float(ndtri(tau))
    shape = 1.5 * math.exp(-z * z) / (2 * math.pi) / (2 * z * z + 1)
    return min(float(ndtri(0.975) ** 2 * shape / size) ** (1 / 3), _widest(tau, size))


def _widest(tau: float, size: float) -> float:
    return min(tau, 1 - tau) - 0.5 / size


@dataclass(frozen=True, eq=False)
class Window:
    """The fits on either side of a quantile."""

    low: Plane
    high: Plane
    half_width: float
    typical_gap: float
    thinning: Thinning
    """The draw of rows that they were fitted to."""

    @staticmethod
    def around(
        centre: Plane, tau: float, rows: HeldRows, thinning: Thinning, size: float, root: Floats
    ) -> "Window | None":
        """From `size` observations. None if ties leave no gap, however wide the window."""
        half, widest = hall_sheather(tau, size), _widest(tau, size)
        while True:
            low, high = (lowest_vertex(rows, tau + each, centre, root) for each in (-half, half))
            if low is None or high is None:
                return None
            gaps = rows.x.times(high.coef - low.coef)
            if (is_open := gaps > 100 * centre.tie * centre.size).any():
                (gap,) = weighted_quantiles(gaps[is_open], rows.weights[is_open], [0.5])
                return Window(low, high, half, float(gap), thinning)
            if half >= widest:
                return None
            half = min(2 * half, widest)

    def densities(self, rows: Rows, residuals: Floats) -> tuple[Floats, Floats]:
        """Each row's density up to a common factor, and the sums whose ratio is that factor."""
        low, high = rows.x.times(np.array([self.low.coef, self.high.coef]))
        leverages = rows.x.quadratic(self.thinning.inverse_gram)
        # A row of leverage l has about 1 / l rows like it, and 2h of those lie in its gap.
        alike = 2 * self.half_width / np.maximum(times(leverages, rows.precision), 1e-300)
        drawn = alike * self.thinning.chances(times(leverages, rows.weights))
        own_gaps = high - low
        gaps = own_gaps + (self.typical_gap - own_gaps) / (drawn + 1)
        least = _LEAST_GAP * np.minimum(_ROWS_FOR_NARROW_GAP / drawn, 1.0)
        gaps = np.clip(gaps, least * self.typical_gap, _WIDEST_GAP * self.typical_gap)
        widths = gaps * (_BANDWIDTH * np.sqrt(1 + np.square(_FEWEST_IN_GAP / alike)))
        densities = np.exp(-0.5 * np.minimum(np.square(residuals / widths), 200.0)) / widths
        # A row on either fit counts as half inside, and one between crossed fits against.
        rounding = self.low.rounding(rows.y)
        inside = (_side(rows.y - low, rounding) - _side(rows.y - high, rounding)) / 2
        sums = [times(each, rows.weights).sum() for each in (inside, densities * gaps)]
        return densities, np.array(sums)


def _side(residuals: Floats, rounding: Floats) -> Floats:
    return np.asarray(np.sign(residuals) * (np.abs(residuals) > rounding))

"""Lasso paths of several quadratics at once, followed from one knot to the next.

Between knots, at which a coefficient enters or leaves, the solution is linear in the penalty.
Sweeping that coefficient in or out of the Gram matrix gives the next line, for the cost of a
rank-one update. All the fits take a step in each NumPy call.
"""

import numpy as np

from betahat.linalg.arrays import Floats, Indices

# Updates wait until there are enough of them for a matrix product.
_WAITING = 48
# A column that keeps less of its variance than this depends on the active ones.
_DEPENDENT = 1e-10


class _Tableaux:
    """Swept symmetric matrices, less the rank-one updates that are still waiting."""

    def __init__(self, grams: Floats) -> None:
        self.swept, self.fits, self.count = grams.copy(), np.arange(len(grams)), 0
        self.left = np.empty((len(grams), _WAITING, grams.shape[1]))
        self.right = np.empty_like(self.left)

    def rows(self, at: Indices) -> Floats:
        """One row of each matrix."""
        factors = self.left[self.fits, None, : self.count, at]
        rows: Floats = self.swept[self.fits, at] - (factors @ self.right[:, : self.count])[:, 0]
        return rows

    def sweep(self, at: Indices, rows: Floats, pivots: Floats, ways: Floats) -> Floats:
        """Sweep in (way 1), out (-1) or not at all (0). Gives the multipliers of the pivot row."""
        rows[self.fits, at] = pivots - ways
        multipliers: Floats = rows * (np.abs(ways) / np.where(ways, pivots, 1.0))[:, None]
        self.left[:, self.count], self.right[:, self.count] = rows, multipliers
        self.swept[self.fits, at, at] -= 2 * ways
        self.count = (self.count + 1) % _WAITING
        if not self.count:
            self.swept -= self.left.transpose(0, 2, 1) @ self.right
        return multipliers


def lasso_paths(grams: Floats, crosses: Floats, scales: Floats, penalties: Floats) -> Floats:
    """Each fit's coefficients at decreasing penalties: fits x penalties x coefficients.

    Ties and dependent columns can lead a path astray, so the caller must check the result.
    """
    tableaux, fits, width = _Tableaux(grams), np.arange(len(grams)), grams.shape[1]
    # start - penalty * slope is an active coefficient, and the descent of any other.
    state = np.stack([crosses, 0 * crosses, 0 * crosses], axis=1)
    starts, slopes, signs = state.transpose(1, 0, 2)
    bounds = np.where(scales > 0, scales, np.inf)
    least = _DEPENDENT * grams.diagonal(axis1=1, axis2=2)
    # Each penalty gets the last line that began above it.
    lines = np.full((len(fits), len(penalties) + 1, 3, width), np.nan)
    lines[:, 0], knot = state, np.full(len(fits), np.inf)
    with np.errstate(all="ignore"):
        for _ in range(50 + 4 * width):
            sides = np.sign(starts)
            knots = starts / (slopes + np.where(signs, 0.0, np.copysign(bounds, starts)))
            knots = np.where((sides != signs) & (knots > 0), knots, 0.0)
            at = knots.argmax(axis=1)
            knot = np.minimum(knot, knots[fits, at])
            going = knot > penalties[-1]
            if not going.any():
                break
            rows, before = tableaux.rows(at), signs[fits, at]
            pivots = rows[fits, at]
            ways = np.where(before, -1.0, pivots > least[fits, at]) * going
            if not ways.all():
                stuck = going & (ways == 0)
                bounds[stuck, at[stuck]] = np.inf
            after = np.where(ways > 0, sides[fits, at], before * (ways == 0))
            pulls = scales[fits, at]
            slopes[fits, at] += (ways > 0) * after * pulls
            multipliers = tableaux.sweep(at, rows, pivots, ways)
            state[:, :2] -= state[fits, :2, at][:, :, None] * multipliers[:, None]
            slopes[fits, at] -= (ways < 0) * before * pulls
            signs[fits, at] = after
            lines[fits, np.searchsorted(-penalties, -knot, "right")] = state
        written = np.where(np.isnan(lines[:, :-1, 2, 0]), 0, np.arange(len(penalties)))
        lines = lines[fits[:, None], np.maximum.accumulate(written, axis=1)]
        coefs = lines[:, :, 0] - penalties[:, None] * lines[:, :, 1]
        return np.where(coefs * lines[:, :, 2] > 0, coefs, 0.0)

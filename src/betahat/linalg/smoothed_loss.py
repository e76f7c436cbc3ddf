"""A fit close to the least sum of check losses, and the rows that the best fit may pass through.

The check loss is (|r| + (2 tau - 1) r) / 2. With sqrt(r^2 + e^2) in place of |r| it is smooth, and
Newton's method can follow its minimum as e shrinks. Each row's sign, r / sqrt(r^2 + e^2), is an
unknown of its own, without which the steps would overshoot (Chan, Golub and Mulet, 1999).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, lu

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.held import HeldRows, typical_size

# The first e beside a typical residual, and the last beside the gap between neighbouring ones.
_FIRST, _LAST = 0.1, 0.03
_SHRINKING, _MOST_STEPS, _MOST_HALVINGS = 3.0, 60, 20
# Signs short of 1 leave some curvature in far rows, which bounds the steps of a rare level.
_SUREST_SIGN = 0.99
_RIDGE = 1e-12
# A direction in which the rows have less than this share of the curvature is left undetermined.
_NEGLIGIBLE = 1e-7


@dataclass(frozen=True, eq=False)
class Smoothed:
    """The coefficients, each row's residual and curvature, and a root of X'X under the latter."""

    coef: Floats
    residuals: Floats
    curvatures: Floats
    upper: Floats

    def holds(self, rows: HeldRows) -> Floats:
        """How firmly each row holds the fit: its leverage, which is near 1 for a row on it."""
        inverse = cho_solve((self.upper, False), np.eye(len(self.coef)), check_finite=False)
        return self.curvatures * rows.x.quadratic(inverse)

    def independent(self, rows: HeldRows, among: Indices, holds: Floats) -> tuple[Indices, Floats]:
        """Firm rows that fix a fit, and their matrix. -1 marks a stand-in where those run out."""
        matrix = np.vstack([rows.x.take(among).transposed().T, self.upper])
        scales = np.sqrt(self.curvatures[among]) * holds[among]
        scales = np.append(scales, np.full(len(self.coef), _NEGLIGIBLE))
        places = lu(matrix * scales[:, None], p_indices=True, check_finite=False)[0]
        pivots = np.flatnonzero(places < len(self.coef))
        return np.append(among, np.full(len(self.coef), -1))[pivots], matrix[pivots]


@np.errstate(over="ignore", invalid="ignore")
def smoothed_minimum(
    rows: HeldRows, rounding: Floats, jitters: Floats, tau: float, coef: Floats, outside: Floats
) -> Smoothed | None:
    """From a start, with a trace of `jitters` to part tied rows. None if it breaks down.

    Residuals within `rounding` count as zero. `outside` is the pull of further rows.
    """
    x, weights, width = rows.x, rows.weights, len(coef)
    residuals = rows.y - x.times(coef)
    residuals[np.abs(residuals) <= rounding] = 0.0
    unit = typical_size(residuals)
    blur, last = _FIRST, _LAST * width / len(rows)
    residuals, signs = residuals / unit + last * jitters, np.zeros(len(rows))
    steady_pull = (2 * tau - 1) * x.cross(weights) + 2 * outside
    for _ in range(_MOST_STEPS):
        sizes = np.sqrt(residuals * residuals + blur * blur)
        slopes = residuals / sizes
        curvatures = (1 - signs * slopes) / sizes
        gram = x.gram(weights * curvatures)
        np.fill_diagonal(gram, gram.diagonal() * (1 + _RIDGE))
        try:
            upper = np.asarray(np.linalg.cholesky(gram).T, np.float64)
        except np.linalg.LinAlgError:
            return None
        pull = x.cross(weights * slopes) + steady_pull
        step = cho_solve((upper, False), pull, check_finite=False)
        moves, is_settled = x.times(step), pull @ step <= blur * width * weights.mean()
        for _ in range(_MOST_HALVINGS):
            moved = residuals - moves
            if np.dot(weights, np.sqrt(moved * moved + blur * blur) - sizes) <= steady_pull @ step:
                break
            step, moves = step / 2, moves / 2
        else:
            break
        coef, residuals = coef + unit * step, moved
        signs = np.clip(slopes - curvatures * moves, -_SUREST_SIGN, _SUREST_SIGN)
        if is_settled:
            # Ties take a finer blur than the gaps between distinct residuals do.
            if blur <= last and np.count_nonzero(np.abs(residuals) < 3 * blur) < 2 * width:
                break
            blur /= _SHRINKING
    is_sound = np.isfinite(upper).all() and np.isfinite(sizes).all()
    return Smoothed(coef, unit * residuals, weights * curvatures, upper) if is_sound else None

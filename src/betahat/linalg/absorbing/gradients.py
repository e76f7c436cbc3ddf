"""Conjugate gradients for several right sides of a singular but consistent system."""

from collections.abc import Callable

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.columns import sums_by

# The residual that is left, as a share of the norm of the column being projected.
TOLERANCE = 1e-13
_STEPS_BEFORE_JUDGING = 6


def summing_to_zero(sides: Floats, groups: Indices, weights: Floats) -> Floats:
    """The sides with each group's sum taken out, in proportion to the weights.

    Rounding in the sums of a very large level can exceed the tolerance. No solution explains that
    part of a side, so the steps would never end.
    """
    totals = np.bincount(groups, weights)
    shares = sums_by(groups, sides, len(totals)) / np.where(totals > 0, totals, np.inf)
    return np.asarray(sides - shares.take(groups, axis=1) * weights)


def conjugate_gradients(
    product: Callable[[Floats], Floats],
    inverse_diagonal: Floats,
    sides: Floats,
    scales: Floats,
    most_steps: int,
    may_give_up: bool,
) -> Floats | None:
    """Solve for each row of `sides`, or return None if `most_steps` are too few.

    With `may_give_up`, that is decided from the rate so far, without taking them all.
    """
    solution, residuals = np.zeros(sides.shape), sides.copy()
    directions, scratch = inverse_diagonal * residuals, np.empty(sides.shape)
    squares = np.vecdot(residuals, directions)
    targets = np.maximum(np.square(TOLERANCE * scales), 1e-300)
    to_gain = np.log(np.maximum(squares / targets, 1.0)).max()
    for step in range(most_steps):
        is_open = squares > targets
        if not is_open.any():
            return solution
        is_slow = np.log((squares / targets).max()) > to_gain * (1 - step / most_steps)
        if may_give_up and step >= _STEPS_BEFORE_JUDGING and is_slow:
            return None
        images = product(directions)
        curvatures = np.vecdot(directions, images)
        is_open &= curvatures > 0
        lengths = np.divide(squares, curvatures, out=np.zeros(len(squares)), where=is_open)
        solution += np.multiply(lengths[:, None], directions, out=scratch)
        residuals -= np.multiply(lengths[:, None], images, out=scratch)
        preconditioned = np.multiply(inverse_diagonal, residuals, out=scratch)
        previous, squares = squares, np.vecdot(residuals, preconditioned)
        kept = np.divide(squares, previous, out=np.zeros(len(squares)), where=is_open)
        directions *= kept[:, None]
        directions += preconditioned
    return None

"""Tukey's bisquare loss, and the scale that it defines.

The loss of a residual of u scales is 1 - (1 - (u/c)^2)^3, and 1 beyond c, so that no row can cost
more than any other far one. Everything here follows from the nearness max(1 - (u/c)^2, 0).
"""

import numpy as np

from betahat.linalg.arrays import Floats

S_TUNING = 1.54764
"""Normal errors then have mean loss 1/2 at their own sigma, which gives breakdown point 1/2."""
M_TUNING = 4.685061
"""The fit is then 95% as efficient as least squares at normal errors."""
_MOST_SCALE_STEPS = 200


def nearness(residuals: Floats, reach: Floats | float) -> Floats:
    """1 - (r / reach)^2, and zero beyond. Its square is the row's weight."""
    near = np.abs(residuals / reach)
    np.minimum(near, 1.0, out=near)
    near *= near
    return np.subtract(1.0, near, out=near)


def loss(near: Floats) -> Floats:
    """From 0 on the fit to 1 beyond reach."""
    return 1 - near * near * near


def loss_growth(near: Floats) -> Floats:
    """The derivative of the loss in the log of the residual's size."""
    return 6 * near * near * (1 - near)


def curvature(near: Floats) -> Floats:
    """The derivative of psi, the weighted residual. It is negative for rows on their way out."""
    return near * (5 * near - 4)


def m_scales(
    residuals: Floats,
    weights: Floats,
    target: float,
    floor: float,
    start: Floats | None = None,
    tolerance: float = 1e-10,
) -> Floats:
    """For each row of `residuals`, the scale at which the weighted losses sum to `target`.

    It is `floor` where too few residuals are larger than that, as in an exact fit.
    """
    low = np.full(len(residuals), np.log(floor))
    high = np.log(np.maximum(np.abs(residuals).max(axis=1), floor)) + np.log(weights.sum() / target)
    start = 1.5 * np.median(np.abs(residuals), axis=1) if start is None else start
    logs = np.clip(np.log(np.maximum(start, floor)), low, high)
    # Newton's method on the log of the scale, which bisects whenever it would leave its bracket.
    for _ in range(_MOST_SCALE_STEPS):
        near = nearness(residuals, S_TUNING * np.exp(logs)[:, None])
        excess = loss(near) @ weights - target
        is_small = excess > 1e-13 * target
        low, high = np.where(is_small, logs, low), np.where(is_small, high, logs)
        growth = loss_growth(near) @ weights
        ahead = logs + excess / np.maximum(growth, 1e-300 * target + 1e-12 * np.abs(excess))
        trusted = (ahead >= low - tolerance) & (ahead <= high + tolerance) & (growth > 1e-9)
        ahead = np.where(trusted, ahead, (low + high) / 2)
        logs, change = ahead, np.abs(ahead - logs).max()
        if change < tolerance:
            break
    return np.asarray(np.maximum(np.exp(logs), floor))

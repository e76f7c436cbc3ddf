"""Newton's method with step halving, for one likelihood or for many at once.

Every array may have a leading axis of independent problems, as the resamples of a bootstrap are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats

MAX_STEPS = 300
# The last step may move the linear predictor of a typical row by this much. Newton's method then
# leaves an error of about its square in the estimates, and of its size in the standard errors.
_TOLERANCE = 2e-8
_LONGEST_STEP = 10.0
_MOST_HALVINGS = 60


@dataclass(frozen=True, eq=False)
class Point:
    """The likelihood at some coefficients. `objective` is the deviance, with any penalty."""

    coef: Floats
    deviance: Any
    objective: Any
    score: Floats
    information: Floats
    curvature: Floats
    """The matrix that steps are taken with."""

    def step(self, free: Floats | None = None) -> Floats:
        """Newton's step from here, within the directions that are `free`."""
        return newton_step(self.score, self.curvature, free)


@dataclass(frozen=True, eq=False, slots=True)
class Maximum:
    """The last point, the tiny step that remains, and whether each problem converged."""

    point: Point
    step: Floats
    converged: Any
    shrinkage: Any = 0.0
    """The length of that step, as a share of the one before."""


Evaluate = Callable[[Floats], Point]
Length = Callable[[Floats], Any]
"""Measures a step by how far it moves the linear predictor, which is free of units."""
Watch = Callable[[int, Point, Floats], None]
"""Sees the number, the point and the direction of each step, and may raise."""


def newton_step(score: Floats, curvature: Floats, free: Floats | None = None) -> Floats:
    """The step to the peak of the local quadratic. `free` has a row for each free direction."""
    if free is not None:
        score, curvature = score @ free.T, free @ curvature @ free.T
    scales = np.sqrt(np.maximum(curvature.diagonal(axis1=-2, axis2=-1), 1e-300))
    # A trace of damping keeps the step defined where fitted means round to their limits.
    scaled = curvature / scales[..., None] / scales[..., None, :] + 1e-14 * np.eye(score.shape[-1])
    step: Floats = np.linalg.solve(scaled, (score / scales)[..., None])[..., 0] / scales
    return step if free is None else step @ free


def predictor_length(spread: Floats) -> Length:
    """The root mean square of x'b, where `spread` is the mean of xx' over rows."""
    return lambda vectors: np.sqrt(np.abs(np.vecdot(vectors @ spread, vectors)))


def _halved_until_better(evaluate: Evaluate, point: Point, step: Floats) -> Point:
    allowed = point.objective + 1e-12 * (1 + np.abs(point.objective))
    for _ in range(_MOST_HALVINGS):
        trial = evaluate(point.coef + step)
        better = np.less_equal(trial.objective, allowed)
        if better.all():
            break
        step = np.where(better[..., None], step, step / 2)
    return trial


def maximise(
    evaluate: Evaluate,
    point: Point,
    length: Length,
    free: Floats | None = None,
    watch: Watch | None = None,
    tolerance: float = _TOLERANCE,
    most_steps: int = MAX_STEPS,
) -> Maximum:
    """Climb from `point`, within the directions that are `free`."""
    before = np.inf
    for number in range(most_steps + 1):
        step = point.step(free)
        size, reach = length(step), length(point.coef)
        gain = np.vecdot(step, point.score)
        # An outlier's predictor can be too large to settle to the tolerance, except relatively.
        converged = ((size <= tolerance) & (gain <= 1e-6 + 1e-15 * np.abs(point.objective))) | (
            (size <= tolerance * reach) & (gain <= 1e-13)
        )
        # A step that is not finite leads nowhere, and proves nothing to the watcher.
        if (converged | ~np.isfinite(size)).all() or number == most_steps:
            break
        if watch is not None:
            watch(number, point, step)
        longest = np.maximum(_LONGEST_STEP, reach)
        shares = np.where(converged, 0.0, longest / np.maximum(size, longest))
        point = _halved_until_better(evaluate, point, step * shares[..., None])
        before = np.maximum(size, tolerance)
    return Maximum(point, step, converged, size / before)

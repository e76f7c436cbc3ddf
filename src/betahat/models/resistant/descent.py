"""From a start to the nearest minimum of the bisquare loss, with one pass for each step.

Reweighted least squares never raises the loss, and so finds the same minimum as R's `lmrob`, but
gains only a constant share each time. Newton's steps take over for as long as they gain more.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betahat.errors import FitError
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block
from betahat.linalg.elimination import eliminate
from betahat.linalg.held import HeldRows
from betahat.linalg.least_squares.triangular import times_upper, upper_times
from betahat.models.resistant.bisquare import loss, loss_growth, nearness
from betahat.models.resistant.starts import ridged

Reduce = Callable[[Callable[[HeldRows], Any]], Any]
"""Sums a kernel over rows whose errors have equal spread."""

_MOST_STEPS = 500
# Steps are measured as the root mean square change in the fitted values, in scales.
_NEWTON_FROM, _LONGEST_NEWTON_STEP = 0.05, 0.25
_FLATTEST, _LEAST_PIVOT = 0.02, 1e-14
_STEPS_AFTER_OVERSHOOT = 5


def weighted_grams(x: Block, weights: Floats, near: Floats) -> tuple[Floats, Floats]:
    """X'WX under the rows' weights, and under the derivative of psi, which has either sign."""
    squared = x.gram(weights * near * near)
    return squared, 5 * squared - 4 * x.gram(weights * near)


def _inverse_root(gram: Floats) -> Floats:
    """The upper-triangular W for which WW' is the inverse."""
    gram = ridged(gram)
    floors = _LEAST_PIVOT * gram.diagonal()
    weights, pivots = eliminate(gram, floors)
    return np.asarray(weights / np.sqrt(np.maximum(pivots, floors)))


def _newton_root(root: Floats, curvature: Floats) -> Floats:
    """The same for the curvature, with the Gram matrix in its place where it curves down."""
    ratios, turn = np.linalg.eigh(times_upper(times_upper(curvature, root).T, root))
    ratios = np.where(ratios > 0, np.maximum(ratios, _FLATTEST), 1.0)
    return np.asarray(upper_times(root, turn) / np.sqrt(ratios))


def inverses(gram: Floats, curvature: Floats) -> tuple[Floats, Floats]:
    """The inverses of `weighted_grams`. The first stands in where the second curves down."""
    newton_root = _newton_root(root := _inverse_root(gram), curvature)
    return root @ root.T, newton_root @ newton_root.T


def _sums(coef: Floats, reach: float, rows: HeldRows) -> tuple[Any, ...]:
    residuals = rows.y - rows.x.times(coef)
    near, weights = nearness(residuals, reach), rows.weights
    pulled = weights * near * residuals
    # The score, and how it changes with the log of the scale.
    scores = rows.x.cross(np.array([pulled * near, 4 * pulled * (1 - near)]))
    totals = np.array([np.dot(each, weights) for each in (loss(near), loss_growth(near), near)])
    return totals, scores, *weighted_grams(rows.x, weights, near)


@dataclass(frozen=True, eq=False)
class Scaled:
    """Coefficients, with the scale of their residuals."""

    coef: Floats
    scale: float


def _length(step: Floats, spread: Floats, stretch: float) -> float:
    return math.hypot(math.sqrt(abs(step @ spread @ step)), stretch)


def descend(
    reduce: Reduce,
    start: Scaled,
    tuning: float,
    floor: float,
    tolerance: float,
    target: float | None = None,
    stalled: float = 0.0,
) -> Scaled:
    """The M-estimate at the start's scale; or the S-estimate, whose losses sum to `target`.

    It stops after a step of Newton's under `tolerance`, which leaves an error near its square.
    It also stops if Newton's method fails once steps are under `stalled`.
    """
    at, fallback, last_length, waiting = start, None, math.inf, 0
    for _ in range(_MOST_STEPS):
        totals, (score, drift), gram, curvature = reduce(partial(_sums, at.coef, tuning * at.scale))
        stretch = 0.0
        if target is not None:
            stretch = (totals[0] - target) / max(totals[1], abs(totals[0] - target) / 2, 1e-300)
        scale = max(at.scale * math.exp(stretch), floor)
        stretch = math.log(scale / at.scale)
        root, spread = _inverse_root(gram), gram / max(totals[2], 1e-300)
        cautious, close = root @ (score @ root), max(tolerance, 0.01 * floor / scale)
        length, bold, bold_length = _length(cautious / scale, spread, stretch), cautious, math.inf
        # Newton's step takes far more algebra, so it is found only where it could be used.
        if length < max(_NEWTON_FROM if waiting <= 0 else 0.0, 2 * close):
            newton_root = _newton_root(root, curvature)
            bold = newton_root @ ((score + stretch * drift) @ newton_root)
            bold_length = _length(bold / scale, spread, stretch)
        if bold_length < close:
            return Scaled(at.coef + bold, scale)
        if fallback is not None and length > last_length:
            if length < stalled:
                return Scaled(at.coef, scale)
            at, fallback, waiting = fallback, None, _STEPS_AFTER_OVERSHOOT
        elif length < _NEWTON_FROM and bold_length < _LONGEST_NEWTON_STEP and waiting <= 0:
            at, fallback = Scaled(at.coef + bold, scale), Scaled(at.coef + cautious, scale)
        else:
            at, fallback, waiting = Scaled(at.coef + cautious, scale), None, waiting - 1
        last_length = length
    raise FitError(
        f"The robust fit did not converge in {_MOST_STEPS} steps: no clear majority of the rows "
        "follows one equation, or too few rows determine some term. Merge rare levels, use fewer "
        "terms or another seed=, or fit the median with quantile()."
    )

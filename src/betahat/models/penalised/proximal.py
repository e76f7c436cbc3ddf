"""Penalty paths by proximal Newton steps, for losses or sizes that moments cannot hold.

The full fit and every fold's fit advance together, so that each look at the data serves them
all. Coefficient 0 is the intercept, which stays at zero in a model without one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from betahat.errors import FitError
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.paths.active_set import Curvatures, Spread, minimise_each, violations
from betahat.linalg.paths.quadratic import penalty_weights
from betahat.models.penalised.penalties import NullFit

_TOLERANCE = 1e-9
_MAX_STEPS = 200
_SATURATED = 0.999


@dataclass(frozen=True, eq=False, slots=True)
class Local:
    """Some fits' quadratic approximations, with the intercept profiled out."""

    weights: Floats
    means: Floats
    curvatures: Curvatures
    spread: Spread = map


@dataclass(frozen=True, eq=False, slots=True)
class Assessment:
    """For each fit: mean half-deviance and descent on its own rows, and deviance on the others."""

    losses: Floats
    descents: Floats
    held_out: Floats


@dataclass(frozen=True, eq=False, slots=True)
class Goal:
    """A penalty, its weights on each fit's slopes, and how near to optimal the fits must come."""

    penalty: float
    l1: Floats
    l2: Floats
    tolerance: float

    def distances(self, fits: Indices, coefs: Floats, descents: Floats) -> Floats:
        """Each fit's worst violation of the optimality conditions."""
        gaps = violations(coefs[:, 1:], descents[:, 1:], self.l1[fits], self.l2[fits])
        return np.asarray(np.maximum(gaps.max(axis=1), np.abs(descents[:, 0])))


class Loss(Protocol):
    """The data, as the solver sees it."""

    @property
    def null(self) -> NullFit:
        """Where to start."""

    def assess(self, fits: Indices, coefs: Floats) -> Assessment:
        """Evaluate some of the fits at these coefficients."""

    def approximate(self, fits: Indices, coefs: Floats, chosen: Indices, stalled: Mask) -> Local:
        """A quadratic for each fit on its `chosen` columns. Only `stalled` fits need a new one."""


def working_set(slopes: Floats, gaps: Floats, is_sparse: bool) -> Indices:
    """For each fit, the non-zero coefficients and the others that are furthest from optimal."""
    held = slopes != 0
    most = int(np.count_nonzero(held, axis=1).max())
    size = most + max(most // 4, min(int(np.count_nonzero(gaps > 0, axis=1).max()), most)) + 30
    if size >= slopes.shape[1] or not is_sparse:
        return np.arange(slopes.shape[1])[None].repeat(len(slopes), axis=0)
    return np.sort(np.argpartition(np.where(held, np.inf, gaps), -size)[:, -size:])


def step_of(
    near: Local,
    chosen: Indices,
    coefs: Floats,
    descents: Floats,
    l1: Floats,
    l2: Floats,
    tolerance: float,
) -> Floats:
    """Move the `chosen` coefficients to the optimum of each approximation, in place."""
    at = np.arange(len(coefs))[:, None], 1 + chosen
    slopes, centred = coefs[at], descents[at] - near.means * descents[:, :1]
    coefs[at] = minimise_each(near.curvatures, slopes, centred, l1, l2, tolerance, near.spread)
    coefs[:, 0] += descents[:, 0] / near.weights - np.vecdot(near.means, coefs[at] - slopes)
    return coefs


def _objectives(losses: Floats, coefs: Floats, chosen: Indices, l1: Floats, l2: Floats) -> Floats:
    slopes = np.abs(coefs[np.arange(len(coefs))[:, None], 1 + chosen])
    result: Floats = losses + (slopes * (np.where(slopes > 0, l1, 0) + l2 * slopes / 2)).sum(axis=1)
    return result


def optimise(loss: Loss, coefs: Floats, state: Assessment, goal: Goal) -> None:
    """Improve `coefs` and their `state` in place until every fit is optimal."""
    previous, l1, l2, tolerance = np.full(len(coefs), np.inf), goal.l1, goal.l2, goal.tolerance
    for _ in range(_MAX_STEPS):
        gaps = violations(coefs[:, 1:], state.descents[:, 1:], l1, l2)
        worst = np.maximum(gaps.max(axis=1), np.abs(state.descents[:, 0]))
        fits = np.flatnonzero(worst > tolerance)
        if not len(fits):
            return
        chosen = working_set(coefs[fits, 1:], gaps[fits], bool(l1.min()))
        near = loss.approximate(fits, coefs[fits], chosen, worst[fits] > 0.03 * previous[fits])
        previous, own = worst, (l1[fits[:, None], chosen], l2[fits[:, None], chosen])
        before = _objectives(state.losses[fits], coefs[fits], chosen, *own)
        trials = step_of(near, chosen, coefs[fits], state.descents[fits], *own, tolerance / 10)
        for _ in range(40):
            found = loss.assess(fits, trials)
            better = _objectives(found.losses, trials, chosen, *own) <= before * (1 + 1e-12)
            done = fits[better]
            coefs[done], state.losses[done] = trials[better], found.losses[better]
            state.descents[done] = found.descents[better]
            state.held_out[done] = found.held_out[better]
            if better.all():
                break
            fits, chosen, before = fits[~better], chosen[~better], before[~better]
            own = own[0][~better], own[1][~better]
            trials = (trials[~better] + coefs[fits]) / 2
    raise FitError("The penalised fit did not converge. Raise the penalty.")


def follow_path(
    loss: Loss,
    scales: Floats,
    l1_ratio: float,
    penalties_for: Callable[[Floats], Floats],
    may_stop: bool,
    advance: Callable[[Floats, Assessment, Goal], None] | None = None,
) -> tuple[Floats, Floats, Floats, Floats]:
    """The penalties; the first fit's coefficients and losses; and each fit's held-out deviance.

    `scales` has a row for each fit. `penalties_for` gets the descent of the null model, whose
    loss comes first among the losses. With `may_stop`, the path ends once the fit is saturated.
    `advance` solves at each penalty, in place of `optimise`.
    """
    fits = np.arange(len(scales))
    coefs = np.zeros((len(scales), scales.shape[1] + 1))
    coefs[:, 0] = loss.null.intercept
    state = loss.assess(fits, coefs)
    tolerance = _TOLERANCE * max(np.sqrt(state.losses[0] * loss.null.weight), 1e-300)
    optimise(loss, coefs, state, Goal(np.inf, np.full(scales.shape, np.inf), 0 * scales, tolerance))
    advance = advance or partial(optimise, loss)
    penalties = penalties_for(state.descents[0, 1:])
    path, losses, held_out = [], [float(state.losses[0])], []
    for penalty in penalties:
        advance(coefs, state, Goal(penalty, *penalty_weights(scales, penalty, l1_ratio), tolerance))
        path.append(coefs[0].copy())
        losses.append(float(state.losses[0]))
        held_out.append(state.held_out.copy())
        if may_stop and losses[-1] < (1 - _SATURATED) * losses[0]:
            break
    return penalties[: len(path)], np.array(path), np.array(losses), np.array(held_out).T

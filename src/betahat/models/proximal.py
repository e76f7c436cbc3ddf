"""Penalty paths by proximal Newton steps, for losses or sizes that moments cannot hold.

The full fit and every fold's fit advance together, so that each look at the data serves them
all. Coefficient 0 is the intercept, which stays at zero in a model without one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from betahat.errors import FitError
from betahat.linalg.active_set import Curvature, minimise, violations
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.paths import penalty_weights

_TOLERANCE = 1e-9
_MAX_STEPS = 200
_SATURATED = 0.999


@dataclass(frozen=True, slots=True)
class Local:
    """One fit's quadratic approximation, with the intercept profiled out."""

    weight: float
    means: Floats
    curvature: Curvature


@dataclass(frozen=True, slots=True)
class Assessment:
    """For each fit: mean half-deviance and descent on its own rows, and deviance on the others."""

    losses: Floats
    descents: Floats
    held_out: Floats


class Oracle(Protocol):
    """The data, as the solver sees it."""

    def assess(self, fits: Indices, coefs: Floats) -> Assessment:
        """Evaluate some of the fits at these coefficients."""

    def approximate(
        self, fits: Indices, coefs: Floats, slow: Indices
    ) -> Callable[[int, Indices], Local]:
        """A maker of each fit's approximation on some columns. The `slow` need a fresh one."""


def _step(
    local: Callable[[Indices], Local],
    coef: Floats,
    descent: Floats,
    weights: tuple[Floats, Floats],
    gaps: Floats,
    tolerance: float,
) -> Floats:
    """Solve the approximation on the non-zero coefficients and the keenest of the others."""
    slopes, (l1, l2) = coef[1:], weights
    keenness = np.where(slopes != 0, np.inf, gaps)
    size = min(len(slopes), 2 * int(np.count_nonzero(slopes)) + 30) if l1.min() else len(slopes)
    chosen = np.sort(np.argpartition(keenness, -size)[-size:])
    near = local(chosen)
    centred = descent[1:][chosen] - near.means * descent[0]
    found, _ = minimise(near.curvature, slopes[chosen], centred, l1[chosen], l2[chosen], tolerance)
    moved = coef.copy()
    moved[1 + chosen] = found
    moved[0] += descent[0] / near.weight - near.means @ (found - slopes[chosen])
    return moved


def _objectives(losses: Floats, coefs: Floats, l1: Floats, l2: Floats) -> Floats:
    slopes = np.abs(coefs[:, 1:])
    result: Floats = losses + (slopes * (np.where(slopes > 0, l1, 0) + l2 * slopes / 2)).sum(axis=1)
    return result


def _solve(
    oracle: Oracle, coefs: Floats, state: Assessment, l1: Floats, l2: Floats, tolerance: float
) -> None:
    """Improve `coefs` and their `state` in place until every fit is optimal."""
    previous = np.full(len(coefs), np.inf)
    for _ in range(_MAX_STEPS):
        gaps = violations(coefs[:, 1:], state.descents[:, 1:], l1, l2)
        worst = np.maximum(gaps.max(axis=1), np.abs(state.descents[:, 0]))
        fits = np.flatnonzero(worst > tolerance)
        if not len(fits):
            return
        local = oracle.approximate(fits, coefs, fits[worst[fits] > 0.03 * previous[fits]])
        previous = worst
        trials = np.array(
            [
                _step(
                    lambda columns, fit=fit, local=local: local(fit, columns),  # type: ignore[misc]
                    coefs[fit],
                    state.descents[fit],
                    (l1[fit], l2[fit]),
                    gaps[fit],
                    tolerance / 10,
                )
                for fit in fits
            ]
        )
        for _ in range(40):
            before = _objectives(state.losses[fits], coefs[fits], l1[fits], l2[fits])
            found = oracle.assess(fits, trials)
            better = _objectives(found.losses, trials, l1[fits], l2[fits]) <= before * (1 + 1e-12)
            done = fits[better]
            coefs[done], state.losses[done] = trials[better], found.losses[better]
            state.descents[done], state.held_out[done] = (
                found.descents[better],
                found.held_out[better],
            )
            if better.all():
                break
            fits = fits[~better]
            trials = (trials[~better] + coefs[fits]) / 2
    raise FitError("The penalised fit did not converge. Raise the penalty.")


def follow_path(
    oracle: Oracle,
    scales: Floats,
    l1_ratio: float,
    penalties_for: Callable[[Floats], Floats],
    may_stop: bool,
) -> tuple[Floats, Floats, Floats, Floats]:
    """The penalties; the first fit's coefficients and losses; and every fit's held-out deviance.

    `scales` has a row for each fit. `penalties_for` gets the descent of the null model, whose
    loss comes first among the losses. With `may_stop`, the path ends once the fit is saturated.
    """
    fits = np.arange(len(scales))
    coefs = np.zeros((len(scales), scales.shape[1] + 1))
    state = oracle.assess(fits, coefs)
    tolerance = _TOLERANCE * max(np.sqrt(state.losses[0]), 1e-300)
    _solve(oracle, coefs, state, np.full(scales.shape, np.inf), np.zeros(scales.shape), tolerance)
    penalties = penalties_for(state.descents[0, 1:])
    path, losses, held_out = [], [float(state.losses[0])], []
    for penalty in penalties:
        _solve(oracle, coefs, state, *penalty_weights(scales, penalty, l1_ratio), tolerance)
        path.append(coefs[0].copy())
        losses.append(float(state.losses[0]))
        held_out.append(state.held_out.copy())
        if may_stop and losses[-1] < (1 - _SATURATED) * losses[0]:
            break
    return penalties[: len(path)], np.array(path), np.array(losses), np.array(held_out).T

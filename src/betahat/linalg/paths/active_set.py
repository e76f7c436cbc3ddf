"""Minimise a quadratic with L1 and L2 penalties exactly, by an active-set method.

With the signs of the non-zero coefficients fixed, the optimum solves a linear system. A step
towards it stops where a coefficient reaches zero, so the objective only ever falls, and
correlated columns cost no more than independent ones.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from betahat.errors import FitError
from betahat.linalg.arrays import Floats, Indices

# Makes a singular system solvable; the next step removes the error that it leaves.
_DAMPING = 1e-12
_WIDEST_TOGETHER = 64


@dataclass(frozen=True, eq=False, slots=True)
class GramCurvature:
    """The quadratic's matrix H, written out."""

    matrix: Floats

    def times(self, values: Floats) -> Floats:
        """H v."""
        product: Floats = np.dot(values, self.matrix)
        return product

    def solve(self, columns: Indices, ridge: Floats, right: Floats) -> Floats:
        """Solve (H + diag(ridge)) x = right on some columns."""
        block = self.matrix.take(columns, 0).take(columns, 1)
        diagonal = block.reshape(-1)[:: len(columns) + 1]
        diagonal += ridge + _DAMPING * diagonal
        return np.asarray(np.linalg.solve(block, right))


@dataclass(frozen=True, eq=False, slots=True)
class DataCurvature:
    """H = A A', where A has a row for each coefficient and is never squared if it is tall."""

    rows: Floats

    def times(self, values: Floats) -> Floats:
        """H v."""
        product: Floats = np.dot(self.rows, np.dot(values, self.rows))
        return product

    def solve(self, columns: Indices, ridge: Floats, right: Floats) -> Floats:
        """Solve (H + diag(ridge)) x = right on some columns, by Woodbury's identity if many."""
        rows = self.rows[columns]
        if len(rows) <= rows.shape[1] or not ridge.all():
            return GramCurvature(rows @ rows.T).solve(np.arange(len(rows)), ridge, right)
        roots = np.sqrt(ridge)
        scaled, size = rows / roots[:, None], rows.shape[1]
        inner = GramCurvature(scaled.T @ scaled)
        dual = inner.solve(np.arange(size), np.ones(size), (right / roots) @ scaled)
        solution: Floats = (right / roots - scaled @ dual) / roots
        return solution


Curvature = GramCurvature | DataCurvature
Curvatures = Floats | Callable[[int], Curvature]
"""Several fits' matrices: stacked, or made one at a time."""
Spread = Callable[[Callable[[int], Floats], list[int]], Iterable[Floats]]
"""Like `map`, perhaps over threads."""


def violations(coef: Floats, descent: Floats, l1: Floats, l2: Floats) -> Floats:
    """How far each coefficient is from the optimality conditions. `descent` is -gradient."""
    pull = descent - l2 * coef
    return np.where(coef != 0, np.abs(pull - np.copysign(l1, coef)), np.abs(pull) - l1)


def minimise(
    curvature: Curvature, start: Floats, descent: Floats, l1: Floats, l2: Floats, tolerance: float
) -> Floats:
    """The optimum, from a start and its `descent`. Infinite `l1` holds a zero fixed."""
    coef = start
    for _ in range(100 + 20 * len(coef)):
        gaps = violations(coef, descent, l1, l2)
        if gaps.max(initial=0.0) <= tolerance:
            return coef
        held = coef != 0
        entering = np.flatnonzero((gaps > tolerance) & ~held)
        most = 10 + np.count_nonzero(held) // 4
        if len(entering) > most and l1[entering].any():
            entering = entering[np.argpartition(gaps[entering], -most)[-most:]]
        held[entering] = True
        active = held.nonzero()[0]
        signs = np.sign(np.where(coef != 0, coef, descent))
        while len(active):
            current, own_signs, ridge = coef[active], signs[active], l2[active]
            right = descent[active] - ridge * current - l1[active] * own_signs
            target = current + curvature.solve(active, ridge, right)
            crossing = (target * own_signs < 0) & (l1[active] > 0)
            blocked = crossing.any()
            if blocked:
                shares = np.full(len(active), np.inf)
                shares[crossing] = current[crossing] / (current - target)[crossing]
                leaving = shares == shares.min()
                target = np.where(leaving, 0.0, current + shares.min() * (target - current))
            moved = coef.copy()
            moved[active] = target
            coef, descent = moved, descent - curvature.times(moved - coef)
            if not blocked:
                break
            active = active[~leaving]
    raise FitError("The penalised fit did not converge. Raise the penalty.")


def _step_together(
    grams: Floats, starts: Floats, descents: Floats, l1: Floats, l2: Floats
) -> tuple[Floats, Floats]:
    """Every fit's optimum if all that want to enter do, and no sign changes; else its start."""
    held = (starts != 0) | (np.abs(descents) > l1)
    signs = np.sign(np.where(starts, starts, descents))
    right = np.where(held, descents - l2 * starts - np.copysign(l1, signs), 0.0)
    systems = grams * (held[:, None] & held[:, :, None])
    diagonals = np.einsum("ijj->ij", systems)
    diagonals += l2 + _DAMPING * diagonals + ~held
    steps = np.linalg.solve(systems, right[..., None])[..., 0]
    steps *= (((starts + steps) * signs >= 0) | (l1 == 0)).all(axis=1, keepdims=True)
    return starts + steps, descents - (grams @ steps[..., None])[..., 0]


def minimise_each(
    curvatures: Curvatures,
    starts: Floats,
    descents: Floats,
    l1: Floats,
    l2: Floats,
    tolerance: float,
    spread: Spread = map,
) -> Floats:
    """`minimise` for each row. A stack of small matrices is mostly solved in one step for all."""
    if isinstance(curvatures, np.ndarray) and starts.shape[1] <= _WIDEST_TOGETHER:
        coefs, descents = _step_together(curvatures, starts, descents, l1, l2)
    else:
        coefs = starts.copy()

    def finish(fit: int) -> Floats:
        curvature = curvatures(fit) if callable(curvatures) else GramCurvature(curvatures[fit])
        return minimise(curvature, coefs[fit], descents[fit], l1[fit], l2[fit], tolerance)

    worst = violations(coefs, descents, l1, l2).max(axis=1)
    if unsolved := (worst > tolerance).nonzero()[0].tolist():
        coefs[unsolved] = list(spread(finish, unsolved))
    return coefs

"""Minimise a quadratic with L1 and L2 penalties exactly, by an active-set method.

With the signs of the non-zero coefficients fixed, the optimum solves a linear system. A step
towards it stops where a coefficient reaches zero, so the objective only ever falls, and
correlated columns cost no more than independent ones.
"""

from dataclasses import dataclass

import numpy as np

from betahat.errors import FitError
from betahat.linalg.arrays import Floats, Indices

# Makes a singular system solvable; the next step removes the error that it leaves.
_DAMPING = 1e-12


@dataclass(frozen=True, slots=True)
class GramCurvature:
    """The quadratic's matrix H, written out."""

    matrix: Floats

    def within(self, columns: Indices) -> "GramCurvature":
        """For only some coefficients."""
        return GramCurvature(self.matrix.take(columns, 0).take(columns, 1))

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


@dataclass(frozen=True, slots=True)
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


def violations(coef: Floats, descent: Floats, l1: Floats, l2: Floats) -> Floats:
    """How far each coefficient is from the optimality conditions. `descent` is -gradient."""
    pull = descent - l2 * coef
    return np.where(coef != 0, np.abs(pull - np.copysign(l1, coef)), np.abs(pull) - l1)


def minimise(
    curvature: Curvature, start: Floats, descent: Floats, l1: Floats, l2: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """The optimum and its `descent`, from those of a start. Infinite `l1` holds a zero fixed."""
    coef = start
    for _ in range(100 + 20 * len(coef)):
        gaps = violations(coef, descent, l1, l2)
        if gaps.max(initial=0.0) <= tolerance:
            return coef, descent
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

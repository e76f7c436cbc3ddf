"""The exact minimum of a sum of check losses, by the simplex method with long steps.

The sum of w r (tau - [r < 0]) over residuals r = y - Xb is convex and piecewise linear in b, so it
is least at a vertex: a fit through as many rows as there are columns, its basis. Each step frees
one row of the basis, and follows that edge past as many other rows as still lowers the sum
(Barrodale and Roberts, 1973).

Ties put further rows on the fit, where the method could go in circles. So each response has an
infinitely small jitter added, which decides the side of a tied row and changes no coefficient.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from betahat.errors import FitError
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.held import HeldRows, uniforms

# The jitter's size beside the response's: below any residual that float64 can tell from zero.
JITTER = 1e-100
# A residual under this share of the response's size is rounding error.
_TIE = 1e-12
_LOOSEST_TIE = 1e-7
# A slope under this share of the sizes that were summed in it is rounding error.
_LEVEL = 1e-13
# Lowering tau by so little picks the lowest of equally good fits, whatever the start.
_LEAN = 4e-11
_STEPS_BETWEEN_INVERSIONS = 50
_STEPS_FOR_EACH_COLUMN = 300
# From this many columns and entries, a smoothed loss brings the fit close first.
_WIDE, _LARGE = 16, 100_000
_FEWEST_NEAR, _NEAR_FOR_EACH_COLUMN = 1_000, 10


def _jitters(index: Indices) -> Floats:
    return uniforms(index, 1) - 0.5


@dataclass(frozen=True, eq=False)
class Plane:
    """Coefficients for the response and for its jitter."""

    coef: Floats
    jitter_coef: Floats
    size: float
    """A typical magnitude of the response."""
    tie: float = _TIE
    is_unique: bool = True
    """False if an edge from this vertex is level, so that other fits may be as good."""

    @staticmethod
    def at(coef: Floats, size: float) -> "Plane":
        """A place to start from."""
        return Plane(coef, np.zeros(len(coef)), size)

    def rounding(self, y: Floats) -> Floats:
        """For each row, the largest residual that counts as zero."""
        return self.tie * (np.abs(y) + self.size)

    def residuals(self, rows: HeldRows, rounding: Floats | None = None) -> Floats:
        """Each row's residual or, where that is zero, its jitter's."""
        residuals = rows.y - rows.x.times(self.coef)
        rounding = self.rounding(rows.y) if rounding is None else rounding
        tied = np.flatnonzero(np.abs(residuals) <= rounding)
        jitters = _jitters(rows.index[tied]) - rows.x.take(tied).times(self.jitter_coef)
        residuals[tied] = jitters * (JITTER * self.size)
        return residuals

    def are_tied(self, residuals: Floats) -> Mask:
        """Which of `residuals` belong to rows on the fit."""
        return np.abs(residuals) < math.sqrt(JITTER) * self.size


def pulls(residuals: Floats, weights: Floats, tau: float) -> Floats:
    """How fast each row's loss falls as its fitted value rises."""
    return (tau - _LEAN * tau * (1 - tau) - (residuals < 0)) * weights


def _stopping_row(residuals: Floats, moves: Floats, weights: Floats, descent: float) -> int | None:
    """The row at which the loss stops falling. Each row that the fit passes adds to its slope."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        nearness = moves / residuals
    count = 256
    while True:
        if 4 * count < len(moves):
            near = np.argpartition(nearness, -count)[-count:]
            is_all = bool(nearness[near[0]] <= 0)
            near = near[nearness[near] > 0]
        else:
            near, is_all = np.flatnonzero(nearness > 0), True
        near = near[np.argsort(-nearness[near])]
        place = int((weights[near] * np.abs(moves[near])).cumsum().searchsorted(descent))
        if place < len(near):
            return int(near[place])
        if is_all:
            return None
        count *= 8


class _Basis:
    """The rows that the fit passes through. At first it has stand-ins, which hold it in place."""

    def __init__(self, start: Plane, root: Floats) -> None:
        self.members = np.full(len(root), -1)
        self.matrix = np.linalg.inv(root)
        self.targets = np.array([start.coef, start.jitter_coef]) @ self.matrix.T
        # Along edge j the fit rises by 1 at member j, and stays put at the others.
        self.edges = root.T.copy()
        # The edges in coordinates where length is the norm of the change in all fitted values.
        self._whiten, self._whitened = self.matrix.T.copy(), np.eye(len(root))

    def move_to(self, rows: HeldRows, members: Indices, matrix: Floats, coef: Floats) -> None:
        """Take other members, with any stand-ins on the fit that has these coefficients."""
        self.members, self.matrix, is_real = members, matrix, members >= 0
        self.targets[0] = np.where(is_real, rows.y[members], matrix @ coef)
        self.targets[1] = np.where(is_real, _jitters(rows.index[members]), 0.0)
        self.invert_afresh()

    def lengths(self) -> Floats:
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", self._whitened, self._whitened)))

    def coefficients(self) -> Floats:
        both = self.targets @ self.edges
        return np.asarray(both + (self.targets - both @ self.matrix.T) @ self.edges)

    def exchange(self, place: int, rows: HeldRows, row: int) -> None:
        one = slice(row, row + 1)
        self.members[place], self.matrix[place] = row, rows.x.take(one).transposed()[:, 0]
        self.targets[:, place] = rows.y[row], _jitters(rows.index[one])[0]
        rises = self.edges @ self.matrix[place]
        for edges in (self.edges, self._whitened):
            own = edges[place] / rises[place]
            edges -= rises[:, None] * own
            edges[place] = own

    def invert_afresh(self) -> None:
        self.edges = np.linalg.inv(self.matrix).T.copy()
        self._whitened = self.edges @ self._whiten


def lowest_vertex(
    rows: HeldRows, tau: float, start: Plane, root: Floats, outside: Floats | None = None
) -> Plane | None:
    """The fit of least loss, or None if the rows do not determine one.

    `root` times its transpose is roughly the inverse of X'WX. `outside` is X' times the `pulls` of
    further rows, which are taken to stay on their sides.
    """
    basis, total = _Basis(start, root), float(rows.weights.sum()) ** 0.5
    outside = np.zeros(len(root)) if outside is None else outside
    if len(root) >= _WIDE and len(rows) * len(root) >= _LARGE:
        _approach(basis, rows, tau, start, outside, total)
    return _walk(basis, rows, tau, start, outside, total)


def _approach(
    basis: _Basis, rows: HeldRows, tau: float, start: Plane, outside: Floats, total: float
) -> None:
    """Move the basis to the best one or near it, without a pass over all rows for each column."""
    from betahat.linalg.smoothed_loss import smoothed_minimum

    rounding, jitters = start.rounding(rows.y), _jitters(rows.index)
    if (smooth := smoothed_minimum(rows, rounding, jitters, tau, start.coef, outside)) is None:
        return
    holds, width = smooth.holds(rows), len(start.coef)
    count = min(_FEWEST_NEAR + _NEAR_FOR_EACH_COLUMN * width, len(rows))
    near = np.argpartition(holds, -count)[-count:]
    near = near[np.argsort(-holds[near])]
    basis.move_to(rows, *smooth.independent(rows, near[: 2 * width], holds), smooth.coef)
    forces = pulls(smooth.residuals, rows.weights, tau)
    forces[near] = 0.0
    places = np.empty(len(rows), np.intp)
    places[near] = np.arange(count)
    basis.members = np.where(basis.members < 0, -1, places[basis.members])
    with suppress(FitError):
        _walk(basis, rows.take(near), tau, start, outside + rows.x.cross(forces), total)
    basis.members = np.where(basis.members < 0, -1, near[basis.members])


def _walk(
    basis: _Basis, rows: HeldRows, tau: float, plane: Plane, outside: Floats, total: float
) -> Plane | None:
    """Step from edge to edge until the loss stops falling. `total` is the root of all weight."""
    width, rounding, visited = len(outside), plane.rounding(rows.y), set[int]()
    # What it costs to leave a row of weight 1 below the fit, and above it.
    rise, fall = np.abs(pulls(np.array([-1.0, 1.0]), np.ones(2), tau))
    for step in range(1, _STEPS_FOR_EACH_COLUMN * (width + 10)):
        coef, jitter_coef = basis.coefficients()
        plane = Plane(coef, jitter_coef, plane.size, plane.tie)
        is_real = basis.members >= 0
        residuals, members = plane.residuals(rows, rounding), basis.members[is_real]
        forces = pulls(residuals, rows.weights, tau)
        residuals[members], forces[members] = np.inf, 0.0
        along = basis.edges @ (rows.x.cross(forces) + outside)
        own = np.where(is_real, rows.weights[basis.members], 0.0)
        upward, downward = along - rise * own, -along - fall * own
        descents, sizes = np.maximum(upward, downward), total * basis.lengths()
        steepness, level = descents / sizes, _LEVEL * plane.tie / _TIE
        if is_real.all() and steepness.max() <= level:
            return replace(plane, is_unique=bool(steepness.max() < -2 * _LEAN * tau * (1 - tau)))
        place = int(np.where(is_real & ~is_real.all(), -np.inf, steepness).argmax())
        moves = rows.x.times(basis.edges[place] * (1 if upward[place] > downward[place] else -1))
        row = _stopping_row(
            residuals, moves, rows.weights, max(descents[place], level * sizes[place])
        )
        if row is None:
            return None
        basis.exchange(place, rows, row)
        if step % max(_STEPS_BETWEEN_INVERSIONS, width // 2) == 0:
            basis.invert_afresh()
        # Only rounding can bring the method back to a basis, so more must count as rounding.
        if (key := hash(np.sort(basis.members).tobytes())) in visited:
            if plane.tie > _LOOSEST_TIE:
                break
            plane, rounding = replace(plane, tie=10 * plane.tie), 10 * rounding
            visited.clear()
        visited.add(key)
    raise FitError(
        "The quantile fit did not converge: rounding error hides which rows lie on it. That "
        "happens when terms are nearly collinear, or a few values dwarf the others. Drop such "
        "terms, use poly() for powers, or take logs."
    )

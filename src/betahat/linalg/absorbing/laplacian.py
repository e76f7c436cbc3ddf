"""Solve with a graph Laplacian, however badly the graph is connected.

Chains and trees, which stall iterative methods, are removed exactly by eliminating nodes of low
degree. Each diagonal entry is always recomputed as the sum of its edges, so nothing cancels. What
is left is small, or thin enough for a banded Cholesky factor, or connected well enough to iterate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from betahat.errors import FitError
from betahat.linalg.absorbing.gradients import conjugate_gradients, summing_to_zero
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.grouped import scramble
from betahat.linalg.kernels.loops import Loops, Table

_SMALL = 300
_LOW_DEGREE = 4
_LEAST_PROGRESS = 0.02
# A banded factor takes nodes x bandwidth of memory, and that times the bandwidth of work.
_MOST_BANDED_ENTRIES, _LITTLE_WORK, _MOST_WORK = 40_000_000, 2e8, 5e10
_PATIENT_STEPS = 600
MOST_STEPS = 20_000


def not_converged() -> FitError:
    """The error for effects that could not be solved."""
    return FitError(
        f"The absorbed effects did not converge in {MOST_STEPS:,} steps, because their levels are "
        "very weakly connected. Absorb fewer factors, or merge levels."
    )


def reciprocals(values: Floats) -> Floats:
    """1 / value, and zero for zero."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


@dataclass(frozen=True, eq=False)
class _Elimination:
    """Nodes with no edges among them: each is its neighbours' mean, plus a part of its own."""

    removed: Indices
    kept: Indices
    places: Indices
    """Where each node is among the kept ones followed by the removed ones."""
    links: Table
    """From the removed nodes to the kept ones."""
    inverse_degrees: Floats


def _independent_low_degree(edges: Table, seed: int) -> Mask:
    """Nodes of low degree that come before all their neighbours, by degree and then at random."""
    degrees = np.diff(edges.indptr)
    places = degrees + (scramble(np.arange(len(degrees)), seed) >> np.uint64(20)) * 2.0**-44
    least_neighbour, linked = np.full(len(degrees), np.inf), degrees > 0
    least_neighbour[linked] = np.minimum.reduceat(
        places.take(edges.indices), edges.indptr[:-1][linked]
    )
    return np.asarray((degrees <= _LOW_DEGREE) & (places < least_neighbour))


def _eliminated(loops: Loops, edges: Table, chosen: Mask) -> tuple[_Elimination, Table]:
    """The step that removes the chosen nodes, and the edges that it leaves."""
    removed, kept = chosen.nonzero()[0], (~chosen).nonzero()[0]
    count, kind = len(kept), edges.indices.dtype
    numbers = np.empty(len(chosen), kind)
    numbers[kept], numbers[removed] = np.arange(count), np.arange(count, len(chosen))

    def from_nodes(nodes: Indices, width: int) -> Table:
        rows = edges[nodes]
        entries = rows.data, numbers.take(rows.indices), rows.indptr
        return sparse.csr_array(entries, (len(nodes), width))

    links = from_nodes(removed, count)
    step = _Elimination(removed, kept, numbers, links, reciprocals(links @ np.ones(count)))
    # An edge to a kept node stays as it is, and one to a removed node goes on to its neighbours.
    onward = sparse.vstack([sparse.eye_array(count, format="csr"), links], "csr")
    scales = np.concatenate([np.ones(count), step.inverse_degrees])
    return step, loops.off_diagonal(from_nodes(kept, len(chosen)), scales, onward)


def _laplacian(edges: Table) -> Table:
    """Dense if it is small, since each operation on a sparse matrix has a large fixed cost."""
    if edges.shape[0] > _SMALL:
        return sparse.csr_array(sparse.diags_array(edges.sum(axis=1)) - edges)
    weights = edges.toarray()
    return np.diag(weights.sum(axis=1)) - weights


def _cholesky_solver(matrix: Any, most_work: float) -> Callable[[Floats], Floats] | None:
    """A sparse matrix is first reordered into a band. None if that is too wide."""
    if isinstance(matrix, np.ndarray):
        whole = linalg.cho_factor(matrix, check_finite=False)
        return lambda sides: linalg.cho_solve(whole, sides.T, check_finite=False).T
    order = csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    lower = sparse.tril(matrix[order][:, order], format="coo")
    size, band = len(order), int((lower.row - lower.col).max()) + 1
    if size * band > _MOST_BANDED_ENTRIES or size * band**2 > most_work:
        return None
    stored = np.zeros((band, size), order="F")
    stored[lower.row - lower.col, lower.col] = lower.data
    factor = linalg.cholesky_banded(stored, overwrite_ab=True, lower=True, check_finite=False)

    def solve(sides: Floats) -> Floats:
        solution = np.empty(sides.shape)
        ordered = sides.take(order, axis=1).T
        solution[:, order] = linalg.cho_solve_banded((factor, True), ordered, check_finite=False).T
        return solution

    return solve


class LaplacianSolver:
    """For the Laplacian of these symmetric edge weights. `rank` is nodes less components."""

    def __init__(self, loops: Loops, edges: Table) -> None:
        self._loops = loops
        self.rank = edges.shape[0] - int(loops.components(edges).max()) - 1
        self._eliminations: list[_Elimination] = []
        while edges.shape[0] > _SMALL:
            chosen = _independent_low_degree(edges, len(self._eliminations))
            if chosen.mean() < _LEAST_PROGRESS or chosen.all():
                break
            step, edges = _eliminated(loops, edges, chosen)
            self._eliminations.append(step)
        self._core = _laplacian(edges)
        # Fixing one node of each component at zero leaves a positive definite matrix.
        components = self._components = loops.components(edges)
        heaviest_first = np.argsort(-self._core.diagonal())
        grounded = heaviest_first[np.unique(components[heaviest_first], return_index=True)[1]]
        self._free = np.delete(np.arange(len(components)), grounded)
        self._grounded = self._core[self._free][:, self._free]
        self._direct = _cholesky_solver(self._grounded, _LITTLE_WORK) if len(self._free) else None

    def _solve_core(self, sides: Floats, scales: Floats) -> Floats:
        if self._direct is None and len(self._free):
            sides = summing_to_zero(sides, self._components, self._core.diagonal())
            product = partial(self._loops.times, self._core)
            iterate = partial(conjugate_gradients, product, reciprocals(self._core.diagonal()))
            found = iterate(sides, scales, _PATIENT_STEPS, False)
            if found is None:
                self._direct = _cholesky_solver(self._grounded, _MOST_WORK)
            if self._direct is None:
                found = iterate(sides, scales, MOST_STEPS, False) if found is None else found
                if found is None:
                    raise not_converged()
                return found
        solution = np.zeros(sides.shape)
        if self._direct is not None:
            solution[:, self._free] = self._direct(sides.take(self._free, axis=1))
        return solution

    def solve(self, sides: Floats, scales: Floats) -> Floats:
        """A solution for each row of `sides`, which sum to zero in every component."""
        own_parts = []
        for step in self._eliminations:
            own_parts.append(sides.take(step.removed, axis=1) * step.inverse_degrees)
            sides = sides.take(step.kept, axis=1)
            sides += self._loops.transposed_times(step.links, own_parts[-1])
        solution = self._solve_core(sides, scales)
        for step, own in zip(reversed(self._eliminations), reversed(own_parts), strict=True):
            own += self._loops.times(step.links, solution) * step.inverse_degrees
            solution = np.hstack([solution, own]).take(step.places, axis=1)
        return solution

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
from betahat.linalg.absorbing.gradients import conjugate_gradients
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.grouped import scramble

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


def without_diagonal(matrix: Any) -> Any:
    """A sparse matrix with its diagonal removed."""
    matrix = sparse.csr_array(matrix)
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    matrix.data[matrix.indices == rows] = 0
    matrix.eliminate_zeros()
    return matrix


@dataclass(frozen=True, eq=False)
class _Elimination:
    """Nodes with no edges among them: each is its neighbours' mean, plus a part of its own."""

    removed: Indices
    kept: Indices
    inverse_degrees: Floats
    shares: Any


def _independent_low_degree(edges: Any, seed: int) -> Mask:
    """Nodes of low degree that come before all their neighbours, by degree and then at random."""
    degrees = np.diff(edges.indptr)
    places = degrees + (scramble(np.arange(len(degrees)), seed) >> np.uint64(20)) * 2.0**-44
    least_neighbour, linked = np.full(len(degrees), np.inf), degrees > 0
    least_neighbour[linked] = np.minimum.reduceat(places[edges.indices], edges.indptr[:-1][linked])
    return np.asarray((degrees <= _LOW_DEGREE) & (places < least_neighbour))


def _banded_solver(matrix: Any, most_work: float) -> Callable[[Floats], Floats] | None:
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
        solution[order] = linalg.cho_solve_banded((factor, True), sides[order], check_finite=False)
        return solution

    return solve


class LaplacianSolver:
    """For the Laplacian of these symmetric edge weights. `rank` is nodes less components."""

    def __init__(self, edges: Any) -> None:
        self.rank = edges.shape[0] - csgraph.connected_components(edges, directed=False)[0]
        self._eliminations: list[_Elimination] = []
        while edges.shape[0] > _SMALL:
            chosen = _independent_low_degree(edges, len(self._eliminations))
            if chosen.mean() < _LEAST_PROGRESS:
                break
            removed, kept = chosen.nonzero()[0], (~chosen).nonzero()[0]
            links = edges[removed][:, kept]
            inverse_degrees = reciprocals(links.sum(axis=1))
            shares = sparse.diags_array(inverse_degrees) @ links
            self._eliminations.append(_Elimination(removed, kept, inverse_degrees, shares))
            edges = without_diagonal(edges[kept][:, kept] + links.T @ shares)
        self._core = sparse.csr_array(sparse.diags_array(edges.sum(axis=1)) - edges)
        # Fixing one node of each component at zero leaves a positive definite matrix.
        components = csgraph.connected_components(edges, directed=False)[1]
        heaviest_first = np.argsort(-self._core.diagonal())
        grounded = heaviest_first[np.unique(components[heaviest_first], return_index=True)[1]]
        self._free = np.delete(np.arange(len(components)), grounded)
        self._grounded = self._core[self._free][:, self._free]
        self._direct = _banded_solver(self._grounded, _LITTLE_WORK) if len(self._free) else None

    def _solve_core(self, sides: Floats, scales: Floats) -> Floats:
        if self._direct is None and len(self._free):
            iterate = partial(
                conjugate_gradients, self._core.dot, reciprocals(self._core.diagonal())
            )
            found = iterate(sides, scales, _PATIENT_STEPS, False)
            if found is None:
                self._direct = _banded_solver(self._grounded, _MOST_WORK)
            if self._direct is None:
                found = iterate(sides, scales, MOST_STEPS, False) if found is None else found
                if found is None:
                    raise not_converged()
                return found
        solution = np.zeros(sides.shape)
        if self._direct is not None:
            solution[self._free] = self._direct(sides[self._free])
        return solution

    def solve(self, sides: Floats, scales: Floats) -> Floats:
        """A solution for each column of `sides`, which sum to zero in every component."""
        own_parts = []
        for step in self._eliminations:
            own_parts.append(sides[step.removed])
            sides = sides[step.kept] + step.shares.T @ own_parts[-1]
        solution = self._solve_core(sides, scales)
        for step, own in zip(reversed(self._eliminations), reversed(own_parts), strict=True):
            wider = np.empty((len(step.kept) + len(step.removed), solution.shape[1]))
            wider[step.kept] = solution
            wider[step.removed] = step.shares @ solution + step.inverse_degrees[:, None] * own
            solution = wider
        return solution

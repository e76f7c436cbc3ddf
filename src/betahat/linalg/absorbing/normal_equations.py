"""The normal equations of several factors' dummies, from their sizes and pair weights alone.

The largest factor is eliminated exactly. What remains of the second is a graph Laplacian, whose
edges join levels that share a level of the largest; any others form a dense border. Most data is
connected well enough for a few conjugate-gradient steps, which never form that matrix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from betahat.linalg.absorbing.gradients import conjugate_gradients
from betahat.linalg.absorbing.laplacian import (
    MOST_STEPS,
    LaplacianSolver,
    not_converged,
    reciprocals,
    without_diagonal,
)
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.elimination import eliminate

_FEW_LEVELS = 300
_QUICK_STEPS = 45
_WIDEST_BORDER, _MOST_BORDER_ENTRIES = 1_500, 50_000_000
# A level adds nothing if the others explain all but this share of its weight.
_REDUNDANT = 1e-11
# Random effects of size 1 that cancel in every row cancel to this, and others do not.
_CANCELS = 1e-6


@dataclass(frozen=True, eq=False)
class Structure:
    """How many effects the rows determine."""

    rank: int
    is_exact: bool
    """Otherwise the rank is an upper bound, which makes tests conservative."""
    null: tuple[Floats, ...]
    """Random effects that cancel in every row. They cancel for just the determined combinations."""


def _inverse(matrix: Floats, sizes: Floats) -> tuple[Floats, int]:
    """The inverse over the levels that earlier ones do not determine, and their number."""
    floors = _REDUNDANT * sizes
    weights, pivots = eliminate(matrix, floors)
    usable = pivots > floors
    return (weights[:, usable] / pivots[usable]) @ weights[:, usable].T, int(usable.sum())


class _Bordered:
    """A direct solver: the Laplacian of the second factor, and the Schur complement of the rest."""

    def __init__(self, laplacian: LaplacianSolver, border: Floats, sizes: Floats) -> None:
        nodes = len(border) - len(sizes)
        self._laplacian, self._cross, self.rank = laplacian, border[:nodes], laplacian.rank
        if not len(sizes):
            return
        self._carried = laplacian.solve(self._cross, np.sqrt(sizes))
        self._inverse, rank = _inverse(border[nodes:] - self._cross.T @ self._carried, sizes)
        self.rank += rank

    def solve(self, sides: Floats, scales: Floats) -> Floats:
        nodes = len(self._cross)
        first = self._laplacian.solve(sides[:nodes], scales)
        if nodes == len(sides):
            return first
        border = self._inverse @ (sides[nodes:] - self._cross.T @ first)
        return np.vstack([first - self._carried @ border, border])


class NormalEquations:
    """D'WD, given each level's weight and, for factors i < j, the weight of each pair of levels.

    A level of weight zero has no rows, and gets an effect of zero.
    """

    def __init__(
        self, sizes: Sequence[Floats], pairs: Mapping[tuple[int, int], Any], direct: bool = False
    ) -> None:
        self.sizes, self._pairs = sizes, pairs
        self.largest, *self.rest = sorted(range(len(sizes)), key=lambda at: -len(sizes[at]))
        self.starts = np.cumsum([0, *(len(sizes[at]) for at in self.rest)])
        self.inverse_sizes = reciprocals(sizes[self.largest])
        self.is_direct = direct or bool(self.starts[-1] <= _FEW_LEVELS)
        if self.rest:
            self.links = sparse.hstack([self._pair(self.largest, at) for at in self.rest], "csr")
            self._among = sparse.block_array(
                [[self._pair(one, other) for other in self.rest] for one in self.rest], format="csr"
            )

    def _pair(self, one: int, other: int) -> Any:
        if one == other:
            return sparse.diags_array(self.sizes[one], format="csr")
        return self._pairs[one, other] if one < other else self._pairs[other, one].T.tocsr()

    def _product(self, effects: Floats) -> Floats:
        """With the matrix that is left once the largest factor is eliminated."""
        means = self.inverse_sizes[:, None] * (self.links @ effects)
        return np.asarray(self._among @ effects - self.links.T @ means)

    @cached_property
    def _inverse_diagonal(self) -> Floats:
        sizes = self._among.diagonal()
        diagonal = sizes - self.links.power(2).T @ self.inverse_sizes
        return reciprocals(np.where(diagonal > 1e-14 * sizes, diagonal, 0.0))

    @property
    def _has_small_border(self) -> bool:
        width = self.starts[-1] - self.starts[1]
        return bool(width <= _WIDEST_BORDER and width * self.starts[-1] <= _MOST_BORDER_ENTRIES)

    @cached_property
    def _bordered(self) -> _Bordered:
        nodes, second = self.starts[1], self._pair(self.largest, self.rest[0])
        shares = sparse.diags_array(self.inverse_sizes)
        laplacian = LaplacianSolver(without_diagonal(second.T @ (shares @ second)))
        border = self._among[:, nodes:] - self.links.T @ (shares @ self.links[:, nodes:])
        return _Bordered(laplacian, border.toarray(), self._among.diagonal()[nodes:])

    def solve_rest(self, sides: Floats, scales: Floats) -> Floats:
        """The effects of all but the largest factor, once that is eliminated from `sides`."""
        if not self._has_small_border:
            found = conjugate_gradients(
                self._product, self._inverse_diagonal, sides, scales, MOST_STEPS, False
            )
            if found is None:
                raise not_converged()
            return found
        if not self.is_direct:
            found = conjugate_gradients(
                self._product, self._inverse_diagonal, sides, scales, _QUICK_STEPS, True
            )
            if found is not None:
                return found
            self.is_direct = True
        return self._bordered.solve(sides, scales)

    def solve(self, sums: Sequence[Floats], scales: Floats) -> list[Floats]:
        """Each factor's effects on some columns, given their weighted sums by level and norms."""
        means = sums[self.largest] * self.inverse_sizes
        effects = [means] * len(sums)
        if self.rest:
            sides = np.hstack([sums[at] for at in self.rest]).T - self.links.T @ means.T
            found = self.solve_rest(np.ascontiguousarray(sides), scales)
            effects[self.largest] = means - (self.links @ found).T * self.inverse_sizes
            for at, own in zip(self.rest, np.split(found, self.starts[1:-1]), strict=True):
                effects[at] = np.ascontiguousarray(own.T)
        return effects

    def pseudo_inverse(self) -> Floats:
        """A generalised inverse of what is left once the largest factor is eliminated, if small."""
        sizes = self._among.diagonal()
        shares = sparse.diags_array(self.inverse_sizes)
        return _inverse((self._among - self.links.T @ (shares @ self.links)).toarray(), sizes)[0]

    def components(self, one: int, other: int) -> tuple[Indices, Indices]:
        """For the levels of two factors, the number of the set that rows connect them to."""
        pairs = self._pair(one, other)
        first, nodes = pairs.shape[0], sum(pairs.shape)
        ends = np.append(pairs.indptr, np.full(pairs.shape[1], pairs.nnz, pairs.indptr.dtype))
        graph = sparse.csr_array((pairs.data, pairs.indices + first, ends), (nodes, nodes))
        numbers = csgraph.connected_components(graph, directed=False)[1]
        return numbers[:first], numbers[first:]

    def _added_rank(self, one: int, other: int) -> int:
        """What the factor `other` adds to `one`: its levels, less one for each component."""
        numbers = self.components(one, other)[1][self.sizes[other] > 0]
        return len(numbers) - len(np.unique(numbers))

    def _null(self) -> list[Floats]:
        """The part of some random effects that least squares does not recover."""
        null = [np.zeros(len(own)) for own in self.sizes]
        if self.rest:
            drawn = np.random.default_rng(0).normal(size=(self.starts[-1], 1))
            scale = np.sqrt(self._among.diagonal().sum(keepdims=True))
            left = (drawn - self.solve_rest(self._product(drawn), scale))[:, 0]
            null[self.largest] = -(self.links @ left) * self.inverse_sizes
            for at, own in zip(self.rest, np.split(left, self.starts[1:-1]), strict=True):
                null[at] = own
        return null

    @cached_property
    def structure(self) -> Structure:
        """The rank, which is exact unless three large factors hide a dependence."""
        null, rank = self._null(), int(np.count_nonzero(self.sizes[self.largest]))
        if not self.rest:
            return Structure(rank, True, tuple(null))
        # A small factor whose null effects are constant repeats nothing but the constant.
        smaller = [null[at][self.sizes[at] > 0] for at in self.rest[1:]]
        if not self.is_direct and all(np.ptp(own) < _CANCELS for own in smaller):
            added = self._added_rank(self.largest, self.rest[0])
            return Structure(rank + added + sum(len(own) - 1 for own in smaller), True, tuple(null))
        if self._has_small_border:
            return Structure(rank + self._bordered.rank, True, tuple(null))
        for place, at in enumerate(self.rest):
            rank += min(self._added_rank(one, at) for one in (self.largest, *self.rest[:place]))
        return Structure(rank, False, tuple(null))

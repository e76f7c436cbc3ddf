"""The normal equations of several factors' dummies, from their sizes and pair weights alone.

The largest factor is eliminated exactly. What remains of the second is a graph Laplacian, whose
edges join levels that share a level of the largest; any others form a dense border. Most data is
connected well enough for a few conjugate-gradient steps, which never form that matrix.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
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


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def _squared(matrix: Any) -> Any:
    """Entry by entry. Repeated pairs make it a little small, which only steers the iteration."""
    if not sparse.issparse(matrix):
        return np.square(matrix)
    return type(matrix)((np.square(matrix.data), matrix.indices, matrix.indptr), matrix.shape)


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
        self.links = [self._pair(self.largest, at) for at in self.rest]
        self._rest_sizes = np.concatenate([np.empty(0), *(sizes[at] for at in self.rest)])
        self._components: dict[tuple[int, int], tuple[Indices, Indices]] = {}
        self._null: list[Floats] | None = None

    def _pair(self, one: int, other: int) -> Any:
        """A dense or a sparse matrix."""
        if one == other:
            return sparse.diags_array(self.sizes[one], format="csr")
        return self._pairs[one, other] if one < other else self._pairs[other, one].T

    def _by_factor(self, stacked: Floats) -> list[Floats]:
        return np.split(stacked, self.starts[1:-1])

    def _sums_in_largest(self, effects: Floats) -> Floats:
        parts = zip(self.links, self._by_factor(effects), strict=True)
        return np.asarray(reduce(operator.iadd, (link @ own for link, own in parts)))

    def _sums_in_rest(self, effects: Floats) -> Floats:
        return np.concatenate([link.T @ effects for link in self.links])

    def _product(self, effects: Floats) -> Floats:
        """With the matrix that is left once the largest factor is eliminated."""
        means, parts = self._sums_in_largest(effects), self._by_factor(effects)
        means *= self.inverse_sizes[:, None]
        among = [
            sum(self._pair(one, other) @ own for other, own in zip(self.rest, parts, strict=True))
            for one in self.rest
        ]
        return np.asarray(np.concatenate(among) - self._sums_in_rest(means))

    def _remainder(self, factors: Sequence[int]) -> Floats:
        """The columns of that matrix for some small factors."""
        blocks: list[list[Floats]] = [[] for _ in self.rest]
        for other in factors:
            means = sparse.diags_array(self.inverse_sizes) @ self._pair(self.largest, other)
            for row, one, link in zip(blocks, self.rest, self.links, strict=True):
                row.append(_dense(self._pair(one, other)) - _dense(link.T @ means))
        return np.block(blocks) if factors else np.empty((self.starts[-1], 0))

    @cached_property
    def _inverse_diagonal(self) -> Floats:
        explained = np.concatenate([_squared(link).T @ self.inverse_sizes for link in self.links])
        diagonal = self._rest_sizes - explained
        return reciprocals(np.where(diagonal > 1e-14 * self._rest_sizes, diagonal, 0.0))

    @property
    def _has_small_border(self) -> bool:
        width = self.starts[-1] - self.starts[1]
        return bool(width <= _WIDEST_BORDER and width * self.starts[-1] <= _MOST_BORDER_ENTRIES)

    @cached_property
    def _bordered(self) -> _Bordered:
        second = sparse.csr_array(self.links[0])
        edges = without_diagonal(second.T @ (sparse.diags_array(self.inverse_sizes) @ second))
        border = self._remainder(self.rest[1:])
        return _Bordered(LaplacianSolver(edges), border, self._rest_sizes[self.starts[1] :])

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

    def _effects(self, means: Floats, of_rest: Floats) -> list[Floats]:
        """Every factor's effects, given the others' and the columns' means in the largest."""
        effects = [means - self._sums_in_largest(of_rest).T * self.inverse_sizes] * len(self.sizes)
        for at, own in zip(self.rest, self._by_factor(of_rest), strict=True):
            effects[at] = np.ascontiguousarray(own.T)
        return effects

    def solve(self, sums: Sequence[Floats], scales: Floats, probe: bool = False) -> list[Floats]:
        """Each factor's effects on some columns, given their weighted sums by level and norms.

        With `probe`, the same steps prepare `structure`, by trying to recover random effects.
        """
        means = sums[self.largest] * self.inverse_sizes
        if not self.rest:
            return [means]
        sides = np.hstack([sums[at] for at in self.rest]).T - self._sums_in_rest(means.T)
        if not probe:
            return self._effects(means, self.solve_rest(np.ascontiguousarray(sides), scales))
        drawn = np.random.default_rng(0).normal(size=(self.starts[-1], 1))
        scales = np.append(scales, np.sqrt(self._rest_sizes.sum()))
        found = self.solve_rest(np.hstack([sides, self._product(drawn)]), scales)
        self._null = [own[0] for own in self._effects(0 * means[:1], drawn - found[:, -1:])]
        return self._effects(means, found[:, :-1])

    def pseudo_inverse(self) -> Floats:
        """A generalised inverse of what is left once the largest factor is eliminated, if small."""
        return _inverse(self._remainder(self.rest), self._rest_sizes)[0]

    def components(self, one: int, other: int) -> tuple[Indices, Indices]:
        """For the levels of two factors, the number of the set that rows connect them to."""
        if one > other:
            return self.components(other, one)[::-1]
        if (one, other) not in self._components:
            pairs = sparse.csr_array(self._pair(one, other))
            first, nodes = pairs.shape[0], sum(pairs.shape)
            ends = np.append(pairs.indptr, np.full(pairs.shape[1], pairs.nnz, pairs.indptr.dtype))
            graph = sparse.csr_array((pairs.data, pairs.indices + first, ends), (nodes, nodes))
            numbers = csgraph.connected_components(graph, directed=False)[1]
            self._components[one, other] = numbers[:first], numbers[first:]
        return self._components[one, other]

    def components_with_first(self) -> list[tuple[Indices, Indices]]:
        """`components` of the first factor and each later one."""
        return [self.components(0, other) for other in range(1, len(self.sizes))]

    def _added_rank(self, one: int, other: int) -> int:
        """What the factor `other` adds to `one`: its levels, less one for each component."""
        numbers = self.components(one, other)[1][self.sizes[other] > 0]
        return len(numbers) - len(np.unique(numbers))

    @cached_property
    def structure(self) -> Structure:
        """The rank, which is exact unless three large factors hide a dependence."""
        rank = int(np.count_nonzero(self.sizes[self.largest]))
        if not self.rest:
            return Structure(rank, True, (0 * self.sizes[0],))
        if self._null is None:
            self.solve([0 * own[None] for own in self.sizes], np.ones(1), probe=True)
        null = self._null
        assert null is not None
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

"""The normal equations of several factors' dummies, from their sizes and pair weights alone.

The largest factor is eliminated exactly. What remains of the second is a graph Laplacian, whose
edges join levels that share a level of the largest; any others form a dense border. Most data is
connected well enough for a few conjugate-gradient steps, which never form that matrix.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from betahat.linalg.absorbing.gradients import conjugate_gradients, summing_to_zero
from betahat.linalg.absorbing.laplacian import (
    MOST_STEPS,
    LaplacianSolver,
    not_converged,
    reciprocals,
)
from betahat.linalg.absorbing.tables import pairs_within_rows
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.elimination import eliminate
from betahat.linalg.kernels.loops import Loops, Table, dense, without_diagonal

_FEW_LEVELS = 300
_QUICK_STEPS = 45
# With fewer links than this for each level, the graph is mostly chains and trees.
_FEW_LINKS = 6
_NARROW_BORDER = 100
_FEW_EDGES, _EDGES_PER_LINK = 20_000_000, 100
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


def largest_first(level_counts: Sequence[int]) -> list[int]:
    """The order in which factors are eliminated."""
    return sorted(range(len(level_counts)), key=lambda at: -level_counts[at])


def _inverse(matrix: Floats, sizes: Floats) -> tuple[Floats, int]:
    """The inverse over the levels that earlier ones do not determine, and their number."""
    floors = _REDUNDANT * sizes
    weights, pivots = eliminate(matrix, floors)
    usable = pivots > floors
    return (weights[:, usable] / pivots[usable]) @ weights[:, usable].T, int(usable.sum())


class _Bordered:
    """A direct solver: the Laplacian of the second factor, and the Schur complement of the rest."""

    def __init__(self, laplacian: LaplacianSolver, border: Floats, sizes: Floats) -> None:
        nodes = border.shape[1] - len(sizes)
        self._laplacian, self._cross, self.rank = laplacian, border[:, :nodes], laplacian.rank
        if not len(sizes):
            return
        self._carried = laplacian.solve(self._cross, np.sqrt(sizes))
        self._inverse, rank = _inverse(border[:, nodes:] - self._cross @ self._carried.T, sizes)
        self.rank += rank

    def solve(self, sides: Floats, scales: Floats) -> Floats:
        nodes = self._cross.shape[1]
        first = self._laplacian.solve(sides[:, :nodes], scales)
        if nodes == sides.shape[1]:
            return first
        border = (sides[:, nodes:] - first @ self._cross.T) @ self._inverse
        return np.hstack([first - border @ self._carried, border])


class NormalEquations:
    """D'WD, given each level's weight and the weight of each pair of levels.

    `pairs` has one table for each two factors, with a row for each level of the larger. A level of
    weight zero has no rows, and gets an effect of zero. Arrays have a row for each right side.
    """

    def __init__(
        self,
        loops: Loops,
        sizes: Sequence[Floats],
        pairs: Mapping[tuple[int, int], Table],
        direct: bool = False,
    ) -> None:
        self.sizes, self._pairs, self._loops = sizes, pairs, loops
        self.largest, *self.rest = largest_first([len(own) for own in sizes])
        self.starts = np.cumsum([0, *(len(sizes[at]) for at in self.rest)])
        self.inverse_sizes = reciprocals(sizes[self.largest])
        self.links = [pairs[self.largest, at] for at in self.rest]
        self.is_direct = bool(self.starts[-1] <= _FEW_LEVELS) or (
            (direct or self.links[0].size < _FEW_LINKS * self.starts[1]) and self._can_factor
        )
        self._rest_sizes = np.concatenate([np.empty(0), *(sizes[at] for at in self.rest)])
        self._components: dict[tuple[int, int], tuple[Indices, Indices]] = {}
        self._null: list[Floats] | None = None

    def summed_within(self, one: int, other: int, values: Floats) -> Floats:
        """For each level of `one`, the weighted sum over its rows of their `values` in `other`."""
        if one == other:
            return values * self.sizes[one]
        if (one, other) in self._pairs:
            return self._loops.times(self._pairs[one, other], values)
        return self._loops.transposed_times(self._pairs[other, one], values)

    def _by_factor(self, stacked: Floats) -> list[Floats]:
        return np.split(stacked, self.starts[1:-1], axis=1)

    def _sums_in(self, one: int, effects: Floats) -> Floats:
        """`summed_within` for the effects of all but the largest factor."""
        parts = zip(self.rest, self._by_factor(effects), strict=True)
        sums: Floats = reduce(operator.iadd, (self.summed_within(one, *each) for each in parts))
        return sums

    def _sums_in_rest(self, effects: Floats) -> Floats:
        return np.hstack([self.summed_within(at, self.largest, effects) for at in self.rest])

    def _product(self, effects: Floats) -> Floats:
        """With the matrix that is left once the largest factor is eliminated."""
        if not self._has_narrow_border:
            means = self._sums_in(self.largest, effects) * self.inverse_sizes
            among = np.hstack([self._sums_in(at, effects) for at in self.rest])
            return among - self._sums_in_rest(means)
        nodes = self.starts[1]
        second, others = effects[:, :nodes], effects[:, nodes:]
        first = second * self._rest_sizes[:nodes] + others @ self._border[:, :nodes]
        if self.is_direct and isinstance(self.links[0], np.ndarray):
            first -= second @ self._through_largest
        else:
            first -= self._loops.through(self.links[0], self.inverse_sizes, second)
        return np.hstack([first, effects @ self._border.T])

    def _remainder_block(self, one: int, other: int) -> Floats:
        """The part of that matrix for two factors, of which `other` is small."""
        if one == other:
            among = np.diag(self.sizes[one])
        elif (one, other) in self._pairs:
            among = dense(self._pairs[one, other])
        else:
            among = dense(self._pairs[other, one]).T
        links = self._pairs[self.largest, one], self._pairs[self.largest, other]
        return among - self._loops.cross(links[0], self.inverse_sizes, links[1])

    def _remainder(self, factors: Sequence[int]) -> Floats:
        """The rows of that matrix for some small factors."""
        blocks = [[self._remainder_block(one, other).T for one in self.rest] for other in factors]
        return np.ascontiguousarray(np.block(blocks)) if factors else np.empty((0, self.starts[-1]))

    @cached_property
    def _border(self) -> Floats:
        return self._remainder(self.rest[1:])

    @cached_property
    def _inverse_diagonal(self) -> Floats:
        links = self.links[:1] if self._has_narrow_border else self.links
        # It only steers the iteration, so it need not be exact.
        explained = np.hstack(
            [self._loops.column_squares(own, self.inverse_sizes) for own in links]
        )
        diagonal = self._rest_sizes[: len(explained)] - explained
        if self._has_narrow_border:
            diagonal = np.append(diagonal, self._border.diagonal(len(explained)))
        return reciprocals(np.where(diagonal > 1e-14 * self._rest_sizes, diagonal, 0.0))

    @cached_property
    def _can_factor(self) -> bool:
        """Whether the border is small, and the second factor's edges are few enough to hold."""
        width, second = self.starts[-1] - self.starts[1], self.links[0]
        if width > _WIDEST_BORDER or width * self.starts[-1] > _MOST_BORDER_ENTRIES:
            return False
        if isinstance(second, np.ndarray) or self.starts[1] ** 2 <= _FEW_EDGES:
            return True
        # One level of the largest factor joins every two of the levels that it meets.
        return pairs_within_rows(second) <= max(_FEW_EDGES, _EDGES_PER_LINK * second.size)

    @property
    def _has_narrow_border(self) -> bool:
        """Whether products cost less with the border written out than through its links."""
        width, entries = self.starts[-1] - self.starts[1], sum(link.size for link in self.links)
        return bool(width <= _NARROW_BORDER and width * self.starts[-1] <= entries)

    @cached_property
    def _through_largest(self) -> Floats:
        """How strongly the largest factor joins each two levels of the second, as a dense table."""
        return self._loops.cross(self.links[0], self.inverse_sizes, self.links[0])

    @cached_property
    def _bordered(self) -> _Bordered:
        second, loops = self.links[0], self._loops
        if isinstance(second, np.ndarray):
            edges = without_diagonal(self._through_largest)
        else:
            edges = loops.off_diagonal(second.T.tocsr(), self.inverse_sizes, second)
        sizes = self._rest_sizes[self.starts[1] :]
        return _Bordered(LaplacianSolver(loops, edges), self._border, sizes)

    def solve_rest(self, sides: Floats, scales: Floats) -> Floats:
        """The effects of all but the largest factor, once that is eliminated from `sides`."""
        if not self.is_direct:
            factors = np.arange(len(self.rest)).repeat(np.diff(self.starts))
            sides = summing_to_zero(sides, factors, self._rest_sizes)
            may_give_up = self._can_factor
            most = _QUICK_STEPS if may_give_up else MOST_STEPS
            found = conjugate_gradients(
                self._product, self._inverse_diagonal, sides, scales, most, may_give_up
            )
            if found is not None:
                return found
            if not may_give_up:
                raise not_converged()
            self.is_direct = True
        return self._bordered.solve(sides, scales)

    def _effects(self, means: Floats, of_rest: Floats) -> list[Floats]:
        """All effects, given those of the rest and the first columns' means in the largest."""
        of_largest = self._sums_in(self.largest, of_rest)
        of_largest *= -self.inverse_sizes
        of_largest[: len(means)] += means
        effects = [of_largest] * len(self.sizes)
        for at, own in zip(self.rest, self._by_factor(of_rest), strict=True):
            effects[at] = np.ascontiguousarray(own)
        return effects

    def solve(self, sums: Sequence[Floats], scales: Floats, probe: bool = False) -> list[Floats]:
        """Each factor's effects on some columns, given their weighted sums by level and norms.

        With `probe`, the same steps prepare `structure`, by trying to recover random effects.
        """
        means = sums[self.largest] * self.inverse_sizes
        if not self.rest:
            return [means]
        sides = np.hstack([sums[at] for at in self.rest]) - self._sums_in_rest(means)
        if not probe:
            return self._effects(means, self.solve_rest(sides, scales))
        drawn = np.random.default_rng(0).normal(size=(1, self.starts[-1]))
        scales = np.append(scales, np.sqrt(self._rest_sizes.sum()))
        found = self.solve_rest(np.vstack([sides, self._product(drawn)]), scales)
        found[-1] = drawn[0] - found[-1]
        effects = self._effects(means, found)
        self._null = [own[-1].copy() for own in effects]
        return [own[:-1] for own in effects]

    def pseudo_inverse(self) -> Floats:
        """A generalised inverse of what is left once the largest factor is eliminated, if small."""
        return _inverse(self._remainder(self.rest), self._rest_sizes)[0]

    def components(self, one: int, other: int) -> tuple[Indices, Indices]:
        """For the levels of two factors, the number of the set that rows connect them to."""
        if (one, other) not in self._pairs:
            return self.components(other, one)[::-1]
        if (one, other) not in self._components:
            first = len(self.sizes[one])
            numbers = self._loops.components(sparse.csr_array(self._pairs[one, other]), first)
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
        if self._can_factor:
            return Structure(rank + self._bordered.rank, True, tuple(null))
        for place, at in enumerate(self.rest):
            rank += min(self._added_rank(one, at) for one in (self.largest, *self.rest[:place]))
        return Structure(rank, False, tuple(null))

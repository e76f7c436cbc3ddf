"""The subset of terms with the least residual sum of squares, for each number of columns.

Everything comes from the correlation matrix of the columns and the response. Branch and bound
rests on one fact: no subset fits better than a set that contains it. A node of the search holds
only what its fixed columns leave of the free ones, and nodes of one size are solved together.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.elimination import eliminate

# A column is dependent if the others explain all but this share of it. Added to the diagonal, the
# same amount lets dependent sets be factored, and gains them nothing.
_DEPENDENT = 1e-11
_ENTRIES_AT_ONCE, _ENTRIES_WAITING = 50_000, 3_000_000
# Bounds give up this much, against rounding in nearly dependent sets.
_CAUTION = 0.999
# A column with this variance inflation costs little to drop, however much it would matter alone.
_REDUNDANT = 1e8


@dataclass(frozen=True, eq=False)
class Candidates:
    """Terms to choose among. Each has one or more neighbouring columns."""

    correlations: Floats
    """With the response last."""
    terms: Indices
    """The term of each column."""
    requires: Mask
    """Row t marks every term that must be in the model if t is, itself included."""

    def fit(self, chosen: Mask) -> tuple[float, int, Floats]:
        """The share of the response that terms leave, their rank, and the residual's weights."""
        own = np.append(np.flatnonzero(chosen[self.terms]), len(self.terms))
        weights, pivots = eliminate(
            self.correlations[own[:, None], own], np.full(len(own), _DEPENDENT)
        )
        residual = np.zeros(len(self.correlations))
        residual[own] = weights[:, -1]
        return (
            max(float(pivots[-1]), 0.0),
            int(np.count_nonzero(pivots[:-1] > _DEPENDENT)),
            residual,
        )


@dataclass(frozen=True, eq=False, slots=True)
class _Nodes:
    """Sets of terms, in each of which equally many columns are still free to be dropped."""

    fixed: Mask
    """The terms that stay."""
    free: Indices
    products: Floats
    """Of what those terms leave of the free columns and, last, of the response."""

    @staticmethod
    def joined(parts: list["_Nodes"]) -> "_Nodes":
        arrays = zip(*((each.fixed, each.free, each.products) for each in parts), strict=True)
        return _Nodes(*map(np.concatenate, arrays))

    def factored(self, order: Indices) -> Floats:
        """The Cholesky factors of the products, with each node's columns in its own order."""
        count, size = order.shape
        at = np.column_stack([order, np.full(count, size)])
        rows = (np.arange(count)[:, None] * (size + 1) + at) * (size + 1)
        return np.asarray(np.linalg.cholesky(self.products.take(rows[:, :, None] + at[:, None])))


def _drop_costs(products: Floats) -> tuple[Floats, Mask, Floats]:
    """How much the RSS rises without each free column, which are redundant, and the overlap.

    Dropping several costs at least the sum of their own costs over the overlap, which bounds the
    largest eigenvalue of the correlations among their estimates.
    """
    inverses = np.linalg.inv(products[:, :-1, :-1])
    inflations = np.maximum(inverses.diagonal(axis1=1, axis2=2), 1.0)
    scales = 1 / np.sqrt(inflations)
    costs = np.square(np.vecdot(inverses, products[:, -1:, :-1]) * scales)
    # Single precision is enough for a bound that `_CAUTION` loosens anyway.
    power, scales = inverses.astype(np.float32), scales.astype(np.float32)
    power *= scales[:, :, None] * scales[:, None, :]
    for _ in range(3):
        power = power @ power
    flat = power.reshape(len(power), -1).astype(np.float64)
    return costs, inflations > _REDUNDANT, np.maximum(np.vecdot(flat, flat) ** (1 / 16), 1.0)


def _affordable(costs: Floats, overlap: Floats, room: Floats) -> Floats:
    """For m = 1, 2, ...: the most that a column may cost, if m with it must cost under `room`."""
    cheapest, budgets = np.sort(costs), room * overlap[:, None]
    summed = cheapest.cumsum(axis=1)
    return np.where(summed < budgets, np.minimum(room, budgets - summed + cheapest), -np.inf)


def _best_additions(factors: Floats) -> Floats:
    """For each k: the most that a column after the k-th explains, given those before the k-th."""
    size = factors.shape[1] - 1
    rows, from_here = factors[:, :-1, :-1], np.tri(size)
    crosses = np.dot((rows * factors[:, -1:, :-1]).reshape(-1, size), from_here)
    squares = np.dot(np.square(rows).reshape(-1, size), from_here)
    gains = (crosses * crosses / np.maximum(squares, 1e-300)).reshape(rows.shape)
    return np.asarray((gains * np.tri(size, k=-1)).max(axis=1))


class _BranchAndBound:
    """A node's k-th child drops its k-th most useful free column, and fixes those before it."""

    def __init__(self, candidates: Candidates) -> None:
        self.terms, self.requires = candidates.terms, candidates.requires
        self.matrix = candidates.correlations + _DEPENDENT * np.eye(len(self.terms) + 1)
        self.widths = np.bincount(self.terms)
        self.needs = np.argwhere(np.tril(self.requires, -1)).tolist()
        self.best = np.append(1.0, np.full(len(self.terms) + 1, np.inf))
        self.chosen = np.zeros((len(self.best), len(self.widths)), dtype=bool)
        self.waiting: dict[int, list[_Nodes]] = defaultdict(list)
        self.entries_waiting = 0
        nothing, columns = np.zeros((1, len(self.widths)), dtype=bool), np.arange(len(self.terms))
        self.root = _Nodes(nothing, columns[None], self.matrix[None])

    def _record(self, fixed: Mask, terms: Indices, factors: Floats) -> tuple[Indices, Floats]:
        """Every leading run of whole terms is a candidate. Gives each run's size and RSS."""
        left = np.square(factors[:, -1, ::-1]).cumsum(axis=1)[:, ::-1]
        sizes = (fixed @ self.widths)[:, None] + np.arange(left.shape[1])
        is_better = left < self.best[sizes]
        is_better[:, 1:-1] &= terms[:, 1:] != terms[:, :-1]
        for node, run in np.argwhere(is_better).tolist():
            if left[node, run] < self.best[size := sizes[node, run]]:
                self.best[size], self.chosen[size] = left[node, run], fixed[node]
                self.chosen[size, terms[node, :run]] = True
        return sizes, left

    def consider(self, path: list[Mask]) -> None:
        """Keep the best of some nested subsets."""
        order = np.argsort(-np.sum(path, axis=0)[self.terms], kind="stable")[None]
        self._record(self.root.fixed, self.terms[order], self.root.factored(order))

    def _term_costs(self, free: Indices, costs: Floats) -> Floats:
        """Dropping a term, and those that require it, costs at least as much as any one column."""
        if not self.needs and len(self.widths) == len(self.terms):
            return costs
        nodes, spread = np.arange(len(free))[:, None], np.zeros((len(free), len(self.terms)))
        spread[nodes, free] = costs
        by_term = np.maximum.reduceat(spread, self.widths.cumsum() - self.widths, axis=1)
        for term, needed in self.needs:
            by_term[:, needed] = np.maximum(by_term[:, needed], by_term[:, term])
        return by_term[nodes, self.terms[free]]

    def _branch(self, nodes: _Nodes) -> None:
        by_column, is_redundant, overlap = _drop_costs(nodes.products)
        costs, each = self._term_costs(nodes.free, by_column), np.arange(len(overlap))[:, None]
        # Redundant columns go first, since no bound bites until they are settled. Ties keep a
        # term's columns together, and after those of the terms that it requires.
        order = np.argsort(-self._term_costs(nodes.free, by_column + is_redundant), kind="stable")
        free, costs, factors = nodes.free[each, order], costs[each, order], nodes.factored(order)
        terms = self.terms[free]
        sizes, left = self._record(nodes.fixed, terms, factors)
        # A subset matters only if it beats every known one that is no larger.
        to_beat = np.minimum.accumulate(self.best)[sizes]
        room = (to_beat[:, -2::-1] - left[:, -1:]) / _CAUTION
        most = np.maximum.accumulate(_affordable(by_column, overlap, room), axis=1)
        # Bounds are weakest for a child's smallest subsets, so those are priced exactly: its fixed
        # columns alone were recorded above, and here they get any one more.
        wanted = left[:, :-1] - _best_additions(factors) < to_beat[:, 1:]
        wanted[:, :-2] |= costs[:, :-2] < most[:, :-2][:, ::-1]
        wanted[:, 1:] &= terms[:, 1:] != terms[:, :-1]
        self._add_children(nodes.fixed, free, factors, *np.nonzero(wanted))

    def _add_children(
        self, fixed: Mask, free: Indices, factors: Floats, parents: Indices, places: Indices
    ) -> None:
        terms, is_later = self.terms[free[parents]], np.arange(free.shape[1]) >= places[:, None]
        children = np.arange(len(parents))[:, None]
        stays_free = is_later & ~self.requires[terms, terms[children, places[:, None]]]
        fixed, counts = fixed[parents], stays_free.sum(axis=1)
        fixed[children, terms] = ~is_later
        is_kept = np.column_stack([stays_free, np.ones(len(parents), dtype=bool)])
        is_unswept = np.column_stack([is_later, is_kept[:, -1]])
        for size in set(counts.tolist()) - {0}:
            own = np.flatnonzero(counts == size)
            at = parents[own, None], np.nonzero(is_kept[own])[1].reshape(-1, size + 1)
            rows = factors[at] * is_unswept[own, None]
            nodes = _Nodes(fixed[own], free[at[0], at[1][:, :-1]], rows @ rows.mT.copy())
            self.waiting[size].append(nodes)
            self.entries_waiting += nodes.products.size

    def run(self) -> list[Mask]:
        self._branch(self.root)
        while self.waiting:
            # Taking the largest nodes first makes long batches; the smallest first, a short queue.
            size = (max if self.entries_waiting < _ENTRIES_WAITING else min)(self.waiting)
            parts, batch, entries = self.waiting[size], [], 0
            while parts and entries < _ENTRIES_AT_ONCE:
                batch.append(parts.pop())
                entries += batch[-1].products.size
            if not parts:
                del self.waiting[size]
            self.entries_waiting -= entries
            self._branch(_Nodes.joined(batch))
        return list(self.chosen[np.isfinite(self.best)])


def best_subsets(candidates: Candidates) -> list[Mask]:
    """From the empty model up. A size that cannot beat a smaller one may be missing or inexact."""
    search = _BranchAndBound(candidates)
    # Good subsets, known from the start, let the bounds prune sooner.
    search.consider(forward_subsets(candidates, 0.0, len(candidates.terms)))
    search.consider(backward_subsets(candidates, 0.0))
    return search.run()


def _gain(block: Floats) -> tuple[float, int]:
    """What some columns explain of the last, and their rank."""
    pivots = eliminate(block, np.full(len(block), _DEPENDENT))[1]
    return float(block[-1, -1] - pivots[-1]), int(np.count_nonzero(pivots[:-1] > _DEPENDENT))


def _scores(left: Floats, ranks: Floats, charge: float) -> Floats:
    """An information criterion over n, where `charge` is its price for a column, over n."""
    return np.log(np.maximum(left, 1e-300)) + charge * ranks


def forward_subsets(candidates: Candidates, charge: float, most_columns: int) -> list[Mask]:
    """Add the term that helps the criterion most, for as long as any adds something."""
    terms, count = candidates.terms, len(candidates.requires)
    left, chosen, size = candidates.correlations.copy(), np.zeros(count, dtype=bool), 0
    widths, path = np.bincount(terms), [chosen.copy()]
    starts = widths.cumsum() - widths
    while left[-1, -1] > _DEPENDENT:
        squares = left.diagonal()[starts]
        ranks = (squares > _DEPENDENT).astype(np.float64)
        gains = np.square(left[-1, starts]) * ranks / np.maximum(squares, _DEPENDENT)
        is_open = ~chosen & ((candidates.requires & ~chosen).sum(axis=1) == 1)
        for term in np.flatnonzero(is_open & (widths > 1)).tolist():
            own = np.append(np.flatnonzero(terms == term), len(terms))
            gains[term], ranks[term] = _gain(left[own[:, None], own])
        is_open &= (ranks > 0) & (size + ranks <= most_columns)
        if not is_open.any():
            break
        term = int(np.where(is_open, _scores(left[-1, -1] - gains, ranks, charge), np.inf).argmin())
        for column in np.flatnonzero(terms == term):
            if left[column, column] > _DEPENDENT:
                left -= np.outer(left[column], left[column] / left[column, column])
        chosen[term], size = True, size + int(ranks[term])
        path.append(chosen.copy())
    return path


def backward_subsets(candidates: Candidates, charge: float) -> list[Mask]:
    """Drop the term whose loss helps the criterion most. The path runs from the empty model up."""
    terms, count = candidates.terms, len(candidates.requires)
    matrix = candidates.correlations + _DEPENDENT * np.eye(len(terms) + 1)
    chosen, widths = np.ones(count, dtype=bool), np.bincount(terms)
    path = [chosen.copy()]
    while chosen.any():
        # Inverting afresh, since an update would lose the digits that dependent columns take.
        own = np.flatnonzero(chosen[terms])
        inverse = np.linalg.inv(matrix[own[:, None], own])
        slopes = inverse @ matrix[own, -1]
        rises = np.bincount(terms[own], slopes * slopes / inverse.diagonal(), count)
        is_open = chosen & (candidates.requires[chosen].sum(axis=0) == 1)
        for term in np.flatnonzero(is_open & (widths > 1)).tolist():
            at = np.flatnonzero(terms[own] == term)
            rises[term] = slopes[at] @ np.linalg.solve(inverse[at[:, None], at], slopes[at])
        left = matrix[-1, -1] - slopes @ matrix[own, -1] + rises
        chosen[
            np.where(is_open, _scores(left, -widths.astype(np.float64), charge), np.inf).argmin()
        ] = False
        path.append(chosen.copy())
    return path[::-1]

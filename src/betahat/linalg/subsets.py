"""The subset of terms with the least residual sum of squares, for each number of columns.

Everything comes from the correlation matrix of the columns and the response. Branch and bound
rests on one fact: no subset fits better than a set that contains it.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.elimination import eliminate

# A column is dependent if the others explain all but this share of it. Added to the diagonal, the
# same amount lets dependent sets be factored, and gains them nothing.
_DEPENDENT = 1e-11
_ENTRIES_AT_ONCE = 150_000
# Bounds give up this much, against rounding in nearly dependent sets.
_CAUTION = 0.999
_OUT, _FREE, _IN = 0, 1, 2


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


@dataclass(frozen=True, eq=False)
class _Costs:
    """For each node: its RSS, and how much that rises when free columns are dropped.

    Dropping several costs at least the sum of their own costs over `overlap`, which bounds the
    largest eigenvalue of the correlations among their estimates.
    """

    rss: Floats
    by_column: Floats
    overlap: Floats

    @staticmethod
    def of(blocks: Floats, is_free: Mask) -> "_Costs":
        inverses = np.linalg.inv(blocks[:, :-1, :-1])
        slopes = np.vecdot(inverses, blocks[:, -1:, :-1])
        scales = is_free / np.sqrt(np.maximum(inverses.diagonal(axis1=1, axis2=2), 1.0))
        # Single precision is enough for a bound that `_CAUTION` loosens anyway.
        power = (inverses * scales[:, :, None] * scales[:, None, :]).astype(np.float32)
        for _ in range(3):
            power = power @ power
        overlap = np.maximum(
            np.einsum("nij,nij->n", power, power, dtype=np.float64) ** (1 / 16), 1.0
        )
        rss = blocks[:, -1, -1] - np.vecdot(slopes, blocks[:, -1, :-1])
        return _Costs(rss, np.where(is_free, np.square(slopes * scales), np.inf), overlap)

    def bounds(self, nodes: Indices, first: Floats) -> Floats:
        """The least RSS of each size, from 0 up, once a column that costs `first` is dropped."""
        cheapest = np.sort(self.by_column, axis=1)
        before = np.pad(cheapest[:, :-1].cumsum(axis=1), ((0, 0), (1, 0)))
        summed = before[nodes] + np.maximum(cheapest[nodes], first[:, None])
        rises = np.maximum(summed / self.overlap[nodes, None], first[:, None])
        return np.asarray(self.rss[nodes, None] + _CAUTION * rises[:, ::-1])


class _BranchAndBound:
    """A node fixes some terms in and others out. All nodes of one width are solved together."""

    def __init__(self, candidates: Candidates) -> None:
        self.terms, self.requires = candidates.terms, candidates.requires
        self.matrix = candidates.correlations + _DEPENDENT * np.eye(len(self.terms) + 1)
        self.widths = np.bincount(self.terms)
        self.best = np.append(1.0, np.full(len(self.terms) + 1, np.inf))
        self.chosen = np.zeros((len(self.best), len(self.widths)), dtype=bool)
        self.waiting: dict[int, list[Any]] = defaultdict(list)

    def _blocks(self, columns: Indices) -> Floats:
        own = np.column_stack([columns, np.full(len(columns), len(self.terms))])
        return np.asarray(self.matrix.take(own[:, :, None] * len(self.matrix) + own[:, None, :]))

    def _ordered(self, states: Any, width: int) -> tuple[Indices, _Costs, Floats]:
        """Each node's columns, the fixed and most useful first; its costs; each term's."""
        columns = np.nonzero(states[:, self.terms])[1].reshape(-1, width)
        is_free = np.take_along_axis(states, self.terms[columns], axis=1) == _FREE
        found = _Costs.of(self._blocks(columns), is_free)
        nodes, costs = np.arange(len(states))[:, None], np.zeros((len(states), len(self.terms)))
        costs[nodes, columns] = found.by_column
        # Dropping a term, and those that require it, costs at least as much as any one column.
        costs = np.maximum.reduceat(costs, self.widths.cumsum() - self.widths, axis=1)
        for term, needed in zip(*np.nonzero(np.tril(self.requires, -1)), strict=True):
            costs[:, needed] = np.maximum(costs[:, needed], costs[:, term])
        priorities = costs[nodes, self.terms[columns]]
        return columns[nodes, np.argsort(-priorities, axis=1, kind="stable")], found, costs

    def _record(self, columns: Indices, ends_term: Mask) -> None:
        """Every leading run of whole terms is a candidate. One factorisation prices them all."""
        last = np.square(np.linalg.cholesky(self._blocks(columns))[:, -1])
        left = np.where(ends_term, last[:, :0:-1].cumsum(axis=1)[:, ::-1], np.inf)
        winners = left.argmin(axis=0)
        for at in np.flatnonzero(left.min(axis=0) < self.best[1 : left.shape[1] + 1]):
            self.best[at + 1], self.chosen[at + 1] = left[winners[at], at], False
            self.chosen[at + 1, self.terms[columns[winners[at], : at + 1]]] = True

    def _is_promising(self, bounds: Floats) -> Mask:
        """Whether, at some size, a node could beat every known subset that is no larger."""
        return np.asarray(
            (bounds < np.minimum.accumulate(self.best)[: bounds.shape[1]]).any(axis=1)
        )

    def _branch(self, states: Any, width: int) -> None:
        columns, found, costs = self._ordered(states, width)
        terms = self.terms[columns]
        changes = terms[:, 1:] != terms[:, :-1]
        self._record(columns, np.pad(changes, ((0, 0), (0, 1)), constant_values=True))
        # A child drops one free term, and fixes all that come before it.
        nodes, places = np.nonzero(np.pad(changes, ((0, 0), (1, 0)), constant_values=True))
        dropped = terms[nodes, places]
        # Most children fail on their one dropped term, before their bounds by size are needed.
        least = found.rss[nodes] + _CAUTION * costs[nodes, dropped]
        hopeful = least < np.minimum.accumulate(self.best)[places + 1]
        nodes, places, dropped = nodes[hopeful], places[hopeful], dropped[hopeful]
        bounds = found.bounds(nodes, costs[nodes, dropped])
        bounds[np.arange(width) <= places[:, None]] = np.inf
        wanted = self._is_promising(bounds)
        nodes, places, dropped = nodes[wanted], places[wanted], dropped[wanted]
        bounds = bounds[wanted]
        positions = np.full(states.shape, width)
        positions[np.arange(len(states))[:, None], terms] = np.arange(width)
        children = np.where(positions[nodes] < places[:, None], _IN, states[nodes]).astype(np.int8)
        children[self.requires.T[dropped]] = _OUT
        sizes = (children != _OUT) @ self.widths
        for size in np.unique(sizes[sizes > places]).tolist():
            own = (sizes == size) & (sizes > places)
            self.waiting[size].append((children[own], bounds[own, : size + 1]))

    def consider(self, subset: Mask) -> None:
        """Keep a subset if it is the best of its size so far."""
        if len(columns := np.flatnonzero(subset[self.terms])):
            self._record(columns[None], (columns == columns[-1])[None])

    def run(self) -> list[Mask]:
        self._branch(np.full((1, len(self.widths)), _FREE, dtype=np.int8), len(self.terms))
        for width in range(len(self.terms) - 1, 0, -1):
            if not (parts := self.waiting.pop(width, None)):
                continue
            states, bounds = map(np.concatenate, zip(*parts, strict=True))
            order, step = bounds[:, -1].argsort(), max(1, _ENTRIES_AT_ONCE // width**2)
            for some in np.split(order, range(step, len(order), step)):
                if len(some := some[self._is_promising(bounds[some])]):
                    self._branch(states[some], width)
        return list(self.chosen[np.isfinite(self.best)])


def best_subsets(candidates: Candidates) -> list[Mask]:
    """From the empty model up. A size that cannot beat a smaller one may be missing or inexact."""
    search = _BranchAndBound(candidates)
    # Good subsets, known from the start, let the bounds prune sooner.
    for subset in (
        *forward_subsets(candidates, 0.0, len(candidates.terms)),
        *backward_subsets(candidates, 0.0),
    ):
        search.consider(subset)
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

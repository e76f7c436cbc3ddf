"""Sums by level and weights by pair of levels, which merge in time linear in the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import sums_by

_LARGEST_DENSE_TABLE = 1 << 16
_DENSE_FROM = 4
_PAIRS_BEFORE_POOLING = 4_000_000


@dataclass(frozen=True, eq=False)
class LevelSums:
    """Column sums within levels. Rows wait in `pending` until they are as many as the levels."""

    levels: int
    summed: Floats | None
    pending: tuple[tuple[Indices, Floats], ...]

    @staticmethod
    def of(codes: Indices, values: Floats, levels: int) -> "LevelSums":
        """From one batch. `values` has a row for each column."""
        return LevelSums(levels, None, ((codes, values),))._settled()

    def _settled(self) -> "LevelSums":
        if 2 * sum(len(codes) for codes, _ in self.pending) < self.levels:
            return self
        return LevelSums(self.levels, self.total(), ())

    def __add__(self, other: "LevelSums") -> "LevelSums":
        summed = self.summed if other.summed is None else other.summed
        if self.summed is not None and other.summed is not None:
            summed = self.summed + other.summed
        return LevelSums(self.levels, summed, self.pending + other.pending)._settled()

    def total(self) -> Floats:
        """A row for each column, and an entry for each level."""
        if not self.pending:
            assert self.summed is not None
            return self.summed
        codes, values = self.pending[0]
        if len(self.pending) > 1:
            codes, values = (np.hstack(each) for each in zip(*self.pending, strict=True))
        sums = sums_by(codes, values, self.levels)
        return sums if self.summed is None else sums + self.summed


@dataclass(frozen=True, eq=False)
class PairWeights:
    """The weight of each pair of levels that occurs, in runs that are pooled as they pile up."""

    shape: tuple[int, int]
    runs: tuple[tuple[Any, Any, Floats], ...]

    @staticmethod
    def of(
        first: Indices, second: Indices, weights: Floats, shape: tuple[int, int]
    ) -> "PairWeights":
        """From one batch."""
        if shape[0] * shape[1] <= _LARGEST_DENSE_TABLE:
            table = sums_by(first * shape[1] + second, weights, shape[0] * shape[1])
            cells = table.nonzero()[0]
            (first, second), weights = np.divmod(cells, shape[1]), table[cells]
        elif len(first):
            # Rows of a panel repeat their neighbour's pair until the unit moves.
            starts = np.flatnonzero((first[1:] != first[:-1]) | (second[1:] != second[:-1])) + 1
            if 2 * len(starts) < len(first):
                starts = np.append(0, starts)
                first, second, weights = (
                    first[starts],
                    second[starts],
                    np.add.reduceat(weights, starts),
                )
        return PairWeights(shape, ((first.astype(np.int32), second.astype(np.int32), weights),))

    def __add__(self, other: "PairWeights") -> "PairWeights":
        joined = PairWeights(self.shape, self.runs + other.runs)
        held = sum(len(run[2]) for run in joined.runs)
        if held < max(_PAIRS_BEFORE_POOLING, 2 * len(self.runs[0][2])):
            return joined
        pooled = sparse.csr_array(joined._entries()).tocoo()
        return PairWeights(self.shape, ((pooled.row, pooled.col, pooled.data),))

    def _entries(self) -> Any:
        first, second, weights = (np.concatenate(each) for each in zip(*self.runs, strict=True))
        return sparse.coo_array((weights, (first, second)), self.shape)

    def matrix(self) -> Any:
        """Dense if many of the possible pairs occur, as with units and years. Otherwise sparse."""
        entries = self._entries()
        if self.shape[0] * self.shape[1] <= _DENSE_FROM * entries.nnz:
            return entries.toarray()
        # Products do not need repeated pairs summed, and sorting to find them would cost more.
        entries.has_canonical_format = True
        return entries.tocsr()

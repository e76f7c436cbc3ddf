"""Sums by level and weights by pair of levels, which merge in time linear in the rows.

A batch of a sorted panel meets only a short range of levels, and is summed over just that range.
Where a batch's levels are scattered more thinly than its rows, the rows themselves are kept until
enough have piled up.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.columns import Columns, ones
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops, Pairs, Table, balanced

# A dense table may have this many cells for each row or entry that goes into it.
_CELLS_PER_ENTRY = 2
_SMALL_TABLE = 1 << 12
_LONG_ROW = 100
_PAIRS_BEFORE_POOLING = 4_000_000


@dataclass(frozen=True, eq=False)
class Codes:
    """Each row's level in one batch."""

    values: Indices
    levels: int
    span: range
    """It includes every value."""

    @staticmethod
    def of(values: Indices, levels: int) -> "Codes":
        """With few levels, a shorter span is not worth looking for."""
        if levels <= _SMALL_TABLE or not len(values):
            return Codes(values, levels, range(levels if len(values) else 1))
        return Codes(values, levels, range(max(values.min(), 0), max(values.max(), 0) + 1))


def _cleared(shape: tuple[int, int]) -> Floats:
    """Zeros to add to. The system would map each page of `np.zeros` twice: to read, then write."""
    return np.full(shape, 0.0)


def _is_dense(cells: int, entries: int) -> bool:
    return cells <= max(_CELLS_PER_ENTRY * entries, _SMALL_TABLE)


def _level_sums(codes: Indices, columns: Columns, weights: Floats | None, levels: range) -> Floats:
    """For levels that include every code: their weights, then each column's weighted sums."""
    count = columns.shape[0]
    with_ones = columns.picked(np.arange(-1, count) % (count + 1), [ones(len(codes))])
    return with_ones.sums_within(codes, levels, weights)


@dataclass(frozen=True, eq=False)
class LevelSums:
    """The weight of each level, and the weighted sums of some columns within it."""

    loops: Loops
    shape: tuple[int, int]
    spans: tuple[tuple[int, Floats], ...]
    """A first level, and the sums from there on."""
    waiting: tuple[tuple[Indices, Floats, Floats], ...] = ()
    """The codes, columns and weights of rows that are not summed yet."""

    @staticmethod
    def of(loops: Loops, codes: Codes, columns: Columns, weights: Floats | None) -> "LevelSums":
        """From one batch."""
        shape, rows = (columns.shape[0] + 1, codes.levels), len(codes.values)
        if _is_dense(len(codes.span), rows):
            sums = _level_sums(codes.values, columns, weights, codes.span)
            return LevelSums(loops, shape, ((codes.span.start, sums),))
        weights = np.ones(rows) if weights is None else weights
        return LevelSums(loops, shape, (), ((codes.values, columns.array, weights),))

    def __add__(self, other: "LevelSums") -> "LevelSums":
        joined = replace(self, spans=self.spans + other.spans, waiting=self.waiting + other.waiting)
        held = sum(sums.shape[1] for _, sums in joined.spans)
        held += sum(len(codes) for codes, _, _ in joined.waiting)
        if held <= 2 * self.shape[1]:
            return joined
        return replace(self, spans=((0, joined.total()),), waiting=())

    def total(self) -> Floats:
        """A row for the weights and one for each column, with an entry for each level."""
        if self.waiting:
            codes, columns, weights = (np.hstack(each) for each in zip(*self.waiting, strict=True))
            total = _level_sums(
                codes, self.loops.as_columns(columns), weights, range(self.shape[1])
            )
        else:
            total = _cleared(self.shape)
        for start, sums in self.spans:
            total[:, start : start + sums.shape[1]] += sums
        return total


@dataclass(frozen=True, eq=False)
class PairWeights:
    """The weight of each pair of levels that occurs, in parts that are pooled as they pile up."""

    loops: Loops
    shape: tuple[int, int]
    blocks: tuple[tuple[int, int, Floats], ...]
    """A first row, a first column, and the dense table from there on."""
    runs: tuple[Pairs, ...] = ()
    pooled: int = 0
    """How many entries were left when they were last pooled."""

    @staticmethod
    def of(
        first: Indices, second: Indices, weights: Floats, shape: tuple[int, int]
    ) -> "PairWeights":
        """From one batch."""
        codes = Codes.of(first, shape[0]), Codes.of(second, shape[1])
        return PairWeights.of_codes(NUMPY_LOOPS, *codes, weights)

    @staticmethod
    def of_codes(
        loops: Loops, first: Codes, second: Codes, weights: Floats | None
    ) -> "PairWeights":
        """`of`, for codes whose spans are known."""
        shape, own = (first.levels, second.levels), (len(first.span), len(second.span))
        if not _is_dense(own[0] * own[1], len(first.values)):
            run = loops.pair_runs(first.values, second.values, weights)
            return PairWeights(loops, shape, (), (run,))
        corner, table = (first.span.start, second.span.start), np.zeros(own)
        loops.add_pairs(table, corner, first.values, second.values, weights)
        if weights is None and table.max() < 256:
            # A panel's table has a cell for each row, and its counts fit in an eighth of the room.
            table = table.astype(np.uint8)
        if table.size > _SMALL_TABLE and not _is_dense(table.size, int(np.count_nonzero(table))):
            return PairWeights(loops, shape, (), (_entries((*corner, table)),))
        return PairWeights(loops, shape, ((*corner, table),))

    @property
    def _held(self) -> int:
        return sum(block[2].size for block in self.blocks) + sum(len(run[2]) for run in self.runs)

    def __add__(self, other: "PairWeights") -> "PairWeights":
        joined = replace(
            self,
            blocks=self.blocks + other.blocks,
            runs=self.runs + other.runs,
            pooled=max(self.pooled, other.pooled),
        )
        cells = self.shape[0] * self.shape[1]
        # The blocks of a sorted panel hardly overlap, so pooling them would free nothing.
        if not joined.runs and sum(len(block[2]) for block in joined.blocks) <= 2 * self.shape[0]:
            return joined
        if joined._held <= min(3 * cells, max(_PAIRS_BEFORE_POOLING, 2 * joined.pooled)):
            return joined
        table = joined.matrix()
        if isinstance(table, np.ndarray):
            return PairWeights(self.loops, self.shape, ((0, 0, table),), (), cells)
        table.sum_duplicates()
        entries = table.tocoo()
        run = entries.row.astype(np.int32), entries.col.astype(np.int32), entries.data.copy()
        return PairWeights(self.loops, self.shape, (), (run,), entries.nnz)

    def matrix(self) -> Table:
        """Dense if many of the possible pairs occur, as with units and years. Otherwise sparse."""
        if not _is_dense(self.shape[0] * self.shape[1], self._held):
            runs = [*self.runs, *map(_entries, self.blocks)]
            return _without_long_repeats(self.loops.sparse_table(runs, self.shape))
        are_counts = not self.runs and all(block[2].dtype == np.uint8 for block in self.blocks)
        is_small = are_counts and sum(int(block[2].max()) for block in self.blocks) < 2**16
        table: Any = np.zeros(self.shape, np.uint16) if is_small else _cleared(self.shape)
        for top, left, block in self.blocks:
            table[top : top + len(block), left : left + block.shape[1]] += block
        if is_small:
            return balanced(table[0, 0], self.shape) if not np.ptp(table) else table.astype(float)
        for run in self.runs:
            self.loops.add_pairs(table, (0, 0), *run)
        return table


def pairs_within_rows(table: Table) -> float:
    """The sum of the squares of a sparse table's numbers of entries in each row."""
    lengths = np.diff(table.indptr).astype(np.float64)
    return float(lengths @ lengths)


def _without_long_repeats(table: Table) -> Table:
    """Products of tables take the square of each row's entries, so long rows are worth pooling."""
    if pairs_within_rows(table) > _LONG_ROW * table.nnz:
        table.has_canonical_format = table.has_sorted_indices = False
        table.sum_duplicates()
    return table


def _entries(block: tuple[int, int, Floats]) -> Pairs:
    top, left, table = block
    rows, columns = table.nonzero()
    weights = table[rows, columns].astype(np.float64)
    return (rows + top).astype(np.int32), (columns + left).astype(np.int32), weights

"""The scores of each cluster, in memory that follows the pairs of cluster and level that occur."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, times
from betahat.linalg.grouped import GroupSums, Keys
from betahat.models.scores import Scores

_DENSE_AT_ONCE = 4_000_000
# From this share of entries that are not zero, BLAS beats a sparse product.
_DENSE_FROM = 0.03


@dataclass(frozen=True, eq=False)
class DenseSums:
    """A row of sums for each cluster."""

    sums: GroupSums

    @staticmethod
    def of(scores: Scores, keys: Keys, codes: Indices, frame: Frame) -> "DenseSums":
        """The sums of one batch."""
        sums = scores.sums_within(codes, len(keys), frame.counts)
        return DenseSums(GroupSums.of(keys, codes, sums, frame.loops))

    def __add__(self, other: "DenseSums | SingleRows") -> "DenseSums | SingleRows":
        if isinstance(other, SingleRows):
            return other + self
        return DenseSums(self.sums + other.sums)

    def products(self) -> tuple[Keys, Floats]:
        """The clusters, and the sum over them of each one's scores times their transpose."""
        keys, parts = zip(*self.sums.parts(), strict=True)
        return np.concatenate(keys), np.sum([sums.T @ sums for sums in parts], axis=0)


@dataclass(frozen=True, eq=False)
class SingleRows:
    """Clusters that may each have one row, as pairs of unit and time do. Their keys show if so."""

    runs: tuple[Keys, ...]
    gram: Floats | None
    """None once they have met a batch with larger clusters."""

    @staticmethod
    def of(scores: Scores, keys: Keys, frame: Frame) -> "SingleRows | None":
        """From each row's key, if none repeats."""
        if (ordered := _unrepeated(keys)) is None:
            return None
        squares = np.square(times(scores.multipliers, frame.counts))
        return SingleRows((ordered,), scores.block.gram(squares))

    def __add__(self, other: object) -> "SingleRows":
        if not isinstance(other, SingleRows) or self.gram is None or other.gram is None:
            return SingleRows((), None)
        return SingleRows(self.runs + other.runs, self.gram + other.gram)

    def products(self) -> tuple[Keys, Floats] | None:
        """As for `DenseSums`, or None if some cluster has more rows."""
        if self.gram is None or (keys := _unrepeated(np.concatenate(self.runs))) is None:
            return None
        return keys, self.gram


def _unrepeated(keys: Keys) -> Keys | None:
    ordered = np.sort(keys)
    return None if (ordered[1:] == ordered[:-1]).any() else ordered


def _added_up(codes: Indices, count: int, rows: Any) -> Any:
    from scipy.sparse import csr_array

    places = np.arange(len(codes))
    return csr_array((np.ones(len(codes)), (codes, places)), (count, len(codes))) @ rows


def _gram(sums: Any) -> Floats:
    count, width = sums.shape
    if sums.nnz < _DENSE_FROM * count * width:
        return np.asarray((sums.T @ sums).toarray())
    gram, step = np.zeros((width, width)), max(_DENSE_AT_ONCE // width, width)
    for start in range(0, count, step):
        dense = sums[start : start + step].toarray()
        gram += dense.T @ dense
    return gram


@dataclass(frozen=True, eq=False)
class SparseSums:
    """Sums by each cell of the factor terms, in runs that are pooled once they pile up."""

    runs: tuple[tuple[Keys, Any], ...]
    dense: GroupSums
    layout: Block
    """A block of no rows, which says how cells become columns."""

    @staticmethod
    def of(scores: Scores, keys: Keys, codes: Indices, frame: Frame) -> "SparseSums":
        """The sums of one batch."""
        from scipy.sparse import csr_array, hstack

        block, codes = scores.block, np.asarray(codes)
        multipliers = times(scores.multipliers, frame.counts)
        tables = [
            csr_array(
                (times(multipliers, part.values), (codes, part.codes)), (len(keys), part.size)
            )
            for part in block.cells
        ]
        present = np.bincount(codes, minlength=len(keys)).nonzero()[0]
        of_dense = Scores(Block(block.written), scores.multipliers)
        dense = DenseSums.of(of_dense, keys, codes, frame).sums
        layout = block.take(np.empty(0, dtype=np.intp))
        return SparseSums(((keys[present], hstack(tables, format="csr")[present]),), dense, layout)

    def __add__(self, other: "SparseSums | SingleRows") -> "SparseSums | SingleRows":
        if isinstance(other, SingleRows):
            return other + self
        joined = replace(self, runs=self.runs + other.runs, dense=self.dense + other.dense)
        piled = sum(table.nnz for _, table in joined.runs) > 2 * self.runs[0][1].nnz
        return replace(joined, runs=(joined._pooled(),)) if piled else joined

    def _pooled(self) -> tuple[Keys, Any]:
        from scipy.sparse import vstack

        keys, codes = np.unique(np.concatenate([run[0] for run in self.runs]), return_inverse=True)
        return keys, _added_up(codes, len(keys), vstack([run[1] for run in self.runs], "csr"))

    def _as_columns(self, by_cell: Floats) -> Floats:
        cells = self.layout.cells
        *parts, dense = np.split(by_cell, np.cumsum([part.size for part in cells]), axis=1)
        stored = np.hstack([*(a.collect(b) for a, b in zip(cells, parts, strict=True)), dense])
        return stored if self.layout.order is None else stored[:, self.layout.order]

    def products(self) -> tuple[Keys, Floats]:
        """The clusters, and the sum over them of each one's scores times their transpose."""
        keys, table = self._pooled()
        dense_keys, dense = self.dense.pooled()
        dense = dense[dense_keys.argsort()]
        across = table.T @ dense
        gram = np.block([[_gram(table), across], [across.T, dense.T @ dense]])
        return keys, self._as_columns(self._as_columns(gram).T)

"""Auxiliary regressions: of something made from the residuals, on columns made from the fit."""

from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block
from betahat.linalg.elimination import eliminate

# A column is aliased when the others leave less than this share of its sum of squares.
_ALIASED = 1e-10


def extended(x: Block, *extras: Floats) -> Block:
    """A block with further dense columns after its own."""
    extra = [column for each in extras for column in np.atleast_2d(each)]
    return x.rearranged(extra, np.arange(x.width + len(extra)))


@dataclass(frozen=True, eq=False)
class Auxiliary:
    """Columns and, last, a response, each less its regression on the columns taken so far."""

    gram: Floats
    combinations: Floats
    """Each of those residuals, as a combination of the original columns."""
    basis: Floats
    """Orthonormal combinations that span the columns taken."""
    first: int = 0
    """The number of the first column that is still held."""

    @staticmethod
    def of(gram: Floats) -> "Auxiliary":
        """From a Gram matrix. A column that overflowed counts as zero."""
        squares = gram.diagonal()
        usable = np.isfinite(squares) & (squares > 0)
        scales = usable / np.sqrt(np.where(usable, squares, 1.0))
        scales[-1] = 1.0
        scaled = np.where(np.isfinite(gram), gram, 0.0) * scales * scales[:, None]
        return Auxiliary(scaled, np.diag(scales), np.empty((0, len(gram))))

    @property
    def left(self) -> float:
        """The residual sum of squares."""
        return max(float(self.gram[-1, -1]), 0.0)

    def _root(self, columns: Indices) -> Floats:
        if not len(columns):
            return np.empty((0, 0))
        if len(columns) == 1:
            pivot = self.gram[columns[0], columns[0]]
            return np.array([[pivot**-0.5]]) if pivot > _ALIASED else np.empty((1, 0))
        floors = np.full(len(columns), _ALIASED)
        weights, pivots = eliminate(self.gram[columns[:, None], columns], floors)
        usable = pivots > floors
        root: Floats = weights[:, usable] / np.sqrt(pivots[usable])
        return root

    def gain(self, columns: Indices) -> tuple[float, int]:
        """What some columns would explain, and how many of them are not aliased."""
        columns = columns - self.first
        if len(columns) == 1:
            # Most candidates are one column, for which arrays cost more than the arithmetic.
            at = int(columns[0])
            pivot, cross = self.gram.item(at, at), self.gram.item(-1, at)
            return (min(cross * cross / pivot, self.left), 1) if pivot > _ALIASED else (0.0, 0)
        effects = self.gram[-1, columns] @ self._root(columns)
        return min(float(effects @ effects), self.left), len(effects)

    def explained(self, columns: Indices) -> Floats:
        """The part of the response that some columns would explain, as a combination."""
        columns = columns - self.first
        root = self._root(columns)
        part: Floats = root @ (self.gram[-1, columns] @ root) @ self.combinations[columns]
        return part

    def taking(self, columns: Indices) -> "Auxiliary":
        """After regressing on some further columns."""
        columns = columns - self.first
        root = self._root(columns)
        loadings, basis = self.gram[:, columns] @ root, root.T @ self.combinations[columns]
        return Auxiliary(
            self.gram - loadings @ loadings.T,
            self.combinations - loadings @ basis,
            np.vstack([self.basis, basis]),
            self.first,
        )

    def beyond(self, count: int) -> "Auxiliary":
        """Take the first `count` columns and forget them, so that later steps are small."""
        taken = self.taking(np.arange(count))
        gram, combinations = taken.gram[count:, count:].copy(), taken.combinations[count:].copy()
        return Auxiliary(gram, combinations, self.basis, count)

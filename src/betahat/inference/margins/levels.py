"""Rows at every level of one factor, without a block for each level.

Only the columns of the terms that hold the factor differ between levels. In each such term a
row has one value, in the cell given by the level and by the term's other factors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.design.matrix.design import Design
from betahat.design.matrix.layout import Crossing
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times
from betahat.linalg.columns import sums_by


@dataclass(frozen=True, eq=False, slots=True)
class LevelTerm:
    """The columns in which a factor multiplies one product of numbers."""

    columns: list[int]
    crossing: Crossing
    cells: Indices
    """The cell of each level (rows) with each combination of the other factors (columns)."""
    others: Indices
    """Each row's combination of the other factors."""
    values: Floats | None
    """Each row's product of numbers, if the term has any."""

    @property
    def is_main_effect(self) -> bool:
        """Whether a level adds the same to every row."""
        return self.values is None and self.cells.shape[1] == 1

    def changes(self, coef: Floats, levels: slice) -> Floats:
        """What each of these levels adds to each row's linear predictor, beyond the first level."""
        own, crossing = coef[self.columns], self.crossing
        if crossing.contrast is None:
            by_cell = np.append(own, 0.0)[crossing.lookup]
        else:
            by_cell = crossing.contrast @ own
        table: Floats = by_cell[self.cells[levels]] - by_cell[self.cells[0]]
        return table if self.is_main_effect else times(table[:, self.others], self.values)

    def sums(self, multipliers: Floats, levels: slice, absolute: bool) -> Floats:
        """For each level, these columns times its row of multipliers (or the only row), summed."""
        cells, crossing = self.cells[levels], self.crossing
        products = times(multipliers, self.values)
        products = np.abs(products) if absolute else products
        if cells.shape[1] == 1:
            by_cell = products.sum(axis=1, keepdims=True)
        else:
            by_cell = sums_by(self.others, products, cells.shape[1])
        by_cell = np.broadcast_to(by_cell, cells.shape)
        if crossing.contrast is not None:
            coding = crossing.contrast[cells]
            return np.asarray(
                np.einsum("lr,lrc->lc", by_cell, np.abs(coding) if absolute else coding)
            )
        assert crossing.lookup is not None
        sums = np.zeros((len(cells), crossing.width + 1))
        np.put_along_axis(sums, crossing.lookup[cells], by_cell, axis=1)
        return sums[:, :-1]


def level_terms(
    design: Design, factor: int, atoms: Sequence[Any], codes: Sequence[Indices]
) -> Iterator[LevelTerm]:
    """The parts of the block of these atoms and codes that depend on a factor."""
    for piece, powers in zip(design.shifting.pieces, design.shifting.factorisations, strict=True):
        if factor not in dict(piece.codings):
            continue
        crossing, values = design.layout.crossings[piece.codings], None
        for atom, power, shifted in powers:
            centred = np.asarray(atoms[atom], dtype=np.float64) - shifted * design.centres[atom]
            values = times(centred**power, values)
        # The first factor varies fastest, so it is the last axis.
        numbers, sizes = crossing.factors[::-1], crossing.sizes[::-1]
        cells = np.moveaxis(np.arange(np.prod(sizes)).reshape(sizes), numbers.index(factor), 0)
        others = np.zeros(len(codes[factor]), dtype=np.intp)
        for number, size in zip(numbers, sizes, strict=True):
            if number != factor:
                others = others * size + codes[number]
        yield LevelTerm(
            list(piece.columns), crossing, cells.reshape(len(cells), -1), others, values
        )

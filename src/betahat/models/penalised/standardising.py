"""The columns that a penalty applies to, and the spreads that weight it."""

from dataclasses import dataclass

import numpy as np

from betahat.design.matrix.design import Design
from betahat.linalg.arrays import Floats
from betahat.linalg.basis import Shifts


@dataclass(frozen=True, eq=False)
class Standardised:
    """The user's columns, moved by a constant and divided by `units`, after an intercept.

    Blocks hold other columns, built from shifted variables. Columns run along the last axis.
    """

    to_block: Shifts | None
    """None if the two sets differ only by constants."""
    units: Floats
    """The first, which is the intercept's, is 1."""
    intercept: bool

    @staticmethod
    def of(design: Design) -> "Standardised":
        """In the user's units."""
        to_block = None
        # The intercept is free, so the constants that separate the two sets of columns can stay.
        if (design.shifting.rows >= design.intercept).any():
            to_block = design.shifts.inverse()
            if design.intercept:
                to_block.entries.high[to_block.rows == 0] = 0
        units = np.ones(len(design.names) + 1 - design.intercept)
        return Standardised(to_block, units, design.intercept)

    def in_units_of(self, spreads: Floats) -> "Standardised":
        """Each column divided by its spread, if it has any."""
        units = np.concatenate([[1.0], np.where(spreads, spreads, 1.0)])
        return Standardised(self.to_block, units, self.intercept)

    def penalty_scales(self, spreads: Floats, standardize: bool) -> Floats:
        """The weight of each column's penalty in a fit where they have these spreads."""
        scales: Floats = (spreads if standardize else spreads > 0) / self.units[1:]
        return scales

    def block_coef(self, coefs: Floats) -> Floats:
        """Coefficients on these columns as coefficients on a block's."""
        plain = (coefs / self.units)[..., 1 - self.intercept :]
        if self.to_block is not None:
            plain[..., self.to_block.rows] += plain @ self.to_block.entries.high[:, :-1].T
        return plain

    def unshifted(self, of_block: Floats) -> Floats:
        """Products with a block's columns as products with the user's, moved by a constant."""
        if self.to_block is None:
            return of_block
        return of_block + of_block[..., self.to_block.rows] @ self.to_block.entries.high[:, :-1]

    def products(self, of_block: Floats) -> Floats:
        """Products with a block's columns as products with these."""
        plain = self.unshifted(of_block)
        if not self.intercept:
            plain = np.concatenate([np.zeros((*plain.shape[:-1], 1)), plain], axis=-1)
        return plain / self.units

    def gram(self, of_block: Floats) -> Floats:
        """Gram matrices of a block as those of these columns."""
        return self.products(self.products(of_block).swapaxes(-1, -2)).swapaxes(-1, -2)


def profiled(gram: Floats) -> tuple[Floats, Floats, Floats]:
    """For Gram matrices: the intercept's weight, the column means, and the centred matrix."""
    weight = np.where(gram[..., 0, :1], gram[..., 0, :1], 1.0)
    sums = gram[..., 0, 1:]
    means = sums / weight
    return weight[..., 0], means, gram[..., 1:, 1:] - sums[..., None] * means[..., None, :]


def spreads_of(means: Floats, squares: Floats) -> Floats:
    """Standard deviations, and exactly zero for constants."""
    variances = squares - means * means
    return np.sqrt(np.where(variances > 1e-13 * squares, variances, 0.0))

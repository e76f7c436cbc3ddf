"""Changes of basis that keep a design well conditioned.

Both are triangular: a column is only ever combined with columns before it, so sequential
sums of squares and the choice of aliased columns do not depend on them.
"""

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block
from betahat.linalg.extended import Extended, accurate_sum, product
from betahat.records import record


@record
class Shifts:
    """The exact matrix T in Z = XT, where Z is X built from shifted variables.

    T is the identity plus `entries` in `rows`. It turns coefficients on Z into those on X.
    """

    rows: Indices
    entries: Extended

    def undo(self, coefficients: Floats, overwrite: bool = False) -> Floats:
        """T times a matrix."""
        result = coefficients if overwrite else coefficients.copy()
        changes = np.dot(self.entries.high, coefficients)
        # Usually only the intercept changes, and a plain index costs least.
        if len(changes) == 1:
            result[self.rows[0]] += changes[0]
        else:
            result[self.rows] += changes
        return result

    def inverse(self) -> "Shifts":
        """The matrix that turns coefficients on X into those on Z."""
        among = np.eye(len(self.rows)) + self.entries.high[:, self.rows]
        return Shifts(self.rows, Extended.of(-np.linalg.solve(among, self.entries.high)))

    def undo_extended(self, coefficients: Floats, sizes: Floats) -> Floats:
        """`undo` without cancellation error. `sizes` are the norms of Z's columns."""
        exact = Extended.of(coefficients)
        result = coefficients.copy()
        result[self.rows] = (exact[self.rows] + product(self.entries, exact, sizes)).high
        return result


@record
class Basis:
    """Independent, well-conditioned columns that span a block's columns, then its response.

    Each row of `mix` forms one extra column; `columns` picks from the block's and the extra.
    """

    columns: Indices
    mix: Floats

    def apply(self, block: Block) -> Block:
        """The block in this basis."""
        if not len(self.mix):
            if len(self.columns) == block.width:
                return block
            return block.rearranged(np.empty((0, block.rows)), self.columns)
        return block.rearranged(block.times(self.mix), self.columns)


def mixed_moments(
    block: Block, weights: Floats | None, mix: Floats, sizes: Floats, starts_with_ones: bool = False
) -> Extended:
    """Products of the columns that `mix` forms with the block's columns, then with each other.

    For a block built in extended precision, the new columns are formed in it, as are the
    products of the last one, which is a residual.
    """
    precise = block.times_extended(Extended.of(mix), sizes) if block.low is not None else None
    mixed = block.times(mix) if precise is None else precise.high
    weighted = mixed if weights is None else mixed * weights
    moments = Extended.of(np.hstack([block.cross(weighted), np.dot(weighted, mixed.T)]))
    if starts_with_ones:
        moments[-1, 0] = accurate_sum(weighted[-1])
    if precise is not None:
        residual = precise[-1] if weights is None else precise[-1] * Extended.of(weights)
        moments[-1, : block.width] = block.cross_extended(residual)
        moments[-1, block.width :] = product(precise, residual[:, None])[:, 0]
    return moments

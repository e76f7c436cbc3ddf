"""A seeded sample of the rows, small enough to hold, from which a fit of all rows sets out.

Half of the chance of being drawn goes by leverage, so that the rarest level of a factor is there.
Each row drawn is weighted by the inverse of its chance, and so sums estimate those of all rows.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.linalg.held import HeldRows, uniforms
from betahat.sources.threads import blas_for

_WAKES_BLAS = 10_000

Holder = Callable[[Rows], HeldRows]
"""Says what a model makes of a batch's weights."""


def many_small_products(sample: Sample) -> AbstractContextManager[None]:
    """One BLAS thread for a search over held rows, where waking others costs more than it saves."""
    width = len(sample.design.names)
    return blas_for(width, sample.source.threads, width * sample.counted.used >= _WAKES_BLAS)


def held(rows: Rows) -> HeldRows:
    """A batch, with every kind of weight multiplied together."""
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    return HeldRows(rows.x, rows.y, weights, rows.frame.index)


@dataclass(frozen=True, eq=False)
class Thinning:
    """Draws about `size` of `total` rows. A larger size draws the same rows and more."""

    size: float
    total: int
    inverse_gram: Floats
    seed: int = 0

    @property
    def takes_all(self) -> bool:
        """Whether every row is drawn."""
        return self.size >= self.total

    def chances(self, leverages: Floats) -> Floats | float:
        """The chance of being drawn, for rows with these leverages."""
        if self.takes_all:
            return 1.0
        shares = (1 / self.total + leverages / len(self.inverse_gram)) / 2
        return np.minimum(self.size * shares, 1.0)

    def factors(self, rows: Rows) -> Floats:
        """The inverse of each row's chance if it is drawn, and otherwise zero."""
        if self.takes_all:
            return np.ones(len(rows.y))
        chances = self.chances(times(rows.x.quadratic(self.inverse_gram), rows.weights))
        return np.asarray((uniforms(rows.frame.index, self.seed + 2) < chances) / chances)

    def resized(self, size: float) -> "Thinning":
        """The same draw, of another size."""
        return replace(self, size=size)

    def draw(self, sample: Sample, hold: Holder = held) -> HeldRows:
        """The rows drawn, in one pass."""
        return HeldRows.joined(
            sample.reduce(lambda rows: [hold(rows).reweighted(self.factors(rows))])
        )

"""Rows that are held in memory, such as a sample of a long file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block
from betahat.linalg.grouped import scramble


@dataclass(frozen=True, eq=False)
class HeldRows:
    """Columns, a response and positive weights, with each row's number in the data."""

    x: Block
    y: Floats
    weights: Floats
    index: Indices

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices) -> "HeldRows":
        """A copy of some of the rows."""
        return HeldRows(self.x.take(rows), self.y[rows], self.weights[rows], self.index[rows])

    def reweighted(self, factors: Floats) -> "HeldRows":
        """The rows with their weights multiplied by these, less any whose weight becomes zero."""
        rows = replace(self, weights=self.weights * factors)
        return rows if factors.all() else rows.take(np.flatnonzero(factors))

    @staticmethod
    def joined(parts: Sequence["HeldRows"]) -> "HeldRows":
        """Batches of one design, end to end."""
        if len(parts) == 1:
            return parts[0]
        return HeldRows(
            Block.joined([part.x for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.index for part in parts]),
        )


def weighted_quantiles(values: Floats, weights: Floats, shares: Sequence[float]) -> Floats:
    """The least values that have at least these shares of the weight at or below them."""
    order = values.argsort()
    running = weights[order].cumsum()
    places = running.searchsorted(np.multiply(shares, running[-1] * (1 - 1e-12)))
    return np.asarray(values.take(order.take(places, mode="clip")))


def typical_size(values: Floats) -> float:
    """The median of the magnitudes that are not zero, or 1 if all are."""
    sizes = np.abs(values[values != 0])
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 1.0


def uniforms(index: Indices, seed: int) -> Floats:
    """A number from 0 to 1 for each row, which depends on the row's number and the seed alone."""
    return np.asarray((scramble(index, seed) >> np.uint64(11)).view(np.int64) * 2.0**-53)

"""A distribution summarised by a few weighted points, in one mergeable pass.

A Gauss quadrature rule of k points has the same moments as the data up to degree 2k - 1, so
batches are merged by pooling their rules and compressing the pool to a rule again.
"""

from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Floats


def recurrence(nodes: Floats, weights: Floats, size: int) -> tuple[list[float], list[float]]:
    """Lanczos: the centres and scales of the three-term recurrence, as far as they exist."""
    vectors = np.empty((size, len(nodes)))
    vectors[0] = np.sqrt(weights / weights.sum())
    centres, scales = list[float](), list[float]()
    for degree in range(size):
        following = nodes * vectors[degree]
        centres.append(float(np.dot(following, vectors[degree])))
        if degree + 1 == min(size, len(nodes)):
            break
        known, before = vectors[: degree + 1], np.linalg.norm(following)
        for _ in range(2):
            following -= np.dot(np.dot(known, following), known)
        scale = float(np.linalg.norm(following))
        if scale <= 1e-10 * before:
            break
        scales.append(scale)
        vectors[degree + 1] = following / scale
    return centres, scales


@dataclass(frozen=True, eq=False)
class GaussRule:
    """Points, measured from `origin`, that `reduced` brings down to `size`."""

    size: int
    origin: float
    nodes: Floats
    weights: Floats

    @staticmethod
    def of(size: int, values: Floats, counts: Floats | None) -> "GaussRule":
        """The rule of these values."""
        origin = float(values[0]) if len(values) else 0.0
        weights = np.ones(len(values)) if counts is None else counts
        return GaussRule(size, origin, values - origin, weights).compressed()

    def compressed(self) -> "GaussRule":
        """`reduced`, once that is worth its cost."""
        return self if len(self.nodes) <= 8 * self.size else self.reduced()

    def reduced(self) -> "GaussRule":
        """The rule of at most `size` points."""
        centres, scales = recurrence(self.nodes, self.weights, self.size)
        nodes, vectors = np.linalg.eigh(np.diag(centres) + np.diag(scales, -1))
        return GaussRule(self.size, self.origin, nodes, self.weights.sum() * vectors[0] ** 2)

    def __add__(self, other: "GaussRule") -> "GaussRule":
        if not len(self.nodes):
            return other
        nodes = np.concatenate([self.nodes, other.nodes + (other.origin - self.origin)])
        weights = np.concatenate([self.weights, other.weights])
        return GaussRule(self.size, self.origin, nodes, weights).compressed()

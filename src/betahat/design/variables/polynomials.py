"""Orthogonal polynomials as R's `poly` makes them, learnt in one mergeable pass.

A Gauss quadrature rule of k + 1 points has the same moments as the data up to degree 2k + 1,
so batches are merged by pooling their rules and compressing the pool to a rule again.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.design.variables.queries import Learner, Query
from betahat.errors import DataError, printable
from betahat.linalg.arrays import Floats


class TooFewValuesError(DataError):
    """Its arguments are a polynomial, its degree, and the number of distinct values."""

    def __str__(self) -> str:
        label, degree, distinct = self.args
        return (
            f"{printable(label)} needs at least {degree + 1} distinct values, but there are only "
            f"{distinct}. Lower the degree."
        )


def _recurrence(nodes: Floats, weights: Floats, size: int) -> tuple[list[float], list[float]]:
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
class _Rule:
    size: int
    origin: float
    nodes: Floats
    weights: Floats

    @staticmethod
    def of(size: int, values: Floats, counts: Floats | None) -> "_Rule":
        origin = float(values[0]) if len(values) else 0.0
        weights = np.ones(len(values)) if counts is None else counts
        return _Rule(size, origin, values - origin, weights).compressed()

    def compressed(self) -> "_Rule":
        if len(self.nodes) <= 8 * self.size:
            return self
        centres, scales = _recurrence(self.nodes, self.weights, self.size)
        nodes, vectors = np.linalg.eigh(np.diag(centres) + np.diag(scales, -1))
        return _Rule(self.size, self.origin, nodes, self.weights.sum() * vectors[0] ** 2)

    def __add__(self, other: "_Rule") -> "_Rule":
        if not len(self.nodes):
            return other
        nodes = np.concatenate([self.nodes, other.nodes + (other.origin - self.origin)])
        weights = np.concatenate([self.weights, other.weights])
        return _Rule(self.size, self.origin, nodes, weights).compressed()


def learn_orthogonal(label: str, degree: int) -> Learner[tuple[float, ...]]:
    """The constants of `poly`: an origin, the count, then the centres and the scales."""
    rule: _Rule = yield Query(partial(_Rule.of, degree + 1))
    centres, scales = _recurrence(rule.nodes, rule.weights, degree + 1)
    if len(scales) < degree:
        raise TooFewValuesError(label, degree, len(scales) + 1)
    return (rule.origin, float(rule.weights.sum()), *centres[:degree], *scales)


def orthogonal_columns(values: Floats, constants: tuple[float, ...]) -> list[Floats]:
    """The polynomials of degree 1 and up, each of unit length over the rows used."""
    origin, count, *recurrence = constants
    degree = len(recurrence) // 2
    shifted = values - origin
    columns = [np.full(len(values), 1 / math.sqrt(count))]
    for index in range(degree):
        following = (shifted - recurrence[index]) * columns[-1]
        if index:
            following -= recurrence[degree + index - 1] * columns[-2]
        columns.append(following / recurrence[degree + index])
    return columns[1:]

"""Orthogonal polynomials as R's `poly` makes them, learnt in one mergeable pass."""

import math
from functools import partial

import numpy as np

from betahat.design.variables.queries import Learner, Query
from betahat.errors import DataError, printable
from betahat.linalg.arrays import Floats
from betahat.linalg.quadrature import GaussRule, recurrence


class TooFewValuesError(DataError):
    """Its arguments are a polynomial, its degree, and the number of distinct values."""

    def __str__(self) -> str:
        label, degree, distinct = self.args
        return (
            f"{printable(label)} needs at least {degree + 1} distinct values, but there are only "
            f"{distinct}. Lower the degree."
        )


def learn_orthogonal(label: str, degree: int) -> Learner[tuple[float, ...]]:
    """The constants of `poly`: an origin, the count, then the centres and the scales."""
    rule: GaussRule = yield Query(partial(GaussRule.of, degree + 1))
    centres, scales = recurrence(rule.nodes, rule.weights, degree + 1)
    if len(scales) < degree:
        raise TooFewValuesError(label, degree, len(scales) + 1)
    return (rule.origin, float(rule.weights.sum()), *centres[:degree], *scales)


def orthogonal_columns(values: Floats, constants: tuple[float, ...]) -> list[Floats]:
    """The polynomials of degree 1 and up, each of unit length over the rows used."""
    origin, count, *steps = constants
    degree = len(steps) // 2
    shifted = values - origin
    columns = [np.full(len(values), 1 / math.sqrt(count))]
    for index in range(degree):
        following = (shifted - steps[index]) * columns[-1]
        if index:
            following -= steps[degree + index - 1] * columns[-2]
        columns.append(following / steps[degree + index])
    return columns[1:]

"""How well a logistic model ranks events above non-events: the ROC curve and its area."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import DataError
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import GroupSums, Keys, number_keys

EXACT_UP_TO = 100_000
TIED_WITHIN = 2.0**-40
"""Equal rows can differ in the last bits of their linear predictors, and must still tie."""


@dataclass(frozen=True, eq=False)
class Ranked:
    """Each distinct linear predictor in order, and the weight of non-events and events there."""

    scores: Floats
    outcomes: Floats
    trials: float


def rounding_step(result: Result, sample: Sample) -> float:
    """The grid of linear predictors, which is coarse enough to bound memory if rows are many.

    It is then about a ten-thousandth of their spread, and the error in the area is of the order
    of its square.
    """
    if sample.counted.used <= EXACT_UP_TO:
        return TIED_WITHIN
    equation = result.equation

    def spread(head: Rows) -> float:
        linear = equation.link(equation.x(head.frame), head.frame)
        return float(linear.std()) if len(linear) else 0.0

    return min(max(sample.on_head(spread), 1e-2), 1.0) * 2.0**-12


def rounded(linear: Floats, step: float) -> Keys:
    """Linear predictors as whole numbers of steps."""
    return np.rint(np.clip(linear / step, -(2.0**61), 2.0**61)).astype(np.int64)


def outcomes_by_score(result: Result, sample: Sample) -> tuple[Floats, Floats]:
    """Each distinct log-odds in order, and the weight of non-events and of events there."""
    equation, step = result.equation, rounding_step(result, sample)

    def work(rows: Rows) -> GroupSums:
        keys, codes = number_keys(rounded(equation.linear(rows), step))
        cells = sums_by(2 * codes + rows.y.astype(np.intp), rows.weights, 2 * len(keys))
        return GroupSums.of(keys, codes, cells.reshape(-1, 2))

    keys, weights = sample.reduce(work).pooled()
    return keys.astype(np.float64) * step, weights


def area(others: Floats, events: Floats) -> float:
    """The chance that an event outscores a non-event, from the weights at each rising score."""
    pairs = events.sum() * others.sum()
    return float(events @ (others.cumsum() - others / 2) / pairs) if pairs else math.nan


def area_under_curve(result: Result) -> float:
    """The area for the rows of the fit, with ties counting half.

    It takes a pass of its own, and so is NaN if first asked for after the data has gone.
    """

    def measure(sample: Sample) -> float:
        return area(*outcomes_by_score(result, sample)[1].T)

    try:
        return result.remember("AUC", measure)
    except DataError:
        return math.nan

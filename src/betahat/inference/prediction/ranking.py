"""How well a logistic model ranks events above non-events: the ROC curve and its area."""

import math

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import DataError
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import GroupSums, number_keys

EXACT_UP_TO = 100_000


def outcomes_by_score(result: Result, sample: Sample) -> tuple[Floats, Floats]:
    """Each distinct log-odds in order, and the weight of non-events and of events there.

    With many rows the log-odds are rounded to a grid, which bounds memory. The grid is about a
    ten-thousandth of their spread, and the error in the area is of the order of its square.
    """
    equation = result.equation
    step = 2.0**-40
    if sample.counted.used > EXACT_UP_TO:

        def spread(head: Rows) -> float:
            linear = equation.link(equation.x(head.frame), head.frame)
            return float(linear.std()) if len(linear) else 0.0

        step = min(max(sample.on_head(spread), 1e-2), 1.0) * 2.0**-12

    def work(rows: Rows) -> GroupSums:
        scaled = np.clip(equation.linear(rows) / step, -(2.0**61), 2.0**61)
        keys, codes = number_keys(np.rint(scaled).astype(np.int64))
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

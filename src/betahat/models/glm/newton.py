"""Newton's method for the logistic likelihood, safeguarded by step halving."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import FitError
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.models.families import BINOMIAL, predictor, total

_MAX_STEPS = 300
# The last step may move the log-odds of a typical row by this much. Newton's method then leaves
# an error of about its square in the estimates, and of its size in the standard errors.
_TOLERANCE = 2e-8
_LONGEST_STEP = 10.0


@dataclass(frozen=True, eq=False, slots=True)
class Point:
    """The likelihood at some coefficients. `objective` is the deviance, with Firth's penalty."""

    coef: Floats
    deviance: float
    objective: float
    score: Floats
    information: Floats
    curvature: Floats
    """The matrix that steps are taken with."""


Watch = Callable[[int, Point, Floats], None]
"""Sees the number, the point and the direction of each step, and may raise."""


def evaluate(sample: Sample, coef: Floats, firth: bool) -> Point:
    """One pass over the rows, or two with Firth's penalty."""
    design = sample.design

    def work(rows: Rows) -> tuple[float, Floats, Floats]:
        deviances, residuals, slopes = BINOMIAL.assess(rows.y, predictor(design, rows, coef))
        information = rows.x.gram(times(slopes, rows.weights))
        return (
            total(deviances, rows.weights),
            rows.x.cross(times(residuals, rows.weights)),
            information,
        )

    deviance, score, information = sample.reduce(work, extra_width=design.dense_width)
    if not firth:
        return Point(coef, float(deviance), float(deviance), score, information, information)
    sign, log_determinant = np.linalg.slogdet(information)
    if sign <= 0:
        return Point(coef, deviance, math.inf, score, information, information)
    inverse = np.linalg.inv(information).astype(np.float64)

    def penalty(rows: Rows) -> tuple[Floats, Floats]:
        means, slopes = BINOMIAL.mean_and_slope(predictor(design, rows, coef))
        leverages = rows.x.quadratic(inverse) * times(slopes, rows.weights)
        return rows.x.cross(leverages * (0.5 - means)), rows.x.gram(leverages * slopes)

    pull, stiffness = sample.reduce(penalty, extra_width=2 * design.dense_width)
    objective = float(deviance - log_determinant)
    return Point(
        coef, float(deviance), objective, score + pull, information, information + stiffness
    )


def _step(point: Point, free: Floats | None) -> Floats:
    score = point.score if free is None else free @ point.score
    curvature = point.curvature if free is None else free @ point.curvature @ free.T
    scales = np.sqrt(np.maximum(curvature.diagonal(), 1e-300))
    # A trace of damping keeps the step defined where fitted probabilities round to 0 or 1.
    scaled = curvature / np.outer(scales, scales) + 1e-14 * np.eye(len(scales))
    step: Floats = np.linalg.solve(scaled, score / scales) / scales
    return step if free is None else step @ free


def maximise(
    sample: Sample,
    point: Point,
    spread: Floats,
    firth: bool,
    free: Floats | None = None,
    watch: Watch | None = None,
) -> tuple[Point, Floats]:
    """The last point and the tiny step that remains. `free` has a row for each free direction.

    `spread` is the mean of xx' over rows, which measures steps in log-odds, free of units.
    """
    for number in range(_MAX_STEPS):
        step = _step(point, free)
        size = math.sqrt(abs(step @ spread @ step))
        gain = float(step @ point.score)
        reach = math.sqrt(abs(point.coef @ spread @ point.coef))
        # An outlier's log-odds can be too large to settle to the tolerance, except relatively.
        if (size <= _TOLERANCE and gain <= 1e-6) or (size <= _TOLERANCE * reach and gain <= 1e-13):
            return point, step
        if watch is not None:
            watch(number, point, step)
        step *= min(1.0, max(_LONGEST_STEP, reach) / size)
        for _ in range(60):
            trial = evaluate(sample, point.coef + step, firth)
            if trial.objective <= point.objective + 1e-12 * (1 + abs(point.objective)):
                break
            step /= 2
        point = trial
    raise FitError(
        f"The logistic fit did not converge in {_MAX_STEPS} steps. Extreme values of a predictor "
        "are the usual cause: correct them, or take its log."
    )

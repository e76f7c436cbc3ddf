"""Logistic regression by maximum likelihood, or with Firth's penalty."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.sample import Sample
from betahat.errors import FitError
from betahat.linalg.arrays import Floats
from betahat.linalg.least_squares.solver import Solution
from betahat.models.equation import Equation, Unpenalised
from betahat.models.families import total
from betahat.models.glm.newton import Point, Watch, evaluate, maximise
from betahat.models.glm.separation import watch_for_separation
from betahat.models.linear.least_squares import least_squares


@dataclass(frozen=True, eq=False)
class LogitEstimate(Unpenalised):
    """A logistic fit."""

    spread: Floats
    """The mean of xx' over rows."""
    deviance: float
    objective: float
    null_deviance: float
    null_objective: float
    event_share: float
    firth: bool

    dispersion = 1.0
    test_df = math.inf

    @property
    def log_lik(self) -> float:
        """The log-likelihood at the estimate, without any penalty."""
        return -self.deviance / 2


def binary_deviance(share: float, weight: float) -> float:
    """The deviance of predicting `share` for every row."""
    return -2 * weight * sum(part * math.log(part) for part in (share, 1 - share) if part > 0)


def _discriminant(solution: Solution, weight: float, share: float) -> Floats:
    """Fisher's discriminant, which least squares gives and which is near the logistic fit."""
    variance = share * (1 - share)
    explained = 1 - solution.rss / (weight * variance)
    slope = 1 / (variance * max(1 - explained, 0.3))
    start = solution.coef * slope
    start[0] += math.log(share / (1 - share)) - slope * (share + explained * (0.5 - share))
    return start


def _firth(sample: Sample, null: Point, spread: Floats, watch: Watch) -> tuple[Point, Floats]:
    """The better of the maxima reached from the null model and from the unpenalised fit.

    Firth's objective is not concave: an outlier gives it a second peak, near a slope of zero.
    """
    reached = null.coef

    def follow(number: int, point: Point, step: Floats) -> None:
        nonlocal reached
        reached = point.coef
        watch(number, point, step)

    with suppress(FitError):
        maximise(sample, evaluate(sample, null.coef, False), spread, False, watch=follow)
    peaks = []
    for start in (evaluate(sample, reached, True), null):
        try:
            peaks += [maximise(sample, start, spread, True)] if start.objective < math.inf else []
        except FitError:
            if start is null and not peaks:
                raise
    return min(peaks, key=lambda peak: peak[0].objective)


def fit_logistic(sample: Sample, firth: bool) -> tuple[LogitEstimate, Sample]:
    """Maximise the likelihood. Least squares first settles the rank and the basis."""
    solution, sample = least_squares(sample)
    with sample.between_passes():
        return _from_least_squares(solution, sample, firth), sample


def _from_least_squares(solution: Solution, sample: Sample, firth: bool) -> LogitEstimate:
    design, linear = sample.design, Equation.of(sample.design, solution)
    gram = np.linalg.inv(solution.inverse)
    null = np.zeros(linear.rank)
    if design.intercept:
        weight = float(gram[0, 0])
        share = min(max(float(gram[0] @ solution.coef) / weight, 1e-12), 1 - 1e-12)
        null[0] = math.log(share / (1 - share))
    else:
        weight, events = sample.reduce(
            lambda rows: total(np.array([np.ones(len(rows.y)), rows.y]), rows.weights)
        )
        share = events / weight
    spread = gram / weight

    errors = np.sqrt(solution.variances)
    if design.intercept and not firth and not design.specification.terms.offsets:
        null_deviance = null_objective = binary_deviance(share, weight)
        point = evaluate(sample, _discriminant(solution, weight, share), firth)
        if not point.objective <= null_objective:
            point = evaluate(sample, null, firth)
    else:
        free = np.eye(int(design.intercept), linear.rank)
        point, _ = maximise(sample, evaluate(sample, null, firth), spread, firth, free)
        null_deviance, null_objective = point.deviance, point.objective

    watch = watch_for_separation(sample, linear, errors)
    if firth:
        point, step = _firth(sample, point, spread, watch)
    else:
        point, step = maximise(sample, point, spread, False, watch=watch)
    coef, rows = point.coef + step, linear.term_rows
    scales = np.outer(*[np.sqrt(point.information.diagonal())] * 2)
    bread = np.linalg.inv(point.information / scales) / scales
    return LogitEstimate(
        replace(linear, coef=coef, estimates=rows @ coef),
        sample.counted,
        bread,
        ((rows @ bread) * rows).sum(axis=1),
        spread,
        point.deviance,
        point.objective,
        null_deviance,
        null_objective,
        float(share),
        firth,
    )


def restricted(estimate: LogitEstimate, sample: Sample, rows: Floats, targets: Floats) -> Point:
    """The best fit whose coefficients satisfy `rows` b = `targets`."""
    coef, scales = estimate.equation.coef, np.sqrt(estimate.bread.diagonal())
    if not len(rows):
        return evaluate(sample, coef, estimate.firth)
    toward = estimate.bread @ rows.T
    start = coef + toward @ np.linalg.solve(rows @ toward, targets - rows @ coef)
    free = np.linalg.qr((rows * scales).T, mode="complete")[0][:, len(rows) :].T * scales
    point = evaluate(sample, start, estimate.firth)
    return maximise(sample, point, estimate.spread, estimate.firth, free)[0]

"""Where Newton's method starts, and the null model that the fit is measured against."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.design.sample import Rows
from betahat.linalg.arrays import Floats
from betahat.linalg.basis import Basis
from betahat.linalg.block import times
from betahat.linalg.least_squares.solver import Solution
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.newton import Point, newton_step
from betahat.models.glm.pilot import Pilot
from betahat.models.glm.response_sums import ResponseSums, response_sums


@dataclass(frozen=True, eq=False)
class Start:
    """A first point that is no worse than the null model."""

    point: Point
    null_coef: Floats
    null_deviance: float


def mean_response(likelihood: Likelihood) -> tuple[float, float]:
    """The weighted mean of the response and its saturated log-likelihood, once it is checked."""
    sums = response_sums(likelihood.sample, likelihood.family)
    return sums.mean, sums.saturated_log_lik


def _working_regression(likelihood: Likelihood, mean: float) -> tuple[Floats, Floats]:
    """X'Wz and X'WX for the working response z, at means halfway from each row's to `mean`."""
    design, family = likelihood.sample.design, likelihood.family

    def work(rows: Rows) -> tuple[Floats, Floats]:
        linear = family.link.predictor((rows.y + mean) / 2)
        scores, weights = family.scores(rows.y, linear)
        offset = design.remaining_offset(rows.frame)
        weighted = times(linear if offset is None else linear - offset, weights) + scores
        return rows.x.cross(times(weighted, rows.weights)), rows.x.gram(
            times(weights, rows.weights)
        )

    return likelihood.sample.reduce(work, extra_width=design.dense_width)


def null_model(likelihood: Likelihood, guess: float) -> Point:
    """The fit of the intercept alone, or of nothing if there is none."""
    sample, kept = likelihood.sample, int(likelihood.sample.design.intercept)
    width = len(sample.design.names)
    columns = Basis(np.array([0] * kept + [width]), np.empty((0, width + 1)))
    narrow = replace(
        likelihood,
        sample=replace(sample, basis=columns, cache=None),
        spread=likelihood.spread[:kept, :kept],
    )
    return narrow.maximum(narrow.at(np.full(kept, guess))).point


def starting_point(
    likelihood: Likelihood, solution: Solution, response: ResponseSums, pilot: Pilot
) -> Start:
    """From the pilot's fit, from a multiple of least squares, or from a working regression."""
    design, family, mean = likelihood.sample.design, likelihood.family, response.mean
    null_coef, has_offset = np.zeros(len(solution.coef)), bool(design.specification.terms.offsets)
    guess = None
    if design.intercept and not has_offset:
        null_coef[0], null_deviance = family.link.predictor(mean), response.deviance
        guess = family.closed_form_start(solution.coef, solution.rss, mean, response.weight)
    else:
        cross, gram = _working_regression(likelihood, mean)
        guess = newton_step(cross, gram)
        null = null_model(likelihood, cross[0] / gram[0, 0])
        null_coef[: len(null.coef)], null_deviance = null.coef, null.deviance
    first = null_coef if guess is None else guess
    point = pilot.start(likelihood, solution.basis, first, response.weight, null_deviance)
    if point is None:
        if guess is None:
            guess = newton_step(*_working_regression(likelihood, mean))
        point = likelihood.at(guess)
    if not point.deviance <= null_deviance:
        point = likelihood.at(null_coef)
    return Start(point, null_coef, null_deviance)

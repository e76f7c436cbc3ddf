"""Where Newton's method starts, and the null model that the fit is measured against."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.design.sample import Rows
from betahat.errors import DataError
from betahat.linalg.arrays import Floats
from betahat.linalg.basis import Basis
from betahat.linalg.block import times, total
from betahat.linalg.least_squares.solver import Solution
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.newton import Point, newton_step


@dataclass(frozen=True, eq=False)
class Start:
    """A first point that is no worse than the null model, and what only the response decides."""

    point: Point
    null_coef: Floats
    null_deviance: float
    saturated_log_lik: float


def mean_response(likelihood: Likelihood) -> tuple[float, float]:
    """The weighted mean of the response and its saturated log-likelihood, once it is checked."""
    family, label = likelihood.family, likelihood.sample.design.response.label

    def work(rows: Rows) -> Floats:
        if not (possible := family.is_possible(rows.y)).all():
            raise rows.frame.refuse(
                ~possible,
                f"{label} is {rows.y[possible.argmin()]:g}",
                f", but the {family.name} family needs {family.support}. Correct the value, or "
                f"fit {family.alternative}.",
            )
        saturated = family.saturated_log_lik(rows.y, rows.inverse_variances)
        sums = np.array([np.ones(len(rows.y)), rows.y, saturated])
        return np.asarray(total(sums, rows.weights))

    weight, summed, saturated = likelihood.sample.reduce(work)
    mean = float(summed / weight)
    if mean in family.link.mean_range:
        raise DataError(f"{label} is {mean:g} in every row used, so there is nothing to model.")
    return mean, float(saturated)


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


def starting_point(likelihood: Likelihood, solution: Solution, weight: float) -> Start:
    """From the least-squares `solution` on rows of this total weight."""
    design, family = likelihood.sample.design, likelihood.family
    null_coef, has_offset = np.zeros(len(solution.coef)), bool(design.specification.terms.offsets)
    closed_form = None
    if design.intercept and not has_offset:
        mean = float(likelihood.spread[0] @ solution.coef)
        closed_form = family.closed_form_start(solution.coef, solution.rss, mean, weight)
    if closed_form is not None:
        (coef, null_deviance), saturated = closed_form, 0.0
        null_coef[0] = family.link.predictor(np.clip(mean, 1e-12, 1 - 1e-12))
    else:
        mean, saturated = mean_response(likelihood)
        cross, gram = _working_regression(likelihood, mean)
        coef = newton_step(cross, gram)
        guess = cross[0] / gram[0, 0] if has_offset else family.link.predictor(mean)
        null = null_model(likelihood, guess)
        null_coef[: len(null.coef)], null_deviance = null.coef, null.deviance
    point = likelihood.at(coef)
    if not point.deviance <= null_deviance:
        point = likelihood.at(null_coef)
    return Start(point, null_coef, null_deviance, saturated)

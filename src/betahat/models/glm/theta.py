"""The negative binomial's theta, by Newton's method on its log and the coefficients together.

As theta grows the family becomes Poisson's, so the search starts from the Poisson fit. If no
finite theta improves on that, the data shows no overdispersion and theta stays infinite.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times, total
from betahat.linalg.columns import sums_by
from betahat.models.equation import linear_predictor
from betahat.models.families.links import LOG
from betahat.models.families.negative_binomial import NegativeBinomial, log_ratio
from betahat.models.families.stirling import stirling_derivatives
from betahat.models.glm.likelihood import Likelihood, require_convergence
from betahat.models.glm.newton import Point, maximise, newton_step, predictor_length

# Variance beyond Poisson's by less than this share cannot be told from rounding error.
_LEAST_EXCESS = 1e-7
_TRIAL_THETAS = (0.1, 1.0, 10.0, 100.0, 1e3, 1e4)
_LONGEST_LOG_STEP = 2.0


def _saturated_sums(family: NegativeBinomial, rows: Rows) -> Floats:
    """The saturated log-likelihood and its two derivatives in theta, from the distinct counts."""
    (y, codes), theta = np.unique(rows.y, return_inverse=True), family.theta
    first, second = np.array(stirling_derivatives(y + theta)) - np.array(
        stirling_derivatives(np.array([theta]))
    )
    gaps = y / (theta * (y + theta))
    terms = [
        family.saturated_log_lik(y),
        first + gaps / 2,
        second - gaps * (1 / theta + 1 / (y + theta)) / 2,
    ]
    return np.asarray(np.dot(terms, sums_by(codes, rows.weights, len(y))))


def theta_sums(family: NegativeBinomial, rows: Rows, linear: Floats) -> tuple[Floats, Floats]:
    """The saturated log-likelihood, and the two derivatives of the log-likelihood in theta.

    Also the derivative in theta of each row's score multiplier.
    """
    y, means, theta = rows.y, LOG.mean(linear), family.theta
    relative = (y - means) / (means + theta)
    first = relative - log_ratio(y + theta, means + theta, y - means)
    own = [0, -total(first, rows.weights), total(relative * relative / (y + theta), rows.weights)]
    return _saturated_sums(family, rows) + own, relative * means / (means + theta)


def _joint_point(sample: Sample, parameters: Floats) -> Point:
    """At the coefficients followed by log theta. The objective is -2 log-likelihood."""
    design, coef, theta = sample.design, parameters[:-1], math.exp(parameters[-1])
    family = NegativeBinomial(LOG, theta)

    def work(rows: Rows) -> tuple[float, Floats, Floats, Floats]:
        with np.errstate(over="ignore", invalid="ignore"):
            linear = linear_predictor(design, rows, coef)
            deviances, scores, weights = family.assess_observed(rows.y, linear)
            sums, mixed = theta_sums(family, rows, linear)
            return (
                float(total(deviances, rows.weights)),
                sums,
                rows.x.cross(times(np.array([scores, mixed]), rows.weights)),
                rows.x.gram(times(weights, rows.weights)),
            )

    deviance, (saturated, first, second), (score, mixed), gram = sample.reduce(
        work, extra_width=design.dense_width
    )
    slope, border = theta * first, -theta * mixed
    corner = -theta * theta * second - slope
    information = np.block([[gram, border[:, None]], [border, corner]])
    # Far from its peak the profile of log theta is not concave. Steps are then of a set length.
    adjusted = newton_step(border, gram)
    least = border @ adjusted + abs(slope - score @ adjusted) / _LONGEST_LOG_STEP
    curvature = information.copy()
    curvature[-1, -1] = max(corner, least)
    objective = deviance - 2 * saturated
    return Point(parameters, deviance, objective, np.append(score, slope), information, curvature)


def _first_theta(sample: Sample, coef: Floats) -> tuple[float, float]:
    """A theta to start from at the Poisson fit, and the size of a typical mean."""
    design = sample.design

    def moments(rows: Rows) -> Floats:
        means = LOG.mean(linear_predictor(design, rows, coef))
        terms = np.array([np.square(rows.y - means) - rows.y, means * means, means])
        return np.asarray(total(terms, rows.weights))

    excess, squares, summed = sample.reduce(moments)
    if excess > _LEAST_EXCESS * summed:
        return squares / excess, squares / summed
    # A few large counts that are fitted closely can hide a higher peak at a finite theta.
    thetas = (math.inf, *_TRIAL_THETAS)

    def log_liks(rows: Rows) -> Floats:
        means = LOG.mean(linear_predictor(design, rows, coef))
        families = [NegativeBinomial(LOG, theta) for theta in thetas]
        terms = [f.saturated_log_lik(rows.y) - f.deviances(rows.y, means) / 2 for f in families]
        return np.asarray(total(np.array(terms), rows.weights))

    return thetas[int(sample.reduce(log_liks).argmax())], squares / summed


def estimate_theta(
    poisson: Likelihood, coef: Floats
) -> tuple[NegativeBinomial, Floats, Floats | None]:
    """From the Poisson fit: the family with its best theta, and its coefficients.

    Also their observed information, unless it is Poisson's.
    """
    theta, typical = _first_theta(poisson.sample, coef)
    family = NegativeBinomial(LOG)
    if math.isinf(theta):
        return family, coef, None
    # A step in log theta counts by the share of the variance that theta governs.
    spread = np.pad(poisson.spread, (0, 1))
    spread[-1, -1] = (typical / (typical + theta)) ** 2
    evaluate = partial(_joint_point, poisson.sample)
    start = evaluate(np.append(coef, math.log(theta)))
    peak = require_convergence(maximise(evaluate, start, predictor_length(spread)))
    parameters = peak.point.coef + peak.step
    theta = math.exp(parameters[-1])
    error = theta / math.sqrt(peak.point.information[-1, -1])
    family = replace(family, theta=theta, theta_std_error=error)
    return family, parameters[:-1], peak.point.information[:-1, :-1]

"""A family's fit to many resamples, all of which share each pass over the rows."""

from typing import Any

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import times
from betahat.linalg.elimination import upper_root
from betahat.linalg.kernels.loops import Loops
from betahat.linalg.reweighting import Coordinates
from betahat.models.families.family import Family
from betahat.models.glm.newton import Point, maximise, predictor_length
from betahat.models.protocol import HasBread, Multiplicities

_MOST_STEPS = 30
# In standard errors. The noise of resampling is far larger.
_TOLERANCE = 1e-4
# A resample has lost a direction if it keeps less than this share of its information.
_SINGULAR = 1e-8


def _are_definite(matrices: Floats) -> Mask:
    """By Cholesky's method, which is several times faster than finding eigenvalues."""
    try:
        return np.asarray(np.isfinite(np.linalg.cholesky(matrices)[:, -1, -1]))
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.zeros(1, dtype=bool)
        return np.concatenate([_are_definite(each[None]) for each in matrices])


def _assessed(family: Family, loops: Loops, y: Floats, linear: Floats) -> list[Any]:
    """`assess_observed`, for a column of predictors in each resample."""
    found = family.assess_in(loops, y.repeat(linear.shape[1]), linear.ravel())
    return [None if each is None else each.reshape(linear.shape) for each in found]


def family_replicates(
    estimate: HasBread, sample: Sample, multiplicities: Multiplicities, draws: int
) -> Floats:
    """The change in the coefficients, in each resample that is of full rank and converges."""
    equation, family, rank = estimate.equation, estimate.equation.family, estimate.equation.rank
    # In these coordinates, the information of the whole sample is the identity.
    root = upper_root(estimate.bread)
    basis = equation.basis
    coordinates = sample.on_head(
        lambda rows: Coordinates.of(basis.apply(rows.xy).without_last(), root)
    )
    size, usable = coordinates.size, np.ones(draws, dtype=bool)
    sample = sample if family.is_linear else sample.cached()

    def sums(changes: Floats, chosen: Indices) -> tuple[Floats, Floats, Floats]:
        has_moved, count = bool(changes.any()), len(chosen)
        coefs = coordinates.coefs(changes)

        def work(rows: Rows) -> tuple[Floats, Floats, Floats]:
            deviance, score = np.zeros(count), np.zeros((size, count))
            products = np.zeros((size * (size + 1) // 2, count))
            taken_in, linear = multiplicities(rows.frame, chosen), equation.linear(rows)
            for part, x in coordinates.stretches(rows.x, count):
                taken, y = taken_in(part), rows.y[part]
                if rows.weights is not None:
                    taken *= rows.weights[part, None]
                if has_moved:
                    moved = linear[part, None] + x.times(coefs)
                    deviances, scores, weights = _assessed(family, rows.frame.loops, y, moved)
                    deviance += np.einsum("ij,ij->j", deviances, taken)
                    score += x.cross(scores * taken)
                    x.add_grams(products, times(taken, weights))
                else:
                    # At the start, all resamples have the same fit, which is assessed once.
                    deviances, scores, weights = family.assess_observed(y, linear[part])
                    if not family.is_linear:
                        deviance += np.dot(deviances, taken)
                    score += x.cross(taken, scores)
                    x.add_grams(products, taken, weights)
            return deviance, score, products

        deviance, score, products = sample.reduce(work, extra_width=sample.design.dense_width)
        return deviance, coordinates.crosses(score), coordinates.grams(products)

    start, blank = np.zeros((draws, rank)), np.empty((draws, rank, rank))
    # No change equals NaN, so at first every resample counts as moved.
    last = Point(start + np.nan, np.empty(draws), None, np.empty(start.shape), blank, blank)

    def evaluate(changes: Floats) -> Point:
        nonlocal last
        deviance, score = last.deviance.copy(), last.score.copy()
        information = last.information.copy()
        # Most resamples settle in three steps. One that a rare level separates takes twenty.
        moved = np.flatnonzero((changes != last.coef).any(axis=1))
        if len(moved):
            deviance[moved], score[moved], information[moved] = sums(changes[moved], moved)
            usable[moved] &= _are_definite(information[moved] - _SINGULAR * np.eye(rank))
        information[~usable] = np.eye(rank)
        last = Point(changes, deviance, deviance, score * usable[:, None], information, information)
        return last

    if family.is_linear:
        return evaluate(start).step()[usable] @ root.T
    found = maximise(
        evaluate,
        evaluate(start),
        predictor_length(np.eye(rank) / rank),
        # The residuals set the size of a standard error, whatever the family expects.
        tolerance=_TOLERANCE * ((estimate.deviance / estimate.tally.nobs) ** 0.5 or 1.0),
        most_steps=_MOST_STEPS,
    )
    changes: Floats = (found.point.coef + found.step)[usable & found.converged] @ root.T
    return changes

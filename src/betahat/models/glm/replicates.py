"""A family's fit to many resamples, all of which share each pass over the rows.

In a large sample most rows are steady: resampling moves their predictors so little that their
deviance is nearly quadratic. Newton's later steps are for the others, such as the rows of a rare
level. So a resample's steady rows are summed again only when it has left the reach of their last
quadratic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import Block
from betahat.linalg.elimination import upper_root
from betahat.linalg.kernels.loops import Loops
from betahat.linalg.reweighting import Coordinates
from betahat.models.equation import Equation
from betahat.models.families.family import Family
from betahat.models.glm.newton import Point, maximise, newton_step, predictor_length
from betahat.models.protocol import HasBread, Multiplicities

_MOST_STEPS = 30
# In standard errors. The noise of resampling is far larger.
_TOLERANCE = 1e-4
# A resample has lost a direction if it keeps less than this share of its information.
_SINGULAR = 1e-8
# A standard error of a steady row's predictor changes its curvature by less than this share.
_STEADY = 0.05
# With fewer rows for each coefficient, too few are steady to save a pass.
_FEWEST_ROWS_EACH = 2_000

_Sums = tuple[Floats, Floats, Floats]
"""The deviance, score and information of each of some resamples."""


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


@dataclass(frozen=True, eq=False)
class _Part:
    """The rows at some `places` of a batch, with their predictors in the original fit."""

    frame: Frame
    places: Indices
    x: Block
    y: Floats
    linear: Floats
    weights: Floats | None


def _parts(equation: Equation, covariance: Floats | None, rows: Rows) -> list[_Part]:
    """The steady rows, then the others. Without a covariance, none counts as steady."""
    family, linear = equation.family, equation.linear(rows)

    def part(at: Indices) -> _Part:
        weights = None if rows.weights is None else rows.weights[at]
        return _Part(rows.frame, at, rows.x.take(at), rows.y[at], linear[at], weights)

    if covariance is None:
        return [part(np.arange(0)), part(np.arange(len(linear)))]
    errors = np.sqrt(np.abs(rows.x.quadratic(covariance)))
    nearby = linear[:, None] + np.outer(errors, [-1, 0, 1])
    # A predictor that leaves the link's range gives NaN, and so is not steady.
    with np.errstate(all="ignore"):
        below, own, above = _assessed(family, rows.frame.loops, rows.y, nearby)[2].T
        is_steady = np.maximum(np.abs(below - own), np.abs(above - own)) < _STEADY * own
    return [part(np.flatnonzero(is_steady)), part(np.flatnonzero(~is_steady))]


def _sums(
    family: Family,
    coordinates: Coordinates,
    multiplicities: Multiplicities,
    changes: Floats,
    chosen: Indices,
    rows: _Part,
) -> _Sums:
    """For the `chosen` resamples at these changes, in the columns that sums are taken in."""
    size, count, has_moved = coordinates.size, len(chosen), bool(changes[chosen].any())
    deviance, score = np.zeros(count), np.zeros((size, count))
    products = np.zeros((size * (size + 1) // 2, count))
    taken_in, coefs = multiplicities(rows.frame, chosen), coordinates.coefs(changes[chosen])
    for some, x in coordinates.stretches(rows.x, count) if count else ():
        taken, y, linear = taken_in(rows.places[some]), rows.y[some], rows.linear[some]
        if rows.weights is not None:
            taken *= rows.weights[some, None]
        if has_moved:
            moved = x.times(coefs)
            moved += linear[:, None]
            deviances, scores, weights = _assessed(family, rows.frame.loops, y, moved)
            deviance += np.einsum("ij,ij->j", deviances, taken)
            score += x.cross(np.multiply(scores, taken, out=moved))
            x.add_grams(products, np.multiply(weights, taken, out=moved))
        else:
            # At the start, all resamples have the same fit, which is assessed once.
            deviances, scores, weights = family.assess_observed(y, linear)
            if not family.is_linear:
                deviance += np.dot(deviances, taken)
            score += x.cross(taken, scores)
            x.add_grams(products, taken, weights)
    return deviance, score, products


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
    # The residuals set the size of a standard error, whatever the family expects.
    unit = (estimate.deviance / estimate.tally.nobs) ** 0.5 or 1.0
    is_split = not family.is_linear and estimate.tally.nobs >= _FEWEST_ROWS_EACH * rank
    parts_of = partial(_parts, equation, estimate.bread * unit**2 if is_split else None)
    width = sample.design.dense_width

    def sums(reduce: Callable[[Any], Any], changes: Floats, *chosen: Indices) -> list[_Sums]:
        """For each part of the rows, in the resamples that are chosen for it."""
        add_up = partial(_sums, family, coordinates, multiplicities, changes)
        found = reduce(lambda parts: tuple(map(add_up, chosen, parts)))
        return [(own, coordinates.crosses(b), coordinates.grams(c)) for own, b, c in found]

    def afresh(kernel: Callable[[list[_Part]], Any]) -> Any:
        """A pass that notices if the data has changed since the fit."""
        return sample.reduce(lambda rows: kernel(parts_of(rows)), extra_width=width)

    last, everyone = np.zeros((draws, rank)), np.arange(draws)
    if family.is_linear:
        _, (_, score, information) = sums(afresh, last, everyone[:0], everyone)
        usable = _are_definite(information - _SINGULAR * np.eye(rank))
        return newton_step(score[usable], information[usable]) @ root.T

    held = sums(afresh, last, everyone, everyone)
    usable = _are_definite(held[0][2] + held[1][2] - _SINGULAR * np.eye(rank))
    others = len(sample.design.layout.crossings) + len(sample.used_columns.names) + 3
    over_parts = sample.passes_over(parts_of, width + others, width)
    # After a move of r standard errors, a quadratic errs by at most _STEADY r^2 / 2 in the
    # estimate, and _STEADY r^3 / 3 in the deviance. The first sets its reach.
    reach = (2 * _TOLERANCE * rank**0.5 / _STEADY) ** 0.5
    distance = predictor_length(held[0][2].mean(axis=0) / unit**2)
    anchors, slack = last.copy(), np.zeros(draws)

    def evaluate(changes: Floats) -> Point:
        nonlocal last
        # Most resamples settle in three steps. One that a rare level separates takes twenty.
        moved = np.flatnonzero((changes != last).any(axis=1))
        beyond = moved[distance(changes - anchors)[moved] > reach]
        if len(moved):
            found = sums(over_parts, changes, beyond, moved)
            for chosen, olds, news in zip((beyond, moved), held, found, strict=True):
                for old, new in zip(olds, news, strict=True):
                    old[chosen] = new
        anchors[beyond], last = changes[beyond], changes
        # The error of the quadratic that is replaced must not make a good step look bad.
        slack[beyond] += _STEADY * reach**3 * unit**2
        deviance, score, information = map(np.add, *held)
        away, (_, slopes, curvatures) = changes - anchors, held[0]
        fall = np.vecdot(curvatures, away[:, None])
        deviance -= np.vecdot(away, 2 * slopes - fall)
        usable[moved] &= _are_definite(information[moved] - _SINGULAR * np.eye(rank))
        information[~usable] = np.eye(rank)
        score = (score - fall) * usable[:, None]
        return Point(changes, deviance, deviance - slack, score, information, information)

    found = maximise(
        evaluate,
        evaluate(last),
        predictor_length(np.eye(rank) / rank),
        tolerance=_TOLERANCE * unit,
        most_steps=_MOST_STEPS,
    )
    changes: Floats = (found.point.coef + found.step)[usable & found.converged] @ root.T
    return changes

"""A log-linear mean with absorbed effects, by Newton's method on the slopes and effects together.

Each step is a weighted regression with absorbed effects, and takes one pass.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.design.matrix.design import Design
from betahat.design.sample import Rows, Sample
from betahat.errors import DataError, counted
from betahat.linalg.absorbing.gradients import TOLERANCE
from betahat.linalg.absorbing.leverage import EffectLeverage
from betahat.linalg.absorbing.normal_equations import NormalEquations
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import Block, times, total
from betahat.linalg.columns import Columns
from betahat.linalg.elimination import scaled_inverse
from betahat.models.absorbed.absorbing import Absorption, absorb
from betahat.models.absorbed.effects import Projection, level_sum
from betahat.models.absorbed.estimate import AbsorbedGlmEstimate
from betahat.models.absorbed.factors import AbsorbedFactor
from betahat.models.absorbed.linear import require_variation
from betahat.models.absorbed.moments import EffectMoments
from betahat.models.equation import Equation
from betahat.models.families.family import Family
from betahat.models.glm.likelihood import Likelihood, require_convergence
from betahat.models.glm.newton import Point, maximise, newton_step
from betahat.models.glm.response_sums import ResponseSums, response_sums
from betahat.models.glm.separation import PATIENCE, SeparatedRowsError, places_named
from betahat.models.linear.least_squares import least_squares_from
from betahat.models.registration import Fitted
from betahat.sources.threads import serial_blas

# A step that moves other rows by less than this share of the separated ones proves separation.
_SLACK = 1e-7
_MOVED = 1e-3
_LEAST_EXCESS = -0.999
_ROUGHEST = 1e-4


@dataclass(frozen=True, eq=False)
class _Regression:
    """The working regression at one point, with the effects solved out."""

    step: Floats
    information: Floats
    effects: list[Floats]
    """On each column of the basis, under the working weights."""
    equations: NormalEquations


@dataclass(frozen=True, eq=False)
class _AbsorbedPoint(Point):
    """`coef` and `score` hold the slopes, then each factor's effects."""

    moments: EffectMoments
    is_direct: bool

    def _excess(self, equations: NormalEquations) -> Floats:
        """In each level of the largest factor, the share by which the counts exceed the means."""
        return np.asarray(self.moments.totals()[1][equations.largest][-1] * equations.inverse_sizes)

    @cached_property
    def regression(self) -> _Regression:
        sizes, sums = self.moments.totals()
        equations = self.moments.equations(sizes, self.is_direct)
        # Far from the peak a step errs by its square anyway, so it need not be solved more finely.
        own_sizes, excess = sizes[equations.largest], self._excess(equations)
        tolerance = min(0.01 * np.average(excess * excess, weights=own_sizes), _ROUGHEST)
        looser = max(tolerance / TOLERANCE, 1.0)
        effects = equations.solve(sums, looser * np.sqrt(self.moments.squares))
        explained = sum(own @ each.T for own, each in zip(sums, effects, strict=True))
        rank = len(self.information)
        information = self.information - np.asarray(explained)[:-1, :-1]
        slopes = newton_step(self.score[:rank] - np.asarray(explained)[:-1, -1], information)
        step = np.concatenate([slopes, *(own[-1] - slopes @ own[:-1] for own in effects)])
        return _Regression(step, information, [own[:-1] for own in effects], equations)

    def step(self, free: Floats | None = None) -> Floats:
        """Newton's step, with the exact one for what each level of the largest factor gains alone.

        A level whose counts are 1 + r times its means needs log(1 + r). Newton's method takes r,
        which agrees near the peak, but far from it costs a few more steps.
        """
        equations, step = self.regression.equations, self.regression.step.copy()
        excess = self._excess(equations)
        start = len(self.information) + sum(map(len, equations.sizes[: equations.largest]))
        step[start : start + len(excess)] += np.log1p(np.maximum(excess, _LEAST_EXCESS)) - excess
        return step


@dataclass(frozen=True, eq=False)
class _Predictor:
    """X b plus the effects, for a vector that holds both."""

    factors: tuple[AbsorbedFactor, ...]
    rank: int

    def split(self, coef: Floats) -> tuple[Floats, list[Floats]]:
        ends = np.cumsum([self.rank, *(factor.size for factor in self.factors)])
        return coef[: self.rank], [coef[start:stop] for start, stop in pairwise(ends)]

    def of(self, coef: Floats, x: Block, frame: Frame) -> Floats:
        slopes, effects = self.split(coef)
        return x.times(slopes) + level_sum(effects, [each.find(frame) for each in self.factors])


@dataclass(frozen=True, eq=False)
class _Batch:
    """All that a step needs of some rows."""

    xy: Columns
    codes: list[Indices]
    weights: Floats | None
    offset: Floats | None

    @staticmethod
    def of(design: Design, factors: tuple[AbsorbedFactor, ...], rows: Rows) -> "_Batch":
        codes = [each.find(rows.frame) for each in factors]
        return _Batch(rows.xy.all_columns(), codes, rows.weights, design.offset(rows.frame))


def _point(
    over_batches: Callable[[Callable[[_Batch], Any]], Any],
    family: Family,
    predictor: _Predictor,
    direct: bool,
    coef: Floats,
    mean: float | None = None,
) -> _AbsorbedPoint:
    """The likelihood at `coef`. Given the `mean` response, a point whose step is a good start."""
    factors, (slopes, effects) = predictor.factors, predictor.split(coef)
    negated = [-own[None] for own in effects]

    def work(batch: _Batch) -> tuple[float, EffectMoments]:
        x, y = batch.xy.without_last(), batch.xy.last
        of_slopes = factors[0].loops.as_columns(x.times(slopes[None]))
        (linear,) = of_slopes.less_effects(negated, batch.codes).array
        if batch.offset is not None:
            linear += batch.offset
        near = linear if mean is None else family.link.predictor((y + mean) / 2)
        with np.errstate(over="ignore", invalid="ignore"):
            deviances, scores, weights = family.assess_in(factors[0].loops, y, near)
            # The working response takes the place of the response.
            working = scores / weights
            if mean is not None:
                working += near - linear
            columns = x.picked(np.arange(len(slopes) + 1), [working])
            weights = times(weights, batch.weights)
            moments = EffectMoments.of(factors, batch.codes, columns, weights)
            return total(deviances, batch.weights), moments

    deviance, moments = over_batches(work)
    score, information = moments.gram[-1, :-1], moments.gram[:-1, :-1]
    score = np.concatenate([score, *(own[-1] for own in moments.totals()[1])])
    return _AbsorbedPoint(
        coef, deviance, deviance, score, information, information, moments, direct
    )


def _starting_point(
    evaluate: Callable[..., _AbsorbedPoint], predictor: _Predictor, response: ResponseSums
) -> _AbsorbedPoint:
    """From a working regression, or from its effects alone if its slopes do harm.

    They can give an outlier a mean so large that the other rows' weights are lost in rounding.
    """
    rank, levels = predictor.rank, sum(factor.size for factor in predictor.factors)
    guess = evaluate(np.zeros(rank + levels), response.mean).regression.step
    point = evaluate(guess)
    if point.deviance <= response.deviance:
        return point
    flat = evaluate(np.append(np.zeros(rank), guess[rank:]))
    return point if point.deviance <= flat.deviance else flat


def _unmoved(
    equation: Equation,
    projection: Projection,
    predictor: _Predictor,
    step: Floats,
    least: float,
    frame: Frame,
) -> Mask:
    block = projection.within(equation.design.block(frame, with_response=False), frame)
    return predictor.of(step, equation.basis.apply(block).without_last(), frame) > -least


def _spare_rows(absorption: Absorption) -> int:
    """The number of rows less the rank of the terms and effects."""
    rank = absorption.equations.structure.rank
    if not absorption.erased[:-1].all():
        rank += len(least_squares_from(*absorption.measured(), absorption.noise)[0].kept)
    return absorption.sample.counted.used - rank


def _loses_rank(absorption: Absorption, fewer: Sample) -> bool:
    """Whether some direction leaves all of the `fewer` rows in place, and moves others.

    If none does, they only seemed to stay in place beside an outlier.
    """
    if not absorption.equations.structure.is_exact:
        return True
    dropped = absorption.sample.counted.used - fewer.counted.used
    return _spare_rows(absorb(fewer, fewer.design.rounding)) > _spare_rows(absorption) - dropped


def _watch(
    absorption: Absorption,
    sample: Sample,
    equation: Equation,
    projection: Projection,
    predictor: _Predictor,
    number: int,
    _: Point,
    step: Floats,
) -> None:
    """Raise if the step lowers only rows whose response is zero, which it could do for ever."""
    if number < PATIENCE:
        return

    def extremes(rows: Rows) -> Floats:
        moves = predictor.of(step, rows.x, rows.frame)
        wrong = np.where(rows.y == 0, moves, np.abs(moves))
        return np.array([wrong.max(initial=0.0), -moves.min(initial=0.0)])

    wrong, longest = sample.reduce(extremes, lambda first, second: np.maximum(first, second))
    if not wrong < _SLACK * longest:
        return

    def moved(rows: Rows) -> tuple[int, list[int]]:
        index = rows.frame.index[predictor.of(step, rows.x, rows.frame) <= -_MOVED * longest]
        return len(index), index[:10].tolist()

    count, first = sample.reduce(moved)
    found = SeparatedRowsError(
        f"Separation: in {counted(count, 'row')} ({places_named(sample, first, count)}), the terms "
        f"and effects together predict {sample.design.response.label} = 0 perfectly. Those rows "
        "say nothing about the slopes, and are left out.",
        partial(_unmoved, equation, projection, predictor, step, _MOVED * longest),
    )
    if _loses_rank(absorption, found.remaining(absorption.sample)):
        raise found


def _reweighted(projection: Projection, equation: Equation, changes: list[Floats]) -> Projection:
    """The projection plus `changes`, which are in the equation's basis."""
    identity = Block(np.eye(len(projection.effects[0])))
    to_basis = equation.basis.apply(identity).transposed()[:-1, equation.kept]
    effects = [own.copy() for own in projection.effects]
    for own, change in zip(effects, changes, strict=True):
        own[equation.kept] += np.linalg.solve(to_basis, change)
    return Projection(projection.factors, effects)


def _maximum_likelihood(absorption: Absorption, family: Family) -> Fitted:
    # Only the predictors are projected: the family needs the response as it is.
    of_predictors = [np.vstack([own[:-1], 0 * own[-1]]) for own in absorption.projection.effects]
    projection = Projection(absorption.projection.factors, of_predictors)
    erased = np.append(absorption.erased[:-1], False)
    design, (response, squares), gram = absorption.sample.design, absorption.also, absorption.gram
    if gram is not None:
        # The projected predictors have the same products with the response as with what is left.
        gram = gram.copy()
        gram[-1, -1] = squares
    absorption = replace(absorption, projection=projection, erased=erased, gram=gram)
    solution, sample = least_squares_from(*absorption.measured(), absorption.noise)
    equation = Equation.of(design, solution, family)
    predictor, sizes = _Predictor(projection.factors, equation.rank), absorption.equations.sizes
    spread = np.linalg.inv(solution.inverse) / sizes[0].sum()

    def length(vector: Floats) -> float:
        slopes, effects = predictor.split(vector)
        return float(np.sqrt(slopes @ spread @ slopes + sum(np.mean(own * own) for own in effects)))

    has_offset = bool(design.specification.terms.offsets)
    width = equation.rank + 1 + len(sizes) + has_offset + sample.weighted
    batch_of = partial(_Batch.of, design, projection.factors)
    over_batches = sample.passes_over(batch_of, width, 3 * equation.rank)
    evaluate = partial(_point, over_batches, family, predictor, absorption.equations.is_direct)
    start = _starting_point(evaluate, predictor, response)
    watch = partial(_watch, absorption, sample, equation, projection, predictor)
    peak = require_convergence(maximise(evaluate, start, length, watch=watch))
    assert isinstance(peak.point, _AbsorbedPoint)

    # From here on, the columns are those that the final weights leave, as the sandwich needs.
    regression, (coef, effects) = (
        peak.point.regression,
        predictor.split(peak.point.coef + peak.step),
    )
    projection = _reweighted(projection, equation, regression.effects)
    values = [own + coef @ more for own, more in zip(effects, regression.effects, strict=True)]
    absorbed = replace(
        absorption.effects(values, projection), leverage=EffectLeverage.of(regression.equations)
    )
    final = replace(absorption, projection=projection).within().with_basis(solution.basis)
    equation = replace(equation, coef=coef, estimates=equation.term_rows @ coef, absorbed=absorbed)
    bread, rows = scaled_inverse(regression.information), equation.term_rows
    estimate = AbsorbedGlmEstimate(
        equation=equation,
        tally=final.counted,
        deviance=peak.point.deviance,
        bread=bread,
        unscaled_variances=((rows @ bread) * rows).sum(axis=1),
        null_deviance=_null_deviance(absorption.sample, response),
        log_lik=response.saturated_log_lik - peak.point.deviance / 2,
    )
    return Fitted(estimate, final)


def _with_constant(rows: Rows) -> Rows:
    return replace(rows, xy=Block(np.array([np.ones(len(rows.y)), rows.y])))


def _null_deviance(sample: Sample, response: ResponseSums) -> float:
    """Of the model with only a constant and any offset."""
    if not sample.design.specification.terms.offsets:
        return response.deviance
    family, mean = response.family, response.mean
    likelihood = Likelihood(sample.transformed(_with_constant), family, np.ones((1, 1)))
    return float(
        likelihood.maximum(likelihood.at(family.link.predictor(np.array([mean])))).point.deviance
    )


def fit_absorbed_glm(sample: Sample, family: Family) -> Fitted:
    """Separated rows and singletons are set aside until the others have an estimate."""
    label = sample.design.response.label

    def of_response(rows: Rows) -> tuple[ResponseSums, float]:
        return ResponseSums.of(family, label, rows), total(np.square(rows.y), rows.weights)

    while True:
        try:
            absorption = absorb(sample, sample.design.rounding, True, of_response)
        except DataError:
            # A response that is zero throughout has a plainer error of its own.
            response_sums(sample, family)
            raise
        require_variation(absorption, list(sample.design.names))
        try:
            with serial_blas:
                return _maximum_likelihood(absorption, family)
        except SeparatedRowsError as found:
            sample = found.remaining(absorption.sample)

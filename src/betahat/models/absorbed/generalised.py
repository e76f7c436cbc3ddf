"""A log-linear mean with absorbed effects, by Newton's method on the slopes and effects together.

Each step is a weighted regression with absorbed effects, and takes one pass.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Rows, Sample
from betahat.errors import counted
from betahat.linalg.absorbing.leverage import EffectLeverage
from betahat.linalg.absorbing.normal_equations import NormalEquations
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import Block, times, total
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
from betahat.models.glm.separation import PATIENCE, SeparatedRowsError, places_named
from betahat.models.glm.starting import mean_response
from betahat.models.linear.least_squares import least_squares
from betahat.models.registration import Fitted
from betahat.sources.threads import serial_blas

# A step that moves other rows by less than this share of the separated ones proves separation.
_SLACK = 1e-7
_MOVED = 1e-3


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

    @cached_property
    def regression(self) -> _Regression:
        sizes, sums = self.moments.totals()
        equations = self.moments.equations(sizes, self.is_direct)
        effects = equations.solve(sums, np.sqrt(self.moments.squares))
        explained = sum(own @ each.T for own, each in zip(sums, effects, strict=True))
        rank = len(self.information)
        information = self.information - np.asarray(explained)[:-1, :-1]
        slopes = newton_step(self.score[:rank] - np.asarray(explained)[:-1, -1], information)
        step = np.concatenate([slopes, *(own[-1] - slopes @ own[:-1] for own in effects)])
        return _Regression(step, information, [own[:-1] for own in effects], equations)

    def step(self, free: Floats | None = None) -> Floats:
        return self.regression.step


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


def _point(
    sample: Sample,
    family: Family,
    predictor: _Predictor,
    direct: bool,
    coef: Floats,
    mean: float | None = None,
) -> _AbsorbedPoint:
    """The likelihood at `coef`. Given the `mean` response, a point whose step is a good start."""
    design, factors = sample.design, predictor.factors

    def work(rows: Rows) -> tuple[float, Floats, Floats, EffectMoments]:
        codes, (slopes, effects) = (
            [each.find(rows.frame) for each in factors],
            predictor.split(coef),
        )
        offset = design.offset(rows.frame)
        linear = (
            rows.x.times(slopes) + level_sum(effects, codes) + (0 if offset is None else offset)
        )
        near = linear if mean is None else family.link.predictor((rows.y + mean) / 2)
        with np.errstate(over="ignore", invalid="ignore"):
            deviances, scores, weights = family.assess(rows.y, near)
            assert weights is not None
            columns = np.vstack([rows.x.transposed(), scores / weights + (near - linear)])
            weights = times(weights, rows.weights)
            products = np.dot(columns * weights, columns.T)
            moments = EffectMoments.of(factors, codes, columns, weights)
            return total(deviances, rows.weights), products[-1, :-1], products[:-1, :-1], moments

    deviance, score, information, moments = sample.reduce(work, extra_width=3 * predictor.rank)
    score = np.concatenate([score, *(own[-1] for own in moments.totals()[1])])
    return _AbsorbedPoint(
        coef, deviance, deviance, score, information, information, moments, direct
    )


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


def _watch(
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
    if wrong > _SLACK * longest:
        return

    def moved(rows: Rows) -> tuple[int, list[int]]:
        index = rows.frame.index[predictor.of(step, rows.x, rows.frame) <= -_MOVED * longest]
        return len(index), index[:10].tolist()

    count, first = sample.reduce(moved)
    raise SeparatedRowsError(
        f"Separation: in {counted(count, 'row')} ({places_named(sample, first, count)}), the terms "
        f"and effects together predict {sample.design.response.label} = 0 perfectly. Those rows "
        "say nothing about the slopes, and are left out.",
        partial(_unmoved, equation, projection, predictor, step, _MOVED * longest),
    )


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
    absorption = replace(
        absorption, projection=projection, erased=np.append(absorption.erased[:-1], False)
    )
    solution, within = least_squares(absorption.within(), absorption.noise)
    sample, equation = within.cached(), Equation.of(within.design, solution, family)
    predictor, sizes = _Predictor(projection.factors, equation.rank), absorption.equations.sizes
    spread = np.linalg.inv(solution.inverse) / sizes[0].sum()

    def length(vector: Floats) -> float:
        slopes, effects = predictor.split(vector)
        return float(np.sqrt(slopes @ spread @ slopes + sum(np.mean(own * own) for own in effects)))

    mean, saturated = mean_response(Likelihood(sample, family, spread))
    evaluate = partial(_point, sample, family, predictor, absorption.equations.is_direct)
    start = evaluate(np.zeros(equation.rank + sum(map(len, sizes))), mean).step()
    watch = partial(_watch, sample, equation, projection, predictor)
    peak = require_convergence(maximise(evaluate, evaluate(start), length, watch=watch))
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
    final = replace(replace(absorption, projection=projection).within(), basis=solution.basis)
    equation = replace(equation, coef=coef, estimates=equation.term_rows @ coef, absorbed=absorbed)
    bread, rows = scaled_inverse(regression.information), equation.term_rows
    estimate = AbsorbedGlmEstimate(
        equation=equation,
        tally=final.counted,
        deviance=peak.point.deviance,
        bread=bread,
        unscaled_variances=((rows @ bread) * rows).sum(axis=1),
        null_deviance=_null_deviance(absorption.sample, family, mean),
        log_lik=saturated - peak.point.deviance / 2,
    )
    return Fitted(estimate, final)


def _with_constant(rows: Rows) -> Rows:
    return replace(rows, xy=Block(np.array([np.ones(len(rows.y)), rows.y])))


def _null_deviance(sample: Sample, family: Family, mean: float) -> float:
    """Of the model with only a constant and any offset."""
    likelihood = Likelihood(sample.transformed(_with_constant), family, np.ones((1, 1)))
    return float(
        likelihood.maximum(likelihood.at(family.link.predictor(np.array([mean])))).point.deviance
    )


def fit_absorbed_glm(sample: Sample, family: Family) -> Fitted:
    """Separated rows and singletons are set aside until the others have an estimate."""
    mean_response(Likelihood(sample, family, np.ones((1, 1))))
    while True:
        absorption = absorb(sample, sample.design.rounding, zeros_separate=True)
        require_variation(absorption, list(sample.design.names))
        try:
            with serial_blas:
                return _maximum_likelihood(absorption, family)
        except SeparatedRowsError as found:
            sample = found.remaining(absorption.sample)

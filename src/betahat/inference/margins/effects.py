"""Average marginal effects.

A number's effect is the exact slope of the mean response in that data column, through every
term that uses it. A level's effect is the change from the reference level. Both are averaged
over the rows, and their standard errors come from the delta method.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.design.frame import Frame
from betahat.design.matrix.derivatives import slope_block, varies_with
from betahat.design.matrix.design import Design
from betahat.design.sample import Rows
from betahat.design.variables.factors import Factor
from betahat.design.variables.specification import factor_operand
from betahat.formula.syntax import Name
from betahat.inference.result import Result
from betahat.inference.summaries import inferred
from betahat.inference.tables import term_table
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, total
from betahat.models.equation import Equation

# Summed over a batch: an effect, then its gradient in the coefficients.
_Measure = Callable[[Equation, Rows], Floats]


@dataclass(frozen=True, slots=True)
class _Effect:
    label: str
    measure: _Measure | None
    column: int | None = None
    """The design's column, for a variable that appears once and by itself."""


def _summed(values: Floats, block: Block, multipliers: Floats, frame: Frame) -> Floats:
    counts = frame.average_weights
    gradient = block.cross(multipliers if counts is None else multipliers * counts)
    return np.append(total(values, counts), gradient)


def _link_terms(equation: Equation, x: Block, frame: Frame) -> tuple[Floats, Floats, Any]:
    """The mean, and its first and second derivatives in the linear predictor."""
    link, linear = equation.family.link, equation.link(x, frame)
    means, slopes = link.mean_and_slope(linear)
    if slopes is None:
        return means, np.ones(frame.size), None
    return means, slopes, link.second_derivative(linear)


def summed_slope(name: str, at: float | None, equation: Equation, rows: Rows) -> Floats:
    """On the mean; or, with the column set to `at`, on the linear predictor."""
    frame = rows.frame if at is None else with_value(rows.frame, name, at)
    with np.errstate(all="ignore"):
        if len(equation.aliases):
            raw = slope_block(equation.design.unshifted(), frame, name)[0]
            departures, rounding = equation.departures(raw)
            if (np.abs(departures) > rounding).any():
                return np.full(equation.rank + 1, np.nan)
        block, through_offset = slope_block(equation.design, frame, name)
        changes = equation.basis.apply(block).without_last()
        linear = changes.times(equation.coef) + through_offset
        if at is not None or equation.family.is_linear:
            return _summed(linear, changes, np.ones(frame.size), frame)
        _, slopes, bends = _link_terms(equation, rows.x, frame)
        through_bend = _summed(0 * linear, rows.x, bends * linear, frame)
        return _summed(slopes * linear, changes, slopes, frame) + through_bend


def with_value(frame: Frame, name: str, value: Any) -> Frame:
    """The rows with one column set to the same value throughout."""
    numbers, labels = dict(frame.numbers), dict(frame.labels)
    if name in numbers:
        codes = frame.batch.value_codes.get(name, {})
        numbers[name] = np.full(frame.size, float(codes.get(value, value)))
    if name in labels:
        labels[name] = pl.repeat(value, frame.size, eager=True)
    return replace(frame, numbers=numbers, labels=labels)


def _level_block(design: Design, frame: Frame, factor: int, level: int) -> tuple[Block, Frame]:
    own = design.factors[factor]
    operand = factor_operand(own.variable)
    if isinstance(operand, Name) and _uses(design)[operand.name] > _terms_with(design, own):
        frame = with_value(frame, operand.name, own.values[level])
    codes = design.codes(frame)
    codes[factor] = np.full(frame.size, level)
    return design.assemble(design.atoms(frame, with_response=False), codes, None), frame


def mean_response(equation: Equation, x: Block, frame: Frame) -> Floats:
    """The summed mean response of some rows, then its gradient."""
    means, slopes, _ = _link_terms(equation, x, frame)
    return _summed(means, x, slopes, frame)


def response_at_level(
    equation: Equation, frame: Frame, factor: int, level: int, against: int | None = None
) -> Floats:
    """`mean_response` if all rows had one level; or its difference from the level `against`.

    It is NaN where aliased terms leave it undetermined, as when a cell of an interaction is empty.
    """
    design, levels = equation.design, [level] if against is None else [level, against]
    if len(equation.aliases):
        raws = (_level_block(design.unshifted(), frame, factor, each)[0] for each in levels)
        departures, rounding = np.array([*map(equation.departures, raws)]).swapaxes(0, 1)
        if against is not None and equation.family.is_linear:
            departures = departures[0] - departures[1]
        if (np.abs(departures) > rounding.sum(axis=0)).any():
            return np.full(equation.rank + 1, np.nan)
    sums = []
    for block, changed in (_level_block(design, frame, factor, each) for each in levels):
        sums.append(mean_response(equation, equation.basis.apply(block).without_last(), changed))
    return sums[0] if against is None else sums[0] - sums[1]


def _contrast(factor: int, level: int, equation: Equation, rows: Rows) -> Floats:
    reference = equation.design.factors[factor].reference
    return response_at_level(equation, rows.frame, factor, level, reference)


def _uses(design: Design) -> Counter[str]:
    terms = design.specification.terms
    variables = [*(variable for term in terms.terms for variable in term), *terms.offsets]
    return Counter(name for variable in variables for name in variable.columns)


def _terms_with(design: Design, factor: Factor) -> int:
    return sum(factor.variable in term for term in design.specification.terms.terms)


def _effects_of(equation: Equation) -> Iterator[_Effect]:
    design = equation.design
    uses, alone, seen = _uses(design), design.layout.term_columns, set[str]()
    numbers = {factor.variable: index for index, factor in enumerate(design.factors)}
    for variable in design.specification.terms.variables:
        simple = (variable,) in alone and all(uses[name] == 1 for name in variable.columns)
        if variable in numbers:
            factor = design.factors[numbers[variable]]
            levels = [at for at in range(len(factor.levels)) if at != factor.reference]
            simple = simple and len(alone[variable,]) == len(levels) and not factor.sum_coded
            for place, (level, label) in enumerate((at, factor.labels[at]) for at in levels):
                name = f"{variable.label}[{label}]"
                if simple and equation.family.is_linear:
                    yield _Effect(name, None, alone[variable,][place])
                else:
                    yield _Effect(name, partial(_contrast, numbers[variable], level))
        elif simple and isinstance(variable, Name):
            yield _Effect(variable.name, None, alone[variable,][0])
        else:
            for name in variable.columns:
                if name not in seen and varies_with(variable, name):
                    seen.add(name)
                    yield _Effect(name, partial(summed_slope, name, None))


def averaged(result: Result, measures: Sequence[_Measure]) -> Floats:
    """Each measure and its gradient, averaged over the rows in one pass."""
    equation = result.equation
    if not measures:
        return np.empty((0, equation.rank + 1))
    sums = result.rows("An average over the data").reduce(
        lambda rows: np.array([measure(equation, rows) for measure in measures]),
        extra_width=2 * result.design.dense_width,
    )
    return sums / result.estimate.tally.nobs


def _mean_link_slope(equation: Equation, rows: Rows) -> Floats:
    _, slopes, bends = _link_terms(equation, rows.x, rows.frame)
    return _summed(slopes, rows.x, bends, rows.frame)


def delta_table(
    result: Result, labels: Sequence[str], values: Floats, gradients: Floats, level: float
) -> pl.DataFrame:
    """The columns of `tidy` for functions of the coefficients with these gradients."""
    errors, df = np.full(len(values), np.nan), np.full(len(values), np.nan)
    known = np.isfinite(values)
    if result.covariance is not None:
        errors[known], df[known] = result.covariance.errors(Block(gradients[known].T))
    return term_table(labels, inferred(result, np.where(known, values, np.nan), errors, df, level))


def effects(result: Result, level: float = 0.95) -> pl.DataFrame:
    """The average marginal effect of each variable."""
    equation, wanted = result.equation, list(_effects_of(result.equation))
    measures = [effect.measure for effect in wanted if effect.measure is not None]
    if equation.family.is_linear:
        averages, link = iter(averaged(result, measures)), np.eye(1, equation.rank + 1)[0]
    else:
        averages = iter(averaged(result, [_mean_link_slope, *measures]))
        link = next(averages)
    places = dict(zip(equation.kept.tolist(), range(equation.rank), strict=True))
    values = np.full(len(wanted), np.nan)
    gradients = np.zeros((len(wanted), equation.rank if result.covariance else 0))
    for index, effect in enumerate(wanted):
        if effect.measure is not None:
            average = next(averages)
            values[index], gradients[index] = average[0], average[1 : 1 + gradients.shape[1]]
        elif (place := places.get(effect.column)) is not None:
            values[index] = link[0] * equation.estimates[place]
            if result.covariance:
                direct = link[0] * equation.term_rows[place]
                gradients[index] = direct + equation.estimates[place] * link[1:]
    return delta_table(result, [effect.label for effect in wanted], values, gradients, level)

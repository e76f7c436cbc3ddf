"""Average marginal effects.

A number's effect is the exact slope of the mean response in that data column, through every
term that uses it. A number coded 0/1 or 1/2 gets the change between the two, and a level the
change from the reference. All are averaged over the rows.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from betahat.design.frame import Frame
from betahat.design.matrix.derivatives import varies_with
from betahat.design.matrix.design import Design
from betahat.formula.syntax import Expr, Name
from betahat.inference.margins import requests
from betahat.inference.margins.averages import (
    Measure,
    Predictions,
    Slope,
    averages_by,
    scenario_of,
    settings_of,
    shares,
    stretches,
)
from betahat.inference.margins.columns import indicators
from betahat.inference.margins.delta import delta_columns, keyed_table, within_reach
from betahat.inference.margins.quantities import Quantities, in_basis
from betahat.inference.margins.settings import (
    Setting,
    Variable,
    absorbed_names,
    factor_variables,
    variables_of,
)
from betahat.inference.result import Result
from betahat.linalg.arrays import Indices
from betahat.models.equation import Equation
from betahat.models.families.links import IDENTITY


@dataclass(frozen=True, slots=True)
class Effect:
    """The slope in a variable, or the change from one of its values to each of some others."""

    variable: Variable
    labels: Sequence[str]
    values: Sequence[float] = ()
    """For a change: the value that it starts from, then the others."""
    columns: Sequence[int] = ()
    """The design's columns, where their coefficients are the effect on the linear predictor."""


def lone_columns(design: Design) -> Mapping[Expr, range]:
    """The design's columns for each expression that is the only use of its data columns."""
    terms = design.specification.terms
    exprs = [*(expr for term in terms.terms for expr in term), *terms.offsets]
    uses = Counter(name for expr in exprs for name in expr.columns)
    return {
        term[0]: columns
        for term, columns in design.layout.term_columns.items()
        if len(term) == 1 and all(uses[name] == 1 for name in term[0].columns)
    }


def _effects_of(result: Result) -> Iterator[Effect]:
    design, is_linear = result.design, result.family.link == IDENTITY
    lone, factors, variables = lone_columns(design), factor_variables(design), variables_of(design)
    plain = {expr.name: own for expr, own in lone.items() if isinstance(expr, Name)}
    numbers = [name for name in variables if name in design.specification.predictors.numbers]
    # Along a straight line, the change from 0 to 1 is the slope.
    binary = indicators(result, [name for name in numbers if not (is_linear and name in plain)])
    seen = set[str]()
    for expr in design.specification.terms.variables:
        if (variable := factors.get(expr)) and variable.factor is not None:
            factor = design.factors[variable.factor]
            names, reference = factor.labels, factor.reference
            others = [at for at in range(len(names)) if at != reference]
            columns = lone.get(expr, ())
            is_direct = is_linear and len(columns) == len(others) and not factor.sum_coded
            labels = [f"{expr.label}[{names[at]}]" for at in others]
            if others:
                yield Effect(variable, labels, [reference, *others], columns if is_direct else ())
            continue
        for name in expr.columns:
            if name not in seen and (name in binary or varies_with(expr, name)):
                seen.add(name)
                own = variables[name]
                levels = [] if own.factor is None else design.factors[own.factor].values
                ends = [*binary.get(name, ())]
                ends = [*map(levels.index, ends)] if {*ends} <= {*levels} else ends
                yield Effect(own, [name], ends, plain.get(name, ()))


def coefficients(result: Result, columns: Sequence[int]) -> Quantities:
    """The coefficients of some of the design's columns; NaN for any that aliasing involves."""
    equation, wanted = result.equation, np.asarray(columns, dtype=np.intp)
    places: Indices = equation.kept.searchsorted(wanted).clip(max=equation.rank - 1)
    is_open = equation.kept[places] != wanted
    if len(equation.aliases):
        is_open |= equation.aliases[:, places].any(axis=0)
    return Quantities.of(
        np.where(is_open, np.nan, equation.estimates[places]),
        equation.term_rows[places] if result.covariance else np.empty((len(places), 0)),
    )


@dataclass(frozen=True, eq=False)
class _PlainEffects:
    """The effects on the mean of many columns that each have one coefficient, from one block."""

    slopes: Quantities
    """Their coefficients."""
    flipped: Mapping[int, Effect]
    """By place, those that go from one of two values to the other."""
    setting: Setting

    def __call__(self, equation: Equation, frame: Frame) -> Quantities:
        rows, frame, linear = scenario_of(equation, frame, self.setting)
        link, weights = equation.family.link, shares(frame)
        coef, directions = np.nan_to_num(self.slopes.values), self.slopes.gradients

        def through_rows(multipliers: np.ndarray) -> np.ndarray:
            if not directions.size:
                return np.empty((len(multipliers), 0))
            return in_basis(equation, rows.sums_of_rows(multipliers * weights))

        rate = np.dot(link.mean_and_slope(linear)[1], weights)  # type: ignore[arg-type]
        bend = through_rows(link.second_derivative(linear)[None])
        values, gradients = rate * coef, rate * directions + coef[:, None] * bend
        for some in stretches(len(self.flipped), frame.size):
            places = list(self.flipped)[some]
            own = map(self.flipped.__getitem__, places)
            observed = np.array([frame.floats(each.variable.name) - each.values[0] for each in own])
            values[places], gradients[places] = 0, 0
            for sign, moves in ((1, 1 - observed), (-1, -observed)):
                means, slopes = link.mean_and_slope(linear + coef[places, None] * moves)
                assert slopes is not None
                direct = np.dot(slopes * moves, weights)[:, None] * directions[places]
                values[places] += sign * np.dot(means, weights)
                gradients[places] += sign * (through_rows(slopes) + direct)
        blanks = rows.blank_if_open(equation, np.zeros(1)) + 0 * self.slopes.values
        return Quantities.of(values + blanks, gradients)


@dataclass(frozen=True, eq=False)
class _Known:
    """Effects that are the same in every row."""

    effects: Quantities

    def __call__(self, _: Equation, frame: Frame) -> Quantities:
        return self.effects * float(shares(frame).sum())


def _measures(result: Result, wanted: Sequence[Effect], setting: Setting) -> list[Measure]:
    """One measure for all the effects that have coefficients, then one for each other."""
    link, plain = result.family.link, [each for each in wanted if each.columns]
    slopes = coefficients(result, [column for each in plain for column in each.columns])
    flipped = {place: each for place, each in enumerate(plain) if each.values}
    is_known = link == IDENTITY or not plain
    return [
        _Known(slopes) if is_known else _PlainEffects(slopes, flipped, setting),
        *(
            Predictions({each.variable: each.values}, link, setting)
            if each.values
            else Slope(each.variable.name, link, setting)
            for each in wanted
            if not each.columns
        ),
    ]


def _in_order(wanted: Sequence[Effect], measured: Iterator[Quantities]) -> Iterator[Quantities]:
    """Take the averages of one setting's `_measures`, and yield each effect."""
    plain, start = next(measured), 0
    width = plain.gradients.shape[1]
    for effect in wanted:
        if effect.columns:
            yield plain[start : (start := start + len(effect.columns))]
        else:
            own = next(measured)
            own = (own[1:] - own[:1] if effect.values else own).settled()
            yield replace(own, gradients=own.gradients[:, :width])


def effects(
    result: Result,
    level: float = 0.95,
    by: requests.Names = None,
    at: requests.At = None,
    only: str | None = None,
) -> pl.DataFrame:
    """The average marginal effect of each variable, in each subgroup and at each setting."""
    axes = requests.chosen_values(result.design, at)
    splitting = requests.subgroup_variables(result.design, by, axes)
    absorbed = absorbed_names(result.design)
    wanted = [
        each
        for each in _effects_of(result)
        if only in (None, each.variable.name) and each.variable.name not in absorbed
    ]
    settings = settings_of(axes)
    measures = [each for setting in settings for each in _measures(result, wanted, setting)]
    known = [each.effects for each in measures if isinstance(each, _Known)]
    if splitting or len(known) < len(measures):
        subgroups = averages_by(result, measures, splitting)
    else:
        subgroups = {(): known}
    parts = [coefficients(result, [])]
    for measured in map(iter, subgroups.values()):
        parts += [part for _ in settings for part in _in_order(wanted, measured)]
    labels = [label for each in wanted for label in each.labels]
    is_change = [bool(each.values) for each in wanted for _ in each.labels]
    copies = len(subgroups) * len(settings)
    columns = delta_columns(result, Quantities.joined(parts), level)
    return keyed_table(
        result,
        requests.key_columns(splitting, subgroups, axes, len(labels)),
        {
            "term": pl.Series(labels * copies, dtype=pl.String),
            **within_reach(result, columns, is_change * copies),
        },
    )

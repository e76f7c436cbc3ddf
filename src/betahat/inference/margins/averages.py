"""The average prediction, with its gradient, when some variables are set, in some subgroup.

With mean m(x'b), the gradient of the average is the average of m'(x'b) x. The slope in a column
is m' dx'b, where dx is the derivative of the row, and its gradient is m' dx + m'' (dx'b) x.
Effects, adjusted means, turning points, the effects plot and explanations all come from here.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.design.matrix.derivatives import slope_block
from betahat.design.matrix.design import Design
from betahat.design.sample import Rows
from betahat.errors import OptionError
from betahat.inference.margins.levels import LevelTerm, level_terms
from betahat.inference.margins.quantities import (
    Quantities,
    absolute,
    departures_of,
    in_basis,
    on_block,
)
from betahat.inference.margins.settings import Setting, Variable, with_setting
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, times
from betahat.models.equation import Equation
from betahat.models.families.links import IDENTITY, LOG, Link
from betahat.sources.source import add

Measure = Callable[[Equation, Frame], Quantities]
"""Some quantities, summed over rows with their weights in an average."""
Axes = Mapping[Variable, Sequence[Any]]
"""Values for some variables. Their combinations are listed with the last varying fastest."""
Subgroup = tuple[float, ...]

MOST_SUBGROUPS = 2_000
_MOST_SETTINGS, _MOST_ENTRIES = 5_000, 30_000_000
_ENTRIES_AT_ONCE = 500_000
_ALL = slice(None)


def shares(frame: Frame) -> Floats:
    """Each row's weight in an average. Trials count singly, so that grouping changes nothing."""
    trials = None if frame.used_columns.trials is None else frame.precision
    weights = times(frame.average_weights, trials)
    return np.ones(frame.size) if weights is None else weights


def stretches(count: int, rows: int) -> list[slice]:
    """Cut `count` alternatives into stretches, so that those of all rows fit in the cache."""
    step = max(_ENTRIES_AT_ONCE // max(rows, 1), 1)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


@dataclass(frozen=True, eq=False, slots=True)
class Scenario:
    """A block of rows, which `terms` can move to each of a factor's `count` levels."""

    block: Block
    terms: Sequence[LevelTerm] = ()
    count: int = 1
    absorbed: Block | None = None
    """What absorbed effects explain of each column. It is no part of a gradient."""

    def sums_of_rows(self, multipliers: Floats) -> Floats:
        """The rows as they are, summed once for each row of multipliers."""
        sums = self.block.cross(multipliers)
        return sums if self.absorbed is None else sums - self.absorbed.cross(multipliers)

    def sums(self, multipliers: Floats, levels: slice = _ALL, sizes: bool = False) -> Floats:
        """The rows times multipliers, summed for each level; with `sizes`, in absolute value."""
        multipliers = np.atleast_2d(multipliers)
        common = (absolute(self.block) if sizes else self.block).cross(multipliers)
        sums = np.broadcast_to(common, (len(range(self.count)[levels]), self.block.width)).copy()
        for term in self.terms:
            sums[:, term.columns] = term.sums(multipliers, levels, sizes)
        if self.absorbed is not None and not sizes:
            sums -= self.absorbed.cross(multipliers)
        return sums

    def linear(self, equation: Equation, values: Floats, sums: Floats, by: Floats) -> Quantities:
        """Quantities whose gradients are `sums`, which weight the rows `by` these."""
        gradients = in_basis(equation, sums)
        if not len(equation.aliases):
            return Quantities.of(values, gradients)
        sizes = self.sums(by, sizes=True)
        return Quantities(values, gradients, *departures_of(equation, sums, sizes))

    def blank_if_open(self, equation: Equation, values: Floats) -> Floats:
        """NaN for each level at which aliasing leaves any row's linear predictor open."""
        if not len(equation.aliases):
            return values
        # Departures that cancel in a plain sum do not in one with arbitrary weights.
        arbitrary = np.random.default_rng(0).uniform(1, 2, self.block.rows)
        return self.linear(equation, values, self.sums(arbitrary), arbitrary).estimates


def scenario_of(
    equation: Equation, frame: Frame, setting: Setting, across: Variable | None = None
) -> tuple[Scenario, Frame, Floats]:
    """The rows under a setting, with their frame and linear predictor at the first level."""
    design = equation.design
    frame, codes = with_setting(design, frame, {**setting, across: 0} if across else setting)
    atoms = design.atoms(frame, with_response=False)
    block = design.assemble(atoms, codes, None)
    linear = equation.link(equation.in_basis(block, frame), frame)
    projection = None if equation.absorbed is None else equation.absorbed.projection
    absorbed = None if projection is None else Block(projection.explained(frame))
    if across is None or across.factor is None:
        return Scenario(block, absorbed=absorbed), frame, linear
    terms = list(level_terms(design, across.factor, atoms, codes))
    count = len(design.factors[across.factor].levels)
    return Scenario(block, terms, count, absorbed), frame, linear


def _predictions(
    equation: Equation, frame: Frame, setting: Setting, across: Variable | None, link: Link
) -> Quantities:
    """The summed prediction under one setting, at each level of `across` if that is given."""
    rows, frame, linear = scenario_of(equation, frame, setting, across)
    weights, coef = shares(frame), on_block(equation, equation.coef)
    if link == IDENTITY:
        sums = rows.sums(weights)
        values = np.dot(weights, linear) + (sums - sums[0]) @ coef
        return rows.linear(equation, values, sums, weights)
    if link == LOG and len(rows.terms) == 1 and rows.terms[0].is_main_effect:
        # A level multiplies every row's mean by the same ratio.
        ratios, means = link.mean(rows.terms[0].changes(coef, _ALL)), link.mean(linear) * weights
        values, sums = ratios[:, 0] * means.sum(), ratios * rows.sums(means)
    else:
        values, sums = np.empty(rows.count), np.empty((rows.count, len(coef)))
        for levels in stretches(rows.count, frame.size):
            moved = sum((term.changes(coef, levels) for term in rows.terms), linear[None])
            means, slopes = link.mean_and_slope(moved)
            values[levels] = np.dot(means, weights)
            sums[levels] = rows.sums(weights if slopes is None else slopes * weights, levels)
    return Quantities.of(rows.blank_if_open(equation, values), in_basis(equation, sums))


def settings_of(axes: Axes) -> list[Setting]:
    """Every combination of the values."""
    if (count := math.prod(map(len, axes.values()))) > _MOST_SETTINGS:
        raise OptionError(
            f"That is {count:,} combinations of values, and the limit is {_MOST_SETTINGS:,}. "
            "Name fewer variables, or fewer values in at=."
        )
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def require_room(equation: Equation, count: int) -> None:
    """Refuse more averages than there is memory for, since each carries its gradient."""
    if count * equation.rank > _MOST_ENTRIES:
        raise OptionError(
            f"That is {count:,} averages, and with {equation.rank:,} coefficients the limit is "
            f"{_MOST_ENTRIES // equation.rank:,}. Name fewer variables, or choose values with at=."
        )


def at_combinations(axes: Axes, at: Callable[[Setting, Variable | None], Quantities]) -> Quantities:
    """Call `at` for each combination, leaving it the largest factor's levels to do at once."""
    factors = [
        each
        for each, values in axes.items()
        if each.factor is not None and not each.is_shared and len(values) > 2
    ]
    if not factors:
        return Quantities.joined([at(setting, None) for setting in settings_of(axes)])
    across = max(factors, key=lambda each: len(axes[each]))
    others = {each: values for each, values in axes.items() if each != across}
    joined = Quantities.joined(
        [at(each, across)[list(axes[across])] for each in settings_of(others)]
    )
    places = np.arange(len(joined)).reshape(*map(len, others.values()), -1)
    return joined[np.moveaxis(places, -1, list(axes).index(across)).ravel()]


@dataclass(frozen=True, eq=False)
class Predictions:
    """The measure of the prediction at each combination of some values."""

    axes: Axes
    link: Link
    """The model's own for the mean; the identity for the linear predictor."""
    setting: Setting = field(default_factory=dict)

    def __call__(self, equation: Equation, frame: Frame) -> Quantities:
        def at(setting: Setting, across: Variable | None) -> Quantities:
            return _predictions(equation, frame, {**self.setting, **setting}, across, self.link)

        return at_combinations(self.axes, at)


@dataclass(frozen=True, eq=False)
class Slope:
    """The measure of the prediction's slope in one column, through every term that uses it."""

    name: str
    link: Link
    setting: Setting = field(default_factory=dict)

    def __call__(self, equation: Equation, frame: Frame) -> Quantities:
        design, weights = equation.design, shares(frame)
        changed, codes = with_setting(design, frame, self.setting)
        with np.errstate(all="ignore"):
            block, through_offset = slope_block(design, changed, self.name, codes)
            changes = Scenario(block)
            rates = equation.basis.apply(block).without_last().times(equation.coef) + through_offset
            if self.link == IDENTITY:
                values = np.dot(rates[None], weights)
                return changes.linear(equation, values, changes.sums(weights), weights)
            rows, _, linear = scenario_of(equation, frame, self.setting)
            slopes = weights * self.link.mean_and_slope(linear)[1]  # type: ignore[operator]
            bends = weights * self.link.second_derivative(linear)
            values = changes.blank_if_open(equation, np.dot(rates[None], slopes))
            sums = changes.sums(slopes) + rows.sums(bends * rates)
        return Quantities.of(rows.blank_if_open(equation, values), in_basis(equation, sums))


def average_over(equation: Equation, frame: Frame, measure: Measure) -> Quantities:
    """The average of a measure over rows that are at hand."""
    return measure(equation, frame) * (1 / float(shares(frame).sum()))


def _subgroups(design: Design, frame: Frame, by: Sequence[Variable]) -> dict[Subgroup, Frame]:
    if not by or not frame.size:
        return {(): frame} if frame.size else {}
    codes, columns = design.codes(frame), []
    members = np.zeros(frame.size, dtype=np.intp)
    for variable in by:
        columns.append(
            frame.floats(variable.name) if variable.factor is None else codes[variable.factor]
        )
        own = np.unique(columns[-1], return_inverse=True)[1]
        _, firsts, members = np.unique(
            members * frame.size + own, return_index=True, return_inverse=True
        )
    _require_few(len(firsts))
    return {
        tuple(column[first].item() for column in columns): frame.where(members == number)
        for number, first in enumerate(firsts)
    }


def _require_few(subgroups: int) -> None:
    if subgroups > MOST_SUBGROUPS:
        raise OptionError(
            f"by= makes over {MOST_SUBGROUPS:,} subgroups. For a number, choose values with at=."
        )


def averages_by(
    result: Result, measures: Sequence[Measure], by: Sequence[Variable]
) -> dict[Subgroup, list[Quantities]]:
    """Each measure's average in each subgroup that has rows, in order, from one pass."""
    equation = result.equation

    def work(rows: Rows) -> dict[Subgroup, Any]:
        sums, subgroups = {}, _subgroups(equation.design, rows.frame, by)
        for key, frame in subgroups.items():
            parts = [measure(equation, frame) for measure in measures]
            require_room(equation, len(subgroups) * sum(len(p) for p in parts if p.gradients.size))
            sums[key] = (shares(frame).sum(), *parts)
        return sums

    def merge(first: dict[Subgroup, Any], second: dict[Subgroup, Any]) -> Any:
        _require_few(len(first.keys() | second.keys()))
        return add(first, second)

    sample = result.rows("An average over the data")
    sums = sample.reduce(work, merge, extra_width=2 * result.design.dense_width)
    return {key: [each * (1 / sums[key][0]) for each in sums[key][1:]] for key in sorted(sums)}


def averages(result: Result, measures: Sequence[Measure]) -> list[Quantities]:
    """Each measure's average over all rows."""
    return averages_by(result, measures, ())[()] if measures else []

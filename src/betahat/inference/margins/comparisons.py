"""The comparisons of predictions that say most about each variable.

Along a straight line one round step stands for all, and in logs one ratio does. Anything else is
compared between named values. A variable that interacts is compared at values of its partner.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from betahat.design.frame import Frame
from betahat.errors import DataError
from betahat.inference.margins.averages import Measure, Predictions, averages
from betahat.inference.margins.columns import ColumnSummary, column_summaries, is_coding
from betahat.inference.margins.grid import at_any_row
from betahat.inference.margins.quantities import Quantities
from betahat.inference.margins.round_numbers import power_of_ten, round_values
from betahat.inference.margins.settings import Setting, Variable, partners_of
from betahat.inference.margins.shapes import degrees_of, has_jump, is_settled_by
from betahat.inference.result import Result
from betahat.models.equation import Equation
from betahat.models.families.links import IDENTITY, Link

DAY = 86_400
_TIME_STEPS = (1, 60, 3600, DAY, 7 * DAY, 30 * DAY, 365 * DAY, 3650 * DAY)

Kind = Literal["step", "ratio", "values", "levels"]


@dataclass(frozen=True, eq=False)
class Plan:
    """The values at which to predict for one variable, and for the partner that it depends on."""

    variable: Variable
    kind: Kind
    values: Sequence[Any]
    step: float = 1.0
    """For a step or a ratio, its size."""
    reach: float = 1.0
    """How many of these comparisons span the bulk of the data."""
    partner: Variable | None = None
    partner_values: Sequence[Any] = ()
    averaged_over: Sequence[str] = ()
    """The other variables that the comparison depends on."""
    needs_rows: bool = False
    """Whether the change in the linear predictor differs from row to row."""

    @property
    def conditions(self) -> list[Setting]:
        """The partner's settings, or one empty setting."""
        if self.partner is None:
            return [{}]
        return [{self.partner: value} for value in self.partner_values]

    def measure(self, link: Link) -> Measure:
        """The predictions at each value, for each of the `conditions` in turn."""
        outer = {} if self.partner is None else {self.partner: self.partner_values}
        return _WhereDefined(Predictions({**outer, self.variable: self.values}, link))


@dataclass(frozen=True, eq=False)
class _WhereDefined:
    """NaN where a setting leaves a term undefined in some row, as x < z does for log(x - z)."""

    predictions: Predictions

    def __call__(self, equation: Equation, frame: Frame) -> Quantities:
        try:
            return self.predictions(equation, frame)
        except DataError:
            count = math.prod(map(len, self.predictions.axes.values()))
            width = len(equation.aliases) if self.predictions.link == IDENTITY else 0
            none = np.zeros((count, width))
            return Quantities(np.full(count, np.nan), np.zeros((count, equation.rank)), none, none)


@dataclass(frozen=True, eq=False)
class Planner:
    """Chooses comparisons from the formula, the columns' ranges and, given rows, their spreads."""

    result: Result
    names: Collection[str]
    """The variables that will be planned."""
    _partners: dict[Variable, list[Variable]] = field(default_factory=dict)

    def partners(self, variable: Variable) -> list[Variable]:
        """What a variable interacts with."""
        if variable not in self._partners:
            self._partners[variable] = partners_of(self.result.design, variable)
        return self._partners[variable]

    @cached_property
    def _summaries(self) -> dict[str, ColumnSummary]:
        if self.result.sample is None:
            return {}
        terms = self.result.design.specification.terms.terms
        together = ({name for expr in term for name in expr.columns} for term in terms)
        wanted = {name for names in together if not names.isdisjoint(self.names) for name in names}
        numbers = self.result.design.specification.predictors.numbers
        return column_summaries(self.result, [name for name in numbers if name in wanted])

    @cached_property
    def _degrees(self) -> tuple[dict[str, float], dict[str, float]]:
        return degrees_of(self.result.design, False), degrees_of(self.result.design, True)

    def bulk(self, name: str, deviations: float = 2.0) -> tuple[float, float]:
        """The part of a column's range that is within some standard deviations of its mean."""
        low, high = self.result.estimate.tally.ranges[name]
        if (summary := self._summaries.get(name)) is None or not summary.sd:
            return low, high
        reach = deviations * summary.sd
        return max(low, summary.mean - reach), min(high, summary.mean + reach)

    def levels(self, variable: Variable) -> Sequence[Any]:
        """All the values of a factor or of a number that codes two groups; none for any other."""
        if variable.factor is not None:
            return range(len(self.result.design.factors[variable.factor].levels))
        # Without rows, a comparison of the two ends is still true.
        summary = self._summaries.get(variable.name)
        ends = self.result.estimate.tally.ranges[variable.name]
        return [*ends] if is_coding(*ends) and (summary is None or summary.is_whole) else []

    def values(self, variable: Variable, count: int, deviations: float = 2.0) -> Sequence[Any]:
        """A variable's levels, or round values across the bulk of its data."""
        if levels := self.levels(variable):
            return levels
        unit = DAY if self.result.design.specification.kinds[variable.name] == "datetime" else 1
        low, high = self.bulk(variable.name, deviations)
        unit = unit if high - low > 10 * unit else 1
        return [unit * each for each in round_values(low / unit, high / unit, count)]

    def _step(self, name: str, width: float) -> float:
        kind = self.result.design.specification.kinds[name]
        unit = {"date": DAY, "datetime": 1, "duration": 1, "time": 1}.get(kind)
        if unit is not None and (fitting := [s for s in _TIME_STEPS if unit <= s <= width * unit]):
            return fitting[-1] / unit
        summary = self._summaries.get(name)
        is_whole = summary is not None and summary.is_whole
        return 1.0 if kind == "date" else max(power_of_ten(width), 1.0 if is_whole else 0.0)

    def _alone(self, variable: Variable) -> Plan:
        if levels := self.levels(variable):
            return Plan(variable, "levels", levels)
        name, (plain, in_logs) = variable.name, self._degrees
        (low, high), (least, most) = self.bulk(name), self.result.estimate.tally.ranges[name]
        if low == high:
            return Plan(variable, "values", [low, low + 1])
        is_smooth = not has_jump(self.result.design, name)
        if is_smooth and plain.get(name) == 1:
            step = self._step(name, (high - low) / 2)
            start = max(math.floor((low + high) / 2 / step) - 1, math.ceil(low / step - 1e-9))
            values = [float(f"{step * at:.15g}") for at in (start, start + 1)]
            return Plan(variable, "step", values, step, (high - low) / step)
        if is_smooth and in_logs.get(name) == 1 and least > 0:
            ratio = 2.0 if most >= 8 * least else 1.1 if most >= 1.3 * least else 1.01
            first = round_values(math.sqrt(low * high / ratio), math.sqrt(low * high), 2)[0]
            values = [first, float(f"{first * ratio:.15g}")]
            return Plan(variable, "ratio", values, ratio, math.log(high / low, ratio))
        return Plan(variable, "values", self.values(variable, 3))

    def plan(self, variable: Variable, partner: Variable | None = None) -> Plan:
        """The comparisons for a variable, at values of this partner or else of its first."""
        plan, partners = self._alone(variable), self.partners(variable)
        partner = partner or next(iter(partners), None)
        settled = [variable] if partner is None else [variable, partner]
        return replace(
            plan,
            partner=partner,
            partner_values=() if partner is None else self.values(partner, 2, deviations=1.5),
            averaged_over=[each.name for each in partners if each != partner],
            needs_rows=not is_settled_by(self.result.design, settled),
        )


def link_predictions(result: Result, plans: Sequence[Plan]) -> list[Quantities]:
    """Each plan's linear predictors, up to a constant. Any one row gives most of them."""
    on_rows = iter(averages(result, [each.measure(IDENTITY) for each in plans if each.needs_rows]))
    alike = iter(at_any_row(result, [e.measure(IDENTITY) for e in plans if not e.needs_rows]))
    return [next(on_rows if each.needs_rows else alike) for each in plans]

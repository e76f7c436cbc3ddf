"""A fit as plots see it: its rows are gathered once, and only if some plot needs them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes

from betahat.design.variables.specification import factor_operand
from betahat.diagnostics.points import Points, points_of
from betahat.inference.prediction.ranking import outcomes_by_score
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.present.plots.canvas import level_ticks
from betahat.present.prose import naming


@dataclass(frozen=True)
class PlotData:
    """The fit to draw."""

    result: Result

    @cached_property
    def points(self) -> Points:
        """The rows to draw."""
        return points_of(self.result)

    @cached_property
    def outcomes(self) -> tuple[Floats, Floats]:
        """For a binary response: each log-odds, with its non-events and events."""
        return outcomes_by_score(self.result, self.result.rows("A plot of the data"))

    @cached_property
    def factors(self) -> dict[str, int]:
        """The number of each factor, by the name that users know it by."""
        return {
            factor_operand(each.variable).label: at
            for at, each in enumerate(self.result.design.factors)
        }

    @cached_property
    def variables(self) -> list[str]:
        """The numeric columns of the terms, then the factors."""
        specification = self.result.design.specification
        numeric = [
            each for each in specification.terms.variables if each not in specification.factors
        ]
        names = [
            name
            for each in numeric
            for name in each.columns
            if name in specification.predictors.numbers
        ]
        return list(dict.fromkeys([*names, *self.factors]))

    @property
    def outcome(self) -> str:
        """What the vertical axis shows when it shows the response."""
        result = self.result
        return f"P({naming.event(result)})" if result.has_event else result.design.response.label

    @property
    def residual_label(self) -> str:
        """What the residuals that are drawn are called."""
        if not self.result.family.is_linear:
            return "Deviance residual"
        return "Weighted residual" if self.result.weighted else "Residual"

    def positions(self, ax: Axes, name: str) -> Floats:
        """Where each row lies along the bottom, with the axis marked to suit."""
        design, frame = self.result.design, self.points.rows.frame
        if name not in self.factors:
            self.mark_times(ax, name)
            return frame.floats(name)
        factor = design.factors[self.factors[name]]
        level_ticks(ax, factor.labels)
        return factor.codes(frame, design.constants) + np.random.default_rng(0).uniform(
            -0.18, 0.18, frame.size
        )

    def mark_times(self, ax: Axes, name: str) -> None:
        """Show a column of dates as dates."""
        per_day = {"date": 1, "datetime": 86_400}.get(self.result.design.specification.kinds[name])
        if per_day is not None:
            low, high = self.result.estimate.tally.ranges[name]
            unit = "D" if high - low > 4 * per_day else "m"
            places = np.linspace(low, high, 3)
            moments = (places * 86_400 / per_day).astype("datetime64[s]")
            ax.set_xticks(places, np.datetime_as_string(moments, unit))  # type: ignore[call-overload]

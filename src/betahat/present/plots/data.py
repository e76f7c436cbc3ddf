"""A fit as plots see it: its rows are gathered once, and only if some plot needs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from betahat.diagnostics.points import Points, points_of
from betahat.inference.margins.columns import indicators
from betahat.inference.margins.settings import Variable, variables_of
from betahat.inference.margins.shapes import enters_in_logs
from betahat.inference.prediction.ranking import Ranked, outcomes_by_score
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.present.plots.canvas import level_ticks
from betahat.present.prose import naming


class _LogTicks(LogLocator):
    """Powers of ten, with more round numbers between them the shorter the axis is."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        if vmax < 8 * vmin:
            return MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(vmin, vmax)
        return LogLocator(subs=(1, 2, 5) if vmax < 300 * vmin else (1,)).tick_values(vmin, vmax)


def log_axis(ax: Axes, which: str) -> None:
    """Make the 'x' or 'y' axis logarithmic, labelled in plain numbers."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_major_locator(_LogTicks())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def date_ticks(ax: Axes, kind: str, low: float, high: float) -> None:
    """Label the bottom axis with dates, if it is of that kind."""
    if (per_day := {"date": 1, "datetime": 86_400}.get(kind)) is not None:
        unit = "D" if high - low > 4 * per_day else "m"
        places = np.linspace(low, high, 3)
        moments = (places * 86_400 / per_day).astype("datetime64[s]")
        ax.set_xticks(places, np.datetime_as_string(moments, unit))  # type: ignore[call-overload]


@dataclass(frozen=True)
class PlotData:
    """The fit to draw."""

    result: Result
    terms: Sequence[str] | None = None
    """The coefficients to show, if the user chose."""
    new_rows: Ranked | None = None
    """What to judge a binomial fit on, if not its own rows."""

    @cached_property
    def points(self) -> Points:
        """The rows to draw."""
        return points_of(self.result)

    @cached_property
    def ranked(self) -> Ranked:
        """For a binary response: the outcomes in order of risk."""
        if self.new_rows is not None:
            return self.new_rows
        scores, outcomes = outcomes_by_score(self.result, self.result.rows("A plot of the data"))
        return Ranked(scores, outcomes, self.result.estimate.tally.nobs)

    @cached_property
    def by_name(self) -> dict[str, Variable]:
        """The model's variables."""
        return variables_of(self.result.design)

    @cached_property
    def factors(self) -> dict[str, int]:
        """The number of each factor, by the name that users know it by."""
        return {name: each.factor for name, each in self.by_name.items() if each.factor is not None}

    @cached_property
    def variables(self) -> list[str]:
        """The numeric columns of the terms, then the factors."""
        return sorted(self.by_name, key=self.factors.__contains__)

    @cached_property
    def _indicators(self) -> dict[str, tuple[float, float]]:
        return indicators(self.result, [name for name in self.by_name if name not in self.factors])

    def levels(self, variable: Variable) -> list[Any]:
        """The values of a factor or a number that codes two groups; none for any other number."""
        if variable.factor is not None:
            return list(range(len(self.result.design.factors[variable.factor].levels)))
        return [*self._indicators.get(variable.name, ())]

    def _is_logged(self, name: str) -> bool:
        is_positive = self.result.estimate.tally.ranges[name][0] > 0
        return is_positive and enters_in_logs(self.result.design, name)

    def grid(self, name: str, size: int) -> Floats:
        """Values across a column's range, evenly spaced on its axis."""
        spaced = np.geomspace if self._is_logged(name) else np.linspace
        return np.asarray(spaced(*self.result.estimate.tally.ranges[name], size))

    def mark_logs(self, ax: Axes, name: str) -> None:
        """Give a column that enters only through its log a log axis."""
        if self._is_logged(name):
            log_axis(ax, "x")

    @property
    def outcome(self) -> str:
        """What the vertical axis shows when it shows the response."""
        result = self.result
        outcome = naming.outcome(result)
        return f"P({outcome})" if result.has_event or result.has_trials else outcome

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
        kind = self.result.design.specification.kinds[name]
        date_ticks(ax, kind, *self.result.estimate.tally.ranges[name])

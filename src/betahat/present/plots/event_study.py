"""The estimates of an event study over time."""

import math

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from betahat.inference.event_study import period_table, periods_of
from betahat.inference.leads import lead_test
from betahat.inference.result import Result
from betahat.present.document.numbers import p_phrase, percent
from betahat.present.plots.canvas import BLUE, GREY, SMALL, finish
from betahat.present.prose import naming


def event_study(ax: Axes, result: Result, name: str | None, level: float = 0.95) -> None:
    """Each period with its interval, the reference as a hollow point, and when treatment starts."""
    periods = periods_of(result, name)
    table = period_table(result, periods, level).filter(periods.times != periods.reference)
    times = table["period"].to_numpy()
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.vlines(times, table["conf_low"].to_numpy(), table["conf_high"].to_numpy(), color=BLUE)
    ax.plot(times, table["estimate"].to_numpy(), "o", color=BLUE, markersize=5)
    ax.plot(periods.reference, 0, "o", color=BLUE, markerfacecolor="white", label="Reference")
    is_before = periods.leads | (periods.times == periods.reference)
    if not is_before.all():
        start = (periods.times[is_before].max() + periods.times[~is_before].min()) / 2
        ax.axvline(start, color=GREY, linewidth=0.8, linestyle=":")
    test = lead_test(result, periods)
    if test is not None and not math.isnan(test.joint.p_value):
        ax.plot([], [], " ", label=f"Joint test of the leads: {p_phrase(test.joint.p_value)}")
    ax.margins(y=0.15)
    ax.legend(fontsize=SMALL, frameon=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    scale = naming.outcome(result) if result.family.is_linear else result.family.wording.predictor
    title = f"Event study, with {percent(level)} intervals"
    finish(ax, title, periods.variable, f"Difference in {scale}")

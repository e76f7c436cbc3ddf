"""The plot of a simulation."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.diagnostics.simulation import TRUE_SLOPE, Sampled
from betahat.present.plots.canvas import BLUE, GREY, ORANGE, SMALL, finish, ink, new_axes
from betahat.present.plots.catalogue import figure_of


def draw_simulation(samples: list[Sampled], table: pl.DataFrame, ax: Axes | None) -> Figure:
    """For each estimator, the middle 50% and 95% of its estimates, and its coverage."""
    scenarios = list(dict.fromkeys(each.scenario for each in samples))
    if ax is None:
        (ax,) = new_axes(1, (7.5, 1.2 + 0.26 * (len(samples) + len(scenarios))))
    places = np.array([at + scenarios.index(each.scenario) + 1 for at, each in enumerate(samples)])
    ends = np.array(
        [np.quantile(each.slopes, [0.025, 0.25, 0.5, 0.75, 0.975]) for each in samples]
    ).T
    ax.axvline(TRUE_SLOPE, color=GREY, linewidth=0.8, linestyle="--")
    ax.hlines(places, ends[0], ends[4], color=BLUE, linewidth=1)
    ax.hlines(places, ends[1], ends[3], color=BLUE, linewidth=5)
    ax.plot(ends[2], places, "|", color="white", markersize=5)
    ax.set_yticks(places, [each.estimator for each in samples])
    ax.set_ylim(places[-1] + 0.8, -0.8)
    if any(each.covers is not None for each in samples):
        # The tails of two-stage least squares would leave no room for the other estimators.
        reach = 1.5 * np.abs(ends[1:4] - TRUE_SLOPE).max()
        ax.set_xlim(TRUE_SLOPE - reach, TRUE_SLOPE + reach)
    beside = ax.get_yaxis_transform()
    for place, coverage in zip(places, table["coverage"], strict=True):
        poor = coverage < 0.925
        ax.text(
            1.02,
            place,
            f"{coverage:.0%}",
            transform=beside,
            va="center",
            fontsize=SMALL,
            color=ORANGE if poor else ink(),
            weight="bold" if poor else "normal",
        )
    for scenario in scenarios:
        top = min(
            place for place, each in zip(places, samples, strict=True) if each.scenario == scenario
        )
        ax.text(
            -0.01,
            top - 1,
            scenario.replace("_", " ").capitalize(),
            transform=beside,
            ha="right",
            va="center",
            fontsize=SMALL + 1,
            weight="bold",
        )
    ax.text(1.02, 0, "Coverage", transform=beside, va="center", fontsize=SMALL)
    finish(
        ax,
        "Estimates over repeated samples",
        f"Middle 50% and 95% of estimates; the truth is {TRUE_SLOPE:g}",
        "",
    )
    return figure_of(ax)

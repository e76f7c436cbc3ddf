"""Plots for a binary response."""

import numpy as np
from matplotlib.axes import Axes

from betahat.diagnostics.calibration import binned
from betahat.inference.prediction.ranking import area_under_curve
from betahat.present.document.numbers import share
from betahat.present.plots.canvas import BLUE, GREY, finish, legend
from betahat.present.plots.data import PlotData


def roc(ax: Axes, data: PlotData) -> None:
    """The trade between events found and false alarms, over all thresholds."""
    running = np.vstack([[0, 0], data.outcomes[1][::-1].cumsum(axis=0)])
    kept = np.unique(np.linspace(0, len(running) - 1, 1500).astype(int))
    false, true = (running[kept] / running[-1]).T
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8)
    ax.plot(false, true, color=BLUE)
    title = f"ROC curve (AUC {share(area_under_curve(data.result), 3)})"
    finish(ax, title, "False positive rate", "True positive rate")


def calibration(ax: Axes, data: PlotData) -> None:
    """Observed against predicted shares in tenths of risk, with Wilson's 95% intervals."""
    weights, expected, events = binned(data.result.family.link, *data.outcomes, 10)
    sizes = weights * data.result.estimate.tally.nobs / weights.sum()
    observed, pull = events / weights, 1.96**2 / sizes
    centres = (observed + pull / 2) / (1 + pull)
    margins = np.sqrt(pull * observed * (1 - observed) + pull * pull / 4) / (1 + pull)
    ax.vlines(expected / weights, centres - margins, centres + margins, color=BLUE, linewidth=1)
    ax.plot(expected / weights, observed, "o", color=BLUE, markersize=5)
    ax.axline(
        (observed.mean(), observed.mean()), slope=1, color=GREY, linestyle="--", linewidth=0.8
    )
    finish(ax, "Calibration", f"Predicted {data.outcome}", "Observed share")


def binned_residuals(ax: Axes, data: PlotData) -> None:
    """Mean residuals by risk. About 95% should lie in the band, with no pattern."""
    nobs = data.result.estimate.tally.nobs
    weights, expected, events = binned(
        data.result.family.link, *data.outcomes, int(np.clip(nobs**0.5, 3, 100))
    )
    risks = expected / weights
    bounds = 1.96 * np.sqrt(risks * (1 - risks) * weights.sum() / (weights * nobs))
    ax.fill_between(risks, -bounds, bounds, color=GREY, alpha=0.2, linewidth=0, label="95% band")
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.plot(risks, events / weights - risks, "o", color=BLUE, markersize=4)
    ax.margins(y=0.2)
    legend(ax)
    finish(ax, "Binned residuals", f"Predicted {data.outcome}", "Mean residual")

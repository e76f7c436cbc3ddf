"""Plots for a binary response."""

import numpy as np
from matplotlib.axes import Axes

from betahat.diagnostics.calibration import binned
from betahat.errors import DataError
from betahat.inference.prediction.ranking import area
from betahat.linalg.arrays import Floats
from betahat.present.document.numbers import share
from betahat.present.plots.canvas import BLUE, GREY, finish, legend
from betahat.present.plots.data import PlotData

_MOST_CORNERS = 1500


def _titled(data: PlotData, name: str, measure: str = "") -> str:
    where = "" if data.new_rows is None else ", new data"
    return f"{name}{where} ({measure})" if measure else name + where


def _above_each_threshold(data: PlotData) -> Floats:
    """The weight of non-events and of events that are called events, as the threshold falls."""
    outcomes = data.ranked.outcomes
    if not outcomes.sum(axis=0).all():
        raise DataError("This curve needs both outcomes, and the data has only one.")
    return outcomes[::-1].cumsum(axis=0)


def _thinned(*curves: Floats) -> Floats:
    kept = np.unique(np.linspace(0, len(curves[0]) - 1, _MOST_CORNERS).astype(int))
    return np.array(curves)[:, kept]


def roc(ax: Axes, data: PlotData) -> None:
    """The trade between events found and false alarms, over all thresholds."""
    running = np.vstack([[0, 0], _above_each_threshold(data)])
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8)
    ax.plot(*_thinned(*(running / running[-1]).T), color=BLUE)
    title = _titled(data, "ROC curve", f"AUC {share(area(*data.ranked.outcomes.T), 3)}")
    finish(ax, title, "False positive rate", "True positive rate")


def precision_recall(ax: Axes, data: PlotData) -> None:
    """How many of the alarms are true, against how many of the events they find."""
    false, true = _above_each_threshold(data).T
    recall, precision = np.r_[0, true / true[-1]], true / (true + false)
    average = float(np.diff(recall) @ precision)
    # Guessing has the precision of calling every row an event.
    ax.plot([0, 1], [precision[-1]] * 2, "--", color=GREY, linewidth=0.8)
    ax.step(*_thinned(recall, np.r_[precision[0], precision]), where="pre", color=BLUE)
    ax.set_ylim(-0.05, 1.05)
    title = _titled(data, "Precision-recall", f"AP {share(average, 3)}")
    finish(ax, title, "Recall (share of events found)", "Precision (share of alarms true)")


def _binned(data: PlotData, bins: int) -> Floats:
    return binned(data.result.family.link, data.ranked.scores, data.ranked.outcomes, bins)


def calibration(ax: Axes, data: PlotData) -> None:
    """Observed against predicted shares in tenths of risk, with Wilson's 95% intervals."""
    weights, expected, events = _binned(data, 10)
    sizes = weights * data.ranked.trials / weights.sum()
    observed, pull = events / weights, 1.96**2 / sizes
    centres = (observed + pull / 2) / (1 + pull)
    margins = np.sqrt(pull * observed * (1 - observed) + pull * pull / 4) / (1 + pull)
    ax.vlines(expected / weights, centres - margins, centres + margins, color=BLUE, linewidth=1)
    ax.plot(expected / weights, observed, "o", color=BLUE, markersize=5)
    ax.axline(
        (observed.mean(), observed.mean()), slope=1, color=GREY, linestyle="--", linewidth=0.8
    )
    finish(ax, _titled(data, "Calibration"), f"Predicted {data.outcome}", "Observed share")


def binned_residuals(ax: Axes, data: PlotData) -> None:
    """Mean residuals by risk. About 95% should lie in the band, with no pattern."""
    nobs = data.ranked.trials
    weights, expected, events = _binned(data, int(np.clip(nobs**0.5, 3, 100)))
    risks = expected / weights
    bounds = 1.96 * np.sqrt(risks * (1 - risks) * weights.sum() / (weights * nobs))
    ax.fill_between(risks, -bounds, bounds, color=GREY, alpha=0.2, linewidth=0, label="95% band")
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.plot(risks, events / weights - risks, "o", color=BLUE, markersize=4)
    ax.margins(y=0.2)
    legend(ax)
    finish(ax, _titled(data, "Binned residuals"), f"Predicted {data.outcome}", "Mean residual")

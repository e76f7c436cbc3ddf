"""Plots of the data with the fit, and of what the model predicts as variables move."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat.design.variables.factors import level_label
from betahat.diagnostics.points import rows_to_average
from betahat.inference.margins.averages import Axes as Values
from betahat.inference.margins.averages import Predictions, average_over
from betahat.inference.margins.delta import mean_columns
from betahat.inference.margins.grid import blank_rows
from betahat.inference.margins.round_numbers import round_values
from betahat.inference.margins.settings import Variable, partners_of, shown_values, with_columns
from betahat.inference.prediction.new_rows import Request, predictions_for
from betahat.inference.prediction.noise import precision_of
from betahat.inference.prediction.transformation import response_transformation
from betahat.linalg.arrays import Floats
from betahat.models.protocol import HasPosterior
from betahat.present.plots.canvas import (
    ORANGE,
    PALETTE,
    SMALL,
    finish,
    legend,
    level_ticks,
    literal,
    scatter,
)
from betahat.present.plots.data import PlotData, log_axis

_MOST_LEVELS = 40


def _observed(data: PlotData) -> Floats:
    measures = data.points.measures
    return measures["fitted"] + measures["residual"]


def _observed_against_fitted(ax: Axes, data: PlotData) -> None:
    fitted = data.points.measures["fitted"]
    scatter(ax, fitted, _observed(data), data.points)
    middle = float(fitted.mean())
    ax.axline((middle, middle), slope=1, color=ORANGE, linewidth=1.5)
    response = data.result.design.response.label
    finish(ax, "Observed against fitted", f"Fitted {data.outcome}", response)


def _curve_with_bands(ax: Axes, data: PlotData, name: str) -> None:
    result, grid = data.result, data.grid(name, 200)
    frame = with_columns(result.design, blank_rows(result.design, 200), {Variable(name): grid})
    transformation, outcome, observed = (
        response_transformation(result),
        data.outcome,
        _observed(data),
    )
    is_logged = transformation.is_log and bool((transformation.undo(observed) > 0).all())

    def drawn(values: Floats) -> Floats:
        return transformation.undo(values) if is_logged else values

    def predicted(interval: str | None, precision: Floats | float = 1.0) -> dict[str, Floats]:
        columns = predictions_for(result, frame, Request(interval), precision)
        return {key: drawn(values) for key, values in columns.items()}

    if is_logged:
        outcome = transformation.original.label
        log_axis(ax, "y")
    data.mark_logs(ax, name)
    scatter(ax, data.positions(ax, name), drawn(observed), data.points)
    ax.plot(grid, predicted(None)["prediction"], color=ORANGE, label="Fit")
    if result.covariance is not None and not np.isnan(result.covariance.matrix).all():
        kind = "credible" if isinstance(result.estimate, HasPosterior) else "confidence"
        band, shade = predicted("confidence"), {"color": ORANGE, "alpha": 0.2, "linewidth": 0}
        ax.fill_between(grid, band["lower"], band["upper"], label=f"95% {kind} band", **shade)  # type: ignore[arg-type]
        precision: Floats | float | None = None
        if result.family.is_least_squares and not result.weighted:
            precision = 1.0
        elif (spread := result.variance_model) and {name} >= {
            *spread.design.specification.predictors.names
        }:
            precision = precision_of(result)(frame)
        if precision is not None:
            band = predicted("prediction", precision)
            for key, label in (("lower", "95% prediction band"), ("upper", None)):
                ax.plot(grid, band[key], "--", color=ORANGE, linewidth=0.9, label=label)
        legend(ax, 3, below=True)
    finish(ax, f"{outcome} against {name}", name, outcome)


def data_and_fit(ax: Axes, data: PlotData) -> None:
    """With one numeric predictor, its curve and bands; otherwise observed against fitted."""
    names = data.result.design.specification.predictors.names
    if len(names) == 1 and data.variables and not data.factors:
        _curve_with_bands(ax, data, names[0])
    elif data.variables and (len(names) == 1 or "degree" in data.result.settings):
        effect(ax, data, data.variables[0], with_data=True)
    else:
        _observed_against_fitted(ax, data)


def _lines(data: PlotData, variable: Variable) -> Values:
    """The values of a variable that this one interacts with, each of which gets a line."""
    partners = partners_of(data.result.design, variable)
    for partner in partners:
        if (levels := data.levels(partner)) and len(levels) <= len(PALETTE):
            return {partner: levels}
    for partner in partners:
        if partner.factor is None:
            ends = np.quantile(data.points.rows.frame.floats(partner.name), [0.05, 0.95])
            low, high = ends if ends[0] < ends[1] else data.grid(partner.name, 2)
            return {partner: round_values(low, high, 3)}
    return {}


def _labels(data: PlotData, variable: Variable, values: Sequence[Any]) -> list[str]:
    return list(map(level_label, shown_values(data.result.design, variable, values)))


def effect(ax: Axes, data: PlotData, name: str, with_data: bool = False) -> None:
    """The mean prediction as one variable moves, with the others as they are in the data."""
    result, variable = data.result, data.by_name[name]
    if not data.levels(variable):
        data.mark_logs(ax, name)
    if with_data:
        scatter(ax, data.positions(ax, name), _observed(data), data.points)
    levels, lines = data.levels(variable)[:_MOST_LEVELS], _lines(data, variable)
    grid = levels or data.grid(name, 40).tolist()
    measure = Predictions({**lines, variable: grid}, result.family.link)
    means = average_over(result.equation, rows_to_average(data.points), measure)
    columns = mean_columns(result, means, 0.95)
    curves = [columns[key].reshape(-1, len(grid)) for key in ("estimate", "conf_low", "conf_high")]
    labels = [label for line in lines.items() for label in _labels(data, *line)] or [""]
    for place, (label, centre, low, high) in enumerate(zip(labels, *curves, strict=True)):
        colour = PALETTE[place] if lines else ORANGE
        # A leading space keeps Matplotlib from hiding a label that starts with an underscore.
        style: dict[str, Any] = {"color": colour, "label": f" {literal(label, 16)}"}
        if levels:
            places = np.arange(len(grid)) + 0.05 * (place - (len(labels) - 1) / 2)
            ax.plot(places, centre, "o-" if lines else "o", markersize=5, **style)
            ax.vlines(places, low, high, color=colour)
        else:
            ax.plot(grid, centre, **style)
            ax.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
    if levels:
        level_ticks(ax, _labels(data, variable, levels))
    else:
        data.mark_times(ax, name)
    for partner in lines:
        title = literal(partner.name, 20)
        ax.legend(title=title, fontsize=SMALL, title_fontsize=SMALL, frameon=False)
    if np.isnan(columns["estimate"]).all():
        note = "The data do not determine these means"
        ax.text(0.5, 0.5, note, transform=ax.transAxes, ha="center", fontsize=SMALL)
    centre = "Mean" if result.family.quantile is None else "Average"
    finish(ax, f"{centre} prediction by {name}", name, data.outcome)

"""Plots of what the model predicts, and of its coefficients."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from betahat.diagnostics.points import average_by_level, average_response
from betahat.inference.distributions import t_critical
from betahat.inference.margins.effects import with_value
from betahat.inference.prediction.new_rows import Request, predictions_for
from betahat.inference.prediction.noise import precision_of
from betahat.inference.summaries import tidy
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block
from betahat.models.protocol import (
    HasPosterior,
)
from betahat.present.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    SMALL,
    finish,
    legend,
    level_ticks,
    literal,
    scatter,
)
from betahat.present.plots.data import PlotData

_MOST_COEFFICIENTS = 30
_MOST_LEVELS = 40


def _observed(data: PlotData) -> Floats:
    measures = data.points.measures
    return measures["fitted"] + measures["residual"]


def _band_label(data: PlotData) -> str:
    return (
        "95% credible band"
        if isinstance(data.result.estimate, HasPosterior)
        else "95% confidence band"
    )


def data_and_fit(ax: Axes, data: PlotData) -> None:
    """With one numeric predictor, its curve and bands; otherwise observed against fitted."""
    result, points = data.result, data.points
    names = result.design.specification.predictors.names
    if len(names) != 1 or data.factors:
        if len(names) == 1 or "degree" in result.settings:
            effect(ax, data, data.variables[0], with_data=True)
            return
        scatter(ax, points.measures["fitted"], _observed(data), points)
        middle = float(points.measures["fitted"].mean())
        ax.axline((middle, middle), slope=1, color=ORANGE, linewidth=1.5)
        finish(
            ax, "Observed against fitted", f"Fitted {data.outcome}", result.design.response.label
        )
        return
    (name,) = names
    grid = np.linspace(*result.estimate.tally.ranges[name], 200)
    frame = replace(
        with_value(points.rows.frame, name, 0), size=len(grid), keep=None, numbers={name: grid}
    )
    scatter(ax, data.positions(ax, name), _observed(data), points)
    precision: Floats | float | None = (
        1.0 if result.family.is_linear and not result.weighted else None
    )
    if result.variance_model and result.variance_model.design.specification.predictors.names in (
        [],
        names,
    ):
        precision = precision_of(result)(frame)
    ax.plot(
        grid,
        predictions_for(result, frame, Request(), 1.0)["prediction"],
        color=ORANGE,
        label="Fit",
    )
    if result.covariance is not None:
        band = predictions_for(result, frame, Request("confidence"), 1.0)
        ax.fill_between(
            grid,
            band["lower"],
            band["upper"],
            color=ORANGE,
            alpha=0.2,
            linewidth=0,
            label=_band_label(data),
        )
        if precision is not None:
            band = predictions_for(result, frame, Request("prediction"), precision)
            ax.plot(
                grid, band["lower"], "--", color=ORANGE, linewidth=0.9, label="95% prediction band"
            )
            ax.plot(grid, band["upper"], "--", color=ORANGE, linewidth=0.9)
        legend(ax, 3, below=True)
    finish(ax, f"{data.outcome} against {name}", name, data.outcome)


def _band(data: PlotData, averages: Floats) -> tuple[Floats, Floats, Floats]:
    """Mean predictions with their 95% limits."""
    result, means = data.result, averages[:, 0]
    margins, known = np.full(len(means), np.nan), np.isfinite(means)
    if result.covariance is not None:
        errors, df = result.covariance.errors(Block(averages[known, 1:].T))
        margins[known] = t_critical(0.95, df) * errors
    low, high = (
        np.clip(each, *result.family.link.mean_range) for each in (means - margins, means + margins)
    )
    return means, low, high


def _partner(data: PlotData, name: str) -> str | None:
    """A factor with few levels that a numeric column interacts with."""
    design = data.result.design
    for label, number in data.factors.items():
        factor = design.factors[number]
        shared = (term for term in design.specification.terms.terms if factor.variable in term)
        if len(factor.levels) <= len(PALETTE) and any(
            name in each.columns for term in shared for each in term if each != factor.variable
        ):
            return label
    return None


def effect(ax: Axes, data: PlotData, name: str, with_data: bool = False) -> None:
    """The mean prediction as one variable moves, with the others as they are in the data."""
    result, points = data.result, data.points
    if with_data:
        scatter(ax, data.positions(ax, name), _observed(data), points)
    if name in data.factors:
        labels = result.design.factors[data.factors[name]].labels[:_MOST_LEVELS]
        averages = average_by_level(result, points, data.factors[name], range(len(labels)))
        means, low, high = _band(data, averages)
        ax.errorbar(
            range(len(labels)), means, [means - low, high - means], fmt="o", color=ORANGE, capsize=3
        )
        level_ticks(ax, labels)
    else:
        grid, partner = (
            np.linspace(*result.estimate.tally.ranges[name], 40),
            _partner(data, name),
        )
        curves: list[tuple[str, str, tuple[int, int] | None]] = [("", ORANGE, None)]
        if partner is not None:
            number = data.factors[partner]
            labels = result.design.factors[number].labels
            curves = [
                (f" {literal(label, 16)}", PALETTE[at], (number, at))
                for at, label in enumerate(labels)
            ]
        for label, colour, level in curves:
            means, low, high = _band(data, average_response(result, points, name, grid, level))
            ax.plot(grid, means, color=colour, label=label)
            ax.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
        if partner is not None:
            ax.legend(
                title=literal(partner, 20), fontsize=SMALL, title_fontsize=SMALL, frameon=False
            )
        data.mark_times(ax, name)
    finish(ax, f"Mean prediction by {name}", name, data.outcome)


def coefficient_count(data: PlotData) -> int:
    """How many rows the plot of coefficients has."""
    return min(max(data.result.equation.rank - data.result.design.intercept, 1), _MOST_COEFFICIENTS)


def coefficients(ax: Axes, data: PlotData) -> None:
    """Estimates with their intervals, without the intercept unless it is alone."""
    result = data.result
    table = tidy(result).drop_nulls("estimate")
    table = table.slice(int(result.design.intercept and table.height > 1))
    title = "Coefficients" + " with 95% intervals" * (result.covariance is not None)
    if table.height > _MOST_COEFFICIENTS:
        strength = (table["estimate"] / table["std_error"].fill_null(1.0)).abs()
        title = f"The {_MOST_COEFFICIENTS} strongest of {table.height:,} coefficients"
        table = table[strength.arg_sort(descending=True).head(_MOST_COEFFICIENTS).sort()]
    places = np.arange(table.height)
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.hlines(places, table["conf_low"].to_numpy(), table["conf_high"].to_numpy(), color=BLUE)
    ax.plot(table["estimate"].to_numpy(), places, "o", color=BLUE, markersize=5)
    ax.set_yticks(places, [literal(term, 32) for term in table["term"]], fontsize=SMALL)
    ax.set_ylim(table.height - 0.5, -0.5)
    scale = result.family.wording.predictor.capitalize()
    finish(
        ax, title, "Estimate, in each term's own units" if result.family.is_linear else scale, ""
    )

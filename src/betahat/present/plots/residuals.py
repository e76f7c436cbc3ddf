"""Plots of residuals."""

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from betahat.diagnostics.extremes import influential_from
from betahat.diagnostics.influence import largest
from betahat.diagnostics.points import added_variable, first_stage_values
from betahat.inference.covariance.sandwich import FULL_LEVERAGE
from betahat.linalg.arrays import Floats
from betahat.models.protocol import HasInstruments
from betahat.present.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    SMALL,
    finish,
    name_points,
    scatter,
    trend,
)
from betahat.present.plots.data import PlotData, date_ticks

# Bonferroni's test names no row nearer than this, in a sample of any size.
_FAR_OUT = 3.4
_MOST_JOINED = 500


def _worst(data: PlotData, measure: Floats) -> dict[int, str]:
    """The three rows that lead in a measure, and those that the checks may name."""
    names, measures = data.points.names, data.points.measures
    limit = influential_from(data.result.estimate.df_residual)
    suspects = [
        at
        for at in names
        if abs(measures["student_residual"][at]) > _FAR_OUT or measures["cooks_d"][at] > limit
    ]
    return {at: names[at] for at in (*largest(measure, 3).tolist(), *suspects) if at in names}


def _standardised(data: PlotData) -> Floats:
    measures = data.points.measures
    # Without a leverage, as under a penalty or AR(1) errors, all rows share one scale.
    if data.result.covariance is not None and np.isfinite(measures["std_residual"]).any():
        return measures["std_residual"]
    return measures["weighted_residual"] / (
        measures["weighted_residual"][data.points.typical].std() or 1.0
    )


def _against(ax: Axes, data: PlotData, x: Floats, smooth: bool) -> None:
    residuals = data.points.measures["weighted_residual"]
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    scatter(ax, x, residuals, data.points)
    # A trend of the mean residual says nothing of a fit that is no mean.
    if smooth and data.result.family.quantile is None:
        trend(ax, x, residuals, data.points)
    name_points(ax, x, residuals, _worst(data, np.abs(residuals)))


def _fitted(data: PlotData) -> tuple[Floats, str]:
    """Fitted values that a sound model's residuals are unrelated to, and their label."""
    estimate, rows, fitted = data.result.estimate, data.points.rows, data.points.measures["fitted"]
    if not isinstance(estimate, HasInstruments):
        return fitted, f"Fitted {data.outcome}"
    coef = estimate.equation.coef
    shift = estimate.scores(rows).block.times(coef) - rows.x.times(coef)
    return fitted + shift, f"Fitted {data.outcome}, from the first stage"


def against_fitted(ax: Axes, data: PlotData) -> None:
    """A bend shows a missing term; a fan, unequal variance."""
    fitted, label = _fitted(data)
    _against(ax, data, fitted, True)
    finish(ax, "Residuals against fitted values", label, data.residual_label)


def against_predictor(ax: Axes, data: PlotData, name: str) -> None:
    """Shows which predictor a bend or a fan belongs to."""
    if (stage := first_stage_values(data.result, data.points, name)) is None:
        _against(ax, data, data.positions(ax, name), name not in data.factors)
    else:
        name = f"first-stage {stage[0]}"
        _against(ax, data, stage[1], True)
    finish(ax, f"Residuals against {name}", name, data.residual_label)


def over_time(ax: Axes, data: PlotData) -> None:
    """Long runs on one side of zero show errors that are correlated in time."""
    name, sample = data.result.options["order"], data.result.rows("A plot of the data")
    times = data.points.rows.frame.floats(name)
    _against(ax, data, times, False)
    if len(times) <= _MOST_JOINED and len(np.unique(times)) == len(times):
        order, residuals = times.argsort(), data.points.measures["weighted_residual"]
        ax.plot(times[order], residuals[order], color=BLUE, linewidth=0.6, alpha=0.5)
    date_ticks(ax, sample.used_columns.numbers[name], times.min(), times.max())
    finish(ax, "Residuals over time", name, data.residual_label)


def robustness_weights(ax: Axes, data: PlotData) -> None:
    """How much each row counts in a robust fit. Rows near zero have no say."""
    measures = data.points.measures
    fitted, weights = measures["fitted"], measures["robustness_weight"]
    scatter(ax, fitted, weights, data.points)
    ax.set_ylim(-0.08, 1.08)
    distances = np.where(weights < 0.5, np.abs(measures["weighted_residual"]), np.nan)
    name_points(ax, fitted, weights, _worst(data, distances))
    finish(ax, "Robustness weights", f"Fitted {data.outcome}", "Weight")


def quantiles(ax: Axes, data: PlotData) -> None:
    """Normal errors put the points on the line through the quartiles."""
    points, values, label = data.points, _standardised(data), "Standardised residual"
    own = points.measures.get("quantile_residual")
    if is_quantile := own is not None and bool(np.isfinite(own).all()):
        values, label = points.measures["quantile_residual"], "Quantile residual"
    usable = np.flatnonzero(np.isfinite(values) & points.typical)
    order = usable[values[usable].argsort()]
    expected = np.full(len(values), np.nan)
    edge = 0.375 if len(order) <= 10 else 0.5
    expected[order] = ndtri((np.arange(1, len(order) + 1) - edge) / (len(order) + 1 - 2 * edge))
    sampled = points.typical.sum() < points.total
    if sampled and not is_quantile:
        # The most extreme rows were all kept, so their ranks among all rows are known.
        ranks = points.measures["weighted_residual"].argsort()
        tail = ndtri((np.arange(30) + 0.5) / points.total)
        expected[ranks[:30]], expected[ranks[:-31:-1]] = tail, -tail
    known = np.flatnonzero(np.isfinite(expected))
    if len(known) > 1000:
        known = known[
            (np.abs(expected[known]) > 2.4) | (np.arange(len(known)) % (len(known) // 600) == 0)
        ]
    ax.scatter(
        expected[known], values[known], 22 if len(known) < 200 else 6, BLUE, alpha=0.8, linewidths=0
    )
    if is_quantile:
        # These are standard normal, so a wrong spread must show too.
        ax.axline((0, 0), slope=1, color=ORANGE, linewidth=1.2)
    elif len(order) > 1:
        low, high = np.quantile(values[order], [0.25, 0.75])
        ax.axline(
            (0, (low + high) / 2),
            slope=(high - low) / (2 * ndtri(0.75)),
            color=ORANGE,
            linewidth=1.2,
        )
    name_points(ax, expected, values, _worst(data, np.abs(points.measures["weighted_residual"])))
    title = "Normal Q-Q"
    if sampled:
        title += " (seeded sample)" if is_quantile else " (seeded sample, exact tails)"
    finish(ax, title, "Normal quantile", label)


def scale_location(ax: Axes, data: PlotData) -> None:
    """Constant variance keeps the trend level."""
    points, roots = data.points, np.sqrt(np.abs(_standardised(data)))
    fitted, label = _fitted(data)
    scatter(ax, fitted, roots, points)
    trend(ax, fitted, roots, points)
    name_points(ax, fitted, roots, _worst(data, np.abs(points.measures["weighted_residual"])))
    finish(ax, "Scale-location", label, "√|standardised residual|")


def leverage(ax: Axes, data: PlotData) -> None:
    """Rows beyond a contour of Cook's distance steer the fit."""
    measures, rank = data.points.measures, data.result.estimate.parameters
    hats, cooks = measures["leverage"], measures["cooks_d"]
    # For a generalised linear model, Cook's distance is built on Pearson's residual.
    with np.errstate(divide="ignore", invalid="ignore"):
        residuals = np.copysign(np.sqrt(cooks * rank * (1 - hats) / hats), measures["residual"])
    # A row of leverage 1 has no residual to standardise, and steers the fit completely.
    exact = hats >= FULL_LEVERAGE
    residuals[exact], cooks = 0.0, np.where(exact, np.inf, cooks)
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    scatter(ax, hats, residuals, data.points)
    right = min(
        1.04, 1.18 * float(np.nanmax(np.where(np.isfinite(residuals), hats, 0), initial=1e-12))
    )
    reach = 1.2 * float(np.nanmax(np.abs(residuals), initial=1.0))
    grid = np.linspace(right / 200, min(right, 0.999), 200)
    top = float(np.nanmax(cooks, initial=0.0))
    levels = (
        (0.5, 1.0)
        if top > 0.2 or not top
        else (float(f"{top / 2:.0e}"), 2 * float(f"{top / 2:.0e}"))
    )
    for level, style, lead in zip(levels, (":", "--"), ("Cook's D ", ""), strict=True):
        bound = np.sqrt(level * rank * (1 - grid) / grid)
        ax.plot(grid, bound, style, color=ORANGE, linewidth=1, label=f"{lead}{level:g}")
        ax.plot(grid, -bound, style, color=ORANGE, linewidth=1)
    ax.set(xlim=(0, right), ylim=(-reach, reach))
    ax.legend(
        fontsize=SMALL - 1,
        frameon=False,
        ncols=2,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0,
        handlelength=1.6,
        columnspacing=1,
    )
    name_points(ax, hats, residuals, _worst(data, cooks))
    finish(ax, "Influence", "Leverage", "Standardised residual")


def added(ax: Axes, data: PlotData, name: str) -> None:
    """The slope of this scatter is the term's coefficient."""
    result, points = data.result, data.points
    place = result.equation.names.index(name)
    x, y = added_variable(result, points, place)
    scatter(ax, x, y, points)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, ends * result.equation.estimates[place], color=ORANGE, linewidth=1.5)
    name_points(ax, x, y, _worst(data, points.measures["cooks_d"]))
    outcome = data.outcome if result.family.is_linear else "Working response"
    stage = "first-stage " if isinstance(result.estimate, HasInstruments) else ""
    finish(ax, f"Added variable: {name}", f"{stage}{name} | others", f"{outcome} | others")

"""Plots of penalty paths, cross-validation, and prior against posterior."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import gammaln

from betahat.inference.penalty_path import path_table, penalty_path
from betahat.inference.summaries import cross_validation, term_errors
from betahat.linalg.arrays import Floats
from betahat.models.protocol import (
    HasPath,
    HasPosterior,
)
from betahat.present.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    SMALL,
    finish,
    ink,
    legend,
    literal,
)
from betahat.present.plots.data import PlotData

_MOST_LINES = 200


def subset_path(ax: Axes, data: PlotData) -> None:
    """Each criterion over the sizes of a search, with a ring at the size that it favours."""
    table = path_table(data.result)
    sizes, nobs = table["size"].to_numpy(), data.result.estimate.tally.nobs
    criteria = {
        "BIC": table["bic"].to_numpy(),
        "AIC": table["aic"].to_numpy(),
        "Cp": table["cp"].to_numpy(),
        # In these units a difference means what it does for the others.
        "Adjusted R²": nobs * np.log(np.maximum(1 - table["adj_r_squared"].to_numpy(), 1e-300)),
    }
    for (name, values), colour in zip(criteria.items(), PALETTE, strict=False):
        if np.isfinite(values).all():
            best = values.argmin()
            label = f"{name}: {sizes[best]}"
            ax.plot(sizes, values - values[best], ".-", color=colour, linewidth=1, label=label)
            ax.plot(sizes[best], 0, "o", color=colour, markersize=9, markerfacecolor="none")
    used = table.filter("chosen")["size"].item()
    ax.axvline(used, color=ink(), linewidth=0.9, linestyle="--", label=f"Size used: {used}")
    ax.set_yscale("symlog", linthresh=10)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set_ylim(bottom=-1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax)
    finish(ax, "The best subset of each size", "Coefficients", "Worse than the best size by")


def path(ax: Axes, data: PlotData) -> None:
    """Each coefficient as the penalty eases, with the largest named; or a search's sizes."""
    if data.result.selection is not None:
        subset_path(ax, data)
        return
    result, found = data.result, penalty_path(data.result)
    assert isinstance(result.estimate, HasPath)
    first = int(result.design.intercept)
    scaled = found.estimates[:, first:] * found.spreads
    ranked = np.argsort(-np.abs(scaled).mean(axis=0), kind="stable")[:_MOST_LINES]
    if len(ranked) > len(PALETTE):
        ax.plot(
            found.penalties, scaled[:, ranked[len(PALETTE) :]], color=GREY, linewidth=0.6, alpha=0.6
        )
    lines = [
        ax.plot(found.penalties, scaled[:, at], color=colour)[0]
        for at, colour in zip(ranked, PALETTE, strict=False)
    ]
    labels = [literal(result.design.names[first + at], 22) for at in ranked[: len(lines)]]
    chosen = ax.axvline(result.estimate.penalty, color=ink(), linewidth=0.9, linestyle="--")
    ax.set_xscale("log")
    # A leading space keeps Matplotlib from hiding a name that starts with an underscore.
    names = [f" {label}" for label in (*labels, "penalty used")]
    ax.legend(
        [*lines, chosen],
        names,
        fontsize=SMALL,
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    finish(ax, "Coefficient path", "Penalty", "Coefficient per standard deviation")


def validation(ax: Axes, data: PlotData) -> None:
    """Held-out error with one standard error each way."""
    cross_validation(data.result)
    curve = data.result.validation
    assert curve is not None
    values, errors, spreads = curve.candidates, curve.errors, curve.standard_errors
    ax.fill_between(
        values,
        np.maximum(errors - spreads, errors / 10),
        errors + spreads,
        color=BLUE,
        alpha=0.18,
        linewidth=0,
    )
    ax.plot(values, errors, "o-" if len(values) < 30 else "-", color=BLUE, markersize=4)
    for place, rule, name, style in (
        (curve.best, "min", "Least error", "--"),
        (curve.simplest, "1se", "One standard error", ":"),
    ):
        ax.axvline(
            values[place],
            color=ORANGE,
            linestyle=style,
            linewidth=1.2,
            label=f"{name} (used)" if rule == curve.rule else name,
        )
    if curve.parameter == "penalty":
        ax.set_xscale("log")
    else:
        ax.set_xticks(values)
    if errors.max() > 30 * errors.min() > 0:
        ax.set_yscale("log")
    legend(ax, 2, below=True)
    loss = "squared error" if data.result.family.is_linear else "deviance"
    finish(
        ax, f"{curve.folds}-fold cross-validation", curve.parameter.title(), f"Held-out mean {loss}"
    )


def _t_density(grid: Floats, centre: float, scale: float, df: float) -> Floats:
    constant = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(np.pi * df) / 2
    density: Floats = (
        np.exp(constant - (df + 1) / 2 * np.log1p(np.square((grid - centre) / scale) / df)) / scale
    )
    return density


def prior_and_posterior(ax: Axes, data: PlotData, name: str) -> None:
    """The marginal densities of one coefficient."""
    result, posterior = data.result, data.result.estimate.require(HasPosterior, "This plot")
    place, prior = (
        result.equation.names.index(name),
        posterior.prior,
    )
    centre, scale = float(result.equation.estimates[place]), float(term_errors(result)[place])
    grid = centre + scale * np.linspace(-6, 6, 200)
    if prior is not None and not (prior.centred and place == 0):
        mean, sd = float(prior.means[place]), float(prior.sds[place])
        grid = np.union1d(
            grid,
            np.clip(
                mean + sd * np.linspace(-2.5, 2.5, 200), centre - 14 * scale, centre + 14 * scale
            ),
        )
        # With no guess at sigma, the prior is normal.
        density = _t_density(grid, mean, sd, prior.sigma_df or 1e6)
        ax.plot(grid, density, "--", color=ORANGE, label="Prior")
    density = _t_density(grid, centre, scale, posterior.test_df)
    ax.plot(
        grid, density, color=BLUE, label="Posterior (flat prior)" if prior is None else "Posterior"
    )
    ax.fill_between(grid, density, color=BLUE, alpha=0.15, linewidth=0)
    ax.set_ylim(0, 1.3 * ax.get_ylim()[1])
    legend(ax, 2)
    finish(ax, name, "Coefficient", "Density")

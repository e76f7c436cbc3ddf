"""Coefficients with their intervals."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from betahat.errors import OptionError, suggestion
from betahat.formula.terms import term_label
from betahat.inference.margins.settings import factor_variables
from betahat.inference.margins.standardized import standardized
from betahat.inference.result import Result
from betahat.inference.summaries import tidy
from betahat.present.plots.canvas import BLUE, GREY, SMALL, finish, literal
from betahat.present.plots.data import PlotData

_MOST_RANKED, _MOST_CHOSEN = 30, 200


def _chosen_columns(result: Result, terms: Sequence[str]) -> list[int]:
    """The design's columns for names of coefficients, terms or factors, in the order given."""
    design = result.design
    known: dict[str, Sequence[int]] = {name: [at] for at, name in enumerate(design.names)}
    known |= {term_label(term): own for term, own in design.layout.term_columns.items() if term}
    for expr, variable in factor_variables(design).items():
        if expr.label in known:
            known.setdefault(variable.name, known[expr.label])
    for name in map(str, terms):
        if name not in known:
            raise OptionError(f"The model has no term {name!r}. {suggestion(name, known, 'terms')}")
    columns = list(dict.fromkeys(column for name in terms for column in known[str(name)]))
    if not 0 < len(columns) <= _MOST_CHOSEN:
        raise OptionError(
            f"terms= names {len(columns):,} coefficients. A plot takes from 1 to {_MOST_CHOSEN}."
        )
    return columns


def _rows(data: PlotData) -> tuple[pl.DataFrame, str, str]:
    """The rows of `tidy` to draw, with the title and the label of their scale."""
    result, table = data.result, tidy(data.result)
    title = "Coefficients" if result.covariance is None else "Coefficients with 95% intervals"
    scale = result.family.wording.predictor.capitalize()
    if result.family.is_linear:
        scale = "Estimate, in each term's own units"
    if data.terms is not None:
        return table[_chosen_columns(result, data.terms)], title, scale
    table = table.drop_nulls("estimate")
    table = table.slice(int(result.design.intercept and table.height > 1))
    if table.height <= _MOST_RANKED:
        return table, title, scale
    if result.sample is None:
        return (
            table.head(_MOST_RANKED),
            f"The first {_MOST_RANKED} of {table.height:,} terms",
            scale,
        )
    largest = standardized(result).sort(pl.col("estimate").abs(), descending=True, nulls_last=True)
    title = f"The {_MOST_RANKED} largest of {table.height:,} coefficients"
    return largest.head(_MOST_RANKED), title, "Standardised estimate"


def coefficients(ax: Axes, data: PlotData) -> None:
    """The terms asked for; else all but the intercept, or the largest when standardised."""
    table, title, scale = _rows(data)
    places = np.arange(table.height)
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.hlines(places, table["conf_low"].to_numpy(), table["conf_high"].to_numpy(), color=BLUE)
    ax.plot(table["estimate"].to_numpy(), places, "o", color=BLUE, markersize=5)
    ax.set_yticks(places, [literal(term, 32) for term in table["term"]], fontsize=SMALL)
    ax.set_ylim(table.height - 0.5, -0.5)
    finish(ax, title, scale, "")


def coefficient_count(data: PlotData) -> int:
    """How many rows the plot has."""
    if data.terms is not None:
        return len(_chosen_columns(data.result, data.terms))
    return min(max(data.result.equation.rank - data.result.design.intercept, 1), _MOST_RANKED)

"""Each coefficient across several quantiles."""

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.errors import OptionError, suggestion
from betahat.inference.result import Result
from betahat.inference.summaries import tidy
from betahat.present.plots.canvas import BLUE, GREY, finish
from betahat.present.plots.catalogue import MOST_PANELS, laid_out


def _panel(table: pl.DataFrame, term: str, ax: Axes) -> None:
    own = table.filter(pl.col("term") == term)
    taus, estimates, low, high = own["tau", "estimate", "conf_low", "conf_high"].to_numpy().T
    ax.fill_between(taus, low, high, color=BLUE, alpha=0.18, linewidth=0)
    ax.vlines(taus, low, high, color=BLUE, alpha=0.3, linewidth=0.8)
    ax.plot(taus, estimates, "o-", color=BLUE, markersize=4)
    # Zero is drawn only where it is in view, so that a precise estimate keeps its detail.
    if ax.get_ylim()[0] < 0 < ax.get_ylim()[1]:
        ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.set_xlim(0, 1)
    finish(ax, term, "Quantile (tau)", "Estimate, with 95% interval")


def across_quantiles(
    results: Mapping[float, Result], terms: Sequence[str] | None, ax: Axes | None
) -> Figure:
    """A panel for each term. A flat line means that the term shifts the whole distribution."""
    table = pl.concat(tidy(results[tau]).with_columns(tau=tau) for tau in sorted(results))
    names = next(iter(results.values())).equation.names
    for term in terms or ():
        if term not in names:
            raise OptionError(f"The plot has no {term!r}. {suggestion(str(term), names, 'terms')}")
    wanted = terms or names
    shown = wanted[:MOST_PANELS]
    return laid_out([partial(_panel, table, name) for name in shown], len(wanted) - len(shown), ax)

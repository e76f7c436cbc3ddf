"""The coefficients of several fits in one plot."""

from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.design.matrix.layout import INTERCEPT
from betahat.errors import OptionError
from betahat.present.document.numbers import percent
from betahat.present.plots.canvas import GREY, PALETTE, SMALL, finish, literal
from betahat.present.plots.catalogue import laid_out
from betahat.present.plots.data import log_axis
from betahat.present.tables.side_by_side import SideBySide

# Five shapes against six colours give 30 fits a look of their own.
_MARKERS, _MOST_FITS, _MOST_ESTIMATES = "osD^v", 30, 400
_ENDS = ("estimate", "conf_low", "conf_high")


def _terms(table: SideBySide) -> list[str]:
    """The intercept, which would dwarf the slopes, is drawn only if it is asked for or alone."""
    slopes = [term for term in table.labels if term != INTERCEPT]
    return slopes if slopes and table.style.keep is None else [*table.labels]


def _names(table: SideBySide) -> list[str]:
    """A column's title, with its response and estimator where those tell the fits apart."""
    keys = [k for k in ("Estimator", "Response") if len({d[k] for d in table.descriptions}) > 1]
    return [
        " ".join([name, *(about[key] for key in keys)]) if name == f"({place})" else name
        for place, (name, about) in enumerate(zip(table.names, table.descriptions, strict=True), 1)
    ]


def _estimates(table: SideBySide, terms: list[str], ax: Axes) -> None:
    style, count = table.style, len(table.names)
    ax.axvline(int(style.exponentiate), color=GREY, linewidth=0.8, linestyle="--")
    for row in range(1, len(terms), 2):
        ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.08, linewidth=0)
    looks = zip(_names(table), table.rows, cycle(PALETTE), cycle(_MARKERS), strict=False)
    for place, (name, rows, colour, marker) in enumerate(looks):
        found = [[rows.get(term, {}).get(key) for term in terms] for key in _ENDS]
        estimates, low, high = np.array(found, dtype=np.float64)
        heights = np.arange(len(terms)) + 0.8 * ((place + 0.5) / count - 0.5)
        ax.hlines(heights, low, high, color=colour)
        # A leading space keeps Matplotlib from hiding a label that starts with an underscore.
        ax.plot(estimates, heights, marker, color=colour, markersize=5, label=f" {literal(name)}")
    ax.set_yticks(range(len(terms)), [literal(table.labels[term], 32) for term in terms])
    ax.set_ylim(len(terms) - 0.5, -0.5)
    what, scale = "Coefficients", "Estimate, in each term's own units"
    if style.exponentiate:
        log_axis(ax, "x")
        what, scale = "Exponentiated coefficients", "Ratio (log scale)"
    elif style.show == "effects":
        what = "Average marginal effects"
    if count > 1:
        ax.legend(fontsize=SMALL, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    finish(ax, f"{what} with {percent(style.level)} intervals" if table.tested else what, scale, "")


def draw_fits(table: SideBySide, ax: Axes | None) -> Figure:
    """A row for each term of the table, and in it an estimate and interval for each fit."""
    terms, count = _terms(table), len(table.names)
    if count > _MOST_FITS or not 0 < count * len(terms) <= _MOST_ESTIMATES:
        raise OptionError(
            f"A plot takes up to {_MOST_FITS} fits and from 1 to {_MOST_ESTIMATES} estimates, not "
            f"{count:,} and {count * len(terms):,}. Choose terms with keep, or give fewer fits."
        )
    height = 1.3 + max(len(terms) * (0.16 + 0.13 * count), 0.22 * count)
    return laid_out([partial(_estimates, table, terms)], 0, ax, (7.2, height))

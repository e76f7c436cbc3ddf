"""Figures, colours and labels that every plot shares."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import MaxNLocator

from betahat.diagnostics.points import Points
from betahat.errors import printable
from betahat.linalg.arrays import Floats
from betahat.linalg.columns import sums_by
from betahat.present.plots.showing import new_figure

# Okabe and Ito's colours, which stay distinct with any common colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, AMBER = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#E69F00",
)
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, AMBER)
GREY = "#8A8A8A"
SMALL = 8
DENSITY_FROM = 5_000
_DENSITY = LinearSegmentedColormap.from_list("density", ["#CFE5F3", BLUE, "#00304D"])


def new_axes(count: int, size: tuple[float, float] | None) -> list[Axes]:
    """A grid of axes on a new figure."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    width, height = size or (
        (6.6, 4.4) if count == 1 else (4.6, 3.5) if columns == 2 else (3.6, 3.0)
    )
    figure = new_figure(width * columns, height * rows)
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def ink() -> str:
    """The colour of text in the user's Matplotlib style, which may be a dark one."""
    return str(rcParams["text.color"])


def literal(text: str, most: int = 40) -> str:
    """Users' text, shortened in the middle and kept from being read as mathematics."""
    text = printable(text)
    if len(text) > most:
        text = f"{text[: most // 2 - 1]}...{text[2 - most // 2 :]}"
    return text.replace("$", r"\$")


def finish(ax: Axes, title: str, x: str, y: str) -> None:
    """Title and label a plot, and quieten its frame."""
    # A stated height spares Matplotlib from measuring every tick label to find one.
    ax.set_title(literal(title, 60), loc="left", fontsize=10.5, y=1.0)
    ax.set_xlabel(literal(x, 50), fontsize=9)
    ax.set_ylabel(literal(y), fontsize=9)
    ax.tick_params(labelsize=SMALL, color=GREY)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize(SMALL)
        if isinstance(locator := axis.get_major_locator(), MaxNLocator):
            locator.set_params(nbins=6)


def _edges(axis: Axis, values: Floats, count: int) -> Floats:
    """Bins of equal width on the page, whatever the scale of the axis."""
    scale = axis.get_transform()
    edges = np.histogram_bin_edges(scale.transform(values), count)
    return np.asarray(scale.inverted().transform(edges))


def scatter(ax: Axes, x: Floats, y: Floats, points: Points) -> None:
    """Every row of a small fit; of a large one, their density and the extreme rows."""
    shown = np.isfinite(x) & np.isfinite(y)
    if points.total <= DENSITY_FROM:
        size, alpha = (22, 0.8) if points.total < 200 else (9, 0.45)
        weights = points.rows.weights
        sizes = (
            size if weights is None else size * np.clip(weights / weights.mean(), 0.15, 6)[shown]
        )
        ax.scatter(
            x[shown],
            y[shown],
            sizes,
            BLUE,
            alpha=alpha,
            linewidths=0,
            rasterized=points.total > 1000,
        )
        return
    usual, extreme = shown & points.typical, shown & points.extreme
    if usual.any():
        edges = _edges(ax.xaxis, x[usual], 70), _edges(ax.yaxis, y[usual], 50)
        counts, across, up = np.histogram2d(x[usual], y[usual], bins=edges)
        ax.pcolormesh(
            across,
            up,
            np.ma.masked_equal(counts.T, 0),
            norm=LogNorm(),
            cmap=_DENSITY,
            rasterized=True,
        )
    ax.use_sticky_edges = False
    ax.scatter(x[extreme], y[extreme], 5, BLUE, linewidths=0)
    sampled = int(points.typical.sum())
    whose = f"a seeded sample of {sampled:,}" if sampled < points.total else f"{sampled:,} rows"
    ax.text(
        1,
        0,
        f"Density of {whose}; dots: extreme rows",
        transform=ax.transAxes,
        ha="right",
        va="bottom",
        fontsize=6.5,
        color=GREY,
    )
    ax.margins(0.03, 0.12)


def trend(ax: Axes, x: Floats, y: Floats, points: Points) -> None:
    """A local linear smooth, computed on bins so that its cost does not grow with the rows."""
    used = points.typical & np.isfinite(x) & np.isfinite(y)
    x, y = x[used], y[used]
    if len(np.unique(x[:1000])) < 5 or len(x) < 10:
        return
    low, high = np.quantile(x, [0.001, 0.999])
    inside = (x >= low) & (x <= high) if len(x) > 1000 else np.ones(len(x), dtype=bool)
    places, y = (x[inside] - low) / (high - low or 1), y[inside]
    codes = np.clip((places * 200).astype(np.intp), 0, 199)
    counts, sums_x, sums_y = sums_by(codes, np.array([np.ones(len(y)), places, y]), 200)
    filled = counts > 0
    centres, means, grid = (
        sums_x[filled] / counts[filled],
        sums_y[filled] / counts[filled],
        np.linspace(0, 1, 60),
    )
    gaps = centres - grid[:, None]
    width = max(0.45 * len(y) ** -0.2, 0.04)
    widths = np.maximum(width, np.sort(np.abs(gaps), axis=1)[:, min(3, len(centres) - 1)])[:, None]
    weights = counts[filled] * np.exp(-0.5 * np.square(gaps / widths))
    s0, s1, s2 = ((weights * gaps**power).sum(axis=1, keepdims=True) for power in range(3))
    smooth = (weights * (s2 - s1 * gaps)) @ means / np.maximum(s0 * s2 - s1 * s1, 1e-300)[:, 0]
    ax.plot(low + grid * (high - low), smooth, color=ORANGE, linewidth=1.5)


def name_points(ax: Axes, x: Floats, y: Floats, names: Mapping[int, str]) -> None:
    """Label rows where there is room, as near as will cover the fewest others."""
    if ax.get_autoscaley_on():
        ax.margins(y=0.12)
    ax.autoscale_view()
    # Boxes are estimated in points, before the layout has settled, and so generously.
    frame = np.array([ax.bbox.width, ax.bbox.height]) * 72 / ax.figure.dpi * 0.92
    spots = ax.transLimits.transform(np.column_stack([x, y])) * frame
    taken = [np.array([spots[place] - 2, spots[place] + 2]) for place in names]
    for place, name in names.items():
        text, spot = literal(name, 22), spots[place]
        size = np.array([0.6 * SMALL * len(text), 1.3 * SMALL])
        near = spots[np.abs(spots[:, 1] - spot[1]) < size[1] + 20]
        xs, ys = near[np.abs(near[:, 0] - spot[0]) < size[0] + 20].T.copy()
        options = []
        for side, gap, rise in product((1, -1), (5, 18), (0, 9, -9, 20, -20)):
            corner = spot + np.array([gap if side > 0 else -gap - size[0], rise - size[1] / 2])
            box = np.array([corner, corner + size])
            clashes = any(
                (box[0] < other[1]).all() and (other[0] < box[1]).all() for other in taken
            )
            if (box[0] >= 0).all() and (box[1] <= frame).all() and not clashes:
                (left, bottom), (right, top) = box[0] - 2, box[1] + 2
                covered = np.count_nonzero((xs > left) & (xs < right) & (ys > bottom) & (ys < top))
                options.append((30 * covered + gap + abs(rise), (side * gap, rise), box))
        if options:
            _, (across, rise), box = min(options, key=lambda option: option[0])
            taken.append(box)
            leader = {
                "arrowstyle": "-",
                "color": GREY,
                "linewidth": 0.5,
                "shrinkA": 0,
                "relpos": (across < 0, 0.5),
            }
            label = ax.annotate(
                text,
                (x[place], y[place]),
                (across, rise),
                textcoords="offset points",
                arrowprops=leader if (abs(across), rise) != (5, 0) else None,
                fontsize=SMALL - 1,
                ha="left" if across > 0 else "right",
                va="center",
            )
            label.set_in_layout(False)


def level_ticks(ax: Axes, labels: list[str]) -> None:
    """Name the positions 0, 1, ... along the bottom, as many as fit."""
    places = range(0, len(labels), math.ceil(len(labels) / 12))
    shown = [literal(labels[at], 14) for at in places]
    crowded = len(shown) * max(map(len, shown)) > 30
    ax.set_xticks(places, shown, rotation=40 if crowded else 0, ha="right" if crowded else "center")
    ax.set_xlim(-0.5, len(labels) - 0.5)


def legend(ax: Axes, columns: int = 1, below: bool = False) -> None:
    """A quiet legend, where it covers the least."""
    if below:
        ax.legend(
            fontsize=SMALL,
            frameon=False,
            ncols=columns,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=4.2,
        )
    else:
        ax.legend(fontsize=SMALL, frameon=False, ncols=columns)

"""The report's plots. Each is an image of its own, so that the page can suit any width."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from betahat.present.plots.catalogue import kinds_for, panels_of
from betahat.present.plots.coefficients import coefficient_count
from betahat.present.plots.data import PlotData

_SIZE, _LARGE_SIZE, _DOTS_PER_INCH = (4.0, 2.8), (5.0, 3.6), 160
_FROM_ESTIMATES = ("coefficients", "event_study", "cv", "posterior")
_CAPTIONS = {
    "fit": "The data and the fit.",
    "event_study": "Each period against the reference. Those before treatment should be near zero.",
    "coefficients": "The estimates. Their sizes depend on the units of each term.",
    "effects": "The prediction as this variable moves, with the others as they are in the data.",
    "roc": "How well the fit ranks events above the rest. The diagonal is guessing.",
    "residuals": "A sound fit leaves a level band. A bend is a missing term.",
    "predictors": "A bend suggests a missing power or log of this predictor.",
    "binned": "About 95% of the points should lie in the band, with no pattern.",
    "calibration": "Probabilities that come true lie on the dashed line.",
    "scale_location": "If the spread is as the model expects, the trend is level.",
    "qq": "If the errors are as the model expects, the points follow the line.",
    "time": "Independent errors make no long runs on one side of zero.",
    "leverage": "Rows far from zero stand apart. Those to the right can steer the fit.",
    "weights": "Rows near zero have no say in the fit.",
    "path": "The candidates that the fit was chosen from. The dashed line marks the one used.",
    "cv": "The error on held-out rows for each candidate.",
    "posterior": "What was believed about this coefficient before and after the data.",
}


@dataclass(frozen=True)
class Image:
    """A PNG in base 64."""

    data: str
    caption: str
    width: int
    height: int


def image_of(figure: Figure, caption: str) -> Image:
    """`savefig` would lay the figure out twice and draw it twice."""
    canvas, buffer = FigureCanvasAgg(figure), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Tight layout")
        if not figure.get_constrained_layout():
            TightLayoutEngine(pad=0.5).execute(figure)
        canvas.print_png(buffer, pil_kwargs={"compress_level": 3})  # type: ignore[no-untyped-call]
    return Image(base64.b64encode(buffer.getvalue()).decode(), caption, *canvas.get_width_height())


@dataclass
class Gallery:
    """Draws each plot of one fit at most once."""

    data: PlotData
    _drawn: set[tuple[str, str | None]] = field(default_factory=set)

    @cached_property
    def _usual_predictions(self) -> list[float]:
        points = self.data.points
        return [*np.quantile(points.measures["fitted"][points.typical], [0.1, 0.9])]

    def _can_draw(self, kind: str) -> bool:
        has_input = self.data.result.sample is not None or kind in _FROM_ESTIMATES
        return has_input and kind in kinds_for(self.data.result)

    def image(self, kind: str, variable: str | None = None, *, large: bool = False) -> Image | None:
        """None if the plot is on the page already, or this fit has no such plot."""
        if (kind, variable) in self._drawn or not self._can_draw(kind):
            return None
        self._drawn.add((kind, variable))
        width, height = _LARGE_SIZE if large or kind == "path" else _SIZE
        if kind == "coefficients":
            width, height = _LARGE_SIZE[0], 1.2 + 0.24 * coefficient_count(self.data)
        figure = Figure((width, height), _DOTS_PER_INCH)
        (panel,), _ = panels_of(self.data, kind, variable)
        figure.set_layout_engine("none")
        panel(ax := figure.add_subplot())
        if kind == "effects":
            # On an axis of its own, the slightest effect would look as steep as the largest.
            ends = [*ax.get_ylim(), *self._usual_predictions]
            ax.set_ylim(min(ends), max(ends))
        return image_of(figure, _CAPTIONS[kind])

    def first_of(self, kinds: Sequence[str], *, large: bool = False) -> Image | None:
        """The first of these that can still be drawn."""
        return next(filter(None, (self.image(kind, large=large) for kind in kinds)), None)

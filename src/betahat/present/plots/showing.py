"""How figures reach the screen: through pyplot if it is in use, and in a notebook once each."""

import io
import sys
from functools import partial
from importlib import import_module
from typing import Any

from matplotlib.figure import Figure

_PYPLOT = "matplotlib.pyplot"


class Picture(Figure):
    """A figure that can be displayed without pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def new_figure(width: float, height: float) -> Figure:
    """In a notebook it is always pyplot's, since only those are shown when a cell ends."""
    how: dict[str, Any] = {"figsize": (width, height), "layout": "constrained", "dpi": 110}
    if _in_notebook() or _PYPLOT in sys.modules:
        figure: Figure = import_module(_PYPLOT).figure(FigureClass=Picture, **how)
        return figure
    return Picture(**how)


def discard(figure: Figure) -> None:
    """Keep pyplot from showing a figure."""
    if (pyplot := sys.modules.get(_PYPLOT)) is not None:
        pyplot.close(figure)


def _before_display(figure: Figure, **_: object) -> dict[str, Any]:
    """Display the plots that were made before this one, and keep this one from showing again."""
    pyplot = sys.modules.get(_PYPLOT)
    if pyplot is not None and "inline" in pyplot.get_backend():
        waiting = [*map(pyplot.figure, pyplot.get_fignums())]
        if figure in waiting:
            for earlier in waiting[: waiting.index(figure)]:
                if "_repr_mimebundle_" in vars(earlier):
                    import_module("IPython.display").display(earlier)
            discard(figure)
    # The notebook goes on to draw the figure in the formats that its user chose.
    return {}


def show_once(figure: Figure) -> None:
    """A notebook shows a cell's last value and then all open figures: so that one twice."""
    if _in_notebook():
        vars(figure)["_repr_mimebundle_"] = partial(_before_display, figure)

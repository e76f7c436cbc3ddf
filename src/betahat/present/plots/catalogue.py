"""The kinds of plot, which fits they suit, and how their panels are laid out."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from betahat.errors import BetahatError, OptionError, listing, suggestion
from betahat.inference.event_study import event_terms
from betahat.inference.prediction.ranking import Ranked
from betahat.inference.result import Result
from betahat.models.protocol import (
    HasLeverage,
    HasPath,
    HasPosterior,
    HasRobustnessWeights,
    HasScores,
)
from betahat.present.plots import binary, coefficients, fitted, residuals, tuning
from betahat.present.plots.canvas import new_axes
from betahat.present.plots.data import PlotData
from betahat.present.plots.event_study import event_study
from betahat.present.plots.showing import discard, show_once

MOST_PANELS = 12
_SINGLE: dict[str, Callable[[Axes, PlotData], None]] = {
    "fit": fitted.data_and_fit,
    "residuals": residuals.against_fitted,
    "qq": residuals.quantiles,
    "scale_location": residuals.scale_location,
    "leverage": residuals.leverage,
    "time": residuals.over_time,
    "weights": residuals.robustness_weights,
    "coefficients": coefficients.coefficients,
    "roc": binary.roc,
    "precision_recall": binary.precision_recall,
    "calibration": binary.calibration,
    "binned": binary.binned_residuals,
    "path": tuning.path,
    "cv": tuning.validation,
}
_BY_VARIABLE: dict[str, Callable[[Axes, PlotData, str], None]] = {
    "predictors": residuals.against_predictor,
    "effects": fitted.effect,
    "added_variable": residuals.added,
    "posterior": tuning.prior_and_posterior,
}
_ON_NEW_ROWS = ("roc", "precision_recall", "calibration", "binned")
_SYNONYMS = {
    "pr": "precision_recall",
    "panel": "diagnostics",
    "line": "fit",
    "event": "event_study",
    "coef": "coefficients",
    "binned_residuals": "binned",
}


def kinds_for(result: Result) -> list[str]:
    """The kinds that make sense for a fit."""
    estimate = result.estimate
    suits = {
        **dict.fromkeys(("diagnostics", "fit", "residuals", "predictors"), True),
        **dict.fromkeys(_ON_NEW_ROWS, result.has_event),
        **dict.fromkeys(("qq", "scale_location"), not result.has_event),
        "time": "order" in result.options,
        "path": isinstance(estimate, HasPath) or result.selection is not None,
        "leverage": isinstance(estimate, HasLeverage) and estimate.knows_leverage,
        "added_variable": isinstance(estimate, HasLeverage),
        **dict.fromkeys(("effects", "coefficients"), True),
        "event_study": isinstance(estimate, HasScores) and bool(event_terms(result.design)),
        "cv": result.validation is not None,
        "posterior": isinstance(estimate, HasPosterior),
    }
    suits["weights"] = isinstance(estimate, HasRobustnessWeights)
    if result.family.quantile is not None:
        suits |= dict.fromkeys(("scale_location", "leverage", "added_variable"), False)
        suits["qq"] = isinstance(estimate, HasRobustnessWeights) and estimate.scale > 0
    return [kind for kind, is_suited in suits.items() if is_suited]


def _panel_kinds(data: PlotData) -> Sequence[str]:
    result = data.result
    if data.new_rows is not None:
        return _ON_NEW_ROWS
    if result.family.quantile is not None:
        kinds = kinds_for(result)
        return [each for each in ("fit", "residuals", "weights", "coefficients") if each in kinds]
    first = (
        ["binned", "calibration", "roc"]
        if result.has_event
        else ["residuals", "qq", "scale_location"]
    )
    return [
        *first,
        next(kind for kind in ("leverage", "cv", "coefficients") if kind in kinds_for(result)),
    ]


def variables_for(data: PlotData, kind: str) -> Sequence[str]:
    """What a kind has one panel for."""
    if kind in ("predictors", "effects"):
        return data.variables
    design = data.result.design
    names = data.result.equation.names
    return names if kind == "posterior" and len(names) == 1 else names[int(design.intercept) :]


def figure_of(ax: Axes) -> Figure:
    """The whole figure that holds some axes, ready to be returned to the user."""
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    show_once(figure)
    return figure


def panels_of(
    data: PlotData, kind: str, variable: str | None
) -> tuple[list[Callable[[Axes], None]], int]:
    """A drawer for each panel, and how many panels were left out."""
    if kind == "event_study":
        return [partial(event_study, result=data.result, name=variable)], 0
    if kind not in _BY_VARIABLE:
        if variable is not None:
            raise OptionError(f"variable= goes with the kinds {listing(map(repr, _BY_VARIABLE))}.")
        kinds = _panel_kinds(data) if kind == "diagnostics" else [kind]
        return [partial(_SINGLE[each], data=data) for each in kinds], 0  # type: ignore[call-arg]
    names = variables_for(data, kind)
    if variable is not None and variable not in names:
        raise OptionError(
            f"The {kind!r} plot has no {variable!r}. {suggestion(str(variable), names, 'choices')}"
        )
    if not names:
        raise OptionError(f"The {kind!r} plot needs a predictor, and the model has none.")
    shown = names[:MOST_PANELS] if variable is None else [variable]
    drawers = [partial(_BY_VARIABLE[kind], data=data, name=name) for name in shown]  # type: ignore[call-arg]
    return [*drawers], len(names) - len(shown) if variable is None else 0


def compose(
    data: PlotData, kind: str, variable: str | None, ax: Axes | Sequence[Axes] | None
) -> Figure:
    """Draw one kind on the given axes, or on a new figure."""
    panels, left_out = panels_of(data, kind, variable)
    size = None
    if kind == "coefficients":
        size = 6.6, 1.3 + 0.26 * coefficients.coefficient_count(data)
    return laid_out(panels, left_out, ax, size)


def laid_out(
    panels: Sequence[Callable[[Axes], None]],
    left_out: int,
    ax: Axes | Sequence[Axes] | None,
    size: tuple[float, float] | None = None,
) -> Figure:
    """Draw panels on the given axes, or on a new figure."""
    if ax is None:
        axes = new_axes(len(panels), size)
        if left_out:
            figure_of(axes[0]).suptitle(
                f"The first {len(panels)} of {len(panels) + left_out:,} variables", fontsize=9
            )
    else:
        axes = [ax] if isinstance(ax, Axes) else list(getattr(ax, "flat", ax))
        if len(axes) == 1 < len(panels) and (place := axes[0].get_subplotspec()) is not None:
            grid, whole = (
                place.subgridspec(-(-len(panels) // 2), 2, hspace=0.5, wspace=0.35),
                axes[0],
            )
            whole.set_axis_off()
            axes = [whole.figure.add_subplot(grid[at]) for at in range(len(panels))]
        if len(axes) < len(panels):
            raise OptionError(
                f"This plot has {len(panels)} panels. Pass that many axes, or name a variable."
            )
    try:
        for panel, own in zip(panels, axes, strict=False):
            panel(own)
    except BetahatError:
        if ax is None:
            discard(figure_of(axes[0]))
        raise
    return figure_of(axes[0])


def _known_kind(kind: str | None, kinds: Sequence[str], subject: str) -> str:
    name = str(kind or "diagnostics").lower().replace("-", "_")
    name = _SYNONYMS.get(name, name)
    if name not in kinds:
        raise OptionError(
            f"There is no {kind!r} plot for {subject}. Its kinds are {', '.join(kinds)}."
        )
    return name


def draw(
    result: Result,
    kind: str | None,
    variable: str | None,
    ax: Axes | None,
    terms: str | Sequence[str] | None = None,
    new_rows: Callable[[], Ranked] | None = None,
) -> Figure:
    """Check the kind, and draw it: for the fit's own rows, unless `new_rows` reads others."""
    if new_rows is None:
        name = _known_kind(kind, kinds_for(result), "this fit")
    elif result.has_event or result.has_trials:
        name = _known_kind(kind, ("diagnostics", *_ON_NEW_ROWS), "new data")
    else:
        raise OptionError(
            "Plots of new data need a response with two values. Use score() or predict() instead."
        )
    if terms is not None and name != "coefficients":
        raise OptionError("terms= goes with the kind 'coefficients'.")
    if terms is not None:
        terms = (
            list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
        )
    return compose(PlotData(result, terms, new_rows() if new_rows else None), name, variable, ax)

"""One self-contained HTML file about a fit."""

import base64
import io
import warnings
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from betahat.diagnostics.checks import run_checks
from betahat.inference.event_study import is_event_study
from betahat.inference.result import Result
from betahat.inference.worked import can_be_worked
from betahat.models.protocol import (
    HasSumsOfSquares,
)
from betahat.present.document.document import Document
from betahat.present.plots.catalogue import compose, kinds_for, variables_for
from betahat.present.plots.data import PlotData
from betahat.present.prose import naming
from betahat.present.prose.checks import check_document
from betahat.present.prose.explanation import explanation
from betahat.present.prose.remedies import Advice
from betahat.present.prose.steps import steps
from betahat.present.report.sensitivity import sensitivity_section
from betahat.present.tables.summary import summary

_MOST_DRAGGED = 200
_CAPTIONS = {
    "fit": "The data and the fit.",
    "event_study": "Each period against the reference. Those before treatment should be near zero.",
    "coefficients": "The estimates. Their sizes depend on the units of each term.",
    "effects": (
        "The mean prediction as each variable moves, with the others as they are in the data."
    ),
    "diagnostics": (
        "Diagnostics. A sound model leaves no pattern in its residuals, and no row that steers it."
    ),
    "predictors": "Residuals against each predictor. A bend suggests a missing power or log.",
    "path": "How the coefficients grow as the penalty eases.",
    "cv": "The error on held-out rows for each candidate.",
    "posterior": "What was believed about each coefficient before and after the data.",
}


def _body(document: Document) -> Markup:
    """A document without its title. Its renderer has escaped all text."""
    return Markup(Document(document.parts[1:]).to_html())


def _figures(data: PlotData) -> list[dict[str, str]]:
    result, figures = data.result, []
    unwanted = {"coefficients", "effects", "predictors"} if len(data.variables) < 2 else set()
    unwanted |= {"cv"} if result.covariance is None else set()
    unwanted |= set() if is_event_study(result) else {"event_study"}
    for kind, caption in _CAPTIONS.items():
        if (
            kind in kinds_for(result)
            and kind not in unwanted
            and (kind != "posterior" or variables_for(data, kind))
        ):
            buffer = io.BytesIO()
            figure = compose(data, kind, None, None, managed=False)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")
                figure.savefig(buffer, format="png", dpi=130, pil_kwargs={"compress_level": 3})
            image = base64.b64encode(buffer.getvalue()).decode()
            figures.append(
                {"caption": caption, "image": image, "width": f"{figure.get_figwidth() * 90:.0f}"}
            )
    return figures


def _draggable(data: PlotData) -> dict[str, Any] | None:
    """The points for the line that the reader drags, if the fit is a straight line."""
    result, design = data.result, data.result.design
    is_line = design.intercept and len(design.names) == result.equation.rank == 2
    if not is_line or not isinstance(result.estimate, HasSumsOfSquares):
        return None
    points = data.points
    chosen = points.typical.nonzero()[0]
    chosen = chosen[:: -(-len(chosen) // _MOST_DRAGGED)]
    rows = points.rows
    _, x, y = design.unshifted().block(rows.frame).transposed()[:, chosen]
    if np.ptp(x) == 0:
        return None
    return {
        "x": x.tolist(),
        "y": y.tolist(),
        "w": [1] * len(x) if rows.weights is None else rows.weights[chosen].tolist(),
        "xName": design.names[1],
        "yName": design.response.label,
        "total": points.total,
    }


def report(result: Result, shell: tuple[str, ...] | None = None, term: str | None = None) -> str:
    """The page. `shell` holds the command line's words for the data, for the remedies."""
    section = sensitivity_section(result, term)
    findings, data = run_checks(result), PlotData(result)
    concerns = {each.assumption: each.verdict for each in findings if each.is_concern}
    environment = Environment(
        loader=PackageLoader("betahat.present.report"), autoescape=True, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        method=naming.estimator(result),
        formula=naming.shortened(result.formula),
        concerns=concerns,
        summary=_body(summary(result)),
        explanation=_body(explanation(result)),
        checks=_body(check_document(findings, Advice(result, findings, shell))),
        sensitivity=None if section is None else _body(section),
        figures=_figures(data),
        line=_draggable(data),
        steps=_body(steps(result)) if can_be_worked(result) else None,
    )

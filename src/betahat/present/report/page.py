"""One self-contained HTML file about a fit."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from matplotlib import rc_context, rcParamsDefault

from betahat.diagnostics.checks import run_checks
from betahat.inference.event_study import is_event_study
from betahat.inference.result import Result
from betahat.inference.worked import can_be_worked
from betahat.models.protocol import HasSumsOfSquares
from betahat.present.document.document import Document
from betahat.present.document.parts import Heading, Part
from betahat.present.document.style import stylesheet
from betahat.present.plots.catalogue import variables_for
from betahat.present.plots.data import PlotData
from betahat.present.prose import naming
from betahat.present.prose.explanation import explanation
from betahat.present.prose.remedies import Advice
from betahat.present.prose.steps import steps
from betahat.present.report.pictures import Gallery, Image
from betahat.present.report.sections import (
    Passage,
    finding_passages,
    html_of,
    suggested_repair,
    verdict_passages,
)
from betahat.present.report.sensitivity import sensitivity_section
from betahat.present.tables.summary import summary

_MOST_DRAGGED, _MOST_POSTERIORS = 200, 6


def _body(document: Document) -> Markup:
    """A document without its title."""
    return html_of(document.parts[1:])


def _leading_picture(gallery: Gallery) -> Image | None:
    kinds, data = ["fit", "coefficients"], gallery.data
    if is_event_study(data.result):
        kinds.insert(0, "event_study")
    elif data.result.has_event and len(data.variables) > 1:
        # Outcomes of 0 and 1 against fitted values would be two stripes.
        kinds.insert(0, "roc")
    return gallery.first_of(kinds, large=True)


def _other_pictures(gallery: Gallery) -> list[Image]:
    kinds = ["coefficients"] if len(gallery.data.variables) > 1 else []
    kinds += ["path", "cv", "weights", "binned" if gallery.data.result.has_event else "residuals"]
    images = [gallery.image(kind) for kind in kinds]
    for name in variables_for(gallery.data, "posterior")[:_MOST_POSTERIORS]:
        images.append(gallery.image("posterior", name))
    return [*filter(None, images)]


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


def _from_rows(gallery: Gallery, shell: tuple[str, ...] | None, term: str | None) -> dict[str, Any]:
    """The sections that a saved model cannot have."""
    result = gallery.data.result
    section, findings = sensitivity_section(result, term), run_checks(result)
    advice = Advice(result, findings, shell)
    return {
        "checks": verdict_passages(findings, advice, gallery),
        "repair": suggested_repair(findings, advice),
        "sensitivity": None if section is None else _body(section),
        "line": _draggable(gallery.data),
        "steps": _body(steps(result)) if can_be_worked(result) else None,
    }


def report(result: Result, shell: tuple[str, ...] | None = None, term: str | None = None) -> str:
    """The page. `shell` holds the command line's words for the data, for the remedies."""
    if term is not None:
        result.rows("The sensitivity of a term")
    gallery = Gallery(PlotData(result))
    with _own_colours():
        content = {
            "picture": _leading_picture(gallery),
            "findings": [*finding_passages(explanation(result), gallery)],
            **({} if result.sample is None else _from_rows(gallery, shell, term)),
            "pictures": _other_pictures(gallery),
        }
    return _page(content, result, result.formula, summary(result))


def _labelled(passage: Passage, title: str) -> Passage:
    if (verdict := passage.verdict) is None:
        return passage
    own = replace(verdict, subject=f"{verdict.subject} ({title})")
    return replace(passage, parts=[own, *passage.parts[1:]])


def report_of_several(
    results: Mapping[str, Result],
    formula: str,
    estimates: Document,
    picture: Image | None,
    shell: tuple[str, ...] | None,
    term: str | None,
) -> str:
    """One page for fits to the same data, each under its title."""
    findings, checks, sensitivity = list[Passage](), list[Passage](), list[Part]()
    with _own_colours():
        for title, result in results.items():
            gallery, heading = Gallery(PlotData(result)), Heading(f"For {title}")
            findings += [Passage([heading]), *finding_passages(explanation(result), gallery)]
            if result.sample is not None:
                found = run_checks(result)
                own = verdict_passages(found, Advice(result, found, shell), gallery)
                checks += [Passage([heading]), *(_labelled(each, title) for each in own)]
            if term is not None:
                result.rows("The sensitivity of a term")
                if (section := sensitivity_section(result, term)) is not None:
                    sensitivity += [heading, *section.parts[1:]]
    content: dict[str, Any] = {
        "picture": picture,
        "findings": findings,
        "checks": checks,
        "pictures": [],
    }
    content["sensitivity"] = html_of(sensitivity) if sensitivity else None
    content["method"] = f"Fits for {', '.join(results)}"
    return _page(content, next(iter(results.values())), formula, estimates)


def _own_colours() -> AbstractContextManager[None]:
    """The page has colours of its own, whatever style the user has given Matplotlib."""
    return rc_context({key: rcParamsDefault[key] for key in rcParamsDefault if "color" in key})


def _page(content: Mapping[str, Any], result: Result, formula: str, estimates: Document) -> str:
    environment = Environment(
        loader=PackageLoader("betahat.present.report"), autoescape=True, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        content,
        stylesheet=Markup(stylesheet()),
        method=content.get("method") or naming.estimator(result),
        formula=naming.shortened(formula),
        rows=naming.rows_used(result.estimate.tally),
        summary=_body(estimates),
    )

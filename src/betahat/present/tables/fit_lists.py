"""The summary of fits at several quantiles, or of several responses."""

from collections.abc import Mapping
from itertools import islice

from betahat.inference.result import Result
from betahat.present.document.document import Document
from betahat.present.document.parts import Heading, Paragraph
from betahat.present.prose import naming
from betahat.present.tables.side_by_side import SideBySide
from betahat.present.tables.table_style import TableStyle

_MOST_SHOWN = 8


def by_quantile(results: Mapping[float, Result]) -> dict[str, Result]:
    """The fits under the titles of their columns."""
    return {f"tau {tau:.10g}": result for tau, result in results.items()}


def _remarks(results: Mapping[str, Result]) -> list[str]:
    """Each warning once, led by its fit's key unless all share it."""
    return list(
        dict.fromkeys(
            warning
            if all(warning in each.warnings for each in results.values())
            else f"{key}: {warning}"
            for key, result in results.items()
            for warning in result.warnings
        )
    )


def remarks_by_quantile(results: Mapping[float, Result]) -> list[str]:
    """The warnings of fits at several quantiles."""
    return _remarks({f"At tau = {tau:.10g}": each for tau, each in results.items()})


def remarks_by_response(results: Mapping[str, Result]) -> list[str]:
    """The warnings of the fits of several responses."""
    return _remarks({f"For {name}": each for name, each in results.items()})


def _summary(
    title: str, about: str, columns: Mapping[str, Result], warnings: list[str]
) -> Document:
    return Document(
        [
            Heading(title, 1),
            Paragraph(about),
            SideBySide(columns, TableStyle(digits=4)).table(),
            *(Paragraph(f"Note: {note}", "note") for note in next(iter(columns.values())).notes),
            *(Paragraph(f"Warning: {each}", "warning") for each in warnings),
        ]
    )


def quantiles_summary(results: Mapping[float, Result]) -> Document:
    """The coefficients side by side, and anything that needs attention."""
    first = next(iter(results.values()))
    title = f"Quantile regression: {naming.shortened(first.formula)}"
    rows = naming.rows_used(first.estimate.tally)
    return _summary(title, rows, by_quantile(results), remarks_by_quantile(results))


def responses_summary(formula: str, results: Mapping[str, Result]) -> Document:
    """The same for the first few of several responses."""
    rows = {naming.rows_used(each.estimate.tally) for each in results.values()}
    about = rows.pop() if len(rows) == 1 else "Each fit uses the rows that have its response"
    if len(results) > _MOST_SHOWN:
        about += f". Of {len(results):,} responses, the others are in tidy() and --format csv."
    title = f"{naming.estimator(next(iter(results.values())))}: {naming.shortened(formula)}"
    shown = {f"({at})": each for at, each in enumerate(islice(results.values(), _MOST_SHOWN), 1)}
    return _summary(title, about, shown, remarks_by_response(results))

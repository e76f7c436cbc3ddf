"""The summary of fits at several quantiles."""

from collections.abc import Mapping

from betahat.inference.result import Result
from betahat.present.document.document import Document
from betahat.present.document.parts import Heading, Paragraph
from betahat.present.prose import naming
from betahat.present.tables.side_by_side import SideBySide
from betahat.present.tables.table_style import TableStyle


def by_quantile(results: Mapping[float, Result]) -> dict[str, Result]:
    """The fits under the titles of their columns."""
    return {f"tau {tau:.10g}": result for tau, result in results.items()}


def remarks_by_quantile(results: Mapping[float, Result]) -> list[str]:
    """Each warning once, with its quantile unless all share it."""
    return list(
        dict.fromkeys(
            warning
            if all(warning in each.warnings for each in results.values())
            else f"At tau = {tau:.10g}: {warning}"
            for tau, result in results.items()
            for warning in result.warnings
        )
    )


def quantiles_summary(results: Mapping[float, Result]) -> Document:
    """The coefficients side by side, and anything that needs attention."""
    first = next(iter(results.values()))
    return Document(
        [
            Heading(f"Quantile regression: {naming.shortened(first.formula)}", 1),
            Paragraph(naming.rows_used(first.estimate.tally)),
            SideBySide(by_quantile(results), TableStyle(digits=4)).table(),
            *(Paragraph(f"Note: {note}", "note") for note in first.notes),
            *(Paragraph(f"Warning: {each}", "warning") for each in remarks_by_quantile(results)),
        ]
    )

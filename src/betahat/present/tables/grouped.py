"""The summary that the fits of many groups print."""

from betahat.errors import counted, listing
from betahat.inference.groupwise.result import GroupedResult
from betahat.inference.groupwise.tables import tidy
from betahat.present.document.document import Document
from betahat.present.document.parts import Heading, Lines, Paragraph
from betahat.present.prose import naming
from betahat.present.tables.frames import frame_table
from betahat.present.tables.summary import remarks

_MOST_ROWS = 40


def _how_fitted(result: GroupedResult) -> list[str]:
    count, fitted = len(result.reasons), int(result.is_fitted.sum())
    groups = counted(count, "group")
    lines = [groups if fitted == count else f"{groups}, {fitted:,} with a fit"]
    lines.append(naming.rows_used(result.tally))
    fits = list(result.alone.values())
    if fits and fits[0].has_event:
        lines.append(f"Event: {naming.event(fits[0])}")
    kinds = [] if result.stack is None else [result.stack.kind]
    kinds += [each.covariance.kind for each in fits if each.covariance is not None]
    if kinds:
        lines.append(f"Standard errors: {listing(dict.fromkeys(kinds))}")
    return lines


def grouped_summary(result: GroupedResult, level: float = 0.95, interval: str = "wald") -> Document:
    """The coefficients of the first groups, and why any are missing."""
    title = "Least squares" if result.stack else result.model.name
    if result.alone and not result.stack:
        title = naming.estimator(next(iter(result.alone.values())))
    heading = f"{title} by {result.options['by']}: {naming.shortened(result.formula)}"
    table, size = tidy(result, level, interval), max(len(result.terms), 1)
    shown = table.head(_MOST_ROWS // size * size or _MOST_ROWS)
    rest = table.height - shown.height
    notes = [f"{rest:,} more rows are in tidy() and --format csv."] if rest else []
    empty = [each.name for each in shown[:, 3:] if each.null_count() == shown.height]
    reasons = [
        Paragraph(f"{result.options['by']} = {label}: {reason}", "note")
        for label, reason in zip(
            result.groups.labels, result.reasons[: -(-shown.height // size)], strict=False
        )
        if reason is not None
    ]
    designs = result.designs
    return Document(
        [
            Heading(heading, 1),
            Lines(_how_fitted(result)),
            frame_table(shown.drop({*empty, "reason"}), notes),
            *reasons,
            *(remarks(designs[0], result.notes, result.warnings) if designs else ()),
        ]
    )

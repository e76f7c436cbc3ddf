"""What `repair` did, for the summary of the fit that it returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from betahat.errors import listing
from betahat.inference.result import Result
from betahat.present.document.numbers import number
from betahat.present.document.parts import Heading, Lines, Paragraph, Part, Table
from betahat.present.prose import naming

if TYPE_CHECKING:
    from betahat.inference.repair_record import Obstacle, RepairRecord, RepairStep

_MOST_NAMED = 4
_WHAT_REMAINS = {
    "linearity": "a curve or an interaction is still missing",
    "calibration": "predicted probabilities still miss the observed shares",
    "constant variance": "the spread of the errors still varies",
    "independence": "errors that are close in time are still correlated",
    "dispersion": "the response still varies otherwise than its family expects",
    "zeros": "there are still more zeros than the family expects",
    "normality": "the errors are not normal, which matters most for prediction intervals",
    "collinearity": "some terms overlap, and which to keep is for you to judge",
    "outliers and influence": "some rows stand apart, and none is ever deleted",
    "sample size": "there is little data for each coefficient",
}
_OBSTACLES = {
    "separation": "some rows would be predicted perfectly (separation)",
    "lost_rows": "some rows would be left out",
    "gaps": "some coefficients would have no estimate or no standard error",
    "failure": "the model could not be fitted",
}
_FOLLOWS_SEARCH = (
    "This fit descends from one that a repair chose on the same data. Its p-values ignore the "
    "search, so they overstate the evidence."
)
_FOR_OTHER_MODELS = {"constant variance", "normality", "outliers and influence", "sample size"}


def change_in(before: float, after: float) -> str:
    """How a measure of error moved, as a signed percentage."""
    percent = 100 * (after / before - 1) if before else 0.0
    return f"{percent:+.1f}%" if abs(percent) >= 0.05 else "0%"


def not_added(obstacles: "Mapping[str, Obstacle]") -> Iterator[str]:
    """Why terms that the checks name are no remedy, with a sentence for each reason."""
    for kind, reason in _OBSTACLES.items():
        if terms := [term for term, own in obstacles.items() if own == kind]:
            yield f"Adding {' or '.join(terms)} was tried, but {reason}"


def _action(step: "RepairStep") -> str:
    named = ", ".join(step.changes[:_MOST_NAMED])
    if len(step.changes) > _MOST_NAMED:
        named += f" and {len(step.changes) - _MOST_NAMED} more"
    match step.kind:
        case "powers":
            return f"Use {named}"
        case "term":
            return "Allow an intercept" if named == "1" else f"Add {named}"
        case "errors":
            return f"Use {named} standard errors"
    return "As first fitted"


def _steps(result: Result, steps: "Sequence[RepairStep]") -> Table:
    is_linear = result.family.is_linear
    rows, before = [], None
    for step in steps:
        measures = step.median_error if is_linear else step.deviance, step.rmse
        cells = [_action(step)]
        for at, measure in enumerate(measures):
            cells += [number(measure), "" if before is None else change_in(before[at], measure)]
        rows.append(cells)
        before = measures
    predicted = "predicted mean" if result.family.quantile is None else "predictions"
    note = f"Errors are those of the {predicted} on the response's original scale, in sample."
    if steps[-1].rmse > steps[0].rmse and is_linear:
        note += " RMSE rests on the largest responses, which the first fit favoured."
    misfit = "-2 log-likelihood" if result.family.has_moving_deviance else "Deviance"
    header = ["Step", "Median error" if is_linear else misfit, "Change", "RMSE", "Change"]
    return Table(header, rows, "ldrdr", notes=[note])


def _outcomes(record: "RepairRecord") -> Iterator[str]:
    if record.mended:
        yield f"Mended: {', '.join(record.mended)}"
    if record.allowed_for:
        yield f"Broken, but the standard errors allow for it: {', '.join(record.allowed_for)}"
    if record.slight:
        yield f"Not mended, as the evidence is slight (p over 0.01): {', '.join(record.slight)}"
    for assumption in record.unmended:
        yield f"Not mended: {assumption} ({_WHAT_REMAINS.get(assumption, 'see the checks')})"
        if assumption == "linearity":
            yield from not_added(record.obstacles)
    if record.wild_values:
        values = listing(f"{name} = {value:.7g} ({row})" for row, name, value in record.wild_values)
        yield f"Wild values: {values}. Correct or leave out any mistake, then repair again."
    elif _FOR_OTHER_MODELS & {*record.unmended} or "separation" in record.obstacles.values():
        yield "Repair keeps the kind of model. Check this fit to have other kinds tried."


def repair_parts(result: Result) -> list[Part]:
    """Each step with its gain, what is still wrong, and what the search does to p-values."""
    record = result.repair
    if record is None:
        return []
    if record.follows_search and not record.steps:
        outcomes = [*_outcomes(record)]
        note = Paragraph(f"Note: {_FOLLOWS_SEARCH}", "note")
        return [Heading("Repair"), Lines(outcomes), note] if outcomes else [note]
    if not record.steps:
        reason = "no change is clearly needed" if record.slight else "nothing needs mending"
        if record.unmended:
            reason = "no change that was tried helped"
        if record.wild_values:
            reason = "a wild value would steer any change"
        return [Heading("Repair"), Lines([f"Left as it was: {reason}", *_outcomes(record)])]
    parts: list[Part] = [
        Heading(f"Repair of {naming.shortened(record.formula)}"),
        _steps(result, record.steps),
    ]
    if outcomes := [*_outcomes(record)]:
        parts.append(Lines(outcomes))
    caveat = "This fit was chosen by a search on the same data. Its p-values ignore the search"
    if record.follows_search or any(step.kind in ("powers", "term") for step in record.steps):
        caveat += ", so they are too small, and its intervals too narrow"
    return [*parts, Paragraph(f"Note: {caveat}.", "note")]

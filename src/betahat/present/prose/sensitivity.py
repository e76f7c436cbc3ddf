"""How easily a coefficient could be overturned, in plain language."""

import math
from collections.abc import Iterator

from betahat.diagnostics.sensitivity.analysis import (
    MOST_NAMED,
    Analysis,
    analysis,
    columns_of,
    why_not,
)
from betahat.diagnostics.sensitivity.confounding import Control
from betahat.diagnostics.sensitivity.removal import Outcome
from betahat.errors import counted, listing
from betahat.inference.margins.settings import names_by_term
from betahat.inference.result import Result
from betahat.present.document.document import Document
from betahat.present.document.numbers import number, p_phrase, percent, plain, share
from betahat.present.document.parts import Heading, Paragraph, Part, Table

_MOST_CONTROLS = 5


def as_percent(value: float) -> str:
    """A share to three digits, which is never rounded to 100%."""
    if math.isnan(value):
        return ""
    return "<0.01%" if 0 < value < 1e-4 else f"{plain(100 * float(share(value, 3)), 13)}%"


def _is_significant(found: Analysis) -> bool:
    return found.p_value is not None and found.p_value < 1 - found.level


def _opening(found: Analysis) -> str:
    test = "it has no standard error"
    if found.p_value is not None:
        test = f"{p_phrase(found.p_value)}, with {found.errors} errors"
    text = f"The coefficient of {found.term} is {plain(found.estimate, 4)} ({test})."
    if not found.relatives:
        return text
    return f"{text} What follows is about it alone, and not {listing(found.relatives)}."


def _strength_needed(found: Analysis) -> str:
    values, term, response = found.confounding, found.term, found.response
    text = (
        f"To bring the estimate to zero, omitted variables would have to explain "
        f"{as_percent(values.robustness_value)} of the remaining variation in both {term} and "
        f"{response} (the robustness value), or more of one if less of the other."
    )
    if _is_significant(found) and not math.isnan(values.robustness_value_alpha):
        about = "" if found.errors == "classical" else "about "
        enough = f"{about}{as_percent(values.robustness_value_alpha)}"
        if not values.robustness_value_alpha:
            enough = "the loss of one degree of freedom"
        text += (
            f" To make it insignificant at the {percent(1 - found.level)} level, {enough} would do."
        )
    return (
        f"{text} Even if they explained all that remains of {response}, they would need "
        f"{as_percent(values.partial_r_squared)} of {term} to erase it (its partial R-squared)."
    )


def _against_controls(found: Analysis) -> str:
    controls = found.confounding.controls
    bounded = [each for each in controls if not math.isnan(each.adjusted_estimate)]
    sentences = []
    if bounded:
        worst = min(bounded, key=lambda each: each.adjusted_estimate * found.estimate)
        verdict = "which keeps its sign"
        if worst.adjusted_estimate * found.estimate <= 0:
            verdict = "which overturns it"
        sentences.append(
            f"An omitted variable as strong as {worst.name} could move the estimate to "
            f"{plain(worst.adjusted_estimate, 3)}, {verdict}."
        )
    if unbounded := [each.name for each in controls if each not in bounded]:
        sentences.append(
            f"There is no such bound for {listing(unbounded)}: a control that explains half or "
            f"more of {found.term} leaves too little for another as strong."
        )
    return " ".join([*sentences, "The data cannot show whether such a variable exists."])


def _control_row(control: Control) -> list[str]:
    adjusted = control.adjusted_estimate
    shares = map(as_percent, (control.with_term, control.with_response))
    return [control.name, *shares, "" if math.isnan(adjusted) else number(adjusted, 3)]


def _omitted_variables(found: Analysis) -> Iterator[Part]:
    controls = found.confounding.controls
    if not found.is_least_squares:
        yield Paragraph(
            "Robustness values rest on the algebra of ordinary least squares, so this fit has none."
        )
    elif math.isnan(found.confounding.robustness_value):
        yield Paragraph("An intercept, or any term of an exact fit, has no robustness value.")
    elif not controls:
        yield Paragraph(_strength_needed(found))
        yield Paragraph("The model has no other variable to compare that strength with.")
    else:
        yield Paragraph(_strength_needed(found))
        note = "Each share is of the variation that the other terms leave."
        if (more := len(controls) - _MOST_CONTROLS) > 0:
            note += f" The other {more:,} are in controls()."
        header = ["Control", f"Explains of {found.term}", f"Explains of {found.response}"]
        rows = [*map(_control_row, controls[:_MOST_CONTROLS])]
        yield Table([*header, "Estimate after one as strong"], rows, "lrrd", notes=[note])
        yield Paragraph(_against_controls(found))


def _some(found: Analysis, count: int) -> str:
    return f"{count:,} of the {counted(found.nobs, found.unit)} ({as_percent(count / found.nobs)})"


def _removal(found: Analysis, outcome: Outcome, consequence: str) -> str:
    index = outcome.removal.index
    names = [found.names[at] for at in dict.fromkeys(index[:MOST_NAMED].tolist())]
    which = f"They include {listing(names)}."
    if len(index) <= MOST_NAMED:
        verb = "It is" if outcome.removal.size == 1 else "They are"
        which = (
            f"{verb} {listing(names)}." if found.unit == "row" else f"{verb} in {listing(names)}."
        )
    test = "" if math.isnan(outcome.p_value) else f" ({p_phrase(outcome.p_value)})"
    return (
        f"Without {_some(found, outcome.removal.size)}, the estimate {consequence}: a refit gives "
        f"{plain(outcome.estimate, 3)}{test}. {which}"
    )


def _few_rows(found: Analysis, limit: int) -> Iterator[str]:
    at_level, failed = f"at the {percent(1 - found.level)} level", []
    if found.p_value is None:
        yield "Without a standard error, it has no significance to lose."
    elif not _is_significant(found):
        yield f"It is not significant {at_level} to begin with."
    elif found.loss is None:
        failed.append(f"makes it insignificant {at_level}")
    elif found.loss.estimate * found.estimate > 0 or found.flip is None:
        yield _removal(found, found.loss, f"is no longer significant {at_level}")
    if found.flip is None:
        failed.append("changes its sign")
    else:
        yield _removal(found, found.flip, "changes sign")
    if failed:
        goals = " or ".join(failed)
        yield f"No set was found, of up to {_some(found, limit)}, whose removal {goals}."
    if any(each and each.removal.size for each in (found.flip, found.loss)):
        yield (
            f"These {found.unit}s were picked to do the most harm, and a smaller set may exist. "
            "That is no reason to delete them: it shows how much the finding rests on them."
        )


def sensitivity_parts(found: Analysis, unsearched: str = "") -> list[Part]:
    """Both sections. `unsearched` says why no rows were removed, if the fit has them."""
    saved = "A saved model holds no rows to remove. Fit it again from the data."
    rows = [unsearched or saved] if found.limit is None else _few_rows(found, found.limit)
    return [
        Heading(f"Could an omitted variable explain {found.term}?"),
        *_omitted_variables(found),
        Heading(f"Could a few {found.unit}s overturn it?"),
        *map(Paragraph, rows),
    ]


def explained_sensitivity(result: Result, term: str, level: float) -> list[Part]:
    """What `explain` adds for a term. Where no one coefficient can be tested, it says so."""
    names = [name for name in columns_of(result, term) if name in result.equation.names]
    if (reason := why_not(result)) or not names:
        return [
            Paragraph(reason or f"{term} is aliased, so it has no estimate to overturn.", "note")
        ]
    if len(names) > 1:
        text = (
            f"To see how easily one of {listing(names)} could be overturned, give it as the term."
        )
        return [Paragraph(text, "note")]
    if sum(term in own for own in names_by_term(result.design).values()) > 1:
        text = (
            f"{term} acts through several terms, so no one coefficient is its effect. To see how "
            "easily one of them could be overturned, name it in sensitivity."
        )
        return [Paragraph(text, "note")]
    found = analysis(result, names[0], level)
    opening = [Paragraph(_opening(found))] if found.relatives else []
    return [*opening, *sensitivity_parts(found)]


def sensitivity_document(found: Analysis, unsearched: str = "") -> Document:
    """The estimate, and how hard it is to overturn."""
    title = Heading(f"Sensitivity of {found.term}", 1)
    return Document([title, Paragraph(_opening(found)), *sensitivity_parts(found, unsearched)])

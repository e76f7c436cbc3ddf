"""The report's section on sensitivity: one term in words, and the others' robustness values."""

import math

from betahat.diagnostics.sensitivity.analysis import DEFAULT_SHARE, analysis
from betahat.diagnostics.sensitivity.confounding import confounding
from betahat.inference.result import Result
from betahat.models.protocol import HasLikelihood, HasSumsOfSquares
from betahat.present.document.document import Document
from betahat.present.document.parts import Heading, Part, Table
from betahat.present.prose.sensitivity import as_percent, sensitivity_document

# The search refits dozens of times, so on larger designs it waits to be asked.
_MOST_SEARCHED_ENTRIES = 100_000
_MOST_TERMS, _LEVEL = 15, 0.95


def _robustness_values(result: Result, places: range) -> list[Part]:
    rows = []
    for place in places[:_MOST_TERMS]:
        own = confounding(result, place, _LEVEL, controls=False)
        if not math.isnan(own.robustness_value):
            shares = map(as_percent, (own.robustness_value, own.robustness_value_alpha))
            rows.append([result.equation.names[place], *shares])
    if len(rows) < 2:
        return []
    note = "The share that omitted variables must explain of both the term and the response."
    if len(places) > _MOST_TERMS:
        note += f" These are the first {_MOST_TERMS} terms."
    header = ["Term", "To reach zero", "To lose significance"]
    return [Heading("Robustness value of each term"), Table(header, rows, "lrr", notes=[note])]


def sensitivity_section(result: Result, term: str | None) -> Document | None:
    """For `term`. Unasked, it is for the first term, and only of models that refit quickly."""
    places, share = range(int(result.design.intercept), result.equation.rank), None
    entries = result.estimate.tally.used * result.equation.rank
    if term is not None or entries <= _MOST_SEARCHED_ENTRIES:
        share = DEFAULT_SHARE
    if term is None:
        is_quick = isinstance(result.estimate, HasSumsOfSquares) or (
            share is not None and isinstance(result.estimate, HasLikelihood)
        )
        if not (places and is_quick):
            return None
        term = result.equation.names[places[0]]
    unsearched = "On data this large the search takes a while. Give the report a term to run it."
    document = sensitivity_document(analysis(result, term, _LEVEL, share), unsearched)
    return Document([*document.parts, *_robustness_values(result, places)])

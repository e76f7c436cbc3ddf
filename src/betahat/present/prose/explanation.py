"""A fit in plain language: its findings first, then how well it fits and how far to trust it."""

from collections.abc import Iterator

from betahat.diagnostics.response_kind import could_change_family, response_kind
from betahat.errors import OptionError
from betahat.inference.distributions import require_level
from betahat.inference.event_study import is_event_study, periods_of
from betahat.inference.result import Result
from betahat.inference.summaries import glance
from betahat.models.protocol import HasScores
from betahat.present.document.document import Document
from betahat.present.document.parts import Heading, Paragraph, Part
from betahat.present.prose import naming
from betahat.present.prose.event_study import event_study_parts
from betahat.present.prose.measures import caution_sentences, fit_sentences
from betahat.present.prose.one_term import term_parts, variables_named
from betahat.present.prose.overview import overview_parts
from betahat.present.prose.readings import Reader
from betahat.present.prose.resistant import resistant_cautions

_LONGEST_FORMULA = 160
# A hint is not worth another pass over more rows than this.
_MOST_ROWS_FOR_HINT = 200_000


def _whole_fit(result: Result, level: float) -> Iterator[Part]:
    periods = periods_of(result, None) if is_event_study(result) else None
    if periods is not None and periods.leads.any() and isinstance(result.estimate, HasScores):
        yield from event_study_parts(result, periods, level)
    else:
        yield from overview_parts(result, level)
    if sentences := list(fit_sentences(result, glance(result))):
        yield Paragraph(" ".join(sentences))


def _one_term(result: Result, term: str, level: float) -> Iterator[Part]:
    if not (variables := variables_named(result, term)):
        raise OptionError(f"term={term!r} has no coefficient of its own. Name one of the terms.")
    for variable in variables:
        yield Heading(variable.name)
        yield from term_parts(result, variable, level)


def _looks_like_counts(result: Result) -> bool:
    if result.sample is None or result.estimate.tally.used > _MOST_ROWS_FOR_HINT:
        return False
    if not could_change_family(result):
        return False
    kind = response_kind(result)
    return kind.is_count and kind.least == 0


def _cautions(result: Result, level: float) -> Iterator[str]:
    if result.family.quantile is not None:
        yield from resistant_cautions(result)
    elif not (transformation := Reader(result).transformation).is_affine:
        kind = "the geometric mean" if transformation.is_log else "the mean, transformed back"
        yield f"'Typical' refers to {kind}, which differs from the ordinary mean."
    elif _looks_like_counts(result):
        yield (
            "The response holds whole numbers from 0. If they are counts, a Poisson or negative "
            "binomial fit gives ratios of rates, and never predicts below zero."
        )
    yield from caution_sentences(result, level)


def explanation(result: Result, level: float = 0.95, term: str | None = None) -> Document:
    """What the model predicts as each variable changes; or, in more depth, as one term does."""
    require_level(level)
    return Document(
        [
            Heading(f"What it means: {naming.shortened(result.formula, _LONGEST_FORMULA)}", 1),
            *(_whole_fit(result, level) if term is None else _one_term(result, term, level)),
            Paragraph(" ".join(_cautions(result, level))),
            *(Paragraph(f"Warning: {warning}", "warning") for warning in result.warnings),
        ]
    )

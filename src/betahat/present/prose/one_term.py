"""All that a fit says about one of its variables."""

import math
from collections.abc import Iterator

from betahat.formula.terms import term_label
from betahat.inference.margins.associations import Association, associations, with_means
from betahat.inference.margins.averages import averages
from betahat.inference.margins.comparisons import Plan, Planner
from betahat.inference.margins.effects import effects
from betahat.inference.margins.settings import (
    Variable,
    absorbed_names,
    find_variable,
    names_by_term,
    variables_of,
)
from betahat.inference.result import Result
from betahat.models.protocol import HasPosterior
from betahat.present.document.numbers import p_phrase, plain
from betahat.present.document.parts import Lines, Paragraph, Part
from betahat.present.prose.instruments import is_weak
from betahat.present.prose.levels import mean_parts, pair_parts
from betahat.present.prose.overview import (
    NEEDS_ROWS,
    belies_intervals,
    interaction_sentences,
    is_clear,
    turning_sentences,
)
from betahat.present.prose.readings import Reader

_MOST_PARTNERS = 4


def variables_named(result: Result, term: str) -> list[Variable]:
    """The variables in a term or coefficient; or the one variable of that name."""
    design = result.design
    variables = variables_of(design)
    for own, columns in design.layout.term_columns.items():
        spellings = [term_label(own), *(design.names[at] for at in columns)]
        if own and term in spellings and term not in variables:
            return [variables[name] for name in names_by_term(design)[own] if name in variables]
    variable = find_variable(design, term, "term")
    return [variable] if variable.name in variables else []


def _evidence(result: Result, found: Association, level: float) -> Iterator[str]:
    if math.isnan(found.p_value) or isinstance(result.estimate, HasPosterior):
        return
    variable, claim = found.plan.variable, "an association with"
    if Reader(result).is_instrumented(variable):
        if is_weak(result):
            yield "With instruments this weak, the usual test cannot be trusted."
            return
        claim = "an effect of"
    test = f"{claim} {variable.name} ({p_phrase(found.p_value)})"
    lead = "Tested together, its terms give" if belies_intervals(found, level) else "That is"
    if is_clear(found, level):
        yield f"{lead} good evidence of {test}."
    else:
        yield (
            f"{lead} too little evidence of {test}, which does not show there is no "
            "relationship: the intervals give the sizes that remain plausible."
        )


def _average_slope(result: Result, plan: Plan, level: float) -> Iterator[str]:
    """Only where it says more than the step does."""
    is_constant = plan.kind == "step" and plan.partner is None and result.family.is_linear
    if result.sample is None or plan.kind == "levels" or is_constant:
        return
    name = plan.variable.name
    for row in effects(result, level, only=name).drop_nulls("estimate").to_dicts():
        reader, response = Reader(result), result.design.response.label
        mean = "probability" if reader.is_chance else f"{reader.centre()} {response}"
        slope = plain(row["estimate"])
        if row["conf_low"] is not None:
            slope += f" ({plain(row['conf_low'])} to {plain(row['conf_high'])})"
        yield f"Averaged over the rows, the {mean} has a slope of {slope} for each unit of {name}."


def term_parts(result: Result, variable: Variable, level: float) -> Iterator[Part]:
    """Its association at each partner's values, the evidence, and its adjusted means."""
    reader, planner = Reader(result), Planner(result, [variable.name])
    partners = planner.partners(variable)[:_MOST_PARTNERS]
    plans = [planner.plan(variable, each) for each in partners] or [planner.plan(variable)]
    if len(plans[0].values) < 2:
        yield Paragraph(
            f"{variable.name} has one value in the data, so there is nothing to compare."
        )
        return
    if variable.name in absorbed_names(result.design):
        yield Paragraph(f"The effects of {variable.name} are absorbed, and so are not compared.")
        return
    if result.sample is None and plans[0].needs_rows:
        yield Paragraph(NEEDS_ROWS.format(variable.name))
        return
    found = associations(result, plans, level)
    if not (found := [each for each in found if each.is_determined]):
        yield Paragraph(f"The data do not determine what goes with {variable.name}.")
        return
    if result.sample is not None and not result.family.is_linear:
        found = with_means(result, found, level)
    yield Lines([reader.sentences(each, with_means=False) for each in found])
    sentences = [
        *_evidence(result, found[0], level),
        *interaction_sentences(found, level),
        *turning_sentences(reader, found[:1], level).values(),
        *_average_slope(result, plans[0], level),
    ]
    if sentences:
        yield Paragraph(" ".join(sentences))
    if result.sample is not None:
        values = planner.values(variable, 4)
        (means,) = averages(result, [Plan(variable, "values", values).measure(result.family.link)])
        yield from mean_parts(reader, variable, values, means, level)
        if variable.factor is not None:
            yield from pair_parts(reader, variable, values, means, level)

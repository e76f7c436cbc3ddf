"""The main findings of a fit, as many as fit on a screen."""

import math
from collections.abc import Iterator, Sequence

from betahat.errors import listing
from betahat.inference.margins.associations import (
    Association,
    associations,
    leading_variables,
    with_means,
)
from betahat.inference.margins.averages import Predictions, averages
from betahat.inference.margins.comparisons import Plan, Planner
from betahat.inference.margins.grid import at_any_row
from betahat.inference.margins.settings import variables_of
from betahat.inference.margins.shapes import has_jump
from betahat.inference.margins.turning_points import turning_points
from betahat.inference.result import Result
from betahat.models.protocol import HasPath
from betahat.present.document.numbers import p_phrase, plain
from betahat.present.document.parts import Lines, Paragraph, Part
from betahat.present.prose.levels import mean_parts, pair_parts
from betahat.present.prose.readings import Reader

NEEDS_ROWS = "What goes with {} depends on the rows, which a saved model does not hold."
_MOST_VARIABLES, _MOST_TOLD, _MOST_WORDS = 30, 10, 200
# A factor with more levels is usually there as a control.
_MANY_LEVELS = 20


def is_clear(found: Association, level: float) -> bool:
    """Whether the test rejects, or there is none."""
    return math.isnan(found.p_value) or found.p_value < 1 - level


def turning_sentences(reader: Reader, found: Sequence[Association], level: float) -> dict[str, str]:
    """For each curve that is the same in every row, and turns within the data: where."""
    curves = {
        plan.variable.name: plan.variable
        for plan in (each.plan for each in found if is_clear(each, level))
        if plan.kind == "values" and plan.partner is None and not plan.needs_rows
        if not has_jump(reader.result.design, plan.variable.name)
    }
    result, sentences = reader.result, {}
    table = turning_points(result, level, curves, at_any_row)
    for row in table.filter("within_range").to_dicts():
        variable, ends = curves[row["term"]], [row["conf_low"], row["conf_high"]]
        place = reader.place(variable, row["estimate"])
        if None not in ends:
            place += f" ({' to '.join(reader.place(variable, each) for each in ends)})"
        end = "highest" if (row["kind"] == "maximum") == reader.rises_with_link else "lowest"
        sentences[row["term"]] = (
            f"The {reader.mean_noun} is {end} at {reader.name(variable)} = {place}."
        )
    return sentences


def interaction_sentences(found: Sequence[Association], level: float) -> Iterator[str]:
    """Which interactions the data show, each named once."""
    tests: dict[frozenset[str], tuple[str, bool]] = {}
    untested = set[frozenset[str]]()
    for each in found:
        if each.plan.partner is not None:
            names = each.plan.variable.name, each.plan.partner.name
            verdict = " with ".join(names), each.interaction_p_value < 1 - level
            tests.setdefault(frozenset(names), verdict)
            if math.isnan(each.interaction_p_value):
                untested.add(frozenset(names))
    tests = {pair: verdict for pair, verdict in tests.items() if pair not in untested}
    for is_shown, words in ((True, "is clear"), (False, "could be chance")):
        if pairs := [pair for pair, own in tests.values() if own == is_shown]:
            yield f"The interaction of {', and of '.join(pairs)} {words}."


def belies_intervals(found: Association, level: float) -> bool:
    """Whether the intervals that are shown would suggest the opposite of the joint test."""
    lows, highs = found.changes["conf_low"], found.changes["conf_high"]
    excludes_zero = bool(((lows > 0) | (highs < 0)).any())
    return not math.isnan(found.p_value) and excludes_zero != is_clear(found, level)


def _joint_remark(found: Association, level: float) -> str:
    if not belies_intervals(found, level):
        return ""
    verdict = "are clear" if is_clear(found, level) else "could be chance"
    name = found.plan.variable.name
    return f"Tested together, the comparisons of {name} {verdict} ({p_phrase(found.p_value)})."


def _told(result: Result, ranked: Sequence[Association], level: float) -> list[str]:
    """The sentences for as many of the first associations as there is room for."""
    reader, first = Reader(result), list(ranked[:_MOST_TOLD])
    if result.sample is not None:
        is_curved = not result.family.is_linear
        wanting = [e for e in first if reader.wants_means or (is_curved and e.plan.needs_rows)]
        completed = dict(zip(wanting, with_means(result, wanting, level), strict=True))
        first = [completed.get(each, each) for each in first]
        # Where aliasing leaves the means open, the change in the predictor still stands.
        first = [e if e.is_determined else before for e, before in zip(first, ranked, strict=False)]
    turns, texts, words = turning_sentences(reader, first, level), list[str](), 0
    for each in first:
        remarks = turns.get(each.plan.variable.name, ""), _joint_remark(each, level)
        text = " ".join(filter(None, [reader.sentences(each), *remarks]))
        if (words := words + len(text.split())) > _MOST_WORDS and texts:
            break
        texts.append(text)
    return texts


def _names(found: Sequence[Association]) -> str:
    return listing(each.plan.variable.name for each in found)


def _one_way(result: Result, plan: Plan, level: float) -> Iterator[Part]:
    reader = Reader(result)
    average = at_any_row if result.sample is None else averages
    (means,) = average(result, [plan.measure(result.family.link)])
    yield from mean_parts(reader, plan.variable, plan.values, means, level)
    yield from pair_parts(reader, plan.variable, plan.values, means, level)


def _intercept(result: Result, plans: Sequence[Plan]) -> Iterator[Part]:
    """The prediction of a model with no variable, or at zero of its one straight line."""
    reader, link = Reader(result), result.family.link
    setting = {plan.variable: 0.0 for plan in plans}
    (mean,) = at_any_row(result, [Predictions({}, link, setting)])[0].estimates
    if not math.isfinite(mean):
        return
    text = f"The {reader.mean_noun} is {reader.mean(mean)}"
    for variable in setting:
        low, high = result.estimate.tally.ranges[variable.name]
        text += f" at {reader.setting(variable, 0.0)}"
        if not low <= 0 <= high:
            text += (
                f", but that is an extrapolation: the data run from {plain(low)} to {plain(high)}"
            )
    yield Paragraph(text + ".")


def _compared(result: Result) -> str:
    """Which rows the slopes compare. With two absorbed factors, few rows share both."""
    first, *others = [*map(":".join, result.design.specification.terms.absorbed)] or [""]
    clauses = [f"of the same {first}"] if first else []
    if len(variables_of(result.design)) > 1:
        clauses.append("that are alike in the other variables")
    shared = f", net of what all rows of each {' and each '.join(others)} share" if others else ""
    return " ".join(clauses) + shared


def _findings(result: Result, found: Sequence[Association], level: float) -> Iterator[Part]:
    """The clear associations, largest first, and then the others."""
    ranked = sorted(
        found, key=lambda e: (not is_clear(e, level), len(e.plan.values) > _MANY_LEVELS, -e.size)
    )
    texts, clear = _told(result, ranked, level), sum(is_clear(each, level) for each in ranked)
    names = [each.plan.variable.name for each in ranked[: len(texts)]]
    if clear:
        if compared := _compared(result):
            yield Paragraph(f"Comparing rows {compared}:")
        yield Lines(texts[:clear], names[:clear])
    if sentences := list(interaction_sentences(ranked[: min(clear, len(texts))], level)):
        yield Paragraph(" ".join(sentences))
    if len(texts) < clear:
        yield Paragraph(f"There are also associations with {_names(ranked[len(texts) : clear])}.")
    if clear == len(ranked):
        return
    caveat = "which does not show there is no relationship"
    if len(texts) == len(ranked) or not clear:
        yield Paragraph(f"There is too little evidence for the following, {caveat}:")
        yield Lines(texts[clear:], names[clear:])
        if len(texts) < len(ranked):
            yield Paragraph(f"The same holds for {_names(ranked[len(texts) :])}.")
    else:
        yield Paragraph(f"There is too little evidence for {_names(ranked[clear:])}, {caveat}.")


def overview_parts(result: Result, level: float) -> Iterator[Part]:
    """What goes with each variable, and what cannot be said."""
    variables = leading_variables(result, _MOST_VARIABLES)
    planner = Planner(result, [each.name for each in variables])
    plans = [planner.plan(each) for each in variables]
    columns = result.design.specification.predictors.names
    is_alone = [each.name for each in variables] == columns and len(columns) <= 1
    has_groups = any(each.kind == "levels" and len(each.values) > 2 for each in plans)
    can_average = is_alone or result.sample is not None
    if len(plans) == 1 and has_groups and can_average and result.covariance is not None:
        yield from _one_way(result, plans[0], level)
        return
    unknown = [each for each in plans if each.needs_rows and result.sample is None]
    found = associations(result, [each for each in plans if each not in unknown], level)
    left_out = [
        e for e in found if e.is_determined and not e.size and isinstance(result.estimate, HasPath)
    ]
    if told := [each for each in found if each.is_determined and each not in left_out]:
        yield from _findings(result, told, level)
    kinds = result.design.specification.kinds
    if is_alone and all(e.kind == "step" and kinds[e.variable.name] == "number" for e in plans):
        yield from _intercept(result, plans)
    notes = []
    if left_out:
        notes.append(f"The penalty leaves out {_names(left_out)}, which may still be related.")
    if undetermined := [each for each in found if not each.is_determined]:
        notes.append(f"The data do not determine what goes with {_names(undetermined)}.")
    if unknown:
        notes.append(NEEDS_ROWS.format(listing(each.variable.name for each in unknown)))
    if len(variables) == _MOST_VARIABLES < (count := len(variables_of(result.design))):
        notes.append(f"The other {count - len(variables):,} variables stand out less.")
    if notes:
        yield Paragraph(" ".join(notes))

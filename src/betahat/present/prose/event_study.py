"""An event study as a table, with what its leads say."""

import math

from betahat.errors import counted, listing
from betahat.formula.terms import term_label
from betahat.inference.covariance.matrix import JointTest
from betahat.inference.event_study import Periods, period_table
from betahat.inference.leads import LeadTest, lead_test
from betahat.inference.result import Result
from betahat.present.document.document import Document
from betahat.present.document.numbers import number, p_phrase, p_value, percent, plain
from betahat.present.document.parts import Heading, Paragraph, Part, Table


def lead_sentence(test: JointTest | None) -> str:
    """Whether the groups were already moving apart."""
    if test is None:
        return "No period but the reference precedes treatment, so prior trends cannot be tested."
    leads = counted(test.df, "lead")
    if math.isnan(test.p_value):
        return (
            f"The {leads} cannot be tested together: they rest on too few clusters. If only the "
            "earliest do, pool them, as in factor(pmax(rel, -4), ref=-1)."
        )
    statistic = f"F({test.df}, {plain(test.df_residual)}) = {plain(test.statistic)}"
    if math.isinf(test.df_residual):
        statistic = f"chi-squared({test.df}) = {plain(test.statistic * test.df)}"
    evidence = f"joint test of {leads}: {statistic}, {p_phrase(test.p_value)}"
    if test.p_value < 0.05:
        return (
            f"The groups were already moving apart before treatment ({evidence}), so later "
            "differences may not be its effect."
        )
    return (
        f"There is no clear difference in trends before treatment ({evidence}). That does not show "
        "that they were parallel: see how large a drift the intervals allow."
    )


def _lead_paragraph(result: Result, test: LeadTest | None) -> Paragraph:
    if test is None:
        return Paragraph(lead_sentence(None))
    sentences = [lead_sentence(test.joint)]
    if test.kind != result.test_covariance.kind:
        sentences.append(f"The test uses {test.kind}, which allows for few treated clusters.")
    if test.left_out:
        times = listing(f"{time:g}" for time in test.left_out)
        sentences.append(f"A lead that rests on one cluster cannot be tested, as at {times}.")
    return Paragraph(" ".join(sentences))


def event_study_parts(result: Result, periods: Periods, level: float) -> list[Part]:
    """Each period's estimate, the test of the leads, and what the estimates assume."""
    rows = [
        [f"{time:g}", "0", "(reference)", "", "", ""]
        if time == periods.reference
        else [f"{time:g}", number(value), number(error), p_value(p), number(low), number(high)]
        for time, value, error, _, p, low, high in period_table(result, periods, level).iter_rows()
    ]
    limits = [f"{percent(level)} {end}" for end in ("low", "high")]
    header = [periods.variable, "Estimate", "Std. error", "p-value", *limits]
    notes = [f"Standard errors: {result.test_covariance.description}."]
    if not result.family.is_linear:
        notes.append(f"Estimates are differences in {result.family.wording.predictor}.")
    if periods.undetermined:
        times = listing(f"{time:g}" for time in periods.undetermined)
        notes.append(f"The other terms and effects leave no estimate for {times}.")
    assumes = "Later estimates are effects if, untreated, the groups would have moved in parallel."
    if len(periods.term) == 1:
        assumes += (
            " If units start at different times, the effects must also follow one path for all; "
            "otherwise each estimate, leads included, mixes in those of other periods."
        )
    return [
        Table(header, rows, "rddddd", notes=notes),
        _lead_paragraph(result, lead_test(result, periods)),
        Paragraph(assumes, "note"),
    ]


def event_study_document(result: Result, periods: Periods, level: float) -> Document:
    """With its heading, and the fit's warnings."""
    return Document(
        [
            Heading(f"Event study: {term_label(periods.term)}", 1),
            *event_study_parts(result, periods, level),
            *(Paragraph(f"Warning: {warning}", "warning") for warning in result.warnings),
        ]
    )

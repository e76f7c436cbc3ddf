"""The checks of a fit, as a document and as a table."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl

from betahat.diagnostics.findings import Finding
from betahat.inference.tables import frame_of
from betahat.present.document.document import Document
from betahat.present.document.numbers import number, p_value
from betahat.present.document.parts import Code, Heading, Paragraph, Part, Table
from betahat.present.prose import naming
from betahat.present.prose.advice import ADVISERS, Advice
from betahat.present.prose.calls import Calls

_TEST_NAMES = {
    "reset": "RESET",
    "link_test": "Link test",
    "breusch_pagan": "Breusch-Pagan",
    "white": "White",
    "overdispersion": "Cameron-Trivedi",
    "durbin_watson": "Durbin-Watson",
    "breusch_godfrey": "Breusch-Godfrey",
    "shapiro_wilk": "Shapiro-Wilk",
    "jarque_bera": "Jarque-Bera",
    "vif": "Largest VIF",
    "outliers": "Largest |t| (Bonferroni)",
    "cooks_distance": "Largest Cook's D",
    "hosmer_lemeshow": "Hosmer-Lemeshow",
    "events_per_coefficient": "Events per coefficient",
    "prior_conflict": "Largest |z| from the prior",
    "search_range": "Best value tried",
}
_WORST_FIRST = ("fail", "warning", "pass", "untestable", "skipped")


def _advised(findings: Sequence[Finding], calls: Calls) -> Iterator[tuple[list[Finding], Advice]]:
    for assumption, group in groupby(findings, lambda finding: finding.assumption):
        own = list(group)
        yield own, ADVISERS[assumption](calls.result, own, calls)


def _notes(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings:
        if count := finding.details.get("sampled"):
            yield f"Shapiro-Wilk used a seeded sample of {count:,} observations."
        if finding.details.get("on_fitted"):
            yield "White's test used the fitted values and their squares, as there are many terms."


def _blank_if_nan(value: float, text: str) -> str:
    return "" if math.isnan(value) else text


def check_document(findings: Sequence[Finding], calls: Calls) -> Document:
    """The verdicts at a glance, then each assumption with its consequence and remedies."""
    rows = [
        [
            finding.assumption.capitalize(),
            _TEST_NAMES.get(finding.test or "", ""),
            _blank_if_nan(finding.statistic, number(finding.statistic)),
            _blank_if_nan(finding.p_value, p_value(finding.p_value)),
            finding.verdict.upper() if finding.verdict == "fail" else finding.verdict,
        ]
        for finding in findings
    ]
    header = ["Assumption", "Test", "Statistic", "p", "Verdict"]
    parts: list[Part] = [
        Heading(f"Checks: {naming.shortened(calls.result.formula)}", 1),
        Table(header, rows, "llddl", notes=[*_notes(findings)]),
    ]
    for own, advice in _advised(findings, calls):
        verdict = min((finding.verdict for finding in own), key=_WORST_FIRST.index)
        parts.append(
            Paragraph(f"{own[0].assumption.capitalize()}: {verdict}. {advice.text}", verdict)
        )
        if advice.remedies:
            parts.append(Code("\n".join(f"# {lead}:\n{call}" for lead, call in advice.remedies)))
    return Document(parts)


def check_frame(findings: Sequence[Finding], calls: Calls) -> pl.DataFrame:
    """One row a test. `remedy` is the first suggested call, where one is needed."""
    remedies = [
        advice.remedies[0][1] if advice.remedies and finding.is_concern else None
        for own, advice in _advised(findings, calls)
        for finding in own
    ]
    return frame_of(
        {
            "assumption": [finding.assumption for finding in findings],
            "test": pl.Series([finding.test for finding in findings], dtype=pl.String),
            "statistic": [float(finding.statistic) for finding in findings],
            "p_value": [float(finding.p_value) for finding in findings],
            "verdict": [finding.verdict for finding in findings],
            "df": pl.Series([finding.df for finding in findings], dtype=pl.Int64),
            "effect_size": [float(finding.size) for finding in findings],
            "remedy": pl.Series(remedies, dtype=pl.String),
        }
    )

"""The checks of a fit, as a document and as a table."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl

from betahat.diagnostics.findings import Finding
from betahat.diagnostics.wild_rows import wild_values_in
from betahat.errors import listing
from betahat.inference.tables import frame_of
from betahat.present.document.document import Document
from betahat.present.document.numbers import p_phrase, plain
from betahat.present.document.parts import Code, Heading, Paragraph, Part, Verdict
from betahat.present.prose import naming
from betahat.present.prose.findings import (
    EXOGENEITY,
    UNSETTLED,
    WHY_SKIPPED,
    causes_of,
    rows_of,
    some_rows,
    terms_of,
)
from betahat.present.prose.remedies import Advice

_TEST_NAMES = {
    "reset": "RESET",
    "link_test": "link test",
    "curvature": "curvature",
    "interaction": "interaction",
    "breusch_pagan": "Breusch-Pagan",
    "white": "White",
    "overdispersion": "Cameron-Trivedi",
    "variance_function": "spread of quantile residuals",
    "excess_zeros": "score test",
    "durbin_watson": "Durbin-Watson",
    "breusch_godfrey": "Breusch-Godfrey",
    "shapiro_wilk": "Shapiro-Wilk",
    "jarque_bera": "Jarque-Bera",
    "outliers": "Bonferroni",
    "masked_outliers": "as a group",
    "hosmer_lemeshow": "Hosmer-Lemeshow",
}


def _test_name(finding: Finding) -> str:
    return str(finding.details.get("method") or _TEST_NAMES.get(finding.test or "", finding.test))


def _by_assumption(findings: Sequence[Finding]) -> list[list[Finding]]:
    return [list(group) for _, group in groupby(findings, lambda finding: finding.assumption)]


def _concerns(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.is_concern]


def _urgency(concerns: Sequence[Finding]) -> int:
    """Failures, then warnings, then what the standard errors allow for."""
    if any(finding.verdict == "fail" for finding in concerns):
        return 0
    return 2 if concerns[0].allowed_for else 1


def _evidence(findings: Sequence[Finding]) -> str:
    tested = [each for each in findings if not math.isnan(each.p_value)]
    return ", ".join(f"{_test_name(each)} {p_phrase(each.p_value)}" for each in tested)


def _problem(concerns: Sequence[Finding], advice: Advice) -> Iterator[Part]:
    first, urgency = concerns[0], _urgency(concerns)
    # The wording of a test of instruments holds its own evidence.
    evidence = _evidence([each for each in concerns if "test" not in each.details])
    evidence = "" if wild_values_in(concerns) else evidence
    word, style = (("FAIL", "fail"), ("warning", "warning"), ("allowed for", "allowed"))[urgency]
    text = advice.problem(concerns)
    yield Verdict(first.assumption.capitalize(), word, style, evidence, text)
    if found := [*advice.remedies(concerns)] or advice.plots(concerns):
        yield Code("\n".join(f"# {lead}:\n{call}" for lead, call in found))


def _passed(findings: Sequence[Finding]) -> str:
    """The assumption, with the reason if a test of it was significant and yet it passes."""
    name = findings[0].assumption
    if name == "endogeneity":
        differs = "clearly differs" if findings[0].p_value < 0.05 else "does not clearly differ"
        return f"{name} (least squares {differs})"
    if "test" in findings[0].details:
        return name
    if any("errors" in finding.details.get("explained_by", ()) for finding in findings):
        return f"{name} (a hint of a departure, which robust errors do not bear out)"
    if causes := causes_of(findings):
        rows = f"; farthest out: {some_rows(rows_of(findings))}" if rows_of(findings) else ""
        return f"{name} (after allowing for {causes}{rows})"
    if any(finding.p_value < 0.01 / len(findings) for finding in findings):
        return f"{name} (a departure too slight to matter)"
    if findings[0].details.get("structural"):
        return f"{name} (VIF {plain(findings[0].statistic)} comes only from powers or interactions)"
    return name


def _untested(findings: Sequence[Finding], advice: Advice) -> str:
    reason, result = findings[0].details["reason"], advice.result
    if reason == "unordered" and "cluster" in result.options and result.covariance is not None:
        return "independence (the clustered errors allow for dependence within clusters)"
    return f"{findings[0].assumption} ({WHY_SKIPPED[reason]})"


def _notes(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in _concerns(findings):
        if count := finding.details.get("sampled"):
            yield f"Shapiro-Wilk used a seeded sample of {count:,} observations."
        if finding.details.get("on_fitted"):
            yield "White's test used the fitted values and their squares, as there are many terms."


def check_document(findings: Sequence[Finding], advice: Advice) -> Document:
    """Each problem with its consequence and remedies, the worst first; then the rest in brief."""
    groups = _by_assumption(findings)
    parts: list[Part] = [Heading(f"Checks: {naming.shortened(advice.result.formula)}", 1)]
    problems = filter(None, map(_concerns, groups))
    # No other remedy is of use before a wild value is seen to.
    for concerns in sorted(problems, key=lambda own: (not wild_values_in(own), _urgency(own))):
        parts += _problem(concerns, advice)
    quiet = [(own, {each.verdict for each in own}) for own in groups if not _concerns(own)]
    if any(own[0].assumption == "linearity" and "untestable" in each for own, each in quiet):
        parts.append(Paragraph(UNSETTLED, "warning"))
    settled = [(own, verdicts) for own, verdicts in quiet if "untestable" not in verdicts]
    if passed := [_passed(own) for own, verdicts in settled if "pass" in verdicts]:
        parts.append(Paragraph(f"Pass: {', '.join(passed)}.", "pass"))
    untested = [_untested(own, advice) for own, verdicts in quiet if verdicts == {"skipped"}]
    closing = [f"Not tested: {listing(untested)}."] if untested else []
    parts.append(Paragraph(" ".join([*closing, EXOGENEITY, *_notes(findings)]), "untestable"))
    return Document(parts)


def passes(findings: Sequence[Finding]) -> Iterator[Verdict]:
    """Each assumption that passes, with its tests, where there is room for more than a line."""
    for own in _by_assumption(findings):
        verdicts, name = {each.verdict for each in own}, own[0].assumption
        if "pass" in verdicts and verdicts <= {"pass", "skipped"}:
            reason, evidence = _passed(own).removeprefix(name)[2:-1], _evidence(own)
            if own[0].test == "vif" and not reason:
                evidence = f"largest VIF {plain(own[0].statistic)}"
            elif own[0].test == "weak_instruments":
                evidence = f"least first-stage F {plain(own[0].statistic)}"
            text = f"{reason[0].upper()}{reason[1:]}." if reason else ""
            yield Verdict(name.capitalize(), "pass", "pass", evidence, text)


def _text(values: Sequence[str | None]) -> pl.Series:
    return pl.Series([value or None for value in values], dtype=pl.String)


def check_frame(findings: Sequence[Finding], advice: Advice) -> pl.DataFrame:
    """One row a test. `remedy` is the first call that was seen to help, if any."""
    first_calls: list[str | None] = []
    for own in _by_assumption(findings):
        found = next(advice.remedies(_concerns(own)), None) if _concerns(own) else None
        first_calls += [found[1] if found and each.is_concern else None for each in own]
    return frame_of(
        {
            "assumption": [finding.assumption for finding in findings],
            "test": _text([finding.test for finding in findings]),
            "statistic": [float(finding.statistic) for finding in findings],
            "p_value": [float(finding.p_value) for finding in findings],
            "verdict": [finding.verdict for finding in findings],
            "df": pl.Series([finding.df for finding in findings], dtype=pl.Int64),
            "effect_size": [float(finding.size) for finding in findings],
            "remedy": _text(first_calls),
            "terms": _text([", ".join(terms_of([finding])) for finding in findings]),
            "rows": _text([", ".join(rows_of([finding])) for finding in findings]),
            "allowed_for": pl.Series([each.allowed_for for each in findings], dtype=pl.Boolean),
            "explained_by": _text(
                [", ".join(finding.details.get("explained_by", ())) for finding in findings]
            ),
        }
    )

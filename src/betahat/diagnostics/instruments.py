"""Whether instruments are strong, whether they agree, and whether they were needed."""

import math

from betahat.diagnostics.findings import Finding, Verdict, skipped
from betahat.inference.instruments import (
    STRONG_FROM,
    WEAK_BELOW,
    InstrumentTest,
    endogeneity,
    overidentification,
    strengths,
)
from betahat.inference.result import Result

ASSUMPTIONS = ("instrument strength", "instrument agreement", "endogeneity")


def _finding(assumption: str, name: str, test: InstrumentTest, verdict: Verdict) -> Finding:
    if math.isnan(test.statistic):
        return skipped(assumption, name)
    details = {"test": test}
    return Finding(
        assumption, name, verdict, test.statistic, test.df, test.p_value, details=details
    )


def instrument_checks(result: Result) -> list[Finding]:
    """The weakest first stage, and the two tests. Endogeneity is no fault in such a fit."""
    strength, agreement, need = ASSUMPTIONS
    weakest = min(strengths(result), key=lambda test: test.statistic)
    verdict: Verdict = "pass"
    if weakest.statistic < STRONG_FROM:
        verdict = "fail" if weakest.statistic < WEAK_BELOW else "warning"
    strong = _finding(strength, "weak_instruments", weakest, verdict)
    spare = overidentification(result)
    return [
        strong.with_details(terms=[weakest.name]) if strong.is_concern else strong,
        skipped(agreement, "overidentification", "just_identified")
        if spare is None
        else _finding(
            agreement, "overidentification", spare, "fail" if spare.p_value < 0.05 else "pass"
        ),
        _finding(need, "endogeneity", endogeneity(result), "pass"),
    ]

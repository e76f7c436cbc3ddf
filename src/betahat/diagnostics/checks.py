"""Every check that suits a fit."""

from collections.abc import Callable, Sequence

import numpy as np

from betahat.design.sample import Sample
from betahat.diagnostics.calibration import calibration
from betahat.diagnostics.collinearity import collinearity
from betahat.diagnostics.findings import Finding, Verdict
from betahat.diagnostics.independence import serial_tests
from betahat.diagnostics.influence import outliers_and_influence
from betahat.diagnostics.linearity import reset
from betahat.diagnostics.normality import normality_tests
from betahat.diagnostics.overdispersion import overdispersion
from betahat.diagnostics.sharing import Checking, together
from betahat.diagnostics.variance import breusch_pagan_and_white
from betahat.inference.result import Result
from betahat.models.protocol import (
    HasBread,
    HasLeverage,
    HasPosterior,
    HasSumsOfSquares,
)
from betahat.sources.threads import blas_for

_SURPRISING = 3.0
_ORDER = (
    "linearity",
    "calibration",
    "sample size",
    "constant variance",
    "dispersion",
    "independence",
    "normality",
    "collinearity",
    "outliers and influence",
)
_IN_ONE_PASS: Sequence[tuple[Callable[[Result, Sample], Checking], Callable[[Result], bool]]] = (
    (reset, lambda result: True),
    (breusch_pagan_and_white, lambda result: result.family.is_linear),
    (normality_tests, lambda result: result.family.is_linear),
    (overdispersion, lambda result: result.family.may_be_overdispersed),
    (outliers_and_influence, lambda result: isinstance(result.estimate, HasLeverage)),
)


def _prior_conflict(result: Result, estimate: HasPosterior) -> Finding:
    sizes = np.abs(estimate.prior_conflicts)
    terms = [result.design.names[at] for at in result.equation.kept[sizes > _SURPRISING]]
    verdict: Verdict = "warning" if terms else "pass"
    return Finding("prior", "prior_conflict", verdict, float(sizes.max()), details={"terms": terms})


def _tuning(result: Result) -> Finding:
    curve = result.validation
    assert curve is not None
    at_end = curve.best == len(curve.candidates) - 1
    # A curve that has gone flat at its end has nothing more to give.
    falling = curve.errors[-min(5, len(curve.errors))] - curve.errors[-1] > 0.01 * curve.errors[-1]
    verdict: Verdict = "warning" if at_end and falling else "pass"
    return Finding("tuning", "search_range", verdict, float(curve.candidates[curve.best]))


def run_checks(result: Result) -> list[Finding]:
    """The findings, in the order in which they matter."""
    sample, estimate = result.rows("Checking the assumptions"), result.estimate
    untestable = Finding("exogeneity", None, "untestable")
    explained = estimate.model_ss if isinstance(estimate, HasSumsOfSquares) else 0.0
    if estimate.deviance <= 1e-28 * explained:
        return [Finding("residuals", None, "skipped"), untestable]
    checks = [check for check, applies in _IN_ONE_PASS if applies(result)]
    with blas_for(result.equation.rank + 32, sample.source.threads):
        findings = together(sample, [check(result, sample) for check in checks])
        findings += serial_tests(result, sample)
        findings += calibration(result, sample) if result.has_event else []
        findings += [collinearity(result)] if isinstance(estimate, HasBread) else []
    findings.sort(key=lambda finding: _ORDER.index(finding.assumption))
    if isinstance(estimate, HasPosterior) and estimate.prior is not None:
        findings.append(_prior_conflict(result, estimate))
    if result.validation is not None:
        findings.append(_tuning(result))
    return [*findings, untestable]

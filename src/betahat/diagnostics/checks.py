"""Every check that suits a fit."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from betahat.design.sample import Sample
from betahat.diagnostics import instruments, treatment_weights
from betahat.diagnostics.calibration import calibration
from betahat.diagnostics.candidates import most_columns
from betahat.diagnostics.collinearity import collinearity
from betahat.diagnostics.crowding import crowding
from betahat.diagnostics.excess_zeros import excess_zeros
from betahat.diagnostics.findings import Finding, Verdict, skipped
from betahat.diagnostics.independence import serial_tests
from betahat.diagnostics.linearity import linearity
from betahat.diagnostics.masking import (
    SET_OFF,
    is_all_one_group,
    masked_outliers,
    may_mask,
    unmasked,
)
from betahat.diagnostics.normality import normality_tests
from betahat.diagnostics.outliers import outliers_and_influence
from betahat.diagnostics.overdispersion import overdispersion
from betahat.diagnostics.reference import reference_of
from betahat.diagnostics.remote_group import remote_group
from betahat.diagnostics.resistant import least_squares_twin, unassumed
from betahat.diagnostics.review import Review
from betahat.diagnostics.sharing import Checking, held, together
from betahat.diagnostics.trial_dispersion import trial_dispersion
from betahat.diagnostics.variance import breusch_pagan_and_white
from betahat.diagnostics.variance_function import variance_function
from betahat.diagnostics.wild_rows import beside_wild_values
from betahat.inference.result import Result
from betahat.models.protocol import (
    HasBread,
    HasInstruments,
    HasLikelihood,
    HasPosterior,
    HasRobustnessWeights,
    HasSumsOfSquares,
)
from betahat.sources.threads import blas_for

_SURPRISING = 3.0
ASSUMPTIONS = (
    *instruments.ASSUMPTIONS,
    treatment_weights.ASSUMPTION,
    "linearity",
    "calibration",
    "sample size",
    "constant variance",
    "dispersion",
    "zeros",
    "independence",
    "normality",
    "collinearity",
    "outliers and influence",
    "residuals",
    "prior",
    "tuning",
    "exogeneity",
)


def _has_poisson_variance(result: Result) -> bool:
    return result.family.may_be_overdispersed and not result.has_trials


def _has_likelihood_of_counts(result: Result) -> bool:
    """Weights would leave the chance of a zero undefined."""
    is_count = result.family.is_discrete and not (result.has_event or result.has_trials)
    is_weighted = result.weighted or result.sampling_column is not None
    return is_count and not is_weighted and isinstance(result.estimate, HasLikelihood)


_IN_ONE_PASS: Sequence[tuple[str, Callable[[Review], Checking], Callable[[Result], bool]]] = (
    ("linearity", linearity, lambda result: True),
    ("outliers and influence", outliers_and_influence, lambda result: True),
    ("constant variance", breusch_pagan_and_white, lambda result: result.family.is_linear),
    ("normality", normality_tests, lambda result: result.family.is_linear),
    ("dispersion", overdispersion, _has_poisson_variance),
    ("dispersion", trial_dispersion, lambda result: result.has_trials),
    ("dispersion", variance_function, lambda result: result.family.shape_parameters > 0),
    ("zeros", excess_zeros, _has_likelihood_of_counts),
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


def _in_one_pass(review: Review, wanted: Collection[str]) -> list[Checking]:
    result = review.result
    return [
        check(review) for name, check, applies in _IN_ONE_PASS if name in wanted and applies(result)
    ]


def _allowing_for_groups(
    review: Review, findings: list[Finding], set_off: Collection[str]
) -> list[Finding]:
    """`set_off` are the assumptions whose checks a group of outliers can set off."""
    if is_all_one_group(findings):
        return unmasked(findings)
    if (group := remote_group(review)) is None:
        return findings
    if not group.fits_better:
        return group.beside_curve(findings)
    of_rest = together(review.sample, _in_one_pass(group.rest, set_off), group.rest.sums)
    return group.in_place_of_curve(findings, of_rest)


def _residual_checks(review: Review, wanted: Collection[str]) -> list[Finding]:
    result, checks = review.result, _in_one_pass(review, wanted)
    set_off = {*wanted} & {*SET_OFF, "normality"}
    if may_mask(result) and (set_off or "outliers and influence" in wanted):
        checks.append(masked_outliers(review))
    findings = _allowing_for_groups(review, together(review.sample, checks, review.sums), set_off)
    if "independence" in wanted:
        findings += serial_tests(review)
    if result.has_event and ("calibration" in wanted or "sample size" in wanted):
        findings += calibration(review)
    return findings


def _resistant_checks(result: Result, sample: Sample, wanted: Collection[str]) -> list[Finding]:
    shared = [name for name in ("linearity", "independence") if name in wanted]
    if result.estimate.require(HasBread, "Checking").why_no_errors:
        return [*(skipped(name, None, "no_errors") for name in shared), *unassumed(result, sample)]
    return [*run_checks(least_squares_twin(result, sample), shared), *unassumed(result, sample)]


def run_checks(result: Result, assumptions: Collection[str] | None = None) -> list[Finding]:
    """The findings, in the order in which they matter: all, or those of some `assumptions`.

    A finding is the same whichever others are asked for.
    """
    sample, estimate = result.rows("Checking the assumptions"), result.estimate
    wanted = ASSUMPTIONS if assumptions is None else assumptions
    findings = [Finding("exogeneity", None, "untestable")]
    if treatment_weights.ASSUMPTION in wanted:
        findings[:0] = treatment_weights.negative_weights(result, sample)
    if "sample size" in wanted:
        findings[:0] = crowding(result)
    explained = estimate.model_ss if isinstance(estimate, HasSumsOfSquares) else 0.0
    if estimate.deviance <= 1e-28 * explained:
        return [skipped("residuals", None, "exact"), *findings]
    sample = held(sample, result.equation.rank + most_columns(sample))
    with blas_for(result.equation.rank + 32, sample.source.threads):
        reference = reference_of(result, sample)
        if result.family.quantile is not None:
            findings += _resistant_checks(result, sample, wanted)
        elif reference is None or reference.deviance <= 1e-14 * estimate.deviance:
            findings.append(skipped("residuals", None, "wide" if reference is None else "exact"))
        else:
            findings += _residual_checks(Review(result, sample, reference), wanted)
        if reference is not None and not isinstance(estimate, HasRobustnessWeights):
            findings = beside_wild_values(result, sample, reference, findings, wanted, run_checks)
        if isinstance(estimate, HasBread) and "collinearity" in wanted:
            findings.append(collinearity(result))
    if isinstance(estimate, HasInstruments) and not set(wanted).isdisjoint(instruments.ASSUMPTIONS):
        findings += instruments.instrument_checks(result)
    if isinstance(estimate, HasPosterior) and estimate.prior is not None:
        findings.append(_prior_conflict(result, estimate))
    if result.validation is not None:
        findings.append(_tuning(result))
    findings = [each for each in findings if each.assumption in (*wanted, "residuals")]
    return sorted(findings, key=lambda finding: ASSUMPTIONS.index(finding.assumption))

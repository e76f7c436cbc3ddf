"""The verdicts of a fit that has wild values: their own finding, and the other rows' alarms."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from betahat.design.frame import RequiredColumns
from betahat.design.sample import Sample
from betahat.diagnostics.extremes import INFLUENCE_LEVEL
from betahat.diagnostics.findings import Finding
from betahat.diagnostics.outliers import ASSUMPTION
from betahat.diagnostics.reference import Reference, with_dummies
from betahat.diagnostics.remote_group import with_alarms_of_rest
from betahat.diagnostics.row_labels import row_names
from betahat.diagnostics.wild_values import WildValue, rows_of, wild_values
from betahat.errors import BetahatError, counted
from betahat.inference.covariance.options import covariance_options
from betahat.inference.distributions import chi_squared_upper_tail
from betahat.inference.result import Result
from betahat.linalg.arrays import Indices

TEST = "wild_values"
_OF_RESIDUALS = (
    *("linearity", "calibration", "constant variance", "dispersion"),
    *("zeros", "independence", "normality"),
)
# Such rows say more than all others together about some combination of terms.
_DECISIVE_LEVERAGE = 0.5


def wild_values_in(findings: Sequence[Finding]) -> list[tuple[str, WildValue]]:
    """The values that some findings name, each with its row's name."""
    return [pair for each in findings if each.test == TEST for pair in each.details["values"]]


def without_rows(result: Result, rows: Indices) -> Result | None:
    """The same fit to the other rows, if there is one."""
    assert result.refit is not None
    # A dummy would not do: beside such a row's square, the others' are lost to rounding.
    others = RequiredColumns({}, keep=lambda frame: ~np.isin(frame.index, rows))
    try:
        return result.refit(others, covariance_options(result.options))
    except BetahatError:
        return None


def _move_fit(fit: Reference, sample: Sample, rows: Indices) -> bool:
    """Whether some rows decide a slope, or disagree with the fit to the others."""
    if fit.equation.family.quantile is not None:
        # A quantile has no such measures, and no defence against a far predictor.
        return True
    leverage = sample.reduce(lambda own: fit.hat(own)[np.isin(own.frame.index, rows)].sum())
    if leverage > _DECISIVE_LEVERAGE:
        return True
    rest = with_dummies(fit, sample, rows)
    dispersion = rest.scale**2
    if fit.equation.family.may_be_overdispersed:
        dispersion = max(rest.deviance / max(rest.df_residual, 1), 1.0)
    fall = max(fit.deviance - rest.deviance, 0.0) / dispersion
    return bool(chi_squared_upper_tail(fall, len(rows)) < INFLUENCE_LEVEL)


def _unexcused(finding: Finding, names: Collection[str]) -> Finding:
    """The alarm for any of these rows, if another problem had withdrawn it."""
    rows = [pair for pair in finding.details.get("rows", ()) if pair[0] in names]
    if finding.assumption != ASSUMPTION or finding.is_concern or not rows:
        return finding
    details = {key: each for key, each in finding.details.items() if key != "explained_by"}
    return replace(finding, verdict="warning", details=details | {"rows": rows})


def beside_wild_values(
    result: Result,
    sample: Sample,
    fit: Reference,
    findings: list[Finding],
    wanted: Collection[str],
    run_checks: Callable[[Result, Collection[str]], list[Finding]],
) -> list[Finding]:
    """The findings of all rows, corrected for any wild values."""
    shared = {*wanted} & {*_OF_RESIDUALS}
    if result.refit is None or not (shared or ASSUMPTION in wanted):
        return findings
    if not (values := wild_values(sample)):
        return findings
    rows, columns = rows_of(values), [each.column for each in values]
    rest = without_rows(result, rows)
    of_rest = [] if rest is None else run_checks(rest, {*shared, "linearity"})
    findings = with_alarms_of_rest(findings, of_rest)
    # A row that agrees with a line would still decide a curve that was added for the others.
    is_curved = any(each.is_concern and each.assumption == "linearity" for each in of_rest)
    is_code = any(len(each.rows) > 1 for each in values)
    if not (is_curved or is_code or _move_fit(fit, sample, rows)):
        return findings
    names = row_names(sample.source, rows_of(v for v in values if len(v.rows) == 1).tolist())
    places = [
        names[each.rows[0]] if len(each.rows) == 1 else counted(len(each.rows), "row")
        for each in values
    ]
    details = {
        "values": [*zip(places, values, strict=True)],
        "rows": [(place, each.value) for place, each in zip(places, values, strict=True)],
        "terms": [*dict.fromkeys(columns)],
    }
    own = Finding(ASSUMPTION, TEST, "warning", len(rows), details=details)
    return [own, *(_unexcused(each, names.values()) for each in findings)]

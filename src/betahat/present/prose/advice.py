"""What to do about each problem that the checks find."""

from collections.abc import Sequence

from betahat.diagnostics.findings import Finding
from betahat.present.prose.calls import Calls

Remedy = tuple[str, str]
"""A lead-in and a call."""

_PLOTS = {
    "linearity": "predictors",
    "constant variance": "residuals",
    "normality": "qq",
    "outliers and influence": "leverage",
    "calibration": "calibration",
    "tuning": "cv",
}


def _refits(findings: Sequence[Finding], calls: Calls) -> list[Remedy]:
    result = calls.result
    has_errors = result.covariance is not None and not findings[0].allowed_for
    match findings[0].assumption:
        case "linearity" if term := findings[0].details.get("term"):
            return [("Add it", calls.refit(formula=f"{result.formula} + {term}"))]
        case "constant variance" if has_errors:
            model = None if "vcov" in result.model.named_options else "ols"
            return [("Use robust standard errors", calls.refit(model, vcov="HC3"))]
        case "dispersion" if has_errors:
            return [("Use robust standard errors", calls.refit(vcov=None))]
        case "independence" if has_errors:
            return [("Use HAC standard errors", calls.refit(vcov="HAC", cluster=None))]
        case "sample size":
            return [("Reduce that bias", calls.refit(firth=True))]
        case "prior":
            return [("Compare with the default prior", calls.refit(prior=None))]
    return []


def remedies(findings: Sequence[Finding], calls: Calls) -> list[Remedy]:
    """For one assumption's findings of concern: a refit, or else a plot that shows the problem."""
    result, kind = calls.result, _PLOTS.get(findings[0].assumption)
    if kind == "predictors" and result.has_event:
        kind = "binned"
    if kind == "leverage" and result.covariance is None:
        kind = "residuals"
    look = [("See it", calls.use("plot", kind))] if kind and not findings[0].allowed_for else []
    return _refits(findings, calls) or look

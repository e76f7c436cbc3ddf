"""Too many predictors: with p coefficients and n rows, estimating them adds about p / (n - p) of
the errors' variance to the squared error of a prediction.
"""

from betahat.diagnostics.findings import Finding
from betahat.inference.result import Result

ASSUMPTION = "sample size"
# Fewer terms than this were chosen by hand, and a search has little to gain among them.
_MANY_TERMS = 8
_ENOUGH_ROWS = 10


def has_many_terms(result: Result) -> bool:
    """Whether the user offered many terms, which nothing has yet chosen among or shrunk."""
    is_plain = result.covariance is not None and result.selection is None
    return is_plain and len(result.design.specification.terms.terms) >= _MANY_TERMS


def crowding(result: Result) -> list[Finding]:
    """A warning if many terms share few rows. A binary fit counts its events instead."""
    if result.has_event or result.has_trials or not has_many_terms(result):
        return []
    each = result.estimate.tally.nobs / result.equation.rank
    if each >= _ENOUGH_ROWS:
        return []
    return [Finding(ASSUMPTION, "rows_per_coefficient", "warning", each)]

"""What to call a fit, its rows and its options."""

from betahat.design.frame import Tally
from betahat.errors import counted, listing
from betahat.inference.result import Result
from betahat.models.glm.logistic import LogitEstimate

_LONGEST_FORMULA = 300
_TITLES = {
    "ols": ("Ordinary least squares", "OLS"),
    "wls": ("Weighted least squares", "WLS"),
    "fwls": ("Feasible weighted least squares", "FWLS"),
    "polynomial": ("Polynomial regression", "Polynomial"),
    "logit": ("Logistic regression", "Logit"),
    "firth": ("Logistic regression with Firth's penalty", "Firth logit"),
    "ridge": ("Ridge regression", "Ridge"),
    "lasso": ("Lasso", "Lasso"),
    "elastic_net": ("Elastic net", "Elastic net"),
    "bayes": ("Bayesian linear regression", "Bayes"),
}


def estimator(result: Result, short: bool = False) -> str:
    """The name of the method."""
    model = "wls" if result.model == "ols" and result.weighted else result.model
    if isinstance(result.estimate, LogitEstimate):
        return _TITLES["firth" if result.estimate.firth else model][short]
    return _TITLES[model][short] + " (binomial)" * result.binary


def shortened(formula: str, most: int = _LONGEST_FORMULA) -> str:
    """A formula on one line."""
    text = " ".join(formula.split())
    return text if len(text) <= most else text[:most] + " ..."


def title(result: Result) -> str:
    """The method and the formula."""
    return f"{estimator(result)}: {shortened(result.formula)}"


def event(result: Result) -> str:
    """The outcome whose probability a binary model gives, as in 'low = 1'."""
    assert result.design.event is not None
    return f"{result.design.response.label} = {result.design.event.labels[1]}"


def rows_used(tally: Tally) -> str:
    """How many rows were used, and why the others were not."""
    text = counted(tally.nobs, "observation")
    if tally.nobs != tally.used:
        text += f" in {counted(tally.used, 'row')}"
    if dropped := tally.total - tally.used - tally.zero_weight:
        by_column = listing(f"{name}: {count:,}" for name, count in tally.missing.items())
        text += f"; {counted(dropped, 'row')} dropped for missing values ({by_column})"
    if tally.zero_weight:
        text += f"; {counted(tally.zero_weight, 'row')} dropped for zero weight"
    return text

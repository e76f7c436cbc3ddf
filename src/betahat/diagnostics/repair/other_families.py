"""The family that suits a count, or a skewed positive response, better than least squares does.

A count's probability and a density over its unit step are in the same units, so BIC can rank them.
"""

import math

from betahat.diagnostics.normality import MATTERS_FROM
from betahat.diagnostics.repair.trials import VARIANCE, Trial
from betahat.diagnostics.response_kind import could_change_family, response_kind
from betahat.inference.result import Result
from betahat.inference.updating import Update

# Whole numbers that stay above this are amounts, such as prices, as often as they are counts.
_SMALL_COUNT = 10
# The fall in BIC that is strong evidence; and the rise in RMSE that shows a log link to be wrong.
_CLEARLY_BETTER, _TOLERATED = 6.0, 1.1


def _is_skewed(start: Trial) -> bool:
    return any(each.details.get("skewness", 0) > MATTERS_FROM for each in start.findings)


def _is_worth_trying(start: Trial) -> bool:
    return (_is_skewed(start) or VARIANCE in start.problems) and could_change_family(start.result)


def _possible_families(result: Result) -> list[str]:
    kind = response_kind(result)
    if kind.is_count and kind.least < _SMALL_COUNT:
        return ["poisson", "negative_binomial"]
    if kind.least <= 0:
        return []
    return ["poisson", "gamma"] if kind.is_count else ["gamma"]


def _bic(trial: Trial | None) -> float:
    bic = math.nan if trial is None else trial.result.estimate.measures().get("bic", math.nan)
    return math.inf if bic is None or math.isnan(bic) else float(bic)


def better_family(start: Trial) -> tuple[Update, Trial] | None:
    """The family with the least BIC, if that is clearly less and its means are about as good."""
    if not _is_worth_trying(start):
        return None
    updates = [
        Update(None, "poisson") if name == "poisson" else Update(None, "glm", {"family": name})
        for name in _possible_families(start.result)
    ]
    best = min(updates, key=lambda update: _bic(start.after(update)), default=None)
    if best is None or (trial := start.after(best)) is None:
        return None
    is_better = _bic(trial) + _CLEARLY_BETTER < _bic(start) < math.inf
    if not is_better or trial.accuracy.rmse > _TOLERATED * start.accuracy.rmse:
        return None
    checked = trial.only("dispersion")
    if checked.problems and not _is_skewed(start):
        # The family then matches neither the spread of the errors nor their shape.
        return None
    if checked.suffers("dispersion"):
        best = best.then(Update(options={"vcov": "HC3"}))
    return None if (trial := start.after(best)) is None else (best, trial)

"""Fit and check the search's contenders, and choose the first that mends the formula."""

from collections.abc import Mapping
from dataclasses import dataclass

from betahat.diagnostics.repair.accuracy import Accuracy
from betahat.diagnostics.repair.forms import Form
from betahat.diagnostics.repair.search import Contender, contenders
from betahat.diagnostics.repair.subsample import MOST_ROWS
from betahat.diagnostics.repair.trials import NORMALITY, SHAPE, VARIANCE, Trial
from betahat.inference.updating import Update, written_out

# Shares of the residual variance. A term that removes the first is needed whatever the checks say,
# and so is a scale that removes the second, if it also helps one of them.
_LARGE, _VAST = 0.1, 0.3
# The evidence, beyond the search's charges, for such a change. Robust errors are noisy themselves.
_BEYOND_DOUBT, _BEYOND_DOUBT_IF_ROBUST = 5.0, 15.0
# How much larger an error on the original scale is still put down to a few rows.
_TOLERATED = 1.1
_MOST_TRIED, _MOST_TRIED_IF_LARGE = 5, 2


@dataclass(frozen=True)
class Reshaping:
    """A form, and the fit that it gives."""

    form: Form
    update: Update
    trial: Trial


def update_for(start: Trial, form: Form) -> Update:
    """The change that gives a fit this form."""
    return Update(form.formula(written_out(start.result)))


def _is_compelling(start: Trial, contender: Contender, share: float) -> bool:
    needed = _BEYOND_DOUBT_IF_ROBUST if start.allows_for(VARIANCE) else _BEYOND_DOUBT
    return contender.share >= share and contender.evidence >= needed


def _is_worth_fitting(start: Trial, contender: Contender) -> bool:
    """A fit whose checks pass, or whose errors allow for what fails, needs a strong reason."""
    if start.suffers(*SHAPE, VARIANCE, "dispersion", "independence"):
        return True
    if contender.form.response is None:
        return _is_compelling(start, contender, _LARGE)
    if start.allows_for(VARIANCE):
        return start.suffers(NORMALITY) and _is_compelling(start, contender, _VAST)
    return start.suffers(NORMALITY, "outliers and influence")


def _predicts_as_well(old: Accuracy, new: Accuracy) -> bool:
    return new.rmse <= _TOLERATED * old.rmse or new.mae <= _TOLERATED * old.mae


def _is_better(start: Trial, trial: Trial, contender: Contender) -> bool:
    rescales = contender.form.response is not None
    if rescales and not _predicts_as_well(start.accuracy, trial.accuracy):
        return False
    if start.suffers(*SHAPE):
        return any(trial.helps(start, each) for each in SHAPE) or _is_compelling(
            start, contender, _LARGE
        )
    if not rescales:
        mends = any(trial.mends(start, each) for each in (VARIANCE, "dispersion", "independence"))
        return _is_compelling(start, contender, _LARGE) or (mends and not trial.suffers(*SHAPE))
    # The mean passed, so another scale must not buy an even spread with a worse mean.
    if trial.suffers(*SHAPE) and trial.accuracy.rmse > start.accuracy.rmse:
        return False
    if start.allows_for(VARIANCE):
        return not trial.problems.keys() & {*SHAPE, VARIANCE, NORMALITY}
    if _is_compelling(start, contender, _VAST):
        return any(trial.helps(start, each) for each in start.problems)
    if VARIANCE in trial.problems:
        return trial.helps(start, VARIANCE) and trial.helps(start, NORMALITY)
    return trial.mends(start, VARIANCE) or trial.helps(start, NORMALITY)


def reshaping(start: Trial) -> Reshaping | None:
    """The first contender whose mean passes its checks, or else the best that helps."""
    result = start.result
    if any(finding.assumption == "residuals" for finding in start.findings):
        return None
    # A prior is stated for the terms and units that the user wrote.
    if isinstance(result.options.get("prior"), Mapping):
        return None
    in_doubt = start.suffers(*SHAPE, VARIANCE, NORMALITY, "outliers and influence")
    found = [each for each in contenders(result, in_doubt) if _is_worth_fitting(start, each)]
    if result.estimate.tally.used > MOST_ROWS:
        # With this many rows the prices are sure, so the one fallback keeps the response's scale.
        plain = [each for each in found[1:] if each.form.response is None]
        found = [*found[:1], *plain][:_MOST_TRIED_IF_LARGE]
    helpful: list[tuple[float, Reshaping]] = []
    for contender in found[:_MOST_TRIED]:
        if helpful and contender.share < helpful[0][0] - _LARGE:
            continue
        update = update_for(start, contender.form)
        trial = start.after(update)
        if trial is not None and _is_better(start, trial, contender):
            chosen = Reshaping(contender.form, update, trial)
            if not trial.suffers(*SHAPE):
                return chosen
            helpful.append((contender.share, chosen))
    return max(helpful, key=lambda pair: pair[0])[1] if helpful else None

"""Fit and check the search's contenders, and choose the first that mends the formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from betahat.diagnostics.extremes import influential_from
from betahat.diagnostics.masking import is_all_one_group
from betahat.diagnostics.outliers import ASSUMPTION as OUTLIERS
from betahat.diagnostics.repair.forms import Form
from betahat.diagnostics.repair.search import Contender, contenders
from betahat.diagnostics.repair.subsample import MOST_ROWS
from betahat.diagnostics.repair.trials import NORMALITY, SHAPE, VARIANCE, Trial
from betahat.diagnostics.wild_rows import without_rows
from betahat.diagnostics.wild_values import rows_of
from betahat.inference.updating import Update, written_out
from betahat.sources.threads import serial_blas

# Falls in misfit for each observation. A term that gives the first is needed whatever the checks
# say, and so is a scale that gives the second. Robust errors already allow for the unequal spread
# that can give that much, so with them it takes the third.
_LARGE, _VAST, _OVERWHELMING = 0.1, 0.3, 2.0
# The evidence, beyond the search's charges, for such a change. Robust errors are noisy themselves.
_BEYOND_DOUBT, _BEYOND_DOUBT_IF_ROBUST = 5.0, 15.0
# Ratios of errors on the original scale: clearly better; worse than chance explains in large data;
# and worse than a few rows explain in small data.
_BETTER, _SURELY_WORSE, _TOLERATED = 0.975, 1.005, 1.1
_ABOUT_ERRORS = (VARIANCE, "dispersion", "independence")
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


def _is_large(start: Trial) -> bool:
    return start.result.estimate.tally.used > MOST_ROWS


def _is_worth_fitting(start: Trial, contender: Contender) -> bool:
    """A fit whose checks pass, or whose errors allow for what fails, needs a strong reason."""
    if start.suffers(*SHAPE, *_ABOUT_ERRORS) or _is_compelling(start, contender, _LARGE):
        return True
    may_rescale = contender.form.response is not None and not start.allows_for(VARIANCE)
    return may_rescale and start.suffers(NORMALITY) and contender.evidence >= _BEYOND_DOUBT


def _is_better_scale(start: Trial, trial: Trial, contender: Contender) -> bool:
    """For a mean that passed its checks: a new scale must not buy an even spread at its cost."""
    ratio = trial.accuracy.rmse / start.accuracy.rmse
    if ratio <= _BETTER and _is_compelling(start, contender, _LARGE):
        return True
    if _is_large(start) and ratio > _SURELY_WORSE:
        return False
    if start.allows_for(VARIANCE):
        needed = _VAST if start.suffers(NORMALITY) else _OVERWHELMING
        return _is_compelling(start, contender, needed) and _is_clean(trial)
    if trial.suffers(*SHAPE) and ratio > _BETTER:
        return False
    if _is_compelling(start, contender, _VAST):
        return _is_clean(trial) or any(trial.helps(start, each) for each in start.problems)
    if VARIANCE in trial.problems:
        return trial.helps(start, VARIANCE) and trial.helps(start, NORMALITY)
    return trial.mends(start, VARIANCE) or trial.helps(start, NORMALITY)


def _is_clean(trial: Trial) -> bool:
    return trial.problems.keys().isdisjoint((*SHAPE, VARIANCE, NORMALITY))


def _is_better(start: Trial, trial: Trial, contender: Contender) -> bool:
    is_compelling = _is_compelling(start, contender, _LARGE)
    if contender.form.response is not None:
        old, new = start.accuracy, trial.accuracy
        if new.rmse > _TOLERATED * old.rmse:
            # A few large responses can excuse that, if the new mean is right. But for a response
            # of both signs it shows that the scale magnifies the noise near zero.
            is_signed = contender.form.response.text.startswith("asinh")
            if is_signed or new.mae > _TOLERATED * old.mae or trial.suffers(*SHAPE):
                return False
    if start.suffers(*SHAPE):
        return is_compelling or any(trial.helps(start, each) for each in SHAPE)
    if contender.form.response is not None:
        return _is_better_scale(start, trial, contender)
    if is_compelling:
        return True
    return any(trial.mends(start, each) for each in _ABOUT_ERRORS) and not trial.suffers(*SHAPE)


def _steering_row(start: Trial) -> int | None:
    """A row that could bend the formula to itself."""
    limit = 2 * influential_from(start.result.estimate.df_residual)
    for finding in start.findings:
        if finding.test == "cooks_distance" and finding.statistic > limit:
            return int(finding.details["largest"])
    return None


def _contenders(start: Trial) -> list[Contender]:
    """Beside wild values, only the other rows' best form: a worse one would win by hiding them."""
    is_curved = start.suffers(*SHAPE)
    if not start.wild_values:
        return contenders(start.result, is_curved, _steering_row(start))
    rest = without_rows(start.result, rows_of(each for _, each in start.wild_values))
    return [] if rest is None else contenders(rest, is_curved, None)[:1]


def _unbent(start: Trial, chosen: Reshaping) -> Reshaping:
    """Without its added terms, if on the new scale they only reach out to a masked group."""
    if not (chosen.form.powers and chosen.form.additions) or _is_large(start):
        return chosen
    form = replace(chosen.form, additions=())
    trial = start.after(update := update_for(start, form))
    if trial is None or not is_all_one_group(trial.findings) or trial.suffers(*SHAPE):
        return chosen
    return Reshaping(form, update, trial)


def _rescaled_around_group(start: Trial, found: Sequence[Contender]) -> Reshaping | None:
    """A formula bent to reach a masked group would spoil the fit to all other rows.

    But the largest rows of a power law look like such a group. So powers alone are tried, and kept
    if no row then stands apart, or if those of both sides gain overwhelmingly.
    """
    for contender in found[:_MOST_TRIED_IF_LARGE]:
        form = replace(contender.form, additions=())
        if not form.powers or not _is_compelling(start, contender, _VAST):
            continue
        trial = start.after(update := update_for(start, form))
        if trial is None or trial.suffers(*SHAPE, NORMALITY):
            continue
        is_power_law = form.response is not None and contender.share >= _OVERWHELMING
        if is_power_law or OUTLIERS not in trial.problems:
            return Reshaping(form, update, trial)
    return None


def reshaping(start: Trial) -> Reshaping | None:
    """The first contender whose mean passes its checks, or else the best that helps."""
    result = start.result
    if any(finding.assumption == "residuals" for finding in start.findings):
        return None
    # The search prices formulas by their likelihood, which suits only a mean.
    if result.family.quantile is not None:
        return None
    # A prior is stated for the terms and units that the user wrote.
    if isinstance(result.options.get("prior"), Mapping):
        return None
    # The search takes many small products. On a busy machine each would wait for a thread.
    with serial_blas:
        found = _contenders(start)
    if is_all_one_group(start.findings):
        return _rescaled_around_group(start, found)
    found = [each for each in found if _is_worth_fitting(start, each)]
    if _is_large(start):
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
                return _unbent(start, chosen)
            helpful.append((contender.share, chosen))
    return max(helpful, key=lambda pair: pair[0])[1] if helpful else None

"""Added terms that are fitted in full, where the score test's single step from the fit misleads."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from betahat.diagnostics.added_terms import STILL_CLEAR
from betahat.diagnostics.extremes import DOMINANT, influential_from, leaders_of
from betahat.diagnostics.reference import EASILY_BENT, pearson_statistic, with_dummies
from betahat.diagnostics.search import Trial
from betahat.inference.distributions import chi_squared_upper_tail, f_upper_tail

if TYPE_CHECKING:
    from betahat.diagnostics.review import Review

# Above this deviance there are so many events that the score and the likelihood ratio agree.
_FEW_EVENTS = 1_000
# A test that sets aside robust errors is a second chance of a false alarm, so it gets less of one.
_SECOND_CHANCE = 0.2


def _is_near_miss(trial: Trial) -> bool:
    return bool(trial.candidate.name) and trial.p_value < 0.05


def _has_few_counts(review: "Review") -> bool:
    return review.result.family.may_be_overdispersed and review.reference.nobs <= EASILY_BENT


def by_likelihood_ratio(review: "Review", trial: Trial) -> Trial | None:
    """A near miss among few events, if its likelihood ratio is clear.

    The score test then has little power against a curve that takes events away from the ends.
    """
    fit = review.reference
    has_few = review.result.has_event and fit.deviance < _FEW_EVENTS
    if not (has_few and _is_near_miss(trial) and review.trusts_classical):
        return None
    ratio = fit.deviance - review.with_columns(trial.added.columns).deviance
    p_value = float(chi_squared_upper_tail(max(ratio, 0.0), trial.added.df))
    # With few events its p-values are about half what they should be.
    return replace(trial, statistic=ratio, p_value=p_value) if p_value < trial.level / 2 else None


def by_deviance(review: "Review", trial: Trial) -> Trial | None:
    """A near miss among few counts, if its F test is clear and it leaves no overdispersion.

    A strong curve puts the score test's variance in a few large counts, and so hides itself.
    """
    fit, sample = review.reference, review.sample
    if not (_has_few_counts(review) and review.dispersion_known and _is_near_miss(trial)):
        return None
    if fit.equation.absorbed is not None or review.dependence is not None:
        return None
    full = review.with_columns(trial.added.columns)
    pearson, df = pearson_statistic(full, sample), full.df_residual
    if df < 1 or chi_squared_upper_tail(pearson, df) < 0.01:
        return None
    fall = fit.deviance - full.deviance
    statistic = max(fall, 0.0) / trial.added.df / max(pearson / df, 1.0)
    p_value = float(f_upper_tail(statistic, trial.added.df, df))
    residuals = leaders_of(fit, sample)[0].pairs
    is_one_row = any(size**2 > fall for size, _ in residuals)
    if p_value >= trial.level * _SECOND_CHANCE or is_one_row or needs_one_count(review, trial):
        return None
    return replace(trial, statistic=statistic, p_value=p_value)


def needs_one_count(review: "Review", trial: Trial) -> bool:
    """Whether a trial is insignificant in full fits without the count that dominates the fit."""
    fit, sample = review.reference, review.sample
    if not _has_few_counts(review):
        return False
    distances = leaders_of(fit, sample)[1].pairs
    if not distances or distances[0][0] <= DOMINANT * influential_from(fit.df_residual):
        return False
    row, full = np.array([distances[0][1]]), review.with_columns(trial.added.columns)
    plain, curved = (with_dummies(each, sample, row) for each in (fit, full))
    dispersion = max(curved.deviance / max(curved.df_residual, 1), 1.0)
    return plain.deviance - curved.deviance < STILL_CLEAR * trial.added.df * dispersion

"""Whether a binary model's probabilities come true: Hosmer-Lemeshow, and events per coefficient."""

from dataclasses import replace

import numpy as np
from scipy.special import rel_entr

from betahat.design.sample import Rows
from betahat.diagnostics.added_terms import Added, Robust, robust_tests
from betahat.diagnostics.auxiliary import Auxiliary
from betahat.diagnostics.findings import Finding, judge, skipped
from betahat.diagnostics.review import Review
from betahat.inference.distributions import chi_squared_upper_tail
from betahat.inference.prediction.ranking import outcomes_by_score
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.columns import sums_by
from betahat.models.families.links import Link
from betahat.models.protocol import HasPath

# The gap between predicted and observed events that matters, as a share of the rarer outcome:
# 2 points at even odds. In a single tenth of the rows it must be five times that.
MATTERS_FROM = 0.04
ENOUGH_EVENTS = 10


def binned(link: Link, scores: Floats, outcomes: Floats, bins: int) -> Floats:
    """For bins of about equal weight in order of risk: weight, expected events and events."""
    weights = outcomes.sum(axis=1)
    middles = (weights.cumsum() - weights / 2) / weights.sum()
    expected = link.mean(scores) * weights
    codes = np.minimum((middles * bins).astype(np.intp), bins - 1)
    sums = sums_by(codes, np.array([weights, expected, outcomes[:, 1]]), bins)
    return sums[:, sums[0] > 0]


def _robust(review: Review, edges: Floats) -> Robust | None:
    """The score test of a dummy for each bin, under the fit's covariance."""
    reference, sample = review.reference, review.sample
    width = reference.width
    places = np.arange(width, width + len(edges))

    def dummies(wanted: Indices, rows: Rows) -> Floats:
        bins = edges.searchsorted(reference.linear(rows))
        return np.asarray(bins == (wanted - width)[:, None], dtype=np.float64)

    gram = sample.reduce(
        lambda rows: reference.gram_with(rows, dummies(places, rows)), extra_width=2 * len(places)
    )
    before = Auxiliary.of(gram).beyond(width)
    added = Added.of(before, places, reference.df_residual)
    if not added.is_testable:
        return None
    return robust_tests(reference, sample, dummies, [added], before, review.dependence)[0]


def _hosmer_lemeshow(review: Review, scores: Floats, outcomes: Floats) -> Finding:
    weights, expected, events = binned(review.result.family.link, scores, outcomes, 10)
    df = len(weights) - 2
    if df < 1:
        return skipped("calibration", "hosmer_lemeshow", "saturated")
    variances = np.maximum(expected * (1 - expected / weights), 1e-12)
    gaps = np.abs(events - expected)
    statistic = float((gaps * gaps / variances).sum())
    p_value = float(chi_squared_upper_tail(statistic, df))
    rarer = max(min(events.sum(), weights.sum() - events.sum()), 1e-12)
    beyond_chance = (gaps - 2 * np.sqrt(variances)) / np.minimum(expected, weights - expected).clip(
        1
    )
    size = float(max(gaps.sum() / rarer, beyond_chance.max() / 5))
    worst = int(np.argmax(gaps * gaps / variances))
    details = {
        "predicted": expected[worst] / weights[worst],
        "observed": events[worst] / weights[worst],
    }
    verdict = judge(p_value, size, MATTERS_FROM)
    found = Finding(
        "calibration", "hosmer_lemeshow", verdict, statistic, df, p_value, size, details
    )
    if not found.is_concern:
        return found
    if review.errors == "nothing" and review.dependence is None:
        # Pearson's statistic exaggerates an event where almost none is expected. Deviance does not.
        shares = (events / weights).clip(0, 1), (expected / weights).clip(1e-15, 1 - 1e-15)
        deviance = weights @ (2 * (rel_entr(*shares) + rel_entr(1 - shares[0], 1 - shares[1])))
        confirmed = chi_squared_upper_tail(deviance, df) < 0.1
        return found if confirmed else found.explained_by(["outliers and influence"])
    running = outcomes.sum(axis=1).cumsum()
    last = running.searchsorted(weights.cumsum()[:-1] * (1 - 1e-12)).clip(0, len(scores) - 2)
    robust = _robust(review, (scores[last] + scores[last + 1]) / 2)
    if robust is None:
        return skipped("calibration", "hosmer_lemeshow", "saturated")
    found = replace(found, statistic=robust.statistic, p_value=robust.p_value)
    return found if robust.p_value < 0.025 else found.explained_by(["errors"])


def calibration(review: Review) -> list[Finding]:
    """Compare events with those expected in tenths of risk, and count the rarer outcome."""
    result = review.result
    if isinstance(result.estimate, HasPath):
        return [skipped("calibration", "hosmer_lemeshow", "shrunk")]
    scores, outcomes = outcomes_by_score(result, review.sample)
    test = _hosmer_lemeshow(review, scores, outcomes)
    slopes = result.equation.rank - result.design.intercept
    if result.covariance is None or not slopes:
        return [test]
    each = float(outcomes.sum(axis=0).min() / outcomes.sum() * review.reference.nobs / slopes)
    enough = each >= ENOUGH_EVENTS or result.options.get("firth")
    return [
        test,
        Finding("sample size", "events_per_coefficient", "pass" if enough else "warning", each),
    ]

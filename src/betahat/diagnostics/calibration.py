"""Whether a binary model's probabilities come true: Hosmer-Lemeshow, and events per coefficient."""

import numpy as np

from betahat.design.sample import Sample
from betahat.diagnostics.findings import Finding, judge
from betahat.inference.distributions import chi_squared_upper_tail
from betahat.inference.prediction.ranking import outcomes_by_score
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import sums_by
from betahat.models.families.links import Link

# The mean gap between predicted and observed shares that matters.
MATTERS_FROM = 0.02
ENOUGH_EVENTS = 10


def binned(link: Link, scores: Floats, outcomes: Floats, bins: int) -> Floats:
    """For bins of about equal weight in order of risk: weight, expected events and events."""
    weights = outcomes.sum(axis=1)
    middles = (weights.cumsum() - weights / 2) / weights.sum()
    expected = link.mean(scores) * weights
    codes = np.minimum((middles * bins).astype(np.intp), bins - 1)
    sums = sums_by(codes, np.array([weights, expected, outcomes[:, 1]]), bins)
    return sums[:, sums[0] > 0]


def calibration(result: Result, sample: Sample) -> list[Finding]:
    """Compare events with those expected in tenths of risk, and count the rarer outcome."""
    weights, expected, events = binned(result.family.link, *outcomes_by_score(result, sample), 10)
    df, share = len(weights) - 2, events.sum() / weights.sum()
    test = Finding("calibration", "hosmer_lemeshow", "skipped")
    if df > 0:
        variances = np.maximum(expected * (1 - expected / weights), 1e-12)
        statistic = float((np.square(events - expected) / variances).sum())
        p_value = float(chi_squared_upper_tail(statistic, df))
        size = float(np.abs(events - expected).sum() / weights.sum())
        verdict = judge(p_value, size, MATTERS_FROM)
        test = Finding("calibration", "hosmer_lemeshow", verdict, statistic, df, p_value, size)
    slopes = result.equation.rank - result.design.intercept
    if result.covariance is None or not slopes:
        return [test]
    each = float(min(share, 1 - share) * sample.counted.nobs / slopes)
    enough = each >= ENOUGH_EVENTS or result.options.get("firth")
    return [
        test,
        Finding("sample size", "events_per_coefficient", "pass" if enough else "warning", each),
    ]

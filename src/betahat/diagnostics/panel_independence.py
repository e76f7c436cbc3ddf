"""Serial correlation within the units of a panel, and what AR(1) errors leave of it.

The statistic sums the products of each unit's neighbouring residuals. Given the unit's sum of
squares, its mean and variance under independence are exact. They allow for an effect of each unit,
which by itself correlates the residuals by -1 / (T - 1).
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr

from betahat.design.sample import Rows, Sample
from betahat.design.sequence import in_sequence, timeline_of
from betahat.design.timeline import Timeline
from betahat.diagnostics.findings import Finding, judge, skipped
from betahat.diagnostics.reference import Reference
from betahat.diagnostics.review import Review
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.linalg.columns import sums_by
from betahat.models.options import cluster_names
from betahat.models.protocol import HasSerialErrors

_UNITS_TO_MEASURE_SPREAD = 20


@dataclass(frozen=True)
class _Correlation:
    size: float
    z: float
    durbin_watson: float


def _correlation(
    timeline: Timeline, errors: Floats, level: Floats, lag: int
) -> _Correlation | None:
    """`level` is the direction in which a unit's own effect moves its errors."""
    units = timeline.units
    by_unit = partial(sums_by, units, size=units[-1] + 1)
    paired = (units[lag:] == units[:-lag]) & (
        timeline.periods[lag:] - timeline.periods[:-lag] == lag
    )

    def neighbours(values: Floats) -> Floats:
        """L v, where e'Le is the sum of products."""
        later, earlier = values[lag:] * paired, values[:-lag] * paired
        return np.asarray((np.pad(later, (0, lag)) + np.pad(earlier, (lag, 0))) / 2)

    squares, dimensions = by_unit(errors * errors), by_unit(None)
    level = level / np.sqrt(by_unit(level * level))[units]
    if np.square(by_unit(level * errors)).sum() < 1e-8 * squares.sum():
        dimensions = np.maximum(dimensions - 1, 1)
    else:
        level = np.zeros(len(level))
    pairs, pulled = by_unit(np.pad(1.0 * paired, (0, lag))), neighbours(level)
    trace = -by_unit(level * pulled)
    spread = pairs / 2 - 2 * by_unit(pulled * pulled) + trace**2 * (1 - 1 / dimensions)
    excess = by_unit(errors * neighbours(errors)) - squares * trace / dimensions
    variance = float(np.sum(2 * spread * squares**2 / (dimensions * (dimensions + 2))))
    if variance <= 1e-12 * np.square(squares).sum():
        return None
    if len(excess) >= _UNITS_TO_MEASURE_SPREAD:
        # Variance that changes over time would otherwise pass for correlation.
        variance = max(variance, float(excess.var()) * len(excess))
    return _Correlation(
        float(excess.sum() / np.sum(2 * spread * squares / dimensions)),
        float(excess.sum()) / math.sqrt(variance),
        float(np.square(errors[lag:] - errors[:-lag]) @ paired / squares.sum()),
    )


def _series(reference: Reference, sample: Sample, timeline: Timeline) -> Floats:
    def values(rows: Rows) -> Floats:
        weights = times(reference.working(rows)[1], rows.inverse_variances)
        roots = np.ones(rows.frame.size) if weights is None else np.sqrt(weights)
        return np.array([reference.pearson(rows), roots])

    return np.hstack([part for _, part in in_sequence(sample, timeline, values, 2)])


def _findings(
    review: Review, reference: Reference, timeline: Timeline, matters_from: float
) -> list[Finding]:
    series, estimate = _series(reference, review.sample, timeline), review.result.estimate
    is_whitened = isinstance(estimate, HasSerialErrors)
    if isinstance(estimate, HasSerialErrors):
        series = estimate.innovations(series, np.roll(series, 1, axis=1), timeline.gaps())
    # rho was fitted to the first lag, so only the second can show that it does not suffice.
    found = _correlation(timeline, series[0], series[1], 2 if is_whitened else 1)
    if found is None:
        return [skipped("independence", None)]
    size, p_value = abs(found.size), float(2 * ndtr(-abs(found.z)))
    verdict = judge(p_value, size, matters_from, tests=1 if is_whitened else 2)
    godfrey = Finding("independence", "breusch_godfrey", verdict, found.z**2, 1, p_value, size)
    if is_whitened or not reference.equation.family.is_linear:
        return [godfrey]
    statistic, p_value = found.durbin_watson, float(ndtr(-found.z))
    verdict = judge(p_value, found.size, matters_from, tests=2)
    watson = Finding("independence", "durbin_watson", verdict, statistic, None, p_value, found.size)
    return [watson, godfrey]


def tests_within_units(review: Review, order: str, matters_from: float) -> list[Finding]:
    """An alarm stands only if it survives taking out any missed curve."""
    timeline, result = timeline_of(review.sample, order), review.result
    findings = again = _findings(review, review.reference, timeline, matters_from)
    if not any(finding.is_concern for finding in findings):
        return findings
    if review.is_curved:
        again = _findings(review, review.mended, timeline, matters_from)
    if review.is_exact_curve or not any(finding.is_concern for finding in again):
        return [each.explained_by(["linearity"]) if each.is_concern else each for each in findings]
    by_unit = any(name != order for name in cluster_names(result.options.get("cluster")))
    over_time = result.covariance is not None and result.covariance.allows_for_time
    return [finding.allowed(by_unit or over_time) for finding in findings]

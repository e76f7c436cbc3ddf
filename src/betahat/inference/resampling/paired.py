"""Standard errors of mean held-out losses, and of their differences from the least.

Each mean is a ratio of two sums over independent units: rows, clusters, or stretches of time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Sample
from betahat.design.variables.keys import keys_in
from betahat.inference.distributions import t_critical
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import times, total
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import GroupSums, Keys, number_keys
from betahat.models.tuning.folds import Dependence, Folds, in_blocks, over_frames

# Few enough that neighbouring stretches of a series are nearly independent.
_STRETCHES = 10


@dataclass(frozen=True, eq=False)
class PairedErrors:
    """For each model, its mean loss and its difference from the best, with standard errors."""

    means: Floats
    standard_errors: Floats
    best: int
    differences: Floats
    difference_errors: Floats
    df: float

    @property
    def is_worse(self) -> Mask:
        """Whether a 95% interval for the difference leaves out zero."""
        margins = t_critical(0.95, self.df) * self.difference_errors
        worse: Mask = np.isinf(self.differences) | (self.differences > margins)
        return worse

    def of_roots(self) -> "PairedErrors":
        """For the roots of the means, by the delta method. Each difference keeps its t value."""
        roots = np.sqrt(self.means)
        own, paired = (
            np.where(each > 0, each, 1.0) for each in (2 * roots, roots + roots[self.best])
        )
        return replace(
            self,
            means=roots,
            standard_errors=self.standard_errors / own,
            differences=roots - roots[self.best],
            difference_errors=self.difference_errors / paired,
        )


def _groupings(sample: Sample, dependence: Dependence) -> list[Callable[[Frame], Keys]]:
    """For each way in which rows depend on each other, what gives a row's unit."""

    def cluster(name: str) -> Callable[[Frame], Keys]:
        return lambda frame: keys_in(frame, name)

    if dependence.clusters or dependence.order is None:
        return [*map(cluster, dependence.clusters)]
    return [in_blocks(Folds(_STRETCHES), sample, dependence.order).codes]


def paired_errors(
    sample: Sample, losses: Callable[[Frame], Floats], count: int, dependence: Dependence
) -> PairedErrors:
    """From the losses of `count` models on each row. Of several clusterings, the widest counts."""

    def weights_of(frame: Frame) -> Floats:
        """For one copy of each row."""
        return times(np.ones(frame.size), times(frame.precision, frame.sampling_weights))

    def sums(frame: Frame) -> tuple[Floats, float]:
        weights = times(weights_of(frame), frame.counts)
        return total(losses(frame), weights), float(weights.sum())

    summed, weight = over_frames(sample, sums)
    means = summed / weight
    best, groupings = int(means.argmin()), _groupings(sample, dependence)
    # Each row's pull on a mean is taken relative to this, so that its square stays in range.
    scale = float(means[best]) if 0 < means[best] < np.inf else 1.0

    def pulls(frame: Frame) -> tuple[Floats, tuple[GroupSums, ...]]:
        with np.errstate(invalid="ignore"):
            own = (losses(frame) - means[:, None]) / scale * (weights_of(frame) / weight)
            own = np.vstack([own, own - own[best]])
        by_unit = []
        for grouping in groupings:
            keys, codes = number_keys(grouping(frame))
            within = sums_by(codes, times(own, frame.counts), len(keys)).T
            by_unit.append(GroupSums.of(keys, codes, within))
        return total(own * own, frame.counts), tuple(by_unit)

    squares, by_unit = over_frames(sample, pulls)
    pooled = [each.pooled()[1] for each in by_unit]
    units = [(np.square(own).sum(axis=0), len(own)) for own in pooled]
    units = units or [(squares, sample.counted.nobs)]
    variances = np.max([own * size / max(size - 1, 1) for own, size in units], axis=0)
    errors, df = np.sqrt(variances) * scale, min(size for _, size in units) - 1
    return PairedErrors(means, errors[:count], best, means - means[best], errors[count:], df)

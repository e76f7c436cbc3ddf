"""The rows whose removal would do most to overturn a coefficient, by their influence.

Leaving out a row moves the estimate by -a m / (1 - h). Here m multiplies its score, h is its
leverage, and a = x' bread r for the term's combination r. For least squares that is exact. Its
effect on a sandwich variance is the derivative of the sum of squared pulls a m, summed by cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows
from betahat.design.variables.keys import groups_in
from betahat.diagnostics.influence import largest
from betahat.inference.covariance.sandwich import FULL_LEVERAGE
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, times, total
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import GroupSums
from betahat.models.options import cluster_names
from betahat.models.protocol import HasLeverage, HasQuantile, HasScores


@dataclass(frozen=True, eq=False)
class Candidates:
    """The `most` rows with the greatest gains so far, best first."""

    most: int
    index: Indices
    gains: Floats
    """For one copy of each row."""
    counts: Floats

    def best(self) -> "Candidates":
        """In order, and without any beyond `most`."""
        at = largest(self.gains, self.most)
        return Candidates(self.most, self.index[at], self.gains[at], self.counts[at])

    def __add__(self, later: "Candidates") -> "Candidates":
        wanted = later.gains > (self.gains[-1] if len(self.gains) == self.most else -np.inf)
        return Candidates(
            self.most,
            np.append(self.index, later.index[wanted]),
            np.append(self.gains, later.gains[wanted]),
            np.append(self.counts, later.counts[wanted]),
        ).best()


@dataclass(frozen=True, eq=False)
class _Pulls:
    """What each row of a batch does to one coefficient."""

    rows: Rows
    block: Block
    multipliers: Floats
    reach: Floats
    """a, the change in the estimate for a unit multiplier."""
    weights: Floats

    @staticmethod
    def of(estimate: HasScores, direction: Floats, rows: Rows) -> "_Pulls":
        scores = estimate.scores(rows)
        weights = times(np.ones(len(rows.y)), estimate.equation.working_weights(rows))
        return _Pulls(
            rows, scores.block, scores.multipliers, scores.block.times(direction), weights
        )

    @property
    def pulls(self) -> Floats:
        return self.reach * self.multipliers


VarianceChange = Callable[[_Pulls, Floats], Floats]
"""From a batch's pulls and 1 - h: the change in the variance without each row."""


def _classical_change(result: Result, estimate: HasScores, place: int) -> VarianceChange:
    variance, df = result.test_covariance.term_errors[place] ** 2, estimate.df_residual
    unscaled, is_linear = estimate.unscaled_variances[place], result.family.is_linear

    def change(own: _Pulls, spare: Floats) -> Floats:
        dispersion = np.full(len(spare), estimate.dispersion)
        if is_linear:
            dispersion = (estimate.deviance - own.multipliers**2 / own.weights / spare) / (df - 1)
        after: Floats = dispersion * (unscaled + own.weights * own.reach**2 / spare) - variance
        return after

    return change


def _sandwich_change(
    result: Result, estimate: HasScores, place: int, direction: Floats
) -> VarianceChange:
    """Newey-West errors are ranked as if rows were independent, and two-way ones by each column."""
    clusters, sample = cluster_names(result.options.get("cluster")), result.rows("This")

    def work(rows: Rows) -> tuple[float, Floats, tuple[GroupSums, ...]]:
        own, sums = _Pulls.of(estimate, direction, rows), []
        counts = rows.frame.counts
        slopes = times(own.reach * own.weights, counts)
        for keys, codes in (groups_in(rows.frame, name) for name in clusters):
            pulls = sums_by(codes, times(own.pulls, counts), len(keys))
            within = np.column_stack([pulls, own.block.sums_within(codes, len(keys), slopes)])
            sums.append(GroupSums.of(keys, codes, within))
        return float(total(own.pulls**2, counts)), own.block.cross(own.pulls * slopes), tuple(sums)

    squares, through_residuals, sums = sample.reduce(work, extra_width=4)
    by_cluster = []
    if clusters:
        pooled = [each.pooled() for each in sums]
        squares = sum(float(each[:, 0] @ each[:, 0]) for _, each in pooled)
        through_residuals = np.sum([each[:, 0] @ each[:, 1:] for _, each in pooled], axis=0)
        by_cluster = [(np.sort(keys), each[keys.argsort(), 0]) for keys, each in pooled]
    covariance = result.test_covariance
    scale = covariance.term_errors[place] ** 2 / squares if squares else 0.0
    through_residuals = estimate.bread @ through_residuals
    through_bread = covariance.matrix @ estimate.equation.term_rows[place]

    def change(own: _Pulls, spare: Floats) -> Floats:
        pulls = own.pulls / spare
        direct = np.zeros(len(pulls)) if clusters else -(pulls**2)
        for name, (known, totals) in zip(clusters, by_cluster, strict=True):
            keys, codes = groups_in(own.rows.frame, name)
            of_cluster = totals.take(known.searchsorted(keys), mode="clip")[codes]
            direct += own.pulls * (own.pulls - 2 * of_cluster)
        by_residuals = 2 * own.multipliers * own.block.times(through_residuals) / spare
        by_bread = 2 * own.weights * own.reach * own.block.times(through_bread) / spare
        changes: Floats = scale * (direct + by_residuals) + by_bread
        return changes

    return change


def ranked(result: Result, place: int, sign: float, critical: float, most: int) -> Candidates:
    """The rows whose removal most lowers `sign` x estimate - `critical` x standard error."""
    estimate, covariance = result.estimate.require(HasScores, "This"), result.test_covariance
    direction = estimate.bread @ estimate.equation.term_rows[place]
    error, change = covariance.term_errors[place], None
    if critical and covariance.kind == "classical":
        change = _classical_change(result, estimate, place)
    elif critical and not isinstance(estimate, HasQuantile):
        # A quantile's error rests on its density, whose change no derivative foretells.
        change = _sandwich_change(result, estimate, place, direction)

    def work(rows: Rows) -> Candidates:
        own, spare = _Pulls.of(estimate, direction, rows), np.ones(len(rows.y))
        if isinstance(estimate, HasLeverage):
            leverages = estimate.leverages(rows)
            spare = np.where(leverages < FULL_LEVERAGE, 1 - leverages, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = sign * own.pulls / spare
            if change is not None:
                gains += critical * (np.sqrt(np.maximum(error**2 + change(own, spare), 0)) - error)
        counts = times(np.ones(len(gains)), rows.frame.counts)
        return Candidates(most, rows.frame.index, gains, counts).best()

    sample = result.rows("This")
    return sample.reduce(work, extra_width=sample.design.dense_width + 8)

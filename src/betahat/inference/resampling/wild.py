"""The restricted wild cluster bootstrap (Cameron, Gelbach and Miller, 2008), for few clusters.

To test a value of one coefficient, fit the model with that value, multiply each cluster's
residuals by a random weight, refit, and compare the clustered t statistics. All of it is linear
in the weights and in the value tested, so sums by cluster give every refit without the rows
(Roodman, MacKinnon, Nielsen and Webb, 2019). The interval holds the values that are not rejected.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.design.sample import Rows, Sample
from betahat.design.variables.keys import groups_in, keys_in
from betahat.errors import OptionError
from betahat.inference.covariance.clusters import cluster_df_residual
from betahat.inference.distributions import require_level
from betahat.inference.resampling.crossing_effects import CrossingEffects
from betahat.inference.result import Result
from betahat.inference.tables import term_table
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.grouped import GroupSums, Keys, grams_within
from betahat.models.options import cluster_names
from betahat.models.protocol import HasSumsOfSquares

MOST_CLUSTERS = 1_000
_MOST_ENTRIES = 50_000_000
# Two signs give so few clusters too few distinct samples. Webb's (2014) six points give more.
_WEBB_UP_TO = 12
_WEBB = np.sqrt([1.5, 1.0, 0.5, 0.5, 1.0, 1.5]) * [-1, -1, -1, 1, 1, 1]
# Equal weights reproduce the sample's own statistic, which rounding must not put below itself.
_TIE = 1 - 1e-9
# Distances from the estimate, in standard errors, at which to look for the interval's ends.
_DISTANCES = np.append(0.0, np.geomspace(0.01, 1e4, 150))


@dataclass(frozen=True, eq=False)
class _Replicates:
    """One coefficient's refits, as polynomials in the t statistic of the value that is tested."""

    changes: Floats
    """Each draw's estimate less that value: constant and slope."""
    variances: Floats
    """Each draw's clustered variance: constant, slope and square."""

    def p_value(self, t: float) -> float:
        """The share of statistics at least as far from zero, the sample's own among them."""
        changes = self.changes[0] + t * self.changes[1]
        variances = self.variances[0] + t * (self.variances[1] + t * self.variances[2])
        as_far = np.count_nonzero(changes * changes >= _TIE * t * t * variances)
        return (1 + int(as_far)) / (1 + len(changes))

    def limit(self, side: int, alpha: float) -> float:
        """The t statistic farthest to one side that is not rejected."""
        last = max(at for at, t in enumerate(_DISTANCES) if self.p_value(side * t) > alpha)
        if last == len(_DISTANCES) - 1:
            return side * math.inf
        inside, outside = side * _DISTANCES[last : last + 2]
        for _ in range(40):
            middle = (inside + outside) / 2
            if self.p_value(middle) > alpha:
                inside = middle
            else:
                outside = middle
        return float(inside)


def _replicates(weights: Floats, scores: Floats, fitted: Floats) -> _Replicates:
    """`scores` has each cluster's part in the estimate, and `fitted` what a refit takes back.

    Both come twice: for the fit's residuals, and for what the restriction adds to them for each
    unit of t. `fitted[:, g, h]` is what cluster g's residuals take from cluster h's score.
    """
    left = [weights * own - weights @ taken for own, taken in zip(scores, fitted, strict=True)]
    pairs = [(left[0], left[0]), (2 * left[0], left[1]), (left[1], left[1])]
    return _Replicates(scores @ weights.T, np.array([np.einsum("ij,ij->i", *p) for p in pairs]))


def cluster_weights(draws: int, clusters: int, seed: int) -> Floats:
    """Draws x clusters, of mean 0 and variance 1."""
    values = _WEBB if clusters <= _WEBB_UP_TO else np.array([-1.0, 1.0])
    return np.random.default_rng(seed).choice(values, (draws, clusters))


def _cluster_keys(sample: Sample, name: str) -> Keys:
    def work(rows: Rows) -> GroupSums:
        keys, codes = groups_in(rows.frame, name)
        return GroupSums.of(keys, codes, np.zeros(len(keys)))

    return np.sort(sample.reduce(work).pooled()[0])


def _require_size(clusters: int, columns: int, draws: int, level: float) -> None:
    if clusters > MOST_CLUSTERS or clusters * columns**2 > _MOST_ENTRIES:
        raise OptionError(
            f"The wild bootstrap is for few clusters: at most {MOST_CLUSTERS:,}, and fewer with "
            f"hundreds of coefficients. This fit has {clusters:,}. Use its clustered errors."
        )
    fewest, most = math.ceil(1 / (1 - level) - 1 - 1e-9), _MOST_ENTRIES // (5 * clusters)
    if not isinstance(draws, int | np.integer) or not fewest <= draws <= most:
        raise OptionError(
            f"draws={draws!r} must be a whole number from {fewest:,} to {most:,} for this level "
            "and these clusters."
        )


def wild_bootstrap(result: Result, draws: int, level: float, seed: int) -> pl.DataFrame:
    """Each term's CR1 error and t statistic, with the bootstrap's p-value and interval."""
    estimate = result.estimate.require(HasSumsOfSquares, "The wild bootstrap")
    sample, equation = result.rows("The bootstrap"), result.equation
    names = cluster_names(result.options.get("cluster"))
    if len(names) != 1:
        raise OptionError("The wild bootstrap needs a fit with one cluster= column.")
    (name,), keys = names, _cluster_keys(sample, names[0])
    count, rank = len(keys), equation.rank
    _require_size(count, rank, draws, require_level(level))

    def clusters_of(rows: Rows) -> Indices:
        return keys.searchsorted(keys_in(rows.frame, name))

    def columns_of(rows: Rows) -> Floats:
        return np.vstack([rows.x.transposed(), equation.residuals(rows)])

    def work(rows: Rows) -> Any:
        return grams_within(columns_of(rows), clusters_of(rows), count, rows.weights)

    grams = sample.reduce(work, extra_width=2 * rank)
    crossing = CrossingEffects.of(estimate, sample, name, count, clusters_of, columns_of)
    weights = cluster_weights(draws, count, seed)
    factor = count / (count - 1) * (estimate.tally.nobs - 1)
    factor /= max(cluster_df_residual(estimate, sample, names), 1)
    found = np.full((5, rank), np.nan)
    for at in np.flatnonzero(result.test_covariance.term_errors > 0):
        # The estimate is the weighted sum of this combination of columns times the response.
        direction = np.append(equation.term_rows[at] @ estimate.bread, 0.0)
        by_cluster = np.tensordot(direction, grams, 1)
        error = float(np.linalg.norm(by_cluster[-1]))
        # Residuals; and what they gain when the coefficient is held one error lower.
        sides = np.array([np.eye(rank + 1)[-1], direction])
        sides[1] *= error / (direction[:-1] @ equation.term_rows[at])
        fitted = np.tensordot(sides, grams[:, :-1], 1).mT @ estimate.bread @ by_cluster[:-1]
        if crossing is not None:
            fitted += crossing.fitted(sides, direction)
        replicates = _replicates(weights, sides @ by_cluster, fitted)
        value, scale = equation.estimates[at], math.sqrt(factor)
        low, high = (value - error * replicates.limit(side, 1 - level + 1e-12) for side in (1, -1))
        t = value / error
        found[:, at] = error * scale, t / scale, replicates.p_value(t), low, high
    columns = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
    values = equation.padded(np.vstack([equation.estimates, found]))
    return term_table(result.design.names, dict(zip(columns, values, strict=True)))

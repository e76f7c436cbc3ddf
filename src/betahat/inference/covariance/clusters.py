"""Cluster-robust covariances: CR1 by one or two columns, and CR2."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from betahat.design.sample import Rows, Sample
from betahat.design.variables.keys import groups_of, paired
from betahat.design.variables.text_levels import MOST_VETTED, vet_spelling
from betahat.errors import DataError, OptionError, listing
from betahat.inference.covariance.matrix import Covariance
from betahat.inference.covariance.options import CovarianceOptions
from betahat.inference.covariance.satterthwaite import ClusterMoments, adjustment
from betahat.inference.covariance.scores import sandwiched
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, sums_by, times
from betahat.linalg.elimination import upper_root
from betahat.linalg.grouped import GroupSums, grams_within
from betahat.models.protocol import (
    HasScores,
    HasSumsOfSquares,
)
from betahat.sources.batch import Column

FEW_CLUSTERS = 50
_MOST_CR2_ENTRIES = 50_000_000


class _Labels(frozenset[str]):
    """Distinct text labels, gathered until there are too many to vet."""

    def __add__(self, other: "_Labels") -> "_Labels":
        return self if len(self) > MOST_VETTED else _Labels(self | other)

    @staticmethod
    def of(column: Column, codes: Indices, count: int) -> "_Labels":
        if not isinstance(column, pl.Series) or column.dtype != pl.String or count > MOST_VETTED:
            return _Labels()
        examples = np.zeros(count, dtype=np.intp)
        examples[codes] = np.arange(len(codes))
        return _Labels(column.gather(examples).to_list())


def _cluster_scores(
    estimate: HasScores, sample: Sample, names: Sequence[str]
) -> tuple[list[Floats], list[str]]:
    """The summed scores of each cluster: by each column and, for two, by their intersection.

    Also any warning about clusters whose names nearly match.
    """

    def work(rows: Rows) -> tuple[tuple[GroupSums, ...], tuple[_Labels, ...]]:
        scores = estimate.scores(rows)
        multipliers = times(scores.multipliers, rows.frame.counts)
        columns = [rows.frame.labels[name] for name in names]
        groupings = [groups_of(column) for column in columns]
        labels = tuple(
            _Labels.of(column, codes, len(keys))
            for column, (keys, codes) in zip(columns, groupings, strict=True)
        )
        if len(groupings) == 2:
            groupings.append(paired(*groupings))
        sums = tuple(
            GroupSums.of(keys, codes, scores.block.sums_within(codes, len(keys), multipliers))
            for keys, codes in groupings
        )
        return sums, labels

    extra = estimate.equation.rank // 4 if sample.design.dense_width < estimate.equation.rank else 0
    sums, labels = sample.reduce(work, extra_width=extra)
    warnings = [
        text
        for pair in zip(names, map(sorted, labels), strict=True)
        for text in vet_spelling(*pair)
    ]
    return [each.pooled()[1] for each in sums], warnings


def _bias_reduced(estimate: HasSumsOfSquares, sample: Sample, name: str, count: int) -> Covariance:
    rank, weighted = estimate.equation.rank, sample.weighted
    if count * (rank * (1 + weighted)) ** 2 > _MOST_CR2_ENTRIES:
        raise OptionError(
            f"CR2 would need moments of {rank:,} coefficients in each of {count:,} clusters, "
            "which is too much to hold. Choose vcov='CR1'."
        )
    # Weights of typical size 1 keep the two halves of U comparable.
    typical = math.exp(estimate.tally.log_weights / estimate.tally.nobs)
    whiten = upper_root(estimate.bread * typical)

    def work(rows: Rows) -> GroupSums:
        columns = rows.x.times(whiten.T)
        residuals = estimate.equation.residuals(rows)
        if rows.precision is not None:
            columns = np.vstack([columns, columns * (rows.precision / typical)])
        keys, codes = groups_of(rows.frame.labels[name])
        counts = rows.frame.counts
        moments = grams_within(columns, codes, len(keys), counts).T
        scores = sums_by(codes, times(columns * residuals, counts), len(keys)).T
        return GroupSums.of(keys, codes, np.concatenate([moments, scores[:, None]], axis=1))

    sums = sample.reduce(work, extra_width=3 * rank).pooled()[1]
    moments, scores = sums[:, :-1], sums[:, -1:]
    coupling = -np.eye(rank)
    if weighted:
        squared_weights = moments[:, rank:, rank:].sum(axis=0)
        coupling = np.block([[squared_weights, coupling], [coupling, 0 * coupling]])
    adjusted = adjustment(moments, coupling)[:, :, -rank:]
    effects = (scores @ adjusted)[:, 0] @ whiten.T
    shared = moments @ adjusted
    clusters = ClusterMoments(whiten, coupling, adjusted.mT @ shared, shared)
    description = (
        f"cluster-robust (CR2) by {name}, {count:,} clusters, Satterthwaite degrees of freedom"
    )
    matrix = effects.T @ effects * (1.0 if estimate.df_residual else np.nan)
    covariance = Covariance("CR2", description, matrix, np.empty(0), count - 1, clusters)
    errors, degrees = covariance.errors(Block(estimate.equation.term_rows.T))
    return replace(covariance, term_errors=errors, term_df=np.asarray(degrees))


def clustered(
    estimate: HasScores, sample: Sample, options: CovarianceOptions
) -> tuple[Covariance, list[str]]:
    """CR2 if chosen, or for a linear fit with few clusters; otherwise CR1. Also any warnings."""
    sums, warnings = _cluster_scores(estimate, sample, options.cluster)
    counts = [len(each) for each in sums[: len(options.cluster)]]
    if min(counts) < 2:
        raise DataError(
            f"cluster={options.cluster[counts.index(1)]!r} has only one cluster in the rows used, "
            "and clustered errors need at least two. Choose another column, or vcov='HC3'."
        )
    few = options.kind is None and len(counts) == 1 and counts[0] < FEW_CLUSTERS
    if isinstance(estimate, HasSumsOfSquares) and (few or options.kind == "CR2"):
        return _bias_reduced(estimate, sample, options.cluster[0], counts[0]), warnings
    if options.kind == "CR2":
        raise OptionError("CR2 is defined for least squares. Choose vcov='CR1'.")
    meat = sum(
        sign * len(each) / (len(each) - 1) * (each.T @ each)
        for sign, each in zip((1, 1, -1), sums, strict=False)
    ) * ((estimate.tally.nobs - 1) / max(estimate.df_residual, 1))
    description = (
        f"{'two-way ' * (len(counts) - 1)}cluster-robust (CR1) by {listing(options.cluster)}, "
        f"{listing(f'{count:,}' for count in counts)} clusters, t with {min(counts) - 1:,} df"
    )
    covariance = sandwiched(estimate, "CR1", description, np.asarray(meat), min(counts) - 1)
    negative = estimate.equation.kept[np.isnan(covariance.term_errors)]
    if len(counts) == 1 or not len(negative) or not estimate.df_residual:
        return covariance, warnings
    return covariance, [
        *warnings,
        f"The two-way variance of {listing(sample.design.names[at] for at in negative)} is "
        "negative, so there is no standard error. It is a sum of two variances less a third, which "
        "can fall below zero when clusters are few. Cluster by the column with fewer clusters "
        "alone.",
    ]

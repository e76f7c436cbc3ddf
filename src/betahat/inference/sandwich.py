"""Covariances from a model's bread and scores, as R's sandwich and estimatr define them.

A row's score is its columns times its weight and residual. Every covariance here is
bread x meat x bread, and they differ only in how scores are summed into the meat.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.design.keys import keys_of, paired
from betahat.design.sample import Rows, Sample
from betahat.errors import DataError, OptionError, counted, listing, require_choice
from betahat.inference.covariance import Covariance
from betahat.inference.satterthwaite import ClusterMoments, adjustment
from betahat.inference.serial import in_time_order
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, sums_by, times
from betahat.linalg.elimination import upper_root
from betahat.linalg.grouped import GroupSums, grams_within, number_keys
from betahat.models.bayesian import BayesEstimate
from betahat.models.estimate import Likelihood
from betahat.models.linear import LinearEstimate

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "CR1", "CR2")
FEW_CLUSTERS = 50
FULL_LEVERAGE = 1 - 1e-10
_MOST_CR2_ENTRIES = 50_000_000


@dataclass(frozen=True, slots=True)
class Choice:
    """The covariance that the user asked for. `kind` is None if the clusters decide it."""

    kind: str | None
    cluster: tuple[str, ...]
    order: str | None
    lags: int | None


def choose(
    vcov: str | None, cluster: str | Sequence[str] | None, order: str | None, lags: int | None
) -> Choice:
    """Check that the options for standard errors agree with each other."""
    names = tuple(cluster) if isinstance(cluster, list | tuple) else (cluster,)
    clusters: tuple[str, ...] = () if cluster is None else names
    kind = "classical" if not clusters else None
    if vcov is not None:
        kind = {name.lower(): name for name in KINDS}.get(str(vcov).lower(), vcov)
        require_choice("vcov", kind, KINDS)
    if clusters and kind not in (None, "CR1", "CR2"):
        raise OptionError(f"vcov={kind!r} ignores clusters. Drop it, or choose 'CR1' or 'CR2'.")
    if kind in ("CR1", "CR2") and not clusters:
        raise OptionError(
            f"vcov={kind!r} needs cluster=, the column that names each row's cluster."
        )
    if len(clusters) > 2 or (len(clusters) == 2 and kind == "CR2"):
        raise OptionError("cluster takes one column, or two for two-way CR1.")
    if kind == "HAC" and order is None:
        raise OptionError("vcov='HAC' needs order=, the column that puts the rows in time order.")
    if lags is not None and order is None:
        raise OptionError("lags needs order=, the column that puts the rows in time order.")
    if lags is not None and (not isinstance(lags, int | np.integer) or lags < 0):
        raise OptionError(f"lags={lags!r} must be a whole number, zero or more.")
    return Choice(kind, clusters, order, None if lags is None else int(lags))


def hc_factor(kind: str, leverages: Floats) -> Floats:
    """What HC2 or HC3 multiplies a squared residual by; zero for a row fitted exactly."""
    spare = np.where(leverages < FULL_LEVERAGE, 1 - leverages, np.inf)
    return 1 / spare if kind == "HC2" else 1 / (spare * spare)


def _scores(estimate: Likelihood, rows: Rows) -> tuple[Floats, Floats | None]:
    """For one copy of each row: the multiplier of its columns in the score, and its weight."""
    residuals, curvature = estimate.equation.residuals(rows)
    return (
        times(residuals, rows.precision),
        times(curvature, rows.precision),
    )


def _finish(
    estimate: Likelihood, kind: str, description: str, meat: Floats, df: float
) -> Covariance:
    matrix = estimate.bread @ meat @ estimate.bread
    if not estimate.df_residual:
        matrix[:] = np.nan
    rows = estimate.equation.term_rows
    variances = ((rows @ matrix) * rows).sum(axis=1)
    errors = np.sqrt(np.where(variances >= 0, variances, np.nan))
    return Covariance(kind, description, (matrix + matrix.T) / 2, errors, df)


def _heteroscedastic(
    estimate: Likelihood, sample: Sample, kind: str
) -> tuple[Covariance, list[str]]:
    def work(rows: Rows) -> tuple[Floats, Floats | None, list[int]]:
        scores, weights = _scores(estimate, rows)
        squares = times(scores * scores, rows.frame.counts)
        if kind in ("HC0", "HC1"):
            return rows.x.gram(squares), None, []
        leverages = rows.x.quadratic(estimate.bread) * (1.0 if weights is None else weights)
        meat = rows.x.gram(times(squares, hc_factor(kind, leverages)))
        exact = np.flatnonzero(leverages >= FULL_LEVERAGE)
        if not len(exact):
            return meat, None, []
        own = None if weights is None else weights[exact]
        return meat, rows.x.take(exact).gram(own), rows.frame.index[exact].tolist()

    meat, exact_gram, exact_rows = sample.reduce(work, extra_width=sample.design.dense_width)
    if kind == "HC1":
        meat *= estimate.tally.nobs / max(estimate.df_residual, 1)
    description = f"heteroscedasticity-robust ({kind})"
    covariance = _finish(estimate, kind, description, meat, estimate.test_df)
    if exact_gram is None:
        return covariance, []
    unknowable = estimate.bread @ exact_gram @ estimate.bread - 1e-9 * estimate.bread
    covariance = replace(covariance, unknowable=unknowable)
    errors = covariance.standard_errors(Block(estimate.equation.term_rows.T))
    names = np.array(sample.design.names)[estimate.equation.kept[np.isnan(errors)]]
    places = [*map(sample.source.locate, exact_rows[:10]), *exact_rows[10:]]
    return replace(covariance, term_errors=errors), [
        f"Leverage is 1 in {listing(places)}: the fit passes through it whatever its response, so "
        f"{kind} has no standard error for {listing(names)}. Merge rare levels, or drop such rows."
    ]


def default_lags(nobs: int) -> int:
    """Newey and West's (1994) rule of thumb."""
    return min(int(4 * (nobs / 100) ** (2 / 9)), nobs - 1)


def _bartlett(lags: int, scores: Floats) -> Floats:
    """Windowed sums, whose products weigh lag l by 1 - l/(lags + 1)."""
    running = np.cumsum(scores, axis=1)
    windows = running[:, lags:].copy()
    windows[:, 1:] -= running[:, : -lags - 1]
    products: Floats = np.dot(windows, windows.T) / (lags + 1)
    return products


def _newey_west(estimate: Likelihood, sample: Sample, choice: Choice) -> Covariance:
    assert choice.order is not None
    nobs = estimate.tally.nobs
    lags = default_lags(nobs) if choice.lags is None else choice.lags
    if lags >= nobs:
        raise OptionError(f"lags={lags} must be less than the number of observations, {nobs:,}.")

    def scores(rows: Rows) -> Floats:
        return rows.x.transposed() * _scores(estimate, rows)[0]

    rank = estimate.equation.rank
    run = in_time_order(sample, choice.order, scores, rank, lags, partial(_bartlett, lags))
    description = f"Newey-West (HAC) with {counted(lags, 'lag')}, ordered by {choice.order}"
    return _finish(estimate, "HAC", description, run.padded(True, True), estimate.test_df)


def _cluster_scores(estimate: Likelihood, sample: Sample, names: Sequence[str]) -> list[Floats]:
    """The summed scores of each cluster: by each column and, for two, by their intersection."""

    def work(rows: Rows) -> tuple[GroupSums, ...]:
        scores = times(_scores(estimate, rows)[0], rows.frame.counts)
        groupings = [keys_of(rows.frame.labels[name]) for name in names]
        if len(groupings) == 2:
            groupings.append(paired(*groupings))
        return tuple(
            GroupSums.of(keys, codes, rows.x.sums_within(codes, len(keys), scores))
            for keys, codes in map(number_keys, groupings)
        )

    extra = estimate.equation.rank // 4 if sample.design.dense_width < estimate.equation.rank else 0
    return [sums.pooled()[1] for sums in sample.reduce(work, extra_width=extra)]


def _bias_reduced(estimate: LinearEstimate, sample: Sample, name: str, count: int) -> Covariance:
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
        residuals, _ = estimate.equation.residuals(rows)
        if rows.precision is not None:
            columns = np.vstack([columns, columns * (rows.precision / typical)])
        keys, codes = number_keys(keys_of(rows.frame.labels[name]))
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


def _clustered(
    estimate: Likelihood, sample: Sample, choice: Choice
) -> tuple[Covariance, list[str]]:
    sums = _cluster_scores(estimate, sample, choice.cluster)
    counts = [len(each) for each in sums[: len(choice.cluster)]]
    if min(counts) < 2:
        raise DataError(
            f"cluster={choice.cluster[counts.index(1)]!r} has only one cluster in the rows used, "
            "and clustered errors need at least two. Choose another column, or vcov='HC3'."
        )
    few = choice.kind is None and len(counts) == 1 and counts[0] < FEW_CLUSTERS
    if isinstance(estimate, LinearEstimate) and (few or choice.kind == "CR2"):
        return _bias_reduced(estimate, sample, choice.cluster[0], counts[0]), []
    if choice.kind == "CR2":
        raise OptionError("CR2 is defined for linear models. Choose vcov='CR1'.")
    meat = sum(
        sign * len(each) / (len(each) - 1) * (each.T @ each)
        for sign, each in zip((1, 1, -1), sums, strict=False)
    ) * ((estimate.tally.nobs - 1) / max(estimate.df_residual, 1))
    description = (
        f"{'two-way ' * (len(counts) - 1)}cluster-robust (CR1) by {listing(choice.cluster)}, "
        f"{listing(f'{count:,}' for count in counts)} clusters, t with {min(counts) - 1:,} df"
    )
    covariance = _finish(estimate, "CR1", description, np.asarray(meat), min(counts) - 1)
    negative = estimate.equation.kept[np.isnan(covariance.term_errors)]
    if len(counts) == 1 or not len(negative) or not estimate.df_residual:
        return covariance, []
    return covariance, [
        f"The two-way variance of {listing(sample.design.names[at] for at in negative)} is "
        "negative, so there is no standard error. It is a sum of two variances less a third, which "
        "can fall below zero when clusters are few. Cluster by the column with fewer clusters "
        "alone."
    ]


def classical(estimate: Likelihood | BayesEstimate) -> Covariance:
    """The dispersion times the bread."""
    return Covariance(
        "classical",
        "classical",
        estimate.dispersion * estimate.bread,
        np.sqrt(estimate.dispersion * estimate.unscaled_variances),
        estimate.test_df,
    )


def covariance_of(
    estimate: Likelihood, sample: Sample, choice: Choice
) -> tuple[Covariance, list[str]]:
    """The chosen covariance, and any warnings about it."""
    if choice.kind == "classical":
        return classical(estimate), []
    if choice.cluster:
        return _clustered(estimate, sample, choice)
    if choice.kind == "HAC":
        return _newey_west(estimate, sample, choice), []
    assert choice.kind is not None
    return _heteroscedastic(estimate, sample, choice.kind)

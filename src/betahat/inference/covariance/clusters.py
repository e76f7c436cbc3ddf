"""Cluster-robust covariances: CR1 by one or two columns, and CR2."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Rows, Sample
from betahat.design.variables.factors import Factor
from betahat.design.variables.keys import Distinct, groups_in_place, is_text, pair_keys, paired
from betahat.design.variables.near_matches import Labels, vet_spelling
from betahat.errors import DataError, OptionError, listing
from betahat.inference.covariance.bias_reduced import bias_reduced, has_cr2
from betahat.inference.covariance.cluster_sums import DenseSums, SingleRows, SparseSums
from betahat.inference.covariance.matrix import Covariance
from betahat.inference.covariance.options import CovarianceOptions
from betahat.inference.covariance.reliance import Reliance, Screened, few_equal_clusters
from betahat.inference.covariance.scores import Meat, RowScores, sandwiched
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block
from betahat.linalg.grouped import Keys
from betahat.models.protocol import HasLeverage, HasScores
from betahat.models.scores import Scores
from betahat.sources.batch import kind_of, stored

FEW_CLUSTERS = 50
# Up to this many rows times columns, a table of all clusters by all columns is surely small.
_MOST_DENSE_ENTRIES = 5_000_000


def _clusters(
    frame: Frame, name: str, known: Factor | None
) -> tuple[tuple[Keys, Indices], Labels | None]:
    column = stored(frame.labels)[name] if known is None else known.find(frame, {})
    if not is_text(column):
        return groups_in_place(column, frame.loops), None
    distinct = Distinct.within(frame, column)
    is_words = kind_of(column.dtype) == "text" and frame.size
    return distinct.groups(), Labels.of(distinct) if is_words else None


@dataclass(frozen=True, eq=False)
class _Summed:
    """What one pass finds: by each cluster column and, for two, by their intersection."""

    keys: tuple[Keys, ...]
    products: tuple[Floats, ...]
    screened: tuple[Screened, ...]
    warnings: list[str]
    """About clusters whose names nearly match."""


def _summed(
    scores: RowScores,
    sample: Sample,
    names: Sequence[str],
    reliance: Reliance | None = None,
    known: Sequence[Factor] = (),
) -> _Summed:
    """Clusters that are the levels of a `known` factor go by its codes, which are found already."""
    factors = {each.variable.label: each for each in known}
    of, is_large = scores.of, sample.counted.used * scores.width > _MOST_DENSE_ENTRIES

    def sums_of(own: Scores, groups: tuple[Keys, Indices], frame: Frame) -> Any:
        return (SparseSums if is_large and own.block.cells else DenseSums).of(own, *groups, frame)

    def by_pair(own: Scores, groupings: Any, frame: Frame, may_be_single: bool) -> Any:
        if not frame.size:
            return None
        single = SingleRows.of(own, pair_keys(*groupings), frame) if may_be_single else None
        return single or sums_of(own, paired(*groupings), frame)

    def work(may_be_single: bool, rows: Rows) -> tuple[tuple[Any, ...], ...]:
        own, frame = of(rows), rows.frame
        groupings, labels = zip(
            *(_clusters(frame, name, factors.get(name)) for name in names), strict=True
        )
        sums = tuple(sums_of(own, each, frame) for each in groupings)
        if len(groupings) == 2:
            sums += (by_pair(own, groupings, frame, may_be_single),)
        if reliance is None:
            return sums, (), labels
        return sums, tuple(reliance.screened(rows, own.block, each) for each in groupings), labels

    for may_be_single in (True, False):
        sums, screened, labels = sample.reduce(partial(work, may_be_single))
        if all(found := [each.products() for each in sums]):
            break
    keys, products = zip(*found, strict=True)
    for name, own in zip(names, keys, strict=False):
        if len(own) < 2:
            raise DataError(
                f"cluster={name!r} has only one cluster in the rows used, and clustered errors "
                "need at least two. Choose another column, or vcov='HC3'."
            )
    warnings = [
        text
        for name, own in zip(names, labels, strict=True)
        if own
        for text in vet_spelling(name, own.joined())
    ]
    return _Summed(keys, products, screened, warnings)


def _cr1(summed: _Summed, sample: Sample, names: Sequence[str], df_residual: int) -> Meat:
    counts = [len(keys) for keys in summed.keys[: len(names)]]
    # With two ways, sandwich scales each part by its own G, and fixest all by the smallest.
    sizes = [min(counts)] * 3 if sample.design.layout.absorbs_constant else [*map(len, summed.keys)]
    matrix = sum(
        sign * size / (size - 1) * products
        for sign, size, products in zip((1, 1, -1), sizes, summed.products, strict=False)
    ) * ((sample.counted.nobs - 1) / max(df_residual, 1))
    title = "cluster-robust" if len(names) == 1 else "two-way cluster-robust"
    description = (
        f"{title} (CR1) by {listing(names)}, {listing(f'{count:,}' for count in counts)} "
        f"clusters, t with {min(counts) - 1:,} df"
    )
    return Meat("CR1", description, np.asarray(matrix), min(counts) - 1)


def cluster_meat(scores: RowScores, sample: Sample, names: Sequence[str]) -> Meat:
    """The CR1 meat of any scores."""
    return _cr1(_summed(scores, sample, names), sample, names, scores.df_residual)


def _blank_warnings(estimate: HasScores, covariance: Covariance, names: Sequence[str]) -> list[str]:
    """Why some terms have no standard error."""
    blank = np.isnan(covariance.term_errors)
    if not blank.any() or not estimate.df_residual:
        return []
    assert covariance.rounding is not None
    terms, rows = np.array(estimate.equation.names)[blank], estimate.equation.term_rows[blank]
    variances = Block(rows.T).quadratic(covariance.matrix)
    negative, warnings = variances < -np.square(rows) @ covariance.rounding, []
    if negative.any():
        warnings.append(
            f"The two-way variance of {listing(terms[negative].tolist())} is negative, so there is "
            "no standard error. It is a sum of two variances less a third, which can fall below "
            "zero when clusters are few. Cluster by the column with fewer clusters alone."
        )
    if not negative.all():
        warnings.append(
            f"There is no standard error for {listing(terms[~negative].tolist())}: the clustered "
            f"variance is zero by construction. The model fits a cluster of {listing(names)} with "
            "a term of its own, so that cluster's residuals cancel. Other terms are not affected."
        )
    return warnings


def cluster_df_residual(estimate: HasScores, sample: Sample, names: Sequence[str]) -> int:
    """N - K in CR1's factor."""
    if estimate.equation.absorbed is None:
        return estimate.df_residual
    from betahat.inference.covariance.nesting import clustered_df_residual

    return clustered_df_residual(estimate, sample, names)


def _suits_cr2(estimate: HasScores, sample: Sample, options: CovarianceOptions) -> bool:
    """Whether few enough absorbed levels cross clusters. If CR2 was asked for, they must."""
    from betahat.inference.covariance.nesting import MOST_UNNESTED_LEVELS, unnested_levels

    levels = unnested_levels(estimate, sample, options.cluster[0])
    if levels > MOST_UNNESTED_LEVELS and options.kind == "CR2":
        raise OptionError(
            f"CR2 needs a column for each absorbed level that crosses clusters. There are "
            f"{levels:,}, and the limit is {MOST_UNNESTED_LEVELS}. Choose vcov='CR1'."
        )
    return levels <= MOST_UNNESTED_LEVELS


def _many_levels(estimate: HasScores) -> list[Factor]:
    absorbed = estimate.equation.absorbed
    counted = () if absorbed is None else zip(absorbed.factors, absorbed.level_counts, strict=True)
    return [
        factor.parts[0]
        for factor, count in counted
        if count >= FEW_CLUSTERS
        and factor.cells is None
        and not factor.parts[0].levels.dtype.is_float()
    ]


def _unequal_warnings(
    estimate: HasScores, sample: Sample, options: CovarianceOptions, summed: _Summed
) -> list[str]:
    """Where many clusters got CR1 by default, but a few of them hold most rows."""
    count, name = len(summed.keys[0]), options.cluster[0]
    if options.kind or len(options.cluster) > 1 or count < FEW_CLUSTERS or not has_cr2(estimate):
        return []
    if (equal := few_equal_clusters(summed.screened[0], sample, name)) is None:
        return []
    has_remedy = estimate.equation.absorbed is None or _suits_cr2(estimate, sample, options)
    remedy = "Choose vcov='CR2'." if has_remedy else "Take borderline p-values with care."
    return [
        f"The {count:,} clusters of {name} are so unequal in size that they count as about "
        f"{equal:.0f}, and CR1 intervals may be too narrow. {remedy}"
    ]


def clustered(
    estimate: HasScores, sample: Sample, options: CovarianceOptions
) -> tuple[Covariance, list[str]]:
    """CR2 if chosen, or with few clusters where it is defined; otherwise CR1. Also any warnings."""
    names = options.cluster
    reliance = Reliance.screening(estimate) if isinstance(estimate, HasLeverage) else None
    # CR2 looks clusters up by their own keys.
    known = () if options.kind == "CR2" else _many_levels(estimate)
    summed = _summed(RowScores.of_estimate(estimate), sample, names, reliance, known)
    few = options.kind is None and len(names) == 1 and len(summed.keys[0]) < FEW_CLUSTERS
    if estimate.equation.absorbed is not None and (few or options.kind == "CR2"):
        few = _suits_cr2(estimate, sample, options)
    if has_cr2(estimate) and (few or options.kind == "CR2"):
        covariance = bias_reduced(estimate, sample, names[0], summed.keys[0])
    elif options.kind == "CR2":
        raise OptionError("CR2 is not defined for a quantile fit. Choose vcov='CR1'.")
    else:
        meat = _cr1(summed, sample, names, cluster_df_residual(estimate, sample, names))
        covariance = sandwiched(estimate, meat)
    warnings = summed.warnings + _blank_warnings(estimate, covariance, names)
    for name, screened, keys in zip(names, summed.screened, summed.keys, strict=False):
        assert reliance is not None
        warnings += reliance.warnings(screened, sample, name, len(keys), covariance)
    if reliance is not None:
        warnings += _unequal_warnings(estimate, sample, options, summed)
    return covariance, warnings

"""The passes that gather each cluster's moments for CR2. `satterthwaite.py` has the algebra.

A generalised linear model is treated as the least-squares fit of its last Newton step, in which
columns and residuals are scaled by the root of the family's working weight. A robust fit is treated
as least squares under its robustness weights.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample, batch_rows
from betahat.design.variables.keys import groups_in
from betahat.errors import OptionError
from betahat.inference.covariance.matrix import Covariance
from betahat.inference.covariance.nested_weights import UnevenLevels, adjusted_cluster
from betahat.inference.covariance.reliance import cluster_sizes
from betahat.inference.covariance.satterthwaite import ClusterMoments, adjustment, stretches
from betahat.inference.covariance.scores import Meat, sandwiched
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, times
from betahat.linalg.columns import sums_by
from betahat.linalg.elimination import upper_root
from betahat.linalg.grouped import GroupSums, Keys, grams_within, number_keys
from betahat.models.protocol import HasProjection, HasRobustnessWeights, HasScores

_MOST_ENTRIES = 50_000_000
# Each batch can meet every cluster, so a pass takes only as many clusters as this allows.
_ENTRIES_IN_A_PASS = 5_000_000
# Taking a batch cluster by cluster pays where each one's dense U'U takes this many multiplications.
_WORTH_OWN_PRODUCTS = 30_000_000
_FEWEST_ROWS_SAVED = 10
_ALONE = 0.999


def has_cr2(estimate: HasScores) -> bool:
    """Whether the fit is a projection, or near its maximum acts as one."""
    is_projection = isinstance(estimate, HasProjection | HasRobustnessWeights)
    return is_projection or not estimate.equation.family.is_linear


@dataclass(frozen=True, eq=False)
class _Columns:
    """Makes U: the whitened columns Z and, under weights, WZ."""

    estimate: HasScores
    name: str
    whiten: Floats
    typical_weight: float
    of_effects: Callable[[Rows], Block] | None
    """Columns for absorbed effects, which `whiten` gives no weight."""
    to_z: Floats
    """Takes the columns of `_block` to Z."""

    @staticmethod
    def of(estimate: HasScores, sample: Sample, name: str) -> "_Columns":
        # Weights of typical size 1 keep the two halves of U comparable.
        typical = math.exp(estimate.tally.log_weights / estimate.tally.nobs)
        inverse = (
            estimate.weighted_inverse
            if isinstance(estimate, HasRobustnessWeights)
            else estimate.bread
        )
        whiten, of_effects = upper_root(inverse * typical), None
        to_z = whiten
        if estimate.equation.absorbed is not None:
            from betahat.inference.covariance.nesting import effect_columns

            effects, of_effects = effect_columns(estimate, sample, name)
            effects = np.pad(effects * math.sqrt(typical), ((0, 0), (len(whiten), 0)))
            whiten = np.pad(whiten, ((0, 0), (0, effects.shape[1] - len(whiten))))
            to_z = np.vstack([effects, whiten])
        return _Columns(estimate, name, whiten, typical, of_effects, to_z)

    def _block(self, rows: Rows) -> Block:
        """Any columns for effects, then the estimate's own."""
        own = self.estimate.scores(rows).block
        if self.of_effects is None:
            return own
        effects = self.of_effects(rows)
        return Block(np.vstack([effects.dense, own.transposed()]), effects.cells)

    def _linearised(self, rows: Rows) -> tuple[Floats, Floats | None]:
        """Each row's residual, and what scales its columns."""
        equation = self.estimate.equation
        if isinstance(self.estimate, HasRobustnessWeights):
            roots = np.sqrt(self.estimate.robustness_weights(rows))
            return equation.residuals(rows) * roots, roots
        if equation.family.is_linear:
            return equation.residuals(rows), None
        multipliers, weights = equation.scores(rows)
        scales = None if weights is None else np.sqrt(np.maximum(weights, np.finfo(float).tiny))
        return multipliers if scales is None else multipliers / scales, scales

    def within(self, rows: Rows, keys: Keys) -> tuple[Indices | slice, Indices, Floats, Floats]:
        """For the rows in these sorted clusters: their places, their clusters', U' and e."""
        own, codes = groups_in(rows.frame, self.name)
        wanted = (own >= keys[0]) & (own <= keys[-1])
        inside = slice(None) if wanted.all() else np.flatnonzero(wanted[codes])
        columns = self._block(rows).take(inside).times(self.to_z.T)
        residuals, scales = self._linearised(rows)
        if scales is not None:
            columns *= scales[inside]
        if rows.precision is not None:
            columns = np.vstack([columns, columns * (rows.precision[inside] / self.typical_weight)])
        return inside, keys.searchsorted(own)[codes[inside]], columns, residuals[inside]

    def moments(self, keys: Keys, rows: Rows) -> GroupSums:
        """For each cluster, U'U above U'e."""
        inside, clusters, columns, residuals = self.within(rows, keys)
        present, codes = number_keys(clusters)
        counts = None if rows.frame.counts is None else rows.frame.counts[inside]
        grams = grams_within(columns, codes, len(present), counts).T
        scores = sums_by(codes, columns * times(residuals, counts), len(present)).T
        return GroupSums.of(present, codes, np.concatenate([grams, scores[:, None]], axis=1))

    def moments_by_cells(self, keys: Keys, rows: Rows) -> GroupSums:
        """`moments`, from products of the block itself, in which a factor costs one column."""
        own, codes = groups_in(rows.frame, self.name)
        block, (residuals, scales) = self._block(rows), self._linearised(rows)
        factors = [times(np.ones(len(codes)), scales)]
        if rows.precision is not None:
            factors.append(factors[0] * rows.precision / self.typical_weight)
        counted = times(np.array(factors), rows.frame.counts)
        # For Z'Z and, under weights, Z'WZ and Z'WWZ.
        weights = np.vstack([counted * factors[0], counted[1:] * factors[-1]])
        order = codes.argsort(kind="stable")
        members = np.split(order, np.bincount(codes, minlength=len(own)).cumsum()[:-1])
        present, sums, halves = [], [], range(len(factors))
        for at in own.argsort():
            if len(inside := members[at]) and keys[0] <= own[at] <= keys[-1]:
                x = block.take(inside)
                grams = [self.to_z.T @ x.gram(each[inside]) @ self.to_z for each in weights]
                scores = x.cross(counted[:, inside] * residuals[inside]) @ self.to_z
                gram = np.block([[grams[i + j] for j in halves] for i in halves])
                present.append(own[at])
                sums.append(np.vstack([gram, scores.ravel()]))
        size = len(factors) * self.whiten.shape[1]
        places = keys.searchsorted(np.array(present, keys.dtype))
        return GroupSums(((places, np.reshape(sums, (-1, size + 1, size))),))

    def by_stretch(self, sample: Sample, keys: Keys) -> Iterator[tuple[slice, Floats]]:
        """The moments of all clusters, with a pass for each stretch of them."""
        width = self.whiten.shape[1]
        size = width * (1 + sample.weighted)
        rows_each = min(self.estimate.tally.used, batch_rows(sample.design)) / len(keys)
        dense = sample.design.dense_width
        if (of_effects := self.of_effects) is not None:
            dense = len(self.whiten) + sample.on_head(lambda rows: len(of_effects(rows).dense))
        kernel, extra_width = self.moments, 3 * width
        if dense < width / 2 and rows_each * size**2 > _WORTH_OWN_PRODUCTS:
            kernel, extra_width = self.moments_by_cells, dense
        for part in stretches(len(keys), size * size, _ENTRIES_IN_A_PASS):
            sums = sample.reduce(partial(kernel, keys[part]), extra_width=extra_width)
            yield part, sums.pooled()[1]

    def uneven_levels(self, sample: Sample, keys: Keys) -> dict[int, UnevenLevels]:
        """For each of the sorted clusters, the nested levels within which weights vary."""
        if self.estimate.equation.absorbed is None or not sample.weighted:
            return {}
        from betahat.inference.covariance.nesting import projected_factors

        factors = projected_factors(self.estimate, sample, self.name)
        if len(factors) != 1:
            return {}

        def work(rows: Rows) -> GroupSums:
            assert rows.precision is not None
            _, clusters, columns, residuals = self.within(rows, keys)
            ones = np.ones(len(residuals))
            dummy = times(ones, self._linearised(rows)[1])
            weighted = dummy * rows.precision / self.typical_weight
            columns = np.vstack([columns, residuals, dummy, weighted])
            columns = np.vstack([ones, clusters, columns * dummy, columns * weighted])
            present, codes = number_keys(factors[0].find(rows.frame))
            sums = sums_by(codes, times(columns, rows.frame.counts), len(present))
            return GroupSums.of(present, codes, sums.T)

        sums = sample.reduce(work, extra_width=12 * self.whiten.shape[1]).pooled()[1]
        return UnevenLevels.of(sums).by_cluster()


def _coupling(total: Floats, rank: int) -> tuple[Floats, float]:
    """From U'U of all rows: C, and the squared norm of the hat matrix."""
    negative = -np.eye(rank)
    if len(total) == rank:
        return negative, 1.0
    squared_weights = total[rank:, rank:]
    norm = np.linalg.eigvals(total[:rank, :rank] @ squared_weights).real.max()
    return np.block([[squared_weights, negative], [negative, 0 * negative]]), float(norm)


def bias_reduced(estimate: HasScores, sample: Sample, name: str, keys: Keys) -> Covariance:
    """CR2 by the column `name`, whose clusters have these keys."""
    columns = _Columns.of(estimate, sample, name)
    rank, count = columns.whiten.shape[1], len(keys)
    size = rank * (1 + sample.weighted)
    if count * size**2 > _MOST_ENTRIES:
        raise OptionError(
            f"CR2 would need moments of {rank:,} coefficients in each of {count:,} clusters, "
            "which is too much to hold. Choose vcov='CR1'."
        )
    moments, scores = np.empty((count, size, size)), np.empty((count, 1, size))
    for part, sums in columns.by_stretch(sample, np.sort(keys)):
        moments[part], scores[part] = sums[:, :-1], sums[:, -1:]
    coupling, obliqueness = _coupling(moments.sum(axis=0), rank)
    # KF takes the place of K, which is not needed again.
    own, shared = np.empty((count, rank, rank)), moments[:, :, :rank]
    adjusted_scores = np.empty((count, rank))
    uneven = {
        cluster: adjusted_cluster(levels, moments[cluster], scores[cluster, 0], coupling)
        for cluster, levels in columns.uneven_levels(sample, np.sort(keys)).items()
    }
    for part in stretches(count, size * size) if len(uneven) < count else ():
        adjusted = adjustment(moments[part], coupling)[:, :, -rank:]
        adjusted_scores[part] = (scores[part] @ adjusted)[:, 0]
        shared[part] = moments[part] @ adjusted
        own[part] = adjusted.mT @ shared[part]
    for cluster, found in uneven.items():
        adjusted_scores[cluster], shared[cluster], own[cluster] = found
    description = (
        f"cluster-robust (CR2) by {name}, {count:,} clusters, Satterthwaite degrees of freedom"
    )
    # Back from whitened columns and scaled weights to the estimate's own scores.
    own_columns = slice(estimate.equation.rank)
    summed = (
        np.linalg.solve(columns.whiten.T[own_columns], adjusted_scores.T[own_columns])
        * columns.typical_weight
    )
    covariance = replace(
        sandwiched(estimate, Meat("CR2", description, summed @ summed.T, count - 1)),
        clusters=ClusterMoments(columns.whiten, coupling, own, shared, obliqueness),
    )
    degrees = covariance.errors(Block(estimate.equation.term_rows.T))[1]
    return replace(covariance, term_df=np.asarray(degrees))


def gives_rows_away(estimate: HasScores, sample: Sample, name: str) -> bool:
    """Whether a cluster's cross-products could yield one of its rows.

    They do if a row has leverage 1 within its cluster, as when it alone there has some level:
    the products with that level's column are then the row itself. So may those of a few rows.
    """
    keys, counts = cluster_sizes(sample, name)
    if counts.min() < _FEWEST_ROWS_SAVED:
        return True
    columns = _Columns.of(estimate, sample, name)

    def any_alone(own: Keys, inverses: Floats, rows: Rows) -> bool:
        inside, clusters, values, _ = columns.within(rows, own)
        leverages = np.empty(len(clusters))
        order = clusters.argsort(kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1):
            if len(members):
                inverse = inverses[clusters[members[0]]]
                leverages[members] = Block(values[:, members]).quadratic(inverse)
        weights = None if rows.frame.counts is None else rows.frame.counts[inside]
        return bool((times(leverages, weights) > _ALONE).any())

    for part, sums in columns.by_stretch(sample, keys):
        inverses = np.asarray(np.linalg.pinv(sums[:, :-1], 1e-12, hermitian=True), np.float64)
        if sample.reduce(
            partial(any_alone, keys[part], inverses), max, extra_width=3 * len(sums[0])
        ):
            return True
    return False

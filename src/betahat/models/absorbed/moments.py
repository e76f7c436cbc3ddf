"""One pass that gathers all that the absorbed effects need: sums by level and weights by pair."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.absorbing.normal_equations import NormalEquations, largest_first
from betahat.linalg.absorbing.tables import Codes, LevelSums, PairWeights
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.columns import Columns
from betahat.linalg.elimination import least_eigenvalue
from betahat.models.absorbed.effects import Projection
from betahat.models.absorbed.factors import AbsorbedFactor
from betahat.sources.source import add

_MOST_CANCELLED, _MOST_LOST, _ASYMMETRY = 50, 2_000, 1e-12


@dataclass(frozen=True, eq=False)
class EffectMoments:
    """For some columns: their weighted sums in each level, and their Gram matrix."""

    by_level: tuple[LevelSums, ...]
    """The first row holds the weights themselves."""
    pairs: dict[tuple[int, int], PairWeights]
    gram: Floats

    @staticmethod
    def of(
        factors: Sequence[AbsorbedFactor],
        codes: Sequence[Indices],
        columns: Columns,
        weights: Floats | None,
        with_pairs: bool = True,
    ) -> "EffectMoments":
        """From one batch."""
        loops, sizes = factors[0].loops, [factor.size for factor in factors]
        coded = [Codes.of(*each) for each in zip(codes, sizes, strict=True)]
        by_level = tuple(LevelSums.of(loops, own, columns, weights) for own in coded)
        pairs = {
            (one, other): PairWeights.of_codes(loops, coded[one], coded[other], weights)
            for one, other in combinations(largest_first(sizes) if with_pairs else (), 2)
        }
        return EffectMoments(by_level, pairs, columns.gram(weights))

    @property
    def squares(self) -> Floats:
        """Each column's weighted sum of squares."""
        return self.gram.diagonal()

    def __add__(self, other: "EffectMoments") -> "EffectMoments":
        return EffectMoments(
            add(self.by_level, other.by_level),
            add(self.pairs, other.pairs),
            self.gram + other.gram,
        )

    @cached_property
    def _totals(self) -> list[Floats]:
        return [each.total() for each in self.by_level]

    def totals(self) -> tuple[list[Floats], list[Floats]]:
        """For each factor: the weight of each level, and the columns' sums."""
        return [own[0] for own in self._totals], [own[1:] for own in self._totals]

    def equations(self, sizes: Sequence[Floats], direct: bool = False) -> NormalEquations:
        """The normal equations of the factors, whose levels have these weights."""
        loops = self.by_level[0].loops
        tables = loops.map(PairWeights.matrix, self.pairs.values())
        return NormalEquations(loops, sizes, dict(zip(self.pairs, tables, strict=True)), direct)


def moments_kernel(
    factors: Sequence[AbsorbedFactor],
    columns_of: Callable[[Rows], Columns] = lambda rows: rows.xy.all_columns(),
    with_pairs: bool = True,
) -> Callable[[Rows], EffectMoments]:
    """The kernel that gathers the moments of some columns, by default those of the block."""

    def work(rows: Rows) -> EffectMoments:
        codes = [factor.find(rows.frame) for factor in factors]
        return EffectMoments.of(factors, codes, columns_of(rows), rows.weights, with_pairs)

    return work


def explained_squares(effects: Sequence[Floats], sums: Sequence[Floats]) -> Floats:
    """The sum of squares that the effects explain of each column."""
    return np.asarray(sum(np.vecdot(own, each) for own, each in zip(effects, sums, strict=True)))


def within_gram(moments: EffectMoments, effects: Sequence[Floats]) -> Floats | None:
    """The Gram matrix of the columns less their effects, if subtraction gives it accurately.

    It loses the factor by which the columns, or their effects, exceed what is left; and solving
    with it loses the inverse of its least eigenvalue more. Exact effects explain a symmetric
    matrix, so any asymmetry shows their error.
    """
    sizes, sums = moments.totals()
    loops = moments.by_level[0].loops

    crosses = [partial(loops.as_columns(a).cross, b) for a, b in zip(sums, effects, strict=True)]
    grams = [partial(loops.as_columns(a).gram, b) for a, b in zip(effects, sizes, strict=True)]
    found = loops.map(operator.call, crosses + grams)
    explained, of_effects = np.reshape(found, (2, -1, *moments.gram.shape)).sum(axis=1)
    gram = moments.gram - (explained + explained.T) / 2
    cancelled = moments.squares + of_effects.diagonal()
    if not (cancelled < _MOST_CANCELLED * gram.diagonal()).all():
        return None
    norms, loss = np.sqrt(gram.diagonal()), (cancelled / gram.diagonal()).max()
    is_symmetric = (np.abs(explained - explained.T) <= _ASYMMETRY * np.outer(norms, norms)).all()
    return gram if is_symmetric and loss <= _MOST_LOST * least_eigenvalue(gram) else None


def refined(
    sample: Sample, projection: Projection, equations: NormalEquations, norms: Floats
) -> tuple[Projection, Floats]:
    """The projection, corrected by one more pass, and each column's remaining sum of squares."""
    kernel = moments_kernel(projection.factors, with_pairs=False)
    moments = sample.transformed(projection).reduce(
        kernel, extra_width=2 * len(projection.effects[0])
    )
    sums = moments.totals()[1]
    # Where little is left, the sums are mostly rounding, which is not worth solving finely.
    corrections = equations.solve(sums, np.maximum(np.sqrt(moments.squares), 1e-2 * norms))
    effects = [own + more for own, more in zip(projection.effects, corrections, strict=True)]
    remaining = moments.squares - explained_squares(corrections, sums)
    return Projection(projection.factors, effects), remaining

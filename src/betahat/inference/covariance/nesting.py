"""What absorbed effects change in clustered errors, which depends on whether clusters nest them.

A factor is nested if each of its levels lies within one cluster. Its effects then cost the
clusters' scores nothing, so CR1 does not count them and CR2 can leave them projected out.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.design.variables.keys import groups_in
from betahat.linalg.absorbing.tables import Codes, LevelSums
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, Cells
from betahat.linalg.columns import Columns
from betahat.linalg.grouped import scramble
from betahat.models.absorbed.effects import Projection
from betahat.models.absorbed.factors import AbsorbedFactor
from betahat.models.absorbed.moments import moments_kernel
from betahat.models.equation import Equation
from betahat.models.protocol import Estimate

# CR2 takes time in the cube of the columns, for each cluster.
MOST_UNNESTED_LEVELS = 400


def _is_nested(sample: Sample, factor: AbsorbedFactor, name: str) -> bool:
    if name in (part.variable.label for part in factor.parts):
        return True

    def crosses(rows: Rows) -> bool:
        levels, clusters = factor.find(rows.frame), groups_in(rows.frame, name)[1]
        return len(set(zip(levels, clusters, strict=True))) > len(set(levels))

    # The first rows nearly always show a level in two clusters, if there is one.
    if sample.on_head(crosses):
        return False

    def work(rows: Rows) -> LevelSums:
        keys, codes = groups_in(rows.frame, name)
        # Random marks of the clusters, which vary within a level unless it has only one.
        marks = ((scramble(keys) >> np.uint64(11)) * 2.0**-53)[codes]
        levels = Codes.of(factor.find(rows.frame), factor.size)
        return LevelSums.of(factor.loops, levels, Columns(np.array([marks, marks * marks])), None)

    counts, sums, squares = sample.reduce(work).total()
    return bool((counts * squares - sums * sums <= 1e-11 * counts * counts).all())


def nested_factors(
    estimate: Estimate, sample: Sample, names: Sequence[str]
) -> list[AbsorbedFactor]:
    """The absorbed factors that any of these cluster columns nests."""
    absorbed = estimate.equation.absorbed
    factors = () if absorbed is None else absorbed.factors
    return [each for each in factors if any(_is_nested(sample, each, name) for name in names)]


def clustered_df_residual(estimate: Estimate, sample: Sample, names: Sequence[str]) -> int:
    """N - K for CR1, in which nested effects count as one constant."""
    absorbed, nested = estimate.equation.absorbed, nested_factors(estimate, sample, names)
    if absorbed is None or not nested:
        return estimate.df_residual
    if len(nested) == len(absorbed.factors):
        rank = absorbed.rank
    elif len(nested) == 1:
        rank = absorbed.level_counts[absorbed.factors.index(nested[0])]
    else:
        moments = sample.reduce(moments_kernel(nested, lambda rows: Columns(rows.y[None])))
        rank = moments.equations(moments.totals()[0]).structure.rank
    return estimate.df_residual + rank - 1


def _dummies(factors: Sequence[AbsorbedFactor], rows: Rows) -> Block:
    cells = tuple(Cells(factor.find(rows.frame), factor.size + 1) for factor in factors)
    return Block(np.empty((0, rows.frame.size)), cells)


def _explicit_factors(
    estimate: Estimate, sample: Sample, name: str
) -> tuple[list[AbsorbedFactor], list[AbsorbedFactor]]:
    """The factors whose dummies CR2 needs, and those that can stay projected out."""
    absorbed = estimate.equation.absorbed
    factors = [] if absorbed is None else list(absorbed.factors)
    nested = nested_factors(estimate, sample, [name])
    if sample.weighted and nested:
        # Under weights, nested effects change the adjustment. One factor can do so without dummies.
        largest = max(nested, key=lambda each: each.size)
        if sum(each.size for each in factors) - largest.size <= MOST_UNNESTED_LEVELS:
            nested = [largest]
    return [each for each in factors if each not in nested], nested


def projected_factors(estimate: Estimate, sample: Sample, name: str) -> list[AbsorbedFactor]:
    """The nested factors that CR2 leaves projected out."""
    return _explicit_factors(estimate, sample, name)[1]


def unnested_levels(estimate: Estimate, sample: Sample, name: str) -> int:
    """How many dummies CR2 would have to write out."""
    return sum(each.size for each in _explicit_factors(estimate, sample, name)[0])


def _with_working_weights(equation: Equation, rows: Rows) -> Rows:
    weights = None if equation.family.is_linear else equation.scores(rows)[1]
    return rows if weights is None else rows.reweighted(weights)


def effect_columns(
    estimate: Estimate, sample: Sample, name: str
) -> tuple[Floats, Callable[[Rows], Block] | None]:
    """Columns for the effects that CR2 needs, after a matrix that makes them orthonormal."""
    explicit, nested = _explicit_factors(estimate, sample, name)
    if not explicit:
        return np.empty((0, 0)), None
    width, projection = sum(each.size for each in explicit), None
    weighted = partial(_with_working_weights, estimate.equation)
    if nested:
        kernel = moments_kernel(nested, lambda rows: _dummies(explicit, rows).all_columns())
        moments = sample.reduce(lambda rows: kernel(weighted(rows)), extra_width=2 * width)
        sizes, sums = moments.totals()
        effects = moments.equations(sizes).solve(sums, np.sqrt(moments.squares))
        projection = Projection(tuple(nested), effects)

    def within(rows: Rows) -> Block:
        block = _dummies(explicit, rows)
        return block if projection is None else projection.within(block, rows.frame)

    def work(rows: Rows) -> tuple[Floats, float]:
        weights = weighted(rows).weights
        return within(rows).gram(weights), len(rows.y) if weights is None else weights.sum()

    gram, weight = sample.reduce(work, extra_width=2 * width if nested else 0)
    spectrum, vectors = np.linalg.eigh(gram)
    real = spectrum > 1e-11 * weight
    return vectors[:, real] / np.sqrt(spectrum[real]), within

"""Project the absorbed effects out of a sample's columns.

One pass gathers sums by level, the effects are solved without the rows, and later passes subtract
them. An error in the effects lies in the span of the dummies, so it reaches the slopes only
through its square.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Rows, Sample
from betahat.errors import DataError, listing
from betahat.formula.bars import INSTRUMENTS_FORM
from betahat.linalg.absorbing.leverage import EffectLeverage
from betahat.linalg.absorbing.normal_equations import NormalEquations
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import Block
from betahat.models.absorbed.effects import AbsorbedEffects, Projection
from betahat.models.absorbed.factors import AbsorbedFactor, absorbed_factors
from betahat.models.absorbed.moments import (
    EffectMoments,
    explained_squares,
    moments_kernel,
    refined,
    within_gram,
)
from betahat.models.absorbed.singletons import surviving_levels
from betahat.sources.threads import serial_blas

# A column that keeps less than this share of its sum of squares is projected a second time.
_REFINED_BELOW = 1e-4
# What is left of a column that the effects absorb, as a share of its norm.
_NOISE = 1e-12
# With fewer rows, another pass costs too little to give up any digits for.
_ROWS_WORTH_A_SHORTCUT = 20_000
_MOST_ROWS_KEPT = 10_000_000


@dataclass(frozen=True, eq=False)
class Absorption:
    """A sample's usable rows, with the effects on each of their columns."""

    sample: Sample
    """Before the effects are taken out."""
    projection: Projection
    equations: NormalEquations
    noise: Floats
    """The norm of the rounding error that each column keeps."""
    erased: Mask
    """The columns that the effects absorb."""
    total_ss: float
    gram: Floats | None = None
    """Of the columns less their effects, where it is known without another pass."""
    also: Any = None
    """The sum of the kernel that `absorb` was also given."""

    def within(self) -> Sample:
        """The sample less its effects."""
        sample = self.sample.transformed(self.projection)
        return sample.transformed(partial(_erase, self.erased)) if self.erased.any() else sample

    def measured(self) -> tuple[Floats, Sample]:
        """`within`, and its Gram matrix."""
        if self.gram is None:
            return self.within().measured()
        return self.gram, self.within().remembering(self.gram)

    def effects(self, values: Sequence[Floats], projection: Projection) -> AbsorbedEffects:
        """The effects of a fit whose levels add `values` to the columns of `projection`."""
        structure, sizes = self.equations.structure, self.equations.sizes
        components = self.equations.components_with_first
        if self.sample.source.is_distributed:
            # The effects travel to the workers, and should not take every pair along.
            components = components().copy
        return AbsorbedEffects(
            factors=projection.factors,
            values=[
                np.where(own > 0, each, np.nan) for own, each in zip(sizes, values, strict=True)
            ],
            null=structure.null,
            components=components,
            rank=structure.rank,
            is_rank_exact=structure.is_exact,
            total_ss=self.total_ss,
            projection=projection,
            leverage=EffectLeverage.of(self.equations),
        )


def _erase(columns: Mask, rows: Rows) -> Rows:
    return replace(rows, xy=Block(rows.xy.dense * ~columns[:, None], low=rows.xy.low))


def _in_levels(factors: Sequence[AbsorbedFactor], kept: Sequence[Mask], frame: Frame) -> Mask:
    inside = [own.take(each.find(frame)) for each, own in zip(factors, kept, strict=True)]
    return np.asarray(np.logical_and.reduce(inside))


def _useless_levels(
    sample: Sample, factors: Sequence[AbsorbedFactor], moments: EffectMoments, zeros_separate: bool
) -> tuple[str, list[Mask]] | None:
    """Why some levels must go, and which stay."""
    sizes, sums = moments.totals()
    if zeros_separate and any(
        (own[-1] == 0)[each > 0].any() for own, each in zip(sums, sizes, strict=True)
    ):
        return "separated", [own[-1] > 0 for own in sums]
    if sample.weighted or any((own == 1).any() for own in sizes):
        kept = surviving_levels(sample, factors, moments)
        if any((own != (each > 0)).any() for own, each in zip(kept, sizes, strict=True)):
            return "singletons", kept
    return None


def _usable_moments(
    sample: Sample,
    factors: Sequence[AbsorbedFactor],
    zeros_separate: bool,
    also: Callable[[Rows], Any],
) -> tuple[EffectMoments, Any, Sample]:
    moments_of, width = moments_kernel(factors), len(sample.design.names)

    # Rows are only ever set aside, so a batch that still has as many has the same sums.
    known: dict[int, tuple[int, tuple[EffectMoments, Any]]] = {}
    total = sample.source.size(sample.used_columns.names)
    may_keep = total is not None and total <= _MOST_ROWS_KEPT
    # Sampling weights are scaled afresh for the rows that stay.
    may_keep &= sample.used_columns.sampling_weights is None

    def kernel(rows: Rows) -> tuple[EffectMoments, Any]:
        start, size = rows.frame.batch.start, rows.frame.size
        if start in known and known[start][0] == size:
            return known[start][1]
        sums = moments_of(rows), also(rows)
        if may_keep:
            known[start] = size, sums
        return sums

    (moments, others), sample = sample.first_pass(kernel, width)
    while (useless := _useless_levels(sample, factors, moments, zeros_separate)) is not None:
        reason, kept = useless
        if not kept[0].any():
            cause = "alone in its level" if reason == "singletons" else "zero"
            raise DataError(
                f"Once {listing(factor.label for factor in factors)} is absorbed, every row is "
                f"{cause}, so none is left. Absorb coarser factors. {INSTRUMENTS_FORM}"
            )
        losing = [at for at, own in enumerate(kept) if not own.all()]
        keep = partial(_in_levels, [factors[at] for at in losing], [kept[at] for at in losing])
        (moments, others), sample = sample.setting_aside(reason, keep, kernel, width)
    return moments, others, sample


def absorb(
    sample: Sample,
    inherited: Floats,
    zeros_separate: bool = False,
    also: Callable[[Rows], Any] = lambda _: None,
) -> Absorption:
    """Drop the singletons, and solve for the effects on every column of the block.

    `inherited` is the rounding error in one row of each column, from its distance to zero. With
    `zeros_separate`, levels whose response is always zero are dropped too. The kernel `also` is
    summed over the rows that stay, in the same pass.
    """
    factors = absorbed_factors(sample)
    with serial_blas:
        moments, others, sample = _usable_moments(sample, factors, zeros_separate, also)
    sample.require_finite(moments.squares)
    (sizes, sums), norms = moments.totals(), np.sqrt(moments.squares)
    weight = float(sizes[0].sum())
    # The products are long and thin, and BLAS threads would only spin beside them.
    with serial_blas:
        equations = moments.equations(sizes)
        projection = Projection(factors, equations.solve(sums, norms, probe=True))
        remaining = moments.squares - explained_squares(projection.effects, sums)
        is_long = sample.counted.used >= _ROWS_WORTH_A_SHORTCUT
        gram = within_gram(moments, projection.effects) if is_long else None
    if (remaining < _REFINED_BELOW * moments.squares).any():
        projection, remaining = refined(sample, projection, equations, norms)
    noise = _NOISE * norms + inherited * np.sqrt(weight)
    total_ss = float(moments.squares[-1] - sums[0][-1].sum() ** 2 / weight)
    erased = remaining <= noise * noise
    gram = None if erased.any() else gram
    return Absorption(sample, projection, equations, noise, erased, total_ss, gram, others)

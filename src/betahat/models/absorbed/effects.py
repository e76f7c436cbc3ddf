"""Fitted absorbed effects, as part of a linear predictor.

A fit works on columns from which the effects have been projected out, so that the slopes and
their covariance are those of the model with dummies (Frisch, Waugh and Lovell). A row's predictor
is those columns times the slopes, plus the `values` of its levels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Rows
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import Block
from betahat.models.absorbed.factors import AbsorbedFactor

if TYPE_CHECKING:
    from betahat.linalg.absorbing.leverage import EffectLeverage

# Random effects of size 1 that cancel for a combination of levels cancel to this.
_CANCELS = 1e-6


def level_sum(by_level: Sequence[Floats], codes: Sequence[Indices]) -> Floats:
    """For each row, the sum over factors of its level's entry on the last axis."""
    summed: Floats = by_level[0].take(codes[0], axis=-1)
    for values, own in zip(by_level[1:], codes[1:], strict=True):
        summed += values.take(own, axis=-1)
    return summed


@dataclass(frozen=True, eq=False)
class Projection:
    """Each factor's effects on each column of a block."""

    factors: tuple[AbsorbedFactor, ...]
    effects: Sequence[Floats]

    def explained(self, frame: Frame) -> Floats:
        """The effects of each row's levels, with a row for each column."""
        return level_sum(self.effects, [factor.find(frame) for factor in self.factors])

    def within(self, block: Block, frame: Frame) -> Block:
        """The block less its effects."""
        codes = [factor.find(frame) for factor in self.factors]
        dense = block.all_columns().less_effects(self.effects, codes)
        return Block(dense, low=None if block.low is None else np.zeros(dense.shape))

    def __call__(self, rows: Rows) -> Rows:
        """As a stage of a sample."""
        return replace(rows, xy=self.within(rows.xy, rows.frame))


@dataclass(frozen=True, eq=False)
class AbsorbedEffects:
    """The effects of one fit."""

    factors: tuple[AbsorbedFactor, ...]
    values: Sequence[Floats]
    """For each factor and level. NaN for a level none of whose rows were used."""
    null: Sequence[Floats]
    """Random effects that cancel for just those combinations of levels that the data determines."""
    components: Callable[[], list[tuple[Indices, Indices]]]
    """For each later factor: the connected set of each level of the first, and of its own."""
    rank: int
    is_rank_exact: bool
    total_ss: float
    """The response's sum of squares about its mean, before any effect was taken out."""
    projection: Projection | None
    """None once it has been folded into `values`, which is all that prediction needs."""
    on_dependences: Sequence[Floats] = ()
    """What is kept of the projection then: the effects on each dependence among aliased terms."""
    leverage: "EffectLeverage | None" = None

    @property
    def level_counts(self) -> list[int]:
        """How many levels of each factor have rows."""
        return [int(np.count_nonzero(~np.isnan(own))) for own in self.values]

    def codes(self, frame: Frame) -> list[Indices]:
        """Each row's level of each factor, or -1."""
        return [factor.find(frame) for factor in self.factors]

    def of_rows(self, frame: Frame) -> Floats:
        """The summed effects of rows that the fit used."""
        return level_sum(self.values, self.codes(frame))

    def of_any_rows(self, frame: Frame) -> Floats:
        """`of_rows`, but NaN for an unknown level, or for levels that no rows connect."""
        codes = self.codes(frame)
        undetermined: Mask = np.abs(level_sum(self.null, codes)) > _CANCELS
        for own in codes:
            undetermined |= own < 0
        return np.where(undetermined, np.nan, level_sum(self.values, codes))

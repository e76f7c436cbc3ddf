"""Added columns less a fit's absorbed effects, so that a test equals the one with dummies."""

from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.reference import Reference, Values
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import times
from betahat.models.absorbed.effects import AbsorbedEffects

_MOST_EFFECTS = 30_000_000
# The effects absorb a column when they leave less than this share of its sum of squares.
_ABSORBED = 1e-8


@dataclass(frozen=True, eq=False)
class Within:
    """What each factor's levels add to each added column, which is minus their effects."""

    absorbed: AbsorbedEffects
    corrections: list[Floats]
    is_left: Mask

    def apply(self, columns: Indices, values: Floats, rows: Rows) -> Floats:
        """Take the effects from the values of some of the columns, in place."""
        factors = [*zip(self.corrections, self.absorbed.codes(rows.frame), strict=True)]
        loops = rows.frame.loops.as_columns(values[:1])
        for column, own in zip(columns, values, strict=True):
            if not self.is_left[column]:
                own[:] = 0.0
                continue
            for by_level, codes in factors:
                loops.add_taken(own, by_level[column], codes)
        return values


def within(reference: Reference, sample: Sample, values: Values, count: int) -> Within | None:
    """None without absorbed effects, or with too many to hold, which only costs the tests power."""
    absorbed = reference.equation.absorbed
    if absorbed is None or count * sum(absorbed.level_counts) > _MOST_EFFECTS:
        return None
    from betahat.models.absorbed.moments import EffectMoments, explained_squares

    def work(rows: Rows) -> EffectMoments:
        weights = times(reference.working(rows)[1], rows.weights)
        columns = rows.frame.loops.as_columns(values(rows))
        return EffectMoments.of(absorbed.factors, absorbed.codes(rows.frame), columns, weights)

    moments = sample.reduce(work, extra_width=3 * count)
    if not np.isfinite(moments.squares).all():
        return None
    sizes, sums = moments.totals()
    effects = moments.equations(sizes).solve(sums, np.sqrt(moments.squares))
    remaining = moments.squares - explained_squares(effects, sums)
    corrections = [np.negative(own, order="C") for own in effects]
    return Within(absorbed, corrections, remaining > _ABSORBED * moments.squares)

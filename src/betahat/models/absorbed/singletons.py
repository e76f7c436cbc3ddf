"""Singletons: rows alone in a level, which its effect fits exactly and which then say nothing.

Dropping one can leave another level with a single row, and so on down a chain. The chain is
followed without the rows: in a level with one row, the sums of its rows' other levels are just
those levels.
"""

from collections.abc import Sequence

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.absorbing.tables import Codes, LevelSums
from betahat.linalg.arrays import Floats, Mask
from betahat.models.absorbed.factors import AbsorbedFactor
from betahat.models.absorbed.moments import EffectMoments


def _counted_in_rows(sample: Sample, factors: Sequence[AbsorbedFactor]) -> list[Floats]:
    def work(rows: Rows) -> tuple[LevelSums, ...]:
        codes = [factor.find(rows.frame) for factor in factors]
        values = rows.frame.loops.as_columns(np.array(codes, dtype=np.float64))
        return tuple(
            LevelSums.of(factor.loops, Codes.of(own, factor.size), values, rows.frame.counts)
            for own, factor in zip(codes, factors, strict=True)
        )

    return [each.total() for each in sample.reduce(work)]


def _counted_in_pairs(moments: EffectMoments) -> list[Floats]:
    """Without weights, the tables of pairs hold counts, which spares a pass."""
    sizes = moments.totals()[0]
    equations = moments.equations(sizes)
    levels = [np.arange(len(own), dtype=np.float64)[None] for own in sizes]
    return [
        np.vstack([own, *(equations.summed_within(one, *other) for other in enumerate(levels))])
        for one, own in enumerate(sizes)
    ]


def surviving_levels(
    sample: Sample, factors: Sequence[AbsorbedFactor], moments: EffectMoments
) -> list[Mask]:
    """For each factor, the levels that keep some rows once every singleton has gone."""
    counted = _counted_in_rows(sample, factors) if sample.weighted else _counted_in_pairs(moments)
    # For each level: its count of rows, then the sum of their levels in each factor.
    tables = [each.T.astype(np.int64) for each in counted]
    candidates = [np.flatnonzero(table[:, 0] == 1) for table in tables]
    while any(map(len, candidates)):
        for at, table in enumerate(tables):
            alone = np.unique(candidates[at])
            rows, candidates[at] = table[alone[table[alone, 0] == 1]], alone[:0]
            for other, other_table in enumerate(tables):
                np.subtract.at(other_table, rows[:, 1 + other], rows)
                if other != at:
                    candidates[other] = np.append(candidates[other], rows[:, 1 + other])
    return [table[:, 0] > 0 for table in tables]

"""Singletons: rows alone in a level, which its effect fits exactly and which then say nothing.

Dropping one can leave another level with a single row, and so on down a chain. The chain is
followed without the rows: in a level with one row, the sums of its rows' other levels are just
those levels.
"""

from collections.abc import Sequence

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.absorbing.tables import LevelSums
from betahat.linalg.arrays import Mask
from betahat.linalg.block import times
from betahat.models.absorbed.factors import AbsorbedFactor


def surviving_levels(sample: Sample, factors: Sequence[AbsorbedFactor]) -> list[Mask]:
    """For each factor, the levels that keep some rows once every singleton has gone."""

    def work(rows: Rows) -> tuple[LevelSums, ...]:
        codes = [factor.find(rows.frame) for factor in factors]
        values = times(np.array([np.ones(rows.frame.size), *codes]), rows.frame.counts)
        return tuple(
            LevelSums.of(own, values, factor.size)
            for own, factor in zip(codes, factors, strict=True)
        )

    # For each level: its count of rows, then the sum of their levels in each factor.
    tables = [each.total().T.astype(np.int64) for each in sample.reduce(work)]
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

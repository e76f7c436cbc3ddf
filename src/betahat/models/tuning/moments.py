"""The moments of each fold, from which a linear fit without that fold follows by subtraction."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.design.matrix.design import Design
from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times
from betahat.linalg.columns import sums_by
from betahat.models.tuning.folds import Folds, relearnt_folds

# A pass gathers as many folds as have this many numbers in their Gram matrices.
ENTRIES_AT_ONCE = 12_000_000

Moments = tuple[Floats, Floats]
"""For each of some folds: the Gram matrix of the columns and response, and their sums."""


def _moments(folds: Folds, wanted: Indices, intercept: bool, rows: Rows) -> Moments:
    size, xy, weights = rows.xy.width, rows.xy, rows.weights
    grams, sums = np.zeros((len(wanted), size, size)), np.zeros((len(wanted), size))
    ends = np.array([0, xy.rows])
    if folds.count > 1:
        codes = folds.codes(rows.frame)
        order = codes.astype(np.min_scalar_type(folds.count)).argsort(kind="stable")
        xy, weights = xy.take(order), None if weights is None else weights[order]
        ends = np.append(0, np.bincount(codes, minlength=folds.count).cumsum())
    for at, (start, stop) in enumerate(zip(ends[wanted], ends[wanted + 1], strict=True)):
        if start < stop:
            block = xy.take(slice(start, stop))
            own = None if weights is None else weights[start:stop]
            grams[at] = block.gram(own)
            sums[at] = grams[at, 0] if intercept else block.cross(times(np.ones(block.rows), own))
    return grams, sums


@dataclass(frozen=True, eq=False)
class FoldMoments:
    """The moments of all rows, and the way to those of each fold that has any."""

    sample: Sample
    folds: Folds
    gram: Floats
    sums: Floats
    filled: Indices
    totals: Floats
    """The weight of each of the `filled` folds."""
    known: Moments | None

    @staticmethod
    def of(sample: Sample, folds: Folds) -> "FoldMoments":
        """One pass, which also gathers each fold's moments if they are small enough to hold."""
        size, intercept = len(sample.design.names) + 1, sample.design.intercept
        is_small = folds.count == 1 or folds.count * size * size <= ENTRIES_AT_ONCE
        split = folds if is_small else Folds(1)

        def work(rows: Rows) -> tuple[Moments, Floats | None]:
            moments = _moments(split, np.arange(split.count), intercept, rows)
            if is_small and intercept:
                return moments, None
            return moments, sums_by(folds.codes(rows.frame), rows.weights, folds.count)

        ((grams, sums), totals), sample = sample.first_pass(work)
        totals = sums[:, 0] if totals is None else totals
        filled, gram = folds.filled(totals), grams.sum(axis=0)
        known = (grams[filled], sums[filled]) if is_small and folds.count > 1 else None
        return FoldMoments(
            sample.remembering(gram), folds, gram, sums.sum(axis=0), filled, totals[filled], known
        )

    def by_fold(self) -> Iterator[tuple[Floats, Floats, float]]:
        """Each filled fold's Gram matrix, sums and weight; none if all rows are one fold."""
        if self.folds.count == 1:
            return
        step, intercept = max(1, ENTRIES_AT_ONCE // self.gram.size), self.sample.design.intercept
        for start in range(0, len(self.filled), step):
            some = slice(start, start + step)
            work = partial(_moments, self.folds, self.filled[some], intercept)
            yield from zip(
                *(self.known or self.sample.reduce(work)), self.totals[some], strict=True
            )

    def splits(self) -> Iterator[tuple[Design, Floats, Floats]]:
        """For each filled fold: a design, and its Gram matrices of all rows and of the fold."""
        if self.sample.design.filling is None:
            yield from ((self.sample.design, self.gram, own) for own, _, _ in self.by_fold())
            return
        for sample, fold in relearnt_folds(self.sample, self.folds):
            moments = FoldMoments.of(sample, fold)
            yield sample.design, moments.gram, next(moments.by_fold())[0]

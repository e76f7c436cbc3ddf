"""Penalty paths from each fold's moments, for data with more rows than columns.

The full fit comes first, as the one that leaves out nothing. It sets the units and the penalties
for the fits without each fold, which follow in groups that are small enough to hold.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np

from betahat.design.sample import Sample
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.paths.quadratic import quadratic_paths
from betahat.models.penalised.continuation import Continuation
from betahat.models.penalised.penalties import Settings, Solved
from betahat.models.penalised.proximal import follow_path
from betahat.models.penalised.standardising import Standardised, profiled, spreads_of
from betahat.models.penalised.streamed import StreamedLoss
from betahat.models.tuning.folds import Folds
from betahat.models.tuning.moments import ENTRIES_AT_ONCE, FoldMoments

# Linear fits advance together while their Gram matrices hold no more numbers than this.
_ENTRIES_TOGETHER = 1 << 20
_MOST_TOGETHER = 128

_Grid = Callable[[Floats], Floats]
_Paths = tuple[Floats, Floats, Floats, Floats]
"""The penalties, the first fit's coefficients and losses, and each fit's held-out deviance."""


@dataclass(frozen=True, eq=False)
class _Fits:
    """Some fits: the fold that each leaves out with its moments, and those of the other rows."""

    left_out: Indices
    held_out: Floats
    training: Floats
    weights: Floats
    spreads: Floats


def _groups(moments: FoldMoments, plain: Standardised, together: int) -> Iterator[_Fits]:
    nothing = (np.zeros(moments.gram.shape), np.zeros(moments.sums.shape), 0.0)
    left_out, slopes = moments.folds.left_out(moments.filled), slice(int(plain.intercept), None)
    each = islice(chain([nothing], moments.by_fold()), len(left_out))
    for start in range(0, len(left_out), together):
        grams, sums, totals = map(np.array, zip(*islice(each, together), strict=True))
        training, weights = moments.gram - grams, moments.totals.sum() - totals
        squares = training.diagonal(axis1=1, axis2=2)[:, :-1][:, slopes]
        if plain.to_block is not None:
            squares = np.array(
                [plain.gram(own[:-1, :-1]).diagonal()[1:].copy() for own in training]
            )
        means = plain.unshifted((moments.sums - sums)[:, :-1])[:, slopes] / weights[:, None]
        spreads = spreads_of(means, squares / weights[:, None])
        yield _Fits(left_out[start : start + together], grams, training, weights, spreads)


def _squared_errors(grams: Floats, block_coefs: Floats) -> Floats:
    explained = block_coefs @ grams[:, :-1, :-1] - 2 * grams[:, None, -1, :-1]
    return np.maximum(np.vecdot(explained, block_coefs) + grams[:, -1:, -1], 0.0)  # type: ignore[no-any-return]


def _linear_paths(
    fits: _Fits, columns: Standardised, scales: Floats, l1_ratio: float, grid: _Grid
) -> _Paths:
    weights = fits.weights[:, None]
    _, centres, centred = profiled(columns.gram(fits.training[:, :-1, :-1] / weights[..., None]))
    crosses = columns.products(fits.training[:, -1, :-1] / weights)
    descents = crosses[:, 1:] - centres * crosses[:, :1]
    penalties = grid(descents[0])
    # The null model comes first.
    coefs = np.zeros((len(weights), len(penalties) + 1, crosses.shape[1]))
    coefs[:, 1:, 1:] = quadratic_paths(centred, descents, scales, penalties, l1_ratio)
    coefs[..., 0] = crosses[:, :1] - np.vecdot(coefs[..., 1:], centres[:, None])
    block_coefs = columns.block_coef(coefs)
    losses = _squared_errors(fits.training[:1], block_coefs[:1])[0] / (2 * weights[0])
    return penalties, coefs[0, 1:], losses, _squared_errors(fits.held_out, block_coefs[:, 1:])


def solve_tall(sample: Sample, settings: Settings, folds: Folds) -> Solved:
    """One pass for the Gaussian family; others take more for each penalty."""
    moments, plain = FoldMoments.of(sample, folds), Standardised.of(sample.design)
    sample, family, ratio = moments.sample, settings.family, settings.l1_ratio
    entries = _ENTRIES_TOGETHER if family.is_linear else ENTRIES_AT_ONCE
    groups = _groups(moments, plain, min(max(1, entries // moments.gram.size), _MOST_TOGETHER))
    fits = next(groups)
    spreads = fits.spreads[0]
    columns = plain.in_units_of(spreads)

    def solve(fits: _Fits, grid: _Grid, may_stop: bool) -> tuple[_Paths, Continuation | None]:
        scales = columns.penalty_scales(fits.spreads, settings.standardize)
        if family.is_linear:
            return _linear_paths(fits, columns, scales, ratio, grid), None
        loss = StreamedLoss(
            sample, family, columns, folds, fits.left_out, fits.weights, settings.null
        )
        advance = Continuation(loss)
        penalties, coefs, losses, _ = follow_path(loss, scales, ratio, grid, may_stop, advance)
        return (penalties, coefs, losses, advance.held_out()), advance

    scales = columns.penalty_scales(spreads, settings.standardize)
    grid = partial(settings.grid, scales, sample.counted.used)
    (penalties, coefs, losses, first), advance = solve(fits, grid, settings.penalties is None)
    held_out = [first[1:]]
    for fits in groups:
        held_out.append(solve(fits, lambda _: penalties, False)[0][-1])
    return Solved(
        sample,
        columns,
        spreads,
        moments.totals,
        penalties,
        coefs,
        losses,
        np.vstack(held_out),
        None if advance is None else advance.refined,
    )

"""Penalty paths from each fold's moments, for data with more rows than columns."""

from functools import partial

import numpy as np

from betahat.design.sample import Sample
from betahat.linalg.arrays import Floats
from betahat.linalg.paths.quadratic import quadratic_paths
from betahat.models.penalised.losses import StreamedLoss
from betahat.models.penalised.penalties import Settings, Solved
from betahat.models.penalised.proximal import follow_path
from betahat.models.penalised.standardising import Standardised, profiled, spreads_of
from betahat.models.tuning.folds import Folds, fold_moments

# Fits advance together while their Gram matrices hold no more numbers than this.
_ENTRIES_TOGETHER = 1 << 20


def _training(by_fold: Floats) -> Floats:
    """Sums for the full fit, then for the fit without each fold."""
    if len(by_fold) == 1:
        return by_fold
    whole = by_fold.sum(axis=0, keepdims=True)
    return np.concatenate([whole, whole - by_fold])


def _squared_errors(grams: Floats, block_coefs: Floats) -> Floats:
    explained = block_coefs @ grams[:, :-1, :-1] - 2 * grams[:, None, -1, :-1]
    return np.maximum(np.vecdot(explained, block_coefs) + grams[:, -1:, -1], 0.0)  # type: ignore[no-any-return]


def solve_tall(sample: Sample, settings: Settings, folds: Folds) -> Solved:
    """One pass for the Gaussian family; others take more for each penalty."""
    grams, sums, totals, sample = fold_moments(sample, folds)
    filled, plain = folds.filled(totals), Standardised.of(sample.design)
    if len(filled) < len(totals):
        grams, sums, totals = grams[filled], sums[filled], totals[filled]
    weights, slopes = _training(totals), slice(int(plain.intercept), None)
    squares = grams.diagonal(axis1=1, axis2=2)[:, :-1][:, slopes]
    if plain.to_block is not None:
        squares = np.array([plain.gram(gram[:-1, :-1]).diagonal()[1:].copy() for gram in grams])
    means = _training(plain.unshifted(sums[:, :-1])[:, slopes]) / weights[:, None]
    spreads = spreads_of(means, _training(squares) / weights[:, None])
    columns, scales = plain.scaled(spreads, settings.standardize)
    grid = partial(settings.grid, scales[0], sample.counted.used)
    solved = partial(Solved, sample, columns, spreads[0], totals)

    if not settings.family.is_linear:
        loss = StreamedLoss(
            sample.cached(), settings.family, columns, folds, folds.left_out(filled), weights
        )
        return solved(
            *follow_path(loss, scales, settings.l1_ratio, grid, settings.penalties is None)
        )

    training, together = _training(grams), max(1, _ENTRIES_TOGETHER // grams[0].size)
    penalties, paths = None, []
    for start in range(0, len(weights), together):
        some = slice(start, start + together)
        moments = training[some] / weights[some, None, None]
        _, centres, centred = profiled(columns.gram(moments[:, :-1, :-1]))
        crosses = columns.products(moments[:, -1, :-1])
        descents = crosses[:, 1:] - centres * crosses[:, :1]
        penalties = grid(descents[0]) if penalties is None else penalties
        # The null model comes first.
        path = np.zeros((len(moments), len(penalties) + 1, crosses.shape[1]))
        path[:, 1:, 1:] = quadratic_paths(
            centred, descents, scales[some], penalties, settings.l1_ratio
        )
        path[..., 0] = crosses[:, :1] - np.vecdot(path[..., 1:], centres[:, None])
        paths.append(path)
    assert penalties is not None
    coefs = np.concatenate(paths)
    block_coefs = columns.block_coef(coefs)
    losses = _squared_errors(training[:1], block_coefs[:1])[0] / (2 * weights[0])
    held_out = _squared_errors(grams, block_coefs[1:, 1:]) if len(grams) > 1 else np.empty(0)
    return solved(penalties, coefs[0, 1:], losses, held_out)

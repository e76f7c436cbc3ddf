"""Penalty paths from rows held in memory, for data with more columns than rows."""

from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats
from betahat.linalg.columns import sums_by
from betahat.models.penalised.losses import HeldLoss
from betahat.models.penalised.penalties import Settings, Solved
from betahat.models.penalised.proximal import follow_path
from betahat.models.penalised.standardising import Standardised, spreads_of
from betahat.models.tuning.folds import Folds
from betahat.sources.threads import map_in_order

_CACHED_ENTRIES = 1 << 17


def _stretches(columns: Floats) -> list[slice]:
    """Runs of columns that stay in cache, unless that would make them too few for BLAS."""
    step = max(_CACHED_ENTRIES // columns.shape[1], 512)
    return [slice(start, start + step) for start in range(0, len(columns), step)]


def _kernel(columns: Floats, factors: Floats, stretches: list[slice]) -> Floats:
    """The products of the rows with each other, over some of the scaled columns."""
    kernel = np.zeros((columns.shape[1],) * 2)
    for some in stretches:
        scaled = columns[some] * factors[some, None]
        kernel += np.dot(scaled.T, scaled)
    return kernel


def _span(columns: Floats, factors: Floats, threads: int | None) -> tuple[Floats, Floats]:
    """The singular values and row-side singular vectors of the scaled columns."""
    stretches = _stretches(columns)
    halves = [stretches[::2], stretches[1::2]]
    kernel = sum(map_in_order(partial(_kernel, columns, factors), halves, threads))
    spectrum, vectors = np.linalg.eigh(kernel)
    real = spectrum > 1e-13 * spectrum[-1]
    return np.sqrt(spectrum[real]), vectors[:, real]


def _ridge(
    loss: HeldLoss, scales: Floats, penalties: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Ridge solutions lie in the span of the rows, so each fit is rotated to that many columns."""
    factors = np.divide(1, scales, out=np.zeros(scales.shape), where=scales > 0)
    full = _span(loss.columns, factors[0], loss.threads)

    def solve(fit: int) -> tuple[Floats, Floats, Floats]:
        is_alike = np.array_equal(factors[fit], factors[0])
        roots, vectors = full if is_alike else _span(loss.columns, factors[fit], 1)
        return loss.only(fit, (vectors * roots).T).ridge_path(penalties)

    paths = iter(map_in_order(solve, range(len(scales)), loss.threads))
    coefs, losses, first = next(paths)
    held_out = np.array([first, *(own for *_, own in paths)])
    path = np.empty((len(coefs), len(loss.columns) + 1))
    path[:, 0] = coefs[:, 0]
    np.matmul((coefs[:, 1:] / full[0]) @ full[1].T, loss.columns.T, out=path[:, 1:])
    path[:, 1:] *= np.square(factors[0])
    return penalties, path, losses, held_out


def solve_wide(sample: Sample, settings: Settings, folds: Folds) -> Solved:
    """One pass gathers the rows."""
    design, plain = sample.design, Standardised.of(sample.design)

    def gather(rows: Rows) -> tuple[list[Floats], list[Floats]]:
        ones, offset = np.ones(len(rows.y)), design.remaining_offset(rows.frame)
        offset = 0 * ones if offset is None else offset
        weights = ones if rows.weights is None else rows.weights
        return [rows.xy.transposed()], [np.array([weights, offset, folds.codes(rows.frame)])]

    pieces, sample = sample.first_pass(gather)
    block, (weights, offset, codes) = (
        each[0] if len(each) == 1 else np.hstack(each) for each in pieces
    )
    y = block[-1].copy()
    first, last = block @ (block[0] * weights), block @ (y * weights)
    squares = [np.square(block[some]) @ weights for some in _stretches(block)]
    sample = sample.remembering_sums(first, last, np.concatenate(squares))
    matrix = np.ascontiguousarray(plain.unshifted(block[:-1].T).T[int(design.intercept) :])

    totals = sums_by(codes.astype(np.intp), weights, folds.count)
    filled = folds.filled(totals)
    testing = (codes == folds.left_out(filled)[:, None]) * weights
    training = (weights - testing) / (weights - testing).sum(axis=1, keepdims=True)
    spreads = np.hstack(
        [
            spreads_of(training @ matrix[some].T, training @ np.square(matrix[some]).T)
            for some in _stretches(matrix)
        ]
    )
    columns = plain.in_units_of(spreads[0])
    scales = columns.penalty_scales(spreads, settings.standardize)
    matrix *= 1 / columns.units[1:, None]
    loss = HeldLoss(
        matrix,
        y,
        offset,
        settings.family,
        design.intercept,
        training,
        testing,
        sample.source.threads,
        settings.null,
    )
    grid = partial(settings.grid, scales[0], len(y))
    if settings.l1_ratio:
        found = follow_path(loss, scales, settings.l1_ratio, grid, settings.penalties is None)
    else:
        found = _ridge(loss, scales, grid(np.zeros(len(matrix))))
    penalties, coefs, losses, held_out = found
    return Solved(
        sample, columns, spreads[0], totals[filled], penalties, coefs, losses, held_out[1:]
    )

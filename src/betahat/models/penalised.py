"""Ridge, lasso and elastic net: paths, cross-validation and the chosen fit.

The loss is RSS/2n, or deviance/2n, with weights scaled to sum to n. Columns are standardised
with divisor n inside each fold, which amounts to weighting each one's penalty by its spread.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from betahat.design.frame import Tally
from betahat.design.preparation import MAX_COLUMNS
from betahat.design.sample import Rows, Sample
from betahat.errors import FitError, FormulaError, OptionError
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.basis import Basis, Shifts
from betahat.linalg.block import sums_by
from betahat.linalg.paths import quadratic_path
from betahat.models.equation import Equation
from betahat.models.families import family_of
from betahat.models.folds import CrossValidation, Folds, fold_moments, require_folds
from betahat.models.oracles import MatrixOracle, PassOracle, Standardised, profiled
from betahat.models.proximal import follow_path
from betahat.sources.threads import blas_for

MAX_WIDE_COLUMNS = 100_000
_MOST_HELD = 500_000_000
_PATH_LENGTH = 100


@dataclass(frozen=True)
class Settings:
    """What to fit. With one penalty there is no cross-validation."""

    l1_ratio: float
    standardize: bool
    penalties: tuple[float, ...] | None
    folds: int | str | None
    """None to follow the whole path without cross-validating."""
    rule: str = "min"
    seed: int = 0


@dataclass(frozen=True)
class Path:
    """The estimates of every term, and the share of deviance explained, at each penalty."""

    penalties: Floats
    estimates: Floats
    explained: Floats
    spreads: Floats
    """The standard deviation of each column but the intercept."""


@dataclass(frozen=True)
class PenalisedEstimate:
    """The fit at the chosen penalty."""

    equation: Equation
    tally: Tally
    l1_ratio: float
    standardize: bool
    penalty: float
    deviance: float
    null_deviance: float
    path: Path | None = field(default=None, metadata={"saved": False})


@dataclass(frozen=True)
class _Solved:
    sample: Sample
    columns: Standardised
    spreads: Floats
    weight: float
    totals: Floats
    """The weight of each fold that has rows."""
    penalties: Floats
    coefs: Floats
    losses: Floats
    """Mean half-deviance: of the null model, then at each penalty."""
    held_out: Floats


def read_penalties(penalty: object) -> tuple[float, ...] | None:
    """The option as decreasing numbers, or None for the default grid."""
    if penalty is None:
        return None
    values: list[Any] = list(penalty) if isinstance(penalty, Sequence | np.ndarray) else [penalty]
    numeric = int | float | np.integer | np.floating
    if not values or not all(isinstance(v, numeric) and 0 <= v < math.inf for v in values):
        raise OptionError(f"penalty={penalty!r} must be a number, zero or more, or a list of them.")
    return tuple(sorted(set(map(float, values)), reverse=True))


def _grid(settings: Settings, scales: Floats, rows: int) -> Callable[[Floats], Floats]:
    """The penalties to solve at, given the null model's descent."""

    def penalties_for(descent: Floats) -> Floats:
        free = scales > 0
        pull = float((np.abs(descent[free]) / scales[free]).max(initial=0.0))
        top = (pull or 1.0) * (1 + 1e-9) / max(settings.l1_ratio, 1e-3)
        if settings.penalties is not None:
            # Approaching a small penalty in steps is faster than starting there.
            first = settings.penalties[0]
            steps = np.geomspace(top, top / 1e4, 14)[1:] if settings.l1_ratio else np.empty(0)
            return np.concatenate([steps[steps > 1.3 * first], settings.penalties])
        if settings.l1_ratio:
            return np.geomspace(top, top * (1e-4 if rows > len(scales) else 1e-2), _PATH_LENGTH)
        typical = float(np.mean(scales[free] ** -2.0)) if free.any() else 1.0
        return np.geomspace(1e3, 1e-5, _PATH_LENGTH) * typical * max(1.0, len(scales) / rows)

    return penalties_for


def _standardised(sample: Sample, units: Floats) -> Standardised:
    to_block: Shifts = sample.design.shifts.inverse()
    # The intercept is free, so the constants that separate the two sets of columns can stay.
    if sample.design.intercept:
        to_block.entries.high[to_block.rows == 0] = 0
    return Standardised(to_block, units, sample.design.intercept)


def _spreads(means: Floats, squares: Floats) -> Floats:
    """Standard deviations, and exactly zero for constants."""
    variances = squares - means * means
    return np.sqrt(np.where(variances > 1e-13 * squares, variances, 0.0))


def _scales(settings: Settings, spreads: Floats) -> tuple[Floats, Floats]:
    """Units for the solver, from the full fit's `spreads`, and each fit's penalty weights."""
    units = np.where(spreads[0] > 0, spreads[0], 1.0)
    return units, (spreads if settings.standardize else spreads > 0) / units


def _from_moments(sample: Sample, settings: Settings, folds: Folds) -> _Solved:
    grams, sums, totals, sample = fold_moments(sample, folds)
    filled = require_folds(totals) if folds.count > 1 else np.empty(0, np.intp)
    intercept, rows = sample.design.intercept, sample.counted.used
    left_out = np.append(-1, filled)

    def training(by_fold: Floats) -> Floats:
        whole = by_fold.sum(axis=0)
        return np.concatenate([whole[None], whole - by_fold[filled]])

    weights, own_grams = training(totals), training(grams)
    plain = _standardised(sample, np.ones(grams.shape[1] - 1 - intercept))
    squares = np.array([plain.gram(gram[:-1, :-1]).diagonal()[1:] for gram in own_grams])
    means = plain.products(training(sums).T[:-1]).T[:, 1:]
    spreads = _spreads(means / weights[:, None], squares / weights[:, None])
    units, scales = _scales(settings, spreads)
    columns, grid = _standardised(sample, units), _grid(settings, scales[0], rows)

    if sample.design.specification.binary:
        oracle = PassOracle(sample, columns, folds, left_out, weights)
        solved = follow_path(oracle, scales, settings.l1_ratio, grid, settings.penalties is None)
        return _Solved(sample, columns, spreads[0], weights[0], totals[filled], *solved)

    def deviances(gram: Floats, coefs: Floats) -> Floats:
        residuals = np.column_stack([-columns.block_coef(coefs), np.ones(len(coefs))])
        return np.asarray(np.maximum((residuals @ gram * residuals).sum(axis=1), 0.0))

    penalties, paths = None, []
    for gram, weight, own_scales in zip(own_grams, weights, scales, strict=True):
        _, centres, centred = profiled(columns.gram(gram[:-1, :-1]) / weight)
        cross = columns.products(gram[:-1, -1]) / weight
        descent = cross[1:] - centres * cross[0]
        penalties = grid(descent) if penalties is None else penalties
        slopes = quadratic_path(centred, descent, own_scales, penalties, settings.l1_ratio)
        slopes = np.vstack([np.zeros(len(descent)), slopes])
        paths.append(np.column_stack([cross[0] - slopes @ centres, slopes]))
    assert penalties is not None
    held_out = [
        deviances(grams[fold], path[1:]) for fold, path in zip(left_out, paths, strict=True)
    ]
    losses = deviances(own_grams[0], paths[0]) / (2 * weights[0])
    return _Solved(
        sample,
        columns,
        spreads[0],
        weights[0],
        totals[filled],
        penalties,
        paths[0][1:],
        losses,
        np.array(held_out),
    )


def _wide_ridge(
    oracle: MatrixOracle, scales: Floats, penalties: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Ridge solutions lie in the span of the rows, so each fit is rotated to that many columns."""
    results = []
    for fit, own in enumerate(scales):
        scaled = oracle.columns * np.divide(1, own, out=np.zeros(len(own)), where=own > 0)[:, None]
        spectrum, vectors = np.linalg.eigh(scaled.T @ scaled)
        real = spectrum > 1e-13 * spectrum[-1]
        roots, vectors = np.sqrt(spectrum[real]), vectors[:, real]
        coefs, losses, held_out = oracle.only(fit, (vectors * roots).T).ridge_path(penalties)
        if not fit:
            slopes = (coefs[:, 1:] / roots) @ vectors.T @ scaled.T / np.where(own > 0, own, 1.0)
            full = np.column_stack([coefs[:, 0], slopes]), losses
        results.append(held_out)
    return penalties, *full, np.array(results)


def _from_rows(sample: Sample, settings: Settings, folds: Folds) -> _Solved:
    design, intercept = sample.design, sample.design.intercept

    def gather(rows: Rows) -> tuple[list[Floats], list[Floats]]:
        ones, offset = np.ones(len(rows.y)), design.offset(rows.frame)
        offset = offset if design.specification.binary and offset is not None else 0 * ones
        weights = ones if rows.weights is None else rows.weights
        return [rows.xy.transposed()], [np.array([weights, offset, folds.codes(rows.frame)])]

    pieces, sample = sample.survey(gather)
    block, (weights, offset, codes) = (
        each[0] if len(each) == 1 else np.hstack(each) for each in pieces
    )
    y = block[-1].copy()
    first, last = block @ (block[0] * weights), block @ (y * weights)
    sample = sample.sealed_by(first, last, np.einsum("ij,ij,j->i", block, block, weights))
    columns = _standardised(sample, np.ones(len(block) - 1 - intercept)).to_block.pull(block)
    columns = columns[int(intercept) : -1]

    totals = sums_by(codes.astype(np.intp), weights, folds.count)
    filled: Indices = require_folds(totals) if folds.count > 1 else np.empty(0, np.intp)
    testing = (codes == np.append(-1, filled)[:, None]) * weights
    training = (weights - testing) / (weights - testing).sum(axis=1, keepdims=True)
    spreads = _spreads(training @ columns.T, training @ np.square(columns).T)
    units, scales = _scales(settings, spreads)
    columns /= units[:, None]
    oracle = MatrixOracle(columns, y, offset, family_of(design), intercept, training, testing)
    grid = _grid(settings, scales[0], len(y))
    if settings.l1_ratio:
        solved = follow_path(oracle, scales, settings.l1_ratio, grid, settings.penalties is None)
    else:
        solved = _wide_ridge(oracle, scales, grid(np.zeros(len(units))))
    return _Solved(
        sample, _standardised(sample, units), spreads[0], weights.sum(), totals[filled], *solved
    )


def _is_wide(sample: Sample) -> bool:
    """Whether to hold the rows, which is smaller than their moments when columns outnumber them."""
    width = len(sample.design.names)
    if width < 200:
        return False
    if sample.tally is not None:
        rows = sample.tally.used
    else:
        rows = sample.source.reduce(sample.needs.names[:1], lambda batch: batch.size, 1 << 20)
    if rows < width and rows * width <= _MOST_HELD:
        return True
    if width > MAX_COLUMNS:
        raise FormulaError(
            f"The model has {width:,} columns and {rows:,} rows. With over {MAX_COLUMNS:,} "
            f"columns, there must be fewer rows than columns and at most {_MOST_HELD:,} cells."
        )
    return False


def fit_penalised(
    sample: Sample, settings: Settings
) -> tuple[PenalisedEstimate, Sample, CrossValidation | None]:
    """Follow the path, and keep the fit that cross-validation chooses, or else the last."""
    design, width = sample.design, len(sample.design.names)
    if width == design.intercept:
        raise FormulaError("A penalised model needs a term besides the intercept.")
    folds = Folds(1) if settings.folds is None else Folds.of(sample, settings.folds, settings.seed)
    # A path is many small solves, which BLAS threads only slow down.
    with blas_for(min(width, 1_000), sample.source.threads):
        solved = (_from_rows if _is_wide(sample) else _from_moments)(sample, settings, folds)
    if not np.isfinite(solved.coefs).all():
        raise FitError("The penalised fit has no finite solution. Raise the penalty.")

    shown = slice(-len(settings.penalties or solved.penalties), None)
    penalties, coefs, losses = (
        solved.penalties[shown],
        solved.coefs[shown],
        solved.losses[1:][shown],
    )
    chosen, validation = len(penalties) - 1, None
    if settings.folds is not None:
        held_out = solved.held_out[1:, shown]
        validation = CrossValidation.of(
            "penalty", penalties, held_out, solved.totals, settings.rule
        )
        chosen = validation.chosen

    block_coefs = solved.columns.block_coef(coefs)
    estimates = coefs[:, 1:] / solved.columns.units
    if design.intercept:
        first_row = design.shifts.undo(np.vstack([block_coefs.T, -np.ones(len(coefs))]))[0]
        estimates = np.column_stack([first_row, estimates])
    sample, null = solved.sample, float(solved.losses[0])
    equation = Equation(
        design,
        Basis(np.arange(width + 1), np.empty((0, width + 1))),
        block_coefs[chosen],
        np.arange(width),
        estimates[chosen] + 0.0,
        None,
        np.empty((0, width)),
    )
    doubled_weight = 2 * solved.weight
    estimate = PenalisedEstimate(
        equation,
        sample.counted,
        settings.l1_ratio,
        settings.standardize,
        float(penalties[chosen]),
        float(losses[chosen]) * doubled_weight,
        null * doubled_weight,
        Path(penalties, estimates, 1 - losses / (null or math.nan), solved.spreads),
    )
    return estimate, sample, validation

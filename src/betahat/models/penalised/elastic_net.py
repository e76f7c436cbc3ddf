"""Ridge, lasso and elastic net: paths, cross-validation and the chosen fit.

The loss is RSS/2n, or deviance/2n, with weights scaled to sum to n. Columns are standardised
with divisor n inside each fold, which amounts to weighting each one's penalty by its spread.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from betahat.design.frame import Tally
from betahat.design.preparation import MAX_COLUMNS
from betahat.design.sample import Sample
from betahat.errors import FitError, FormulaError
from betahat.linalg.arrays import Floats
from betahat.linalg.basis import Basis
from betahat.models.equation import Equation
from betahat.models.penalised.penalties import Settings
from betahat.models.tuning.folds import CrossValidation, Folds
from betahat.sources.threads import blas_for

MAX_WIDE_COLUMNS = 100_000
_MOST_HELD = 500_000_000


@dataclass(frozen=True, eq=False)
class Path:
    """The estimates of every term, and the share of deviance explained, at each penalty."""

    penalties: Floats
    estimates: Floats
    explained: Floats
    spreads: Floats
    """The standard deviation of each column but the intercept."""


@dataclass(frozen=True, eq=False)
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


def _is_wide(sample: Sample) -> bool:
    """Whether to hold the rows, which is smaller than their moments when columns outnumber them."""
    width = len(sample.design.names)
    if width < 200:
        return False
    if sample.tally is not None:
        rows = sample.tally.used
    else:
        rows = sample.source.reduce(
            sample.used_columns.names[:1], lambda batch: batch.size, 1 << 20
        )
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
    # Every command needs this module's types, and few need its solvers.
    from betahat.models.penalised.tall_paths import solve_tall
    from betahat.models.penalised.wide_paths import solve_wide

    design, width = sample.design, len(sample.design.names)
    if width == design.intercept:
        raise FormulaError("A penalised model needs a term besides the intercept.")
    folds = Folds(1) if settings.folds is None else Folds.of(sample, settings.folds, settings.seed)
    # A path is many small solves, which BLAS threads only slow down.
    with blas_for(min(width, 1_000), sample.source.threads):
        solved = (solve_wide if _is_wide(sample) else solve_tall)(sample, settings, folds)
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
        held_out = solved.held_out[:, shown]
        validation = CrossValidation.of(
            "penalty", penalties, held_out, solved.totals, settings.rule
        )
        chosen = validation.chosen

    block_coefs = solved.columns.block_coef(coefs)
    estimates = (coefs / solved.columns.units)[:, 1 - design.intercept :]
    if design.intercept and 0 in design.shifting.rows:
        constants = design.shifts.entries.high[0]
        estimates[:, 0] = block_coefs[:, 0] + block_coefs @ constants[:-1] - constants[-1]
    sample, null = solved.sample, float(solved.losses[0])
    equation = Equation(
        design,
        Basis(np.arange(width + 1), np.empty((0, width + 1))),
        block_coefs[chosen].copy(),
        np.arange(width),
        estimates[chosen] + 0.0,
        None,
        np.empty((0, width)),
    )
    doubled_weight = 2 * float(solved.totals.sum())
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

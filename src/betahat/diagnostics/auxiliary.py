"""Auxiliary regressions: of something made from the residuals, on columns made from the fit."""

import math

import numpy as np

from betahat.design.sample import Rows
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block
from betahat.linalg.elimination import eliminate
from betahat.models.equation import Equation


def regressors(equation: Equation, rows: Rows) -> Block:
    """The fit's columns; or a penalised fit's predictor, as its columns may outnumber rows."""
    if equation.to_terms is not None:
        return rows.x
    return Block(np.array([np.ones(rows.frame.size), rows.x.times(equation.coef)]))


def regressor_count(equation: Equation) -> int:
    """The width of `regressors`."""
    return 2 if equation.to_terms is None else equation.rank


def extended(x: Block, extra: Floats) -> Block:
    """A block with further dense columns after its own."""
    return x.rearranged(extra, np.arange(x.width + len(extra)))


def sequential(gram: Floats) -> tuple[Floats, float]:
    """What each column in turn explains of the last one (NaN if aliased), and what is left."""
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    scaled = gram / np.outer(norms, norms)
    weights, pivots = eliminate(scaled, np.full(len(gram), 1e-10))
    explained = np.square(scaled[-1] @ weights) / np.where(pivots > 1e-10, pivots, np.nan)
    return explained[:-1] * gram[-1, -1], max(float(pivots[-1]), 0.0) * float(gram[-1, -1])


def residual_scale(result: Result) -> float:
    """The root mean square of the weighted residuals, which keeps their powers in range."""
    return math.sqrt(result.estimate.deviance / result.estimate.tally.nobs)


def weighted_residuals(equation: Equation, rows: Rows) -> Floats:
    """Residuals times the root of their precision, which should all have one variance."""
    residuals = equation.residuals(rows)
    precision = rows.inverse_variances
    return residuals if precision is None else residuals * np.sqrt(precision)

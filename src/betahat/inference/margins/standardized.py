"""Standardised coefficients."""

from dataclasses import replace

import numpy as np
import polars as pl

from betahat.design.sample import Rows
from betahat.errors import OptionError
from betahat.inference.margins.effects import delta_table
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total
from betahat.models.penalised.standardising import Standardised


def standardized(result: Result, level: float = 0.95) -> pl.DataFrame:
    """Coefficients for columns, and the response of a linear model, of standard deviation 1."""
    equation, design = result.equation, result.design
    # These columns keep their shifts, which change no spread and avoid cancellation.
    plain = Standardised.of(design)

    def work(rows: Rows) -> Floats:
        columns = np.vstack([plain.unshifted(rows.x.transposed().T).T, rows.y])
        ones = np.ones((1, rows.frame.size))
        sums: Floats = total(np.vstack([ones, columns, columns * columns]), rows.weights)
        return sums

    sample = replace(result.rows("Standardising"), basis=None)
    sums = sample.reduce(work, extra_width=4 * len(design.names))
    means, squares = (sums[1:] / sums[0]).reshape(2, -1)
    nobs = sample.counted.nobs
    spreads = np.sqrt(np.maximum(squares - means * means, 0) * nobs / max(nobs - 1, 1))
    if result.family.is_linear and not spreads[-1]:
        raise OptionError(f"{design.response.label} is constant, so it cannot be standardised.")
    first = int(design.intercept)
    ratios = spreads[equation.kept[first:]] / (spreads[-1] if result.family.is_linear else 1.0)
    gradients = equation.term_rows[first:] * ratios[:, None] if result.covariance else np.empty(0)
    labels = equation.names[first:]
    return delta_table(result, labels, equation.estimates[first:] * ratios, gradients, level)

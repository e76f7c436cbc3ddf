"""The raw sums and first rows that a least-squares calculation by hand starts from."""

from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows
from betahat.errors import OptionError
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total
from betahat.models.protocol import (
    HasSumsOfSquares,
)

ALL_ROWS_UP_TO = 40
FIRST_ROWS = 10
SHOWN_COLUMNS = 6


@dataclass(frozen=True, eq=False)
class Working:
    """Sums of the first kept columns, unshifted, with the response last."""

    rows: Floats
    """For the first rows: those columns, then the weight, fitted value and residual."""
    gram: Floats
    weight: float
    residual_sum: float


def can_be_worked(result: Result) -> bool:
    """Whether the fit is least squares on the user's own columns alone."""
    return isinstance(result.estimate, HasSumsOfSquares) and result.equation.absorbed is None


def working(result: Result) -> Working:
    """Gather the sums in one pass."""
    result.estimate.require(HasSumsOfSquares, "steps(), which works through the sums by hand,")
    if not can_be_worked(result):
        raise OptionError("steps() does not work through absorbed effects. Fit them as terms.")
    sample, equation = result.rows("The worked calculation"), result.equation
    raw, used = result.design.unshifted(), sample.counted.used
    shown, most = (
        np.append(equation.kept[:SHOWN_COLUMNS], len(raw.names)),
        used if used <= ALL_ROWS_UP_TO else FIRST_ROWS,
    )

    def work(rows: Rows) -> tuple[Floats, Floats, Floats]:
        picks = np.zeros((len(shown), len(raw.names) + 1))
        picks[np.arange(len(shown)), shown] = 1
        columns = raw.block(rows.frame).times(picks)
        weights = np.ones(rows.frame.size) if rows.weights is None else rows.weights
        residuals = equation.residuals(rows)
        first = np.vstack(
            [each[..., :most] for each in (columns, weights, columns[-1] - residuals, residuals)]
        )
        sums = np.array([weights.sum(), total(residuals, weights)])
        return first, np.dot(columns * weights, columns.T), sums

    def merge(
        a: tuple[Floats, Floats, Floats], b: tuple[Floats, Floats, Floats]
    ) -> tuple[Floats, Floats, Floats]:
        return np.hstack([a[0], b[0]])[:, :most], a[1] + b[1], a[2] + b[2]

    first, gram, (weight, residual_sum) = sample.reduce(work, merge, extra_width=raw.dense_width)
    return Working(first, gram, weight, residual_sum)

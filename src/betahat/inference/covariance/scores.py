"""What every robust covariance shares.

A row's score is its columns times its weight and residual. Each covariance is bread x meat x
bread, and they differ only in how scores are summed into the meat.
"""

import numpy as np

from betahat.design.sample import Rows
from betahat.inference.covariance.matrix import Covariance
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.models.estimate import Likelihood


def scores_of(estimate: Likelihood, rows: Rows) -> tuple[Floats, Floats | None]:
    """For one copy of each row: the multiplier of its columns in the score, and its weight."""
    residuals, curvature = estimate.equation.residuals(rows)
    return (
        times(residuals, rows.precision),
        times(curvature, rows.precision),
    )


def sandwiched(
    estimate: Likelihood, kind: str, description: str, meat: Floats, df: float
) -> Covariance:
    """The covariance with this meat."""
    matrix = estimate.bread @ meat @ estimate.bread
    if not estimate.df_residual:
        matrix[:] = np.nan
    rows = estimate.equation.term_rows
    variances = ((rows @ matrix) * rows).sum(axis=1)
    errors = np.sqrt(np.where(variances >= 0, variances, np.nan))
    return Covariance(kind, description, (matrix + matrix.T) / 2, errors, df)

"""What every robust covariance shares.

Each is bread x meat x bread, and they differ only in how the rows' scores are summed into the meat.
"""

import numpy as np

from betahat.inference.covariance.matrix import Covariance
from betahat.linalg.arrays import Floats
from betahat.models.protocol import (
    HasScores,
)


def sandwiched(
    estimate: HasScores, kind: str, description: str, meat: Floats, df: float
) -> Covariance:
    """The covariance with this meat."""
    matrix = estimate.bread @ meat @ estimate.bread
    if not estimate.df_residual:
        matrix[:] = np.nan
    rows = estimate.equation.term_rows
    variances = ((rows @ matrix) * rows).sum(axis=1)
    errors = np.sqrt(np.where(variances >= 0, variances, np.nan))
    return Covariance(kind, description, (matrix + matrix.T) / 2, errors, df)

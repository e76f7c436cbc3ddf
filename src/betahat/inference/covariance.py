"""The covariance of a fit's coefficients, and what follows for any combination of them."""

from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block
from betahat.models.linear import LinearEstimate


@dataclass(frozen=True)
class Covariance:
    """A covariance matrix in the equation's basis, with its reference distribution."""

    kind: str
    description: str
    matrix: Floats
    term_errors: Floats
    df: float

    @property
    def term_df(self) -> float:
        """The degrees of freedom of each kept term."""
        return self.df

    def errors(self, rows: Block) -> tuple[Floats, float]:
        """The standard error and degrees of freedom of each row's combination."""
        return np.sqrt(rows.quadratic(self.matrix)), self.df


def classical(estimate: LinearEstimate) -> Covariance:
    """The dispersion times the bread."""
    return Covariance(
        "classical",
        "classical",
        estimate.dispersion * estimate.bread,
        np.sqrt(estimate.dispersion * estimate.unscaled_variances),
        estimate.df_residual,
    )

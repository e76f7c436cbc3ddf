"""What every robust covariance shares.

Each is bread x meat x bread, and they differ only in how the rows' scores are summed into the meat.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.sample import Rows
from betahat.inference.covariance.matrix import Covariance
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block
from betahat.models.protocol import HasQuantile, HasScores
from betahat.models.scores import Scores

# A variance under this share of what went into it is rounding error.
_ROUNDING = 1e-14


@dataclass(frozen=True)
class RowScores:
    """Any scores that sum to zero, such as an estimate's or those of a score test."""

    of: Callable[[Rows], Scores]
    width: int
    df_residual: int
    test_df: float

    @staticmethod
    def of_estimate(estimate: HasScores) -> "RowScores":
        """The scores that an estimate set to zero."""
        rank = estimate.equation.rank
        return RowScores(estimate.scores, rank, estimate.df_residual, estimate.test_df)


@dataclass(frozen=True, eq=False)
class Meat:
    """The estimated covariance of the summed scores, with its reference distribution."""

    kind: str
    description: str
    matrix: Floats
    df: float
    is_wishart: bool = False


def _with_error_of_bread(estimate: HasScores, meat: Meat) -> Meat:
    """A quantile's bread rests on a few rows, and its relative variance adds to the meat's."""
    stated = f"t with {meat.df:,} df"
    if not isinstance(estimate, HasQuantile) or stated not in meat.description:
        return meat
    df = max(round(1 / (1 / meat.df + 1 / estimate.test_df)), 1)
    return replace(meat, df=df, description=meat.description.replace(stated, f"t with {df:,} df"))


def sandwiched(estimate: HasScores, meat: Meat) -> Covariance:
    """The covariance with this meat."""
    bread, meat = estimate.bread, _with_error_of_bread(estimate, meat)
    matrix = bread @ meat.matrix @ bread
    if not estimate.df_residual:
        matrix[:] = np.nan
    # A family's fixed dispersion says nothing of the size of the scores.
    spread = estimate.deviance / max(estimate.df_residual, 1)
    if estimate.equation.family.is_linear:
        spread = estimate.dispersion
    parts = bread * np.sqrt(np.abs(meat.matrix.diagonal()))
    sizes = spread * bread.diagonal() + np.square(parts).sum(axis=1)
    covariance = Covariance(
        meat.kind,
        meat.description,
        (matrix + matrix.T) / 2,
        np.empty(0),
        meat.df,
        rounding=_ROUNDING * sizes,
        is_wishart=meat.is_wishart,
    )
    errors = covariance.standard_errors(Block(estimate.equation.term_rows.T))
    return replace(covariance, term_errors=errors)

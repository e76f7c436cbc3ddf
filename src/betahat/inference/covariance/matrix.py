"""The covariance of a fit's coefficients, and what follows for any combination of them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.inference.covariance.satterthwaite import ClusterMoments
from betahat.inference.distributions import f_upper_tail
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block


@dataclass(frozen=True)
class JointTest:
    """An F test. With infinite `df_residual`, `statistic` times `df` is chi-squared."""

    statistic: float
    df: int
    df_residual: float
    p_value: float


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance matrix in the equation's basis, with its reference distribution."""

    kind: str
    description: str
    matrix: Floats
    term_errors: Floats
    df: float
    clusters: ClusterMoments | None = None
    """What CR2 needs to give each combination its own degrees of freedom."""
    unknowable: Floats | None = None
    """A quadratic form that is positive for combinations that rest on a row of leverage 1."""
    term_df: Floats | None = None

    @cached_property
    def degrees(self) -> Floats | float:
        """The degrees of freedom of each kept term."""
        return self.df if self.term_df is None else self.term_df

    def standard_errors(self, rows: Block) -> Floats:
        """The standard error of each row's combination; NaN where it has none."""
        variances = rows.quadratic(self.matrix)
        if self.unknowable is not None:
            variances[rows.quadratic(self.unknowable) > 0] = np.nan
        return np.sqrt(np.where(variances >= 0, variances, np.nan))

    def errors(self, rows: Block) -> tuple[Floats, Floats | float]:
        """Standard errors, with their degrees of freedom."""
        df = self.df if self.clusters is None else self.clusters.t_df(rows)
        return self.standard_errors(rows), df

    def wald(self, rows: Floats, values: Floats) -> JointTest:
        """Test that combinations with these estimates are all zero. `rows` are orthonormal."""
        size = len(rows)
        inner = rows @ self.matrix @ rows.T
        scales = np.sqrt(np.abs(inner.diagonal()))
        undefined = JointTest(math.nan, size, self.df, math.nan)
        if not size or not (np.isfinite(inner).all() and scales.all()):
            return undefined
        if self.unknowable is not None:
            shares = rows @ self.unknowable @ rows.T / np.outer(scales, scales)
            if np.linalg.eigvalsh(shares)[-1] > 0:
                return undefined
        spectrum, vectors = np.linalg.eigh(inner / np.outer(scales, scales))
        # Too few clusters for this many restrictions leave the covariance singular.
        if spectrum[0] <= 1e-11:
            return undefined
        statistic = float(np.square(values / scales @ vectors) @ (1 / spectrum)) / size
        df, shrinkage = self.df, 1.0
        if self.clusters is not None:
            hotelling = self.clusters.hotelling_df(rows)
            df = hotelling - size + 1 if hotelling > size - 1 else math.nan
            shrinkage = df / hotelling
        return JointTest(statistic, size, df, float(f_upper_tail(shrinkage * statistic, size, df)))

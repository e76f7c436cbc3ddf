"""The covariance of a fit's coefficients, and what follows for any combination of them."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.inference.covariance.effective_rows import EffectiveRows
from betahat.inference.covariance.options import OVER_TIME
from betahat.inference.covariance.satterthwaite import ClusterMoments
from betahat.inference.covariance.withheld import WithheldMoments
from betahat.inference.distributions import f_upper_tail
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, times
from betahat.records import record


def _squared(rows: Block) -> Block:
    cells = tuple(
        replace(
            part,
            values=times(part.values, part.values),
            contrast=times(part.contrast, part.contrast),
        )
        for part in rows.cells
    )
    return Block(np.square(rows.dense), cells, rows.order)


@dataclass(frozen=True)
class JointTest:
    """An F test. With infinite `df_residual`, `statistic` times `df` is chi-squared."""

    statistic: float
    df: int
    df_residual: float
    p_value: float


@record
class Covariance:
    """A covariance matrix in the equation's basis, with its reference distribution."""

    kind: str
    description: str
    matrix: Floats
    term_errors: Floats
    df: float
    clusters: ClusterMoments | WithheldMoments | EffectiveRows | None = None
    """For CR2 and a robust fit: what gives each combination its own degrees of freedom."""
    unknowable: Floats | None = None
    """A quadratic form that is positive for combinations that rest on a row of leverage 1."""
    term_df: Floats | None = None
    rounding: Floats | None = None
    """The rounding error in each coordinate's variance. A variance below it is zero because the
    fit leaves no residual that could show it, and so is unknown."""
    is_wishart: bool = False
    """Whether the matrix is a mean of few squares, so that joint tests are Hotelling's."""

    @property
    def allows_for_time(self) -> bool:
        """Whether it is robust to autocorrelation."""
        return self.kind in OVER_TIME

    @property
    def cluster_counts(self) -> list[int]:
        """How many clusters there are each way. A saved model has them only in the description."""
        found = re.search(r"([\d,]+)(?: and ([\d,]+))? clusters, (?:t with|Satt)", self.description)
        return [int(each.replace(",", "")) for each in found.group(1, 2) if each] if found else []

    @cached_property
    def degrees(self) -> Floats | float:
        """The degrees of freedom of each kept term."""
        return self.df if self.term_df is None else self.term_df

    def standard_errors(self, rows: Block) -> Floats:
        """The standard error of each row's combination; NaN where it has none."""
        variances = rows.quadratic(self.matrix)
        if self.unknowable is not None:
            variances[rows.quadratic(self.unknowable) > 0] = np.nan
        if self.rounding is not None:
            variances[variances < _squared(rows).times(self.rounding)] = np.nan
        return np.sqrt(np.where(variances >= 0, variances, np.nan))

    def errors(self, rows: Block) -> tuple[Floats, Floats | float]:
        """Standard errors, with their degrees of freedom."""
        errors = self.standard_errors(rows)
        if self.clusters is None:
            return errors, self.df
        # A combination of nothing, such as a prediction at the origin, is known exactly.
        degrees = np.where(errors == 0, self.df, self.clusters.t_df(rows))
        return errors, np.where(np.isnan(errors), np.nan, degrees)

    def _is_unknown(self, rows: Floats, inner: Floats, scales: Floats) -> bool:
        """Whether some combination of these rows has no standard error."""
        forms = [] if self.unknowable is None else [rows @ self.unknowable @ rows.T]
        if self.rounding is not None:
            forms.append((rows * self.rounding) @ rows.T - inner)
        return any(np.linalg.eigvalsh(form / np.outer(scales, scales))[-1] > 0 for form in forms)

    def wald(self, rows: Floats, values: Floats) -> JointTest:
        """Test that combinations with these estimates are all zero. `rows` are orthonormal."""
        size = len(rows)
        inner = rows @ self.matrix @ rows.T
        scales = np.sqrt(np.abs(inner.diagonal()))
        undefined = JointTest(math.nan, size, self.df, math.nan)
        if not size or not (np.isfinite(inner).all() and scales.all()):
            return undefined
        if self._is_unknown(rows, inner, scales):
            return undefined
        spectrum, vectors = np.linalg.eigh(inner / np.outer(scales, scales))
        # Too few clusters for this many restrictions leave the covariance singular.
        if spectrum[0] <= 1e-11:
            return undefined
        statistic = float(np.square(values / scales @ vectors) @ (1 / spectrum)) / size
        df, shrinkage = self.df, 1.0
        if self.clusters is not None or self.is_wishart:
            hotelling = df if self.clusters is None else self.clusters.hotelling_df(rows)
            df = hotelling - size + 1 if hotelling > size - 1 else math.nan
            shrinkage = df / hotelling
        return JointTest(statistic, size, df, float(f_upper_tail(shrinkage * statistic, size, df)))

"""Degrees of freedom for a sandwich that rests on few rows, as when a predictor is skewed.

A combination's estimate is the sum of a(i) e(i), and Satterthwaite gives its sandwich
sum(a^2)^2 / sum(a^4) degrees of freedom. Each a^2 / sum(a^2) is the row's leverage h, less what the
other p - 1 directions add to it, which is (p - 1) / n on average. So the reciprocal of the degrees
of freedom is about sum(a^2 h) / sum(a^2) - (p - 1) / n: a ratio of two quadratic forms.
"""

from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block


@dataclass(frozen=True, eq=False)
class EffectiveRows:
    """The quadratic forms sum(a^2 h) and sum(a^2), and n and p."""

    by_leverage: Floats
    plain: Floats
    nobs: int
    rank: int

    def _degrees(self, leverages: Floats) -> Floats:
        shares = leverages - (self.rank - 1) / self.nobs
        return np.asarray(1 / np.clip(shares, 1 / (self.nobs - self.rank), 1.0))

    def t_df(self, rows: Block) -> Floats:
        """The degrees of freedom of each row's combination."""
        variances = np.maximum(rows.quadratic(self.plain), 1e-300)
        return self._degrees(rows.quadratic(self.by_leverage) / variances)

    def hotelling_df(self, rows: Floats) -> float:
        """For several rows: from their mean leverage, with the factor that normal columns give."""
        size = len(rows)
        ratio = np.linalg.solve(rows @ self.plain @ rows.T, rows @ self.by_leverage @ rows.T)
        each = float(self._degrees(np.asarray(ratio.trace() / size)))
        return max(each * 3 * (size + 1) / (2 * (size + 2)), size)

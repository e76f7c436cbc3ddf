"""CR2's degrees of freedom without the clusters' moments, which a saved model may not hold."""

from dataclasses import dataclass, field

import numpy as np

from betahat.inference.covariance.satterthwaite import ClusterMoments
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block


def _probes(rank: int) -> Floats:
    """Three directions that no hypothesis favours. They are part of the file format."""
    return np.asarray(np.sin(np.outer([1.0, 2.0, 3.0], np.arange(1.0, rank + 1) ** 1.5)))


def _span_mark(whitened: Floats) -> Floats:
    """The dimension of the rows' span, and the squared length of each probe's part in it."""
    basis = np.linalg.qr(whitened.T)[0]
    return np.append(len(whitened), np.square(_probes(len(basis)) @ basis).sum(axis=1))


@dataclass(frozen=True, eq=False)
class WithheldMoments:
    """Exact degrees of freedom for the hypotheses that were listed, and a bound for any other."""

    whiten: Floats
    marks: Floats
    """A row that identifies each listed hypothesis, however it is written."""
    degrees: Floats
    least_df: float

    def _listed(self, marks: Floats, otherwise: float) -> Floats:
        found = np.full(len(marks), otherwise)
        for mark, df in zip(self.marks, self.degrees, strict=True):
            near = np.flatnonzero(np.abs(marks[:, 1] - mark[1]) < 1e-8)
            found[near[(np.abs(marks[near] - mark) < 1e-8).all(axis=1)]] = df
        return found

    def t_df(self, rows: Block) -> Floats:
        """The degrees of freedom of each row's combination, or fewer."""
        lengths = np.maximum(rows.quadratic(self.whiten @ self.whiten.T), 1e-300)
        parts = np.square(rows.times(_probes(len(self.whiten)) @ self.whiten.T)) / lengths
        return self._listed(np.vstack([np.ones(rows.rows), parts]).T, self.least_df)

    def hotelling_df(self, rows: Floats) -> float:
        """The degrees of freedom of the approximate Hotelling test of several rows, or fewer."""
        # Averaging the bound on one combination over all directions gives this one.
        size = len(rows)
        bound = self.least_df if size == 1 else self.least_df * (size + 1) / (size + 2)
        return float(self._listed(_span_mark(rows @ self.whiten)[None], bound)[0])


@dataclass(frozen=True, eq=False)
class ListingMoments(ClusterMoments):
    """Moments that list every joint hypothesis that they are asked about."""

    listed: dict[bytes, tuple[Floats, float]] = field(default_factory=dict)

    def hotelling_df(self, rows: Floats) -> float:
        mark = _span_mark(rows @ self.whiten)
        if (key := mark.round(10).tobytes()) not in self.listed:
            self.listed[key] = mark, super().hotelling_df(rows)
        return self.listed[key][1]

    def withheld(self, term_rows: Floats, term_df: Floats) -> WithheldMoments:
        """Only what was listed, and each term's own degrees of freedom."""
        marks = [_span_mark(row[None]) for row in term_rows @ self.whiten]
        joint = self.listed.values()
        return WithheldMoments(
            self.whiten,
            np.array([*(mark for mark, _ in joint), *marks]),
            np.array([*(df for _, df in joint), *term_df]),
            self.least_df(),
        )

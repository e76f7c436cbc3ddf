"""CR2: Bell and McCaffrey's bias-reduced cluster covariance, from per-cluster moments alone.

With identity working variance, cluster g's residuals have covariance I + U C U', where U holds
its columns Z (and WZ, under weights). The adjustment (I + U C U')^(-1/2) acts only on the span
of U, so it follows from K = U'U, and no matrix of cluster size squared is ever formed.
Degrees of freedom are those of Pustejovsky and Tipton (2018), as in clubSandwich and estimatr.
"""

from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block

_SINGULAR = 1e-10
_MOST_ENTRIES = 30_000_000


def _function_of(matrices: Floats, spectra: Floats) -> Floats:
    result: Floats = (matrices * spectra[:, None, :]) @ matrices.mT
    return result


def adjustment(moments: Floats, coupling: Floats) -> Floats:
    """For each cluster, F such that the adjusted columns are U F."""
    spectra, vectors = np.linalg.eigh(moments)
    roots = _function_of(vectors, np.sqrt(np.maximum(spectra, 0)))
    spectra, vectors = np.linalg.eigh(roots @ coupling @ roots)
    # (1 + v)^(-1/2) = 1 - v/2 + v^2 h(v). Writing it so needs no inverse of a singular K.
    s = np.sqrt(np.maximum(1 + spectra, _SINGULAR))
    remainder = np.where(1 + spectra > _SINGULAR, (s + 2) / (2 * s * (1 + s) ** 2), -1.5)
    inner = _function_of(coupling @ roots @ vectors, remainder) - coupling / 2
    result: Floats = np.eye(len(coupling)) + inner @ moments
    return result


@dataclass(frozen=True, eq=False)
class ClusterMoments:
    """Enough about each cluster to find the spread of any CR2 variance."""

    whiten: Floats
    """Takes combinations of coefficients to the coordinates used here."""
    coupling: Floats
    own: Floats
    """F'KF for each cluster."""
    shared: Floats
    """KF for each cluster."""

    def _degrees(self, sets: Floats) -> Floats:
        """The Wishart degrees of freedom for each set of q combinations: sets x rank x q."""
        count, size, q = len(self.own), len(self.coupling), sets.shape[-1]

        def applied(matrices: Floats, combinations: Floats) -> Floats:
            result: Floats = np.tensordot(combinations, matrices, (1, 2)).transpose(0, 2, 3, 1)
            return result

        shared = applied(self.shared, sets)
        coupled = applied(self.coupling @ self.shared, sets)
        overlap = shared.mT @ coupled
        within = sets.mT[:, None] @ applied(self.own, sets) + overlap
        # Standardise, so that the expected covariance is the identity.
        spectra, vectors = np.linalg.eigh(within.sum(axis=1))
        scale = (vectors / np.sqrt(np.maximum(spectra, 1e-150))[:, None, :])[:, None]
        shared, coupled = shared @ scale, coupled @ scale
        overlap, within = scale.mT @ overlap @ scale, scale.mT @ within @ scale

        def spread(blocks: Floats) -> Floats:
            flat = blocks.reshape(len(sets), -1, q, q)
            traces = np.trace(flat, axis1=2, axis2=3)
            result: Floats = np.square(traces).sum(axis=1) + (flat * flat.mT).sum(axis=(1, 2, 3))
            return result

        if count <= size:
            left, right = (a.mT.reshape(len(sets), count * q, size) for a in (shared, coupled))
            pairs = (left @ right.mT).reshape(len(sets), count, q, count, q)
            between = spread(pairs.transpose(0, 1, 3, 2, 4))
        else:
            left, right = (a.reshape(len(sets), count, size * q) for a in (shared, coupled))
            sums = (left.mT @ right).reshape(len(sets), size, q, size, q)
            partners = sums.transpose(0, 3, 4, 1, 2) + sums.transpose(0, 3, 2, 1, 4)
            between = (sums * partners).sum(axis=(1, 2, 3, 4))
        with np.errstate(divide="ignore", invalid="ignore"):
            result: Floats = q * (q + 1) / (between - spread(overlap) + spread(within))
        return result

    def t_df(self, rows: Block) -> Floats:
        """Satterthwaite's degrees of freedom for each row's combination."""
        step = max(1, 1_000_000 // (len(self.own) * len(self.coupling)))
        degrees = [
            self._degrees(rows.take(slice(start, start + step)).times(self.whiten.T).T[..., None])
            for start in range(0, rows.rows, step)
        ]
        return np.concatenate([np.empty(0), *degrees])

    def hotelling_df(self, rows: Floats) -> float:
        """The degrees of freedom of the approximate Hotelling test (HTZ) of several rows."""
        count = len(self.own)
        if (min(count, len(self.coupling)) * len(rows)) ** 2 > _MOST_ENTRIES:
            return count - 1
        return float(self._degrees((rows @ self.whiten).T[None])[0])

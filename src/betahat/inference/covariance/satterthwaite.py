"""CR2: Bell and McCaffrey's bias-reduced cluster covariance, from per-cluster moments alone.

With identity working variance, cluster g's residuals have covariance I + U C U', where U holds
its columns Z (and WZ, under weights). The adjustment (I + U C U')^(-1/2) acts only on the span
of U, so it follows from K = U'U, and no matrix of cluster size squared is ever formed.
Degrees of freedom are those of Pustejovsky and Tipton (2018), as in clubSandwich and estimatr.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block

_SINGULAR = 1e-10
_MOST_ENTRIES = 30_000_000
_ENTRIES_AT_ONCE = 2_000_000


def stretches(count: int, entries: int, most: int = _ENTRIES_AT_ONCE) -> Iterator[slice]:
    """Slices of `count` things of this many entries each, small enough to work on at once."""
    step = max(1, most // max(entries, 1))
    return (slice(start, start + step) for start in range(0, count, step))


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


def _applied(matrices: Floats, sets: Floats) -> Floats:
    """Each cluster's matrix times each set: sets x clusters x size x q."""
    result: Floats = np.tensordot(sets, matrices, (1, 2)).transpose(0, 2, 3, 1)
    return result


def _spread(blocks: Floats) -> Floats:
    """For each set, the sum over its q x q blocks B of tr(B)^2 + tr(B^2)."""
    flat = blocks.reshape(len(blocks), -1, *blocks.shape[-2:])
    traces = np.trace(flat, axis1=2, axis2=3)
    result: Floats = np.square(traces).sum(axis=1) + np.einsum("sgij,sgji->s", flat, flat)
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
    obliqueness: float = math.inf
    """The squared norm of the matrix that takes errors to residuals: 1 without weights."""
    may_be_saved: bool = False
    """Whether they are known to give no row away."""

    @cached_property
    def _expected(self) -> Floats:
        """The expected CR2 covariance under the working model."""
        total: Floats = self.own.sum(axis=0)
        for part in stretches(len(self.own), self.shared[0].size):
            shared = self.shared[part]
            total += np.tensordot(shared, self.coupling @ shared, ((0, 1), (0, 1)))
        return total

    def _degrees(self, sets: Floats) -> Floats:
        """The Wishart degrees of freedom for each set of q combinations: sets x rank x q."""
        count, size, (many, _, q) = len(self.own), len(self.coupling), sets.shape
        # Standardise, so that the expected covariance is the identity in any units.
        lengths = np.abs(sets).max(axis=1, keepdims=True)
        sets = sets / np.where(lengths > 0, lengths, 1.0)
        spectra, vectors = np.linalg.eigh(sets.mT @ self._expected @ sets)
        sets = sets @ (vectors / np.sqrt(np.maximum(spectra, 1e-100))[:, None, :])
        # The sum over pairs of clusters is direct if they are few, and by coordinates if not.
        few = count <= size
        variance, sums = np.zeros(many), np.zeros(() if few else (many, size * q, size * q))
        for part in [slice(None)] if few else stretches(count, many * size * q):
            shared = _applied(self.shared[part], sets)
            coupled = np.moveaxis(np.tensordot(self.coupling, shared, (1, 2)), 0, 2)
            overlap = shared.mT @ coupled
            within = sets.mT[:, None] @ _applied(self.own[part], sets) + overlap
            variance += _spread(within) - _spread(overlap)
            if few:
                left, right = (a.mT.reshape(many, count * q, size) for a in (shared, coupled))
                pairs = (left @ right.mT).reshape(many, count, q, count, q)
                variance += _spread(pairs.transpose(0, 1, 3, 2, 4))
            else:
                left, right = (a.reshape(many, -1, size * q) for a in (shared, coupled))
                sums += left.mT @ right
        if not few:
            sums = sums.reshape(many, size, q, size, q)
            variance += np.einsum("saibj,sbjai->s", sums, sums)
            variance += np.einsum("saibj,sbiaj->s", sums, sums)
        with np.errstate(divide="ignore", invalid="ignore"):
            result: Floats = q * (q + 1) / variance
        return result

    def least_df(self) -> float:
        """A lower bound on the degrees of freedom of every combination.

        Scaled so that the expected covariance is I, the variance of a CR2 variance is at most
        2 obliqueness^2 sum((c' own c)^2), and one factor of each square at most its largest value.
        """
        spectrum, vectors = np.linalg.eigh(self._expected)
        seen = spectrum > _SINGULAR * max(spectrum[-1], 1.0)
        if not seen.any() or math.isinf(self.obliqueness):
            return 1.0
        scale = vectors[:, seen] / np.sqrt(spectrum[seen])
        bound = np.zeros((scale.shape[1],) * 2)
        for part in stretches(len(self.own), self.own[0].size):
            own = scale.T @ self.own[part] @ scale
            bound += np.tensordot(np.linalg.eigvalsh(own)[:, -1], own, 1)
        return max(1.0, float(1 / (self.obliqueness**2 * np.linalg.eigvalsh(bound)[-1])))

    def t_df(self, rows: Block) -> Floats:
        """Satterthwaite's degrees of freedom for each row's combination."""
        parts = stretches(rows.rows, len(self.own) * len(self.coupling))
        degrees = [self._degrees(rows.take(at).times(self.whiten.T).T[..., None]) for at in parts]
        return np.concatenate([np.empty(0), *degrees])

    def hotelling_df(self, rows: Floats) -> float:
        """The degrees of freedom of the approximate Hotelling test (HTZ) of several rows."""
        count = len(self.own)
        if (min(count, len(self.coupling)) * len(rows)) ** 2 > _MOST_ENTRIES:
            return count - 1
        return float(self._degrees((rows @ self.whiten).T[None])[0])

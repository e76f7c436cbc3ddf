"""CR2 under weights, for an absorbed factor that the clusters nest, without its dummies.

Let R take out the factor's weighted means. A cluster's residuals have covariance RR' + V C V',
with V = R U. Without weights R is symmetric and drops out. With them RR' has, for each level with
dummy d, the eigenvalue 0 along Wd, and 1 + v along the part of d orthogonal to Wd, where v is the
squared coefficient of variation of the level's weights. Its other eigenvalues are 1. So the
adjustment needs one coordinate for each level, and those follow from sums by level.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Floats

# Weights that vary less than this within a level are equal, as far as its sums can tell.
_EQUAL = 1e-10
_SINGULAR = 1e-10
_LOG_ACCURACY = math.log(1e12)


@dataclass(frozen=True, eq=False)
class UnevenLevels:
    """The levels within which weights vary. Each array has a row for each level."""

    clusters: Floats
    variation: Floats
    """v."""
    along: Floats
    """The coordinates of U and e along Wd."""
    across: Floats
    """Their coordinates along the part of d orthogonal to Wd."""

    @staticmethod
    def of(sums: Floats) -> "UnevenLevels":
        """From rows of: the count, the sum of cluster numbers, d'[U e d Wd] and d'W[U e d Wd]."""
        plain, weighted = np.split(sums[:, 2:], 2, axis=1)
        uneven = plain[:, -2] * weighted[:, -1] > (1 + _EQUAL) * plain[:, -1] ** 2
        plain, weighted = plain[uneven], weighted[uneven]
        scales = np.sqrt(weighted[:, -1:]) / plain[:, -1:]
        variation = plain[:, -2:-1] * scales**2 - 1
        along = weighted[:, :-2] / np.sqrt(weighted[:, -1:])
        across = (plain[:, :-2] * scales - along) / np.sqrt(variation)
        return UnevenLevels(np.rint(sums[uneven, 1] / sums[uneven, 0]), variation, along, across)

    def by_cluster(self) -> dict[int, "UnevenLevels"]:
        """The levels of each cluster that has any."""
        order = self.clusters.argsort(kind="stable")
        numbers, starts = np.unique(self.clusters[order], return_index=True)
        arrays = (self.clusters, self.variation, self.along, self.across)
        return {
            int(number): UnevenLevels(*(each[own] for each in arrays))
            for number, own in zip(numbers, np.split(order, starts[1:]), strict=False)
        }


def _krylov_basis(variation: Floats, columns: Floats) -> Floats:
    """Orthonormal columns that span p(v) times `columns`, for polynomials p of enough degree.

    The adjustment mixes the functions 1 / (1 + v + t) for t >= 0. Their Chebyshev series shrink at
    least as fast as that for t = 0, so the degree does not grow with the number of levels.
    """
    root = math.sqrt(1 + variation.max())
    terms = 2 + math.ceil(_LOG_ACCURACY / math.log((root + 1) / (root - 1)))
    if terms * columns.shape[1] >= len(columns):
        return np.eye(len(columns))
    polynomials = np.polynomial.chebyshev.chebvander(2 * variation / variation.max() - 1, terms - 1)
    return np.linalg.qr((polynomials * columns[:, :, None]).reshape(len(columns), -1))[0]


def adjusted_cluster(
    levels: UnevenLevels, moments: Floats, scores: Floats, coupling: Floats
) -> tuple[Floats, Floats, Floats]:
    """From one cluster's U'U and e'U: e'B, U'B and B'B, where B is R' times the adjusted WZ."""
    size, variation = len(moments), levels.variation
    along, across, residuals = levels.along[:, :-1], levels.across[:, :-1], levels.across[:, -1]
    # What the levels' own directions leave of U gets coordinates from its Gram matrix.
    spectrum, vectors = np.linalg.eigh(moments - along.T @ along - across.T @ across)
    roots = np.sqrt(np.maximum(spectrum, 1e-18 * moments.trace() + np.finfo(float).tiny))
    rest = (vectors * roots).T
    basis = _krylov_basis(variation, across)
    count, excess = basis.shape[1], basis.T @ (variation * basis)
    centred = np.vstack([basis.T @ (across - np.sqrt(variation) * along), rest])
    covariance = np.eye(count + size) + centred @ coupling @ centred.T
    covariance[:count, :count] += excess
    spectrum, axes = np.linalg.eigh(covariance)
    real = spectrum > _SINGULAR
    columns = np.vstack([basis.T @ across, rest])[:, size // 2 :]
    adjusted = (axes[:, real] / np.sqrt(spectrum[real])) @ (axes[:, real].T @ columns)
    errors = np.append(residuals @ basis, (scores - residuals @ across) @ vectors / roots)
    own = adjusted.T @ adjusted + adjusted[:count].T @ excess @ adjusted[:count]
    return errors @ adjusted, centred.T @ adjusted, own

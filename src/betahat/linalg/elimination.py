"""Symmetric elimination in column order, which steps over columns that add nothing."""

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.triangular import times_upper, upper_times

_LEAF = 48


def eliminate(gram: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """Regress each column on the usable columns before it, from their Gram matrix.

    Returns U and d. Column j of the unit upper-triangular U holds the weights that form the
    residual of column j, and d[j] is that residual's sum of squares. A column is usable when
    d[j] > floors[j]. Over the usable columns, the inverse of `gram` is U diag(1/d) U'.
    """
    size = len(gram)
    if size == 1:
        return np.ones((1, 1)), gram[0].copy()
    if size <= _LEAF:
        try:
            lower = np.linalg.cholesky(gram)
        except np.linalg.LinAlgError:
            pass
        else:
            roots = lower.diagonal()
            pivots = roots * roots
            if (pivots > floors)[:-1].all():
                return np.linalg.inv((lower / roots).T).astype(np.float64, copy=False), pivots

    half = size // 2
    return extend(*eliminate(gram[:half, :half], floors[:half]), gram, floors)


def extend(first: Floats, pivots: Floats, gram: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """`eliminate`, given its result for some leading columns."""
    known = len(pivots)
    cross = times_upper(gram[known:, :known], first)
    slopes = cross / np.where(pivots > floors[:known], pivots, np.inf)
    second, later = eliminate(gram[known:, known:] - slopes @ cross.T, floors[known:])
    weights = np.zeros(gram.shape)
    weights[:known, :known] = first
    weights[:known, known:] = upper_times(first, -times_upper(slopes.T, second))
    weights[known:, known:] = second
    return weights, np.concatenate([pivots, later])


def upper_root(inverse_gram: Floats) -> Floats:
    """The upper-triangular W with WW' = the matrix, which orthonormalises columns in order."""
    return np.linalg.cholesky(inverse_gram[::-1, ::-1])[::-1, ::-1].astype(np.float64)

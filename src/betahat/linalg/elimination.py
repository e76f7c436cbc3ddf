"""Symmetric elimination in column order, which steps over columns that add nothing."""

import numpy as np

from betahat.linalg.arrays import Floats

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
    first, first_pivots = eliminate(gram[:half, :half], floors[:half])
    cross = first.T @ gram[:half, half:]
    slopes = cross / np.where(first_pivots > floors[:half], first_pivots, np.inf)[:, None]
    second, second_pivots = eliminate(gram[half:, half:] - cross.T @ slopes, floors[half:])
    weights = np.zeros((size, size))
    weights[:half, :half] = first
    weights[:half, half:] = first @ -(slopes @ second)
    weights[half:, half:] = second
    return weights, np.concatenate([first_pivots, second_pivots])


def upper_root(inverse_gram: Floats) -> Floats:
    """The upper-triangular W with WW' = the matrix, which orthonormalises columns in order."""
    return np.linalg.cholesky(inverse_gram[::-1, ::-1])[::-1, ::-1].astype(np.float64)

"""Symmetric elimination in column order, which steps over columns that add nothing."""

from functools import cache

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.least_squares.triangular import times_upper, upper_times

_LEAF = 48
_SHORTEST_RUN = 150


@cache
def _border(size: int) -> Floats:
    border = np.eye(2 * size, k=-size)
    border[size:, size:] = 1e100 * np.eye(size)
    return border


def _bordered_root(gram: Floats) -> Floats:
    """The Cholesky factor L above the transpose of its inverse, from one call of LAPACK.

    They are the first columns of the factor of [[gram, I], [I, cI]], for any large enough c.
    """
    size = len(gram)
    bordered = _border(size).copy()
    bordered[:size, :size] = gram
    return np.asarray(np.linalg.cholesky(bordered)[:, :size], np.float64)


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
            root = _bordered_root(gram)
        except np.linalg.LinAlgError:
            pass
        else:
            pivots, inverse = np.square(root.diagonal()), root[size:]
            if np.count_nonzero((pivots > floors)[:-1]) == size - 1:
                return inverse / inverse.diagonal(), pivots

    if size > _SHORTEST_RUN and (known := _through_factor(gram, floors)) is not None:
        return known if len(known[1]) == size else extend(*known, gram, floors)
    half = size // 2
    return extend(*eliminate(gram[:half, :half], floors[:half]), gram, floors)


def _through_factor(gram: Floats, floors: Floats) -> tuple[Floats, Floats] | None:
    """`eliminate` for a few columns and a long run of orthogonal ones, such as a factor's.

    Each of the run needs only a small solve, with the few made orthogonal to the run so far.
    None if the matrix does not start like that, or if any of those columns is not usable.
    """
    joints = np.append(np.flatnonzero(gram.diagonal(1)) + 1, len(gram))
    longest = int(np.diff(joints, prepend=0).argmax())
    start, stop = int(joints[longest - 1]) if longest else 0, int(joints[longest])
    if not 0 < start <= _LEAF or stop - start < _SHORTEST_RUN:
        return None
    is_orthogonal = (gram[start:stop, start:stop] != 0).argmax(axis=1) == np.arange(stop - start)
    stop = start + int(np.append(is_orthogonal, False).argmin())
    run, sizes = slice(start, stop), gram.diagonal()[start:stop]
    if len(sizes) < _SHORTEST_RUN or not sizes.all():
        return None
    first, first_pivots = eliminate(gram[:start, :start], floors[:start])
    cross = gram[run, :start]
    means = cross / sizes[:, None]
    changes = np.concatenate([gram[None, :start, :start], -means[:-1, :, None] * cross[:-1, None]])
    try:
        slopes = np.linalg.solve(changes.cumsum(axis=0), cross[..., None])[..., 0]
    except np.linalg.LinAlgError:
        return None
    pivots = np.concatenate([first_pivots, sizes - np.vecdot(slopes, cross)])
    if not (pivots > floors[:stop]).all():
        return None
    weights = np.zeros((stop, stop))
    weights[:start, :start], weights[:start, run] = first, -slopes.T
    for at in range(0, len(sizes), _SHORTEST_RUN):
        rows = slice(start + at, min(start + at + _SHORTEST_RUN, stop))
        weights[rows, rows.start :] = np.triu(means[at : at + _SHORTEST_RUN] @ slopes[at:].T)
    np.fill_diagonal(weights, 1.0)
    return weights, pivots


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


def scaled_inverse(matrix: Floats) -> Floats:
    """The inverse of a positive definite matrix, at a unit diagonal so that units cancel."""
    scales = np.outer(*[np.sqrt(matrix.diagonal())] * 2)
    return np.asarray(np.linalg.inv(matrix / scales) / scales)


def least_eigenvalue(gram: Floats) -> float:
    """Of the Gram matrix of columns scaled to length 1: zero if they are collinear."""
    norms = np.sqrt(gram.diagonal())
    return float(np.linalg.eigvalsh(gram / np.outer(norms, norms))[0]) if norms.all() else 0.0

"""The Gram matrix of products of two columns, as White's test needs it.

Among rows that agree in every dummy, the dummies are constants. So only the other columns are
multiplied row by row, and each such group's sums are then scaled by its dummies' values.
"""

from itertools import pairwise

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask

# Groups pay from this many rows in all, and this many in each on average.
_GROUPED_FROM, _ROWS_PER_GROUP = 2_000, 8
_OPENING_ROWS, _MOST_DUMMIES = 32, 63
# Products of this many numbers stay in the processor's cache.
_ENTRIES_AT_ONCE = 300_000


def _width(count: int, paired: int) -> int:
    """Of 1, some columns, and the products of the `paired` ones."""
    return 1 + count + paired * (paired + 1) // 2


def _dummies(columns: Floats) -> tuple[Indices, Indices]:
    """The columns that take at most two values; and for each row, a number for its pattern."""
    places, patterns = list[int](), np.zeros(columns.shape[1], dtype=np.int64)
    opening = np.sort(columns[:, :_OPENING_ROWS])
    for at in np.flatnonzero(np.count_nonzero(np.diff(opening), axis=1) < 2)[:_MOST_DUMMIES]:
        values = columns[at]
        differs = values != values[0]
        if ((values == values[differs.argmax()]) >= differs).all():
            patterns = np.left_shift(differs, len(places), dtype=np.int64) | patterns
            places.append(at)
    return np.array(places, dtype=np.intp), patterns


def _groups(columns: Floats, paired: int) -> tuple[Mask, Indices | slice, Indices]:
    """Which columns vary within groups; the rows in order of group; and where each group starts."""
    varies, size = np.ones(len(columns), dtype=bool), columns.shape[1]
    if size >= _GROUPED_FROM:
        dummies, patterns = _dummies(columns)
        if saved := int(np.count_nonzero(dummies < paired)):
            order = np.argsort(patterns)
            starts = np.flatnonzero(np.diff(patterns[order], prepend=-1))
            width = _width(len(columns) - len(dummies), paired - saved)
            # The groups' sums must also take no more room than their rows' products.
            if len(starts) * max(width, _ROWS_PER_GROUP) <= size:
                varies[dummies] = False
                return varies, order, starts
    return varies, slice(None), np.zeros(1, dtype=np.intp)


def _moments(columns: Floats, paired: int, roots: Floats | None, starts: Indices) -> Floats:
    """Each group's Gram matrix: of 1, the columns, and the products of the first `paired`."""
    count, size = columns.shape
    width = _width(count, paired)
    moments, step = np.zeros((len(starts), width, width)), max(_ENTRIES_AT_ONCE // width, 1_000)
    room = np.empty((width, min(step, size)))
    for first in range(0, size, step):
        own = columns[:, first : first + step]
        products, at = room[:, : own.shape[1]], 1 + count
        products[0] = 1 if roots is None else roots[first : first + step]
        np.multiply(own, products[0], out=products[1:at])
        for index in range(paired):
            np.multiply(own[index:paired], products[1 + index], out=products[at:][: paired - index])
            at += paired - index
        low, high = starts.searchsorted([first + 1, first + step])
        edges = [0, *(starts[low:high] - first).tolist(), step]
        for group, (start, stop) in enumerate(pairwise(edges), low - 1):
            part = products[:, start:stop]
            moments[group] += part @ part.T
    return moments


def gram_with_products(columns: Floats, paired: int, weights: Floats | None) -> Floats:
    """Of 1, the columns, and the products of the first `paired`, in `triu_indices` order."""
    varies, order, starts = _groups(columns, paired)
    roots = None if weights is None else np.sqrt(weights[order])
    if varies.all():
        return np.asarray(_moments(columns, paired, roots, starts)[0])
    assert not isinstance(order, slice)
    count, own_paired = int(varies.sum()), int(varies[:paired].sum())
    moments = _moments(columns[varies].take(order, axis=1), own_paired, roots, starts)
    # Each column of the result is a product of two factors, of which number 0 is the constant.
    first, second = np.hstack(
        [
            [np.zeros(len(columns) + 1, dtype=np.intp), np.arange(len(columns) + 1)],
            np.add(np.triu_indices(paired), 1),
        ]
    )
    constants = np.where(varies, 1.0, columns[:, order[starts]].T)
    constants = np.hstack([np.ones((len(starts), 1)), constants])
    scales = constants[:, first] * constants[:, second]
    among_moments = np.zeros((count + 1, count + 1), dtype=np.intp)
    among_moments[0] = among_moments[:, 0] = np.arange(count + 1)
    among_moments[1:, 1:][np.triu_indices(own_paired)] = np.arange(count + 1, moments.shape[1])
    renumbered = np.append(0, varies.cumsum() * varies)
    places = among_moments[renumbered[first], renumbered[second]]
    gram = np.empty((len(places), len(places)))
    for place in range(moments.shape[1]):
        alike = places == place
        gram[alike] = np.dot(scales[:, alike].T, scales * moments[:, place, places])
    return gram

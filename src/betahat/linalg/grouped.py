"""Moments within groups, merged by key so that the groups need not be known in advance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times
from betahat.linalg.columns import sums_by
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops

Keys = NDArray[np.int64]
# One Python step costs about as much as this many additions in `bincount`.
_STEP_COST = 8_000
_MOST_ORDERED_RUNS = 256
_FEW_KEYS, _MOST_SORTED = 500, 20_000


def scramble(values: NDArray[Any], seed: int = 0) -> NDArray[np.uint64]:
    """Well-spread 64-bit numbers from integers (the SplitMix64 generator's output function)."""
    state = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64(seed * 0xD1342543DE82EF95 % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(state ^ (state >> np.uint64(31)))


def sorting(keys: Keys) -> tuple[Indices, Keys]:
    """A stable argsort and the sorted keys, by a plain sort, which is several times faster."""
    if len(keys) <= _FEW_KEYS:
        order = keys.argsort(kind="stable")
        return order, keys.take(order)
    # The low bits carry row numbers. The rest of a digest nearly always settles its order.
    bits = len(keys).bit_length()
    least, low_bits = int(keys.min()), (1 << bits) - 1
    has_room = (int(keys.max()) - least).bit_length() + bits < 64
    leading = (keys - least) << bits if has_room else keys & ~low_bits
    order = np.sort(leading | np.arange(len(keys))) & low_bits
    ordered = keys.take(order)
    if (ordered[1:] < ordered[:-1]).any():
        # A stable sort is quick on keys that are so nearly in order.
        again = ordered.argsort(kind="stable")
        return order.take(again), ordered.take(again)
    return order, ordered


def sorted_keys(keys: Keys) -> tuple[Keys, Indices]:
    """`np.unique` and its inverse."""
    order, ordered = sorting(keys)
    is_new, codes = np.ones(len(keys), dtype=bool), np.empty(len(keys), dtype=np.intp)
    is_new[1:] = ordered[1:] != ordered[:-1]
    codes[order] = is_new.cumsum() - 1
    return ordered[is_new], codes


def number_keys(keys: Keys, loops: Loops = NUMPY_LOOPS) -> tuple[Keys, Indices]:
    """Distinct keys that include every given one, and each row's place among them.

    They are sorted, except by compiled loops.
    """
    if len(keys):
        ((least, most),) = loops.spans([keys], len(keys))
        if most - least < len(keys) and max(-least, most) < 2**53:
            low, high = int(least), int(most)
            places = (keys - low if low else keys.view()).astype(np.intp, copy=False)
            # They may be the user's own column.
            places.flags.writeable = False
            return low + np.arange(high - low + 1), places
    if not loops.is_compiled:
        return sorted_keys(keys)
    rows, places = loops.distinct(keys)
    return keys.take(rows), places


@dataclass(frozen=True, eq=False)
class GroupSums:
    """Sums with one row for each key, held as runs that are pooled once they pile up."""

    runs: tuple[tuple[Keys, Floats], ...]
    in_order: bool = False
    """Whether keys never fall from one row to the next, as in a sorted panel."""

    @staticmethod
    def of(keys: Keys, codes: Indices, sums: Floats, loops: Loops = NUMPY_LOOPS) -> "GroupSums":
        """The sums of one batch, from `number_keys`, without the keys that no row has."""
        # A sum other than zero shows that a key has rows, which spares a search of them.
        if not (sums.size and sums.reshape(len(keys), -1)[:, [0, -1]].T.any(axis=0).all()):
            present = loops.examples(codes, range(len(keys))) >= 0
            if not present.all():
                keys, sums = keys[present], sums[present]
        in_order = len(keys) > 0 and bool((keys[1:] > keys[:-1]).all())
        if loops.is_compiled and not in_order and len(keys) <= _MOST_SORTED:
            # Batches with the same keys can then simply be added.
            order = keys.argsort()
            keys, sums = keys.take(order), sums.take(order, axis=0)
        return GroupSums(((keys, sums),), in_order)

    def __add__(self, other: "GroupSums") -> "GroupSums":
        (keys, sums), *rest = self.runs
        if self.in_order and other.in_order and self.runs[-1][0][-1] <= other.runs[0][0][0]:
            return GroupSums(self.runs + other.runs, len(self.runs) < _MOST_ORDERED_RUNS)
        if len(other.runs) == 1 and np.array_equal(keys, other.runs[0][0]):
            return GroupSums(((keys, sums + other.runs[0][1]), *rest))
        joined = GroupSums(self.runs + other.runs)
        piled = sum(len(run[0]) for run in joined.runs) > 3 * len(keys)
        return GroupSums((joined.pooled(),)) if piled else joined

    def parts(self) -> list[tuple[Keys, Floats]]:
        """`pooled`, but in pieces where that spares a copy."""
        if not self.in_order:
            return [self.pooled()]
        parts = [self.runs[0]]
        for keys, sums in self.runs[1:]:
            earlier_keys, earlier = parts[-1]
            if earlier_keys[-1] == keys[0]:
                parts[-1] = earlier_keys[:-1], earlier[:-1]
                parts.append((keys[:1], earlier[-1:] + sums[:1]))
                keys, sums = keys[1:], sums[1:]
            parts += [(keys, sums)] if len(keys) else []
        return parts

    def pooled(self) -> tuple[Keys, Floats]:
        """The distinct keys, in order if each batch's were, and the sums for each."""
        if len(self.runs) == 1:
            return self.runs[0]
        keys, places = sorted_keys(np.concatenate([run[0] for run in self.runs]))
        pooled, start = np.zeros((len(keys), *self.runs[0][1].shape[1:])), 0
        for _, sums in self.runs:
            own, start = places[start : start + len(sums)], start + len(sums)
            if len(own) and (np.diff(own) == 1).all():
                pooled[own[0] : own[-1] + 1] += sums
            else:
                pooled[own] = pooled.take(own, axis=0) + sums
        return keys, pooled


def grams_within(columns: Floats, codes: Indices, count: int, weights: Floats | None) -> Floats:
    """X'WX for each group, on the last axis, where `columns` is X'."""
    size, rows = columns.shape
    grams = np.zeros((size, size, count))
    if size * size * rows // 2 < _STEP_COST * min(count, rows) + 30 * rows + 4 * size * rows:
        for first in range(size):
            weighted = times(columns[first], weights)
            for second in range(first + 1):
                total = sums_by(codes, times(weighted, columns[second]), count)
                grams[first, second] = grams[second, first] = total
        return grams
    order = codes.argsort(kind="stable")
    scaled = (columns if weights is None else columns * np.sqrt(weights)).T[order]
    sizes = np.bincount(codes, minlength=count)
    for group, end in zip(sizes.nonzero()[0], sizes.cumsum()[sizes > 0], strict=True):
        inside = scaled[end - sizes[group] : end]
        grams[:, :, group] = np.dot(inside.T, inside)
    return grams


def eliminate_within(grams: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """`eliminate` for many small Gram matrices at once, with the group on the last axis."""
    size = len(grams)
    rest, weights = grams.copy(), np.zeros(grams.shape)
    weights[np.arange(size), np.arange(size)] = 1
    for at in range(size - 1):
        pivots, later = rest[at, at], slice(at + 1, None)
        slopes = rest[at, later] / np.where(pivots > floors[at], pivots, np.inf)
        rest[later, later] -= slopes[:, None] * rest[at, later]
        weights[: at + 1, later] -= weights[: at + 1, at, None] * slopes
    return weights, rest[np.arange(size), np.arange(size)]

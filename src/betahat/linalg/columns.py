"""The dense columns of a block, and their products in NumPy. Large jobs swap in compiled ones.

Products use `np.dot`, not `@`: matmul keeps the GIL when its result is small, which would
make the threads of a reduction take turns.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.elementary import Arithmetic

Sums = tuple[float, Floats, Floats]
"""Of three results for each row x: the first alone, the second times x and the third times xx'."""

_SPARSE_FROM = 400_000
_FREES_GIL_FROM = 23
_SHORT, MOST_SHARED_ONES = 4_096, 400_000


@cache
def _shared_ones(size: int) -> Floats:
    shared = np.ones(size)
    shared.flags.writeable = False
    return shared


def ones(size: int) -> Floats:
    """A shared column of ones, which must not be written to."""
    shared = _shared_ones(_SHORT if size <= _SHORT else MOST_SHARED_ONES)
    return shared[:size] if size <= MOST_SHARED_ONES else np.ones(size)


def sums_by(codes: Indices, values: Floats | None, size: int) -> Floats:
    """Sum each row of `values` (or count, for None) within each code."""
    if values is None or values.ndim == 1:
        return np.bincount(codes, values, size).astype(np.float64, copy=False)
    sums = [np.bincount(codes, row, size) for row in values]
    return np.array(sums, dtype=np.float64).reshape(len(values), size)


class Columns:
    """Columns X, held as an `array` with one in each of its rows."""

    __slots__ = ("_array",)

    def __init__(self, array: Floats) -> None:
        self._array = array

    @property
    def array(self) -> Floats:
        """X', written out."""
        return self._array

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of columns, then of rows."""
        return self._array.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Floats]:
        return iter(self.array)

    @property
    def last(self) -> Floats:
        """The last column."""
        column: Floats = self._array[-1]
        return column

    @property
    def starts_with_ones(self) -> bool:
        """Whether the first column is known to be all ones."""
        return False

    def copies(self, data: Sequence[Any]) -> int:
        """How many columns take memory of their own, beyond these arrays of the data."""
        return len(self._array)

    def without_last(self) -> "Columns":
        """All other columns."""
        return Columns(self._array[:-1])

    def picked(self, places: Indices, extra: "Extra" = ()) -> "Columns":
        """Some of these columns followed by the `extra` ones."""
        available = [*self._array, *extra]
        picked = np.array([available[at] for at in places])
        return Columns(picked.reshape(len(places), self.shape[1]))

    def take(self, rows: slice | Indices) -> Floats:
        """Some of the rows."""
        return self._array[:, rows] if isinstance(rows, slice) else self._array.take(rows, axis=1)

    def times(self, coefficients: Floats) -> Floats:
        """X b for a vector b; for a matrix, X b for each of its rows b."""
        product: Floats = np.dot(coefficients, self.array)
        return product

    def cross(self, values: Floats) -> Floats:
        """X'v for a vector v; for a matrix, X'v for each of its rows v."""
        product: Floats = np.dot(values, self.array.T)
        return product

    def gram(self, weights: Floats | None) -> Floats:
        """X'WX for non-negative weights."""
        scaled = self.array if weights is None else self.array * np.sqrt(weights)
        # Only matmul takes a slice of the columns as it is, and computes half of the result.
        if len(scaled) >= _FREES_GIL_FROM:
            return scaled @ scaled.T
        scaled = np.ascontiguousarray(scaled)
        product: Floats = np.dot(scaled, scaled.T)
        return product

    def sums_at(
        self,
        arithmetic: Arithmetic,
        coefficients: Floats,
        offsets: Floats | None,
        weights: Floats | None,
    ) -> Sums | None:
        """The weighted sums of `arithmetic(y, X b + offsets)`, where y is the last column.

        None if that would be no faster than one product after another.
        """
        return None

    def quadratic(self, matrix: Floats) -> Floats:
        """x'Ax for each row x, where A is symmetric."""
        forms: Floats = np.einsum("ij,ij->j", np.dot(matrix, self.array), self.array)
        return forms

    def sums_within(self, groups: Indices, levels: range, values: Floats | None) -> Floats:
        """X'v within each of some groups, with a row for each column."""
        array, groups = self.array, groups - levels.start if levels.start else groups
        if values is None or array.size < _SPARSE_FROM:
            return sums_by(groups, array if values is None else array * values, len(levels))
        from scipy.sparse import csc_array

        # Unlike `bincount`, this leaves the GIL free for the whole sum.
        rows = self.shape[1]
        members = csc_array((values, groups, np.arange(rows + 1)), (len(levels), rows))
        return np.array([members @ column for column in array])

    def residual_sums_within(
        self, groups: Indices, levels: range, weights: Floats | None, mix: Floats
    ) -> Floats | None:
        """`without_last().sums_within` of the weights times X `mix`.

        None if that would be no faster than one product after another.
        """
        return None

    def sums_by(self, codes: Indices, values: Floats | None, size: int) -> Floats:
        """`sums_by` of any other values, in the loops that suit these columns."""
        return sums_by(codes, values, size)

    def sums_by_pair(
        self, first: Indices, second: Indices, values: Floats | None, shape: tuple[int, int]
    ) -> Floats:
        """`sums_by` within each pair of two codes, as a table."""
        return sums_by(first * shape[1] + second, values, shape[0] * shape[1]).reshape(shape)

    def add_taken(self, sums: Floats, by_code: Floats, codes: Indices) -> None:
        """Add to each row's sum the value of its code, on the last axis."""
        sums += by_code.take(codes, axis=-1)

    def less_effects(self, effects: Sequence[Floats], codes: Sequence[Indices]) -> "Columns":
        """The columns less, for each factor, the effects of each row's level."""
        array: Any = self.array
        for values, own in zip(effects, codes, strict=True):
            array = array - values.take(own, axis=1)
        return Columns(array)


Extra = Sequence[Floats] | Floats | Columns
"""Further columns."""

"""The dense columns of a large job, which compiled loops read where they lie in the data."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.columns import Columns, Extra, ones
from betahat.linalg.kernels import over_columns
from betahat.linalg.kernels.compiling import Pointers, address
from betahat.linalg.kernels.fours import as_columns
from betahat.linalg.kernels.loops import NUMPY_LOOPS, WIDEST_IN_PLACE

# With more vectors to multiply by, BLAS is faster even with a copy to make.
_MOST_VECTORS = 8


def as_floats(values: Any) -> Floats:
    """As the loops need them, without a copy where they are so already."""
    return np.ascontiguousarray(values, dtype=np.float64)


def as_indices(codes: Any) -> Indices:
    """`as_floats`, for codes."""
    return np.ascontiguousarray(codes, dtype=np.intp)


class ColumnsInPlace(Columns):
    """Each column is one of `sources` less its shift. They are written out only on request."""

    _written: Floats | None = None

    def __init__(self, sources: Sequence[Any], shifts: Floats, rows: int) -> None:
        self._sources, self._shifts, self._rows = (
            [*map(as_floats, sources)],
            as_floats(shifts),
            rows,
        )
        assert {*map(len, self._sources)} <= {rows}
        self._padded = -(-len(shifts) // 3) * 3

    @staticmethod
    def of(array: Floats) -> "ColumnsInPlace":
        """Columns that are written out already."""
        columns = ColumnsInPlace([*array], np.zeros(len(array)), array.shape[1])
        columns._written = array
        return columns

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnsInPlace, (self._sources, self._shifts, self._rows)

    @cached_property
    def _pointers(self) -> Pointers:
        return Pointers(self._sources + [ones(self._rows)] * 3)

    def _streams(self, multiple: int = 3) -> tuple[Pointers, Floats]:
        """The sources and shifts, filled up to a multiple with columns of zeros."""
        return self._pointers, np.concatenate([self._shifts, ones(-len(self._shifts) % multiple)])

    def _tile(self) -> Floats:
        """With a spare column, and starting at the edge of a line of the cache."""
        size = (self._padded + 1) * over_columns.TILE_ROWS
        room = np.empty(size + 8)
        start = -address(room) % 64 // 8
        return room[start : start + size].reshape(self._padded + 1, -1)

    @property
    def array(self) -> Floats:
        """Not kept, so that columns which are held for many passes take no more memory."""
        if self._written is not None:
            return self._written
        return NUMPY_LOOPS.columns(self._sources, self._shifts, self._rows).array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._shifts), self._rows

    @cached_property
    def last(self) -> Floats:
        return self._sources[-1] - self._shifts[-1] if self._shifts[-1] else self._sources[-1]

    @property
    def starts_with_ones(self) -> bool:
        return (
            len(self) > 0
            and not self._shifts[0]
            and np.may_share_memory(self._sources[0], ones(self._rows))
        )

    def copies(self, data: Sequence[Any]) -> int:
        shared = [*data, ones(self._rows)]
        lying = (any(np.may_share_memory(own, each) for each in shared) for own in self._sources)
        return len(self._sources) - sum(lying) + bool(self._shifts[-1])

    @cached_property
    def _without_last(self) -> Columns:
        if self._written is not None:
            return ColumnsInPlace.of(self._written[:-1])
        return ColumnsInPlace(self._sources[:-1], self._shifts[:-1], self._rows)

    def without_last(self) -> Columns:
        return self._without_last

    def picked(self, places: Indices, extra: Extra = ()) -> Columns:
        more = extra._sources if isinstance(extra, ColumnsInPlace) else extra
        more_shifts = extra._shifts if isinstance(extra, ColumnsInPlace) else np.zeros(len(extra))
        sources, shifts = [*self._sources, *more], np.concatenate([self._shifts, more_shifts])
        picked = ColumnsInPlace([sources[at] for at in places], shifts[places], self._rows)
        return picked if len(places) <= WIDEST_IN_PLACE else Columns(picked.array)

    def take(self, rows: slice | Indices) -> Floats:
        taken = np.empty((len(self), len(ones(self._rows)[rows])))
        for source, shift, row in zip(self._sources, self._shifts.tolist(), taken, strict=True):
            np.subtract(source[rows], shift, out=row)
        return taken

    def times(self, coefficients: Floats) -> Floats:
        vectors = np.atleast_2d(coefficients)
        if vectors.ndim > 2 or len(vectors) > _MOST_VECTORS:
            return super().times(coefficients)
        padded, out = np.zeros((len(vectors), self._padded)), np.zeros((len(vectors), self._rows))
        padded[:, : len(self._shifts)] = vectors
        over_columns.add_times(*self._streams(), padded, out)
        return out if coefficients.ndim == 2 else out[0]

    def cross(self, values: Floats) -> Floats:
        vectors = np.atleast_2d(values)
        if vectors.shape != (len(vectors), self._rows) or len(vectors) > _MOST_VECTORS:
            return super().cross(values)
        out = np.zeros((len(vectors), self._padded))
        over_columns.add_cross(*self._streams(), as_floats(vectors), out)
        return out[:, : len(self._shifts)] if values.ndim == 2 else out[0, : len(self._shifts)]

    def gram(self, weights: Floats | None) -> Floats:
        assert weights is None or weights.shape == (self._rows,)
        own, width = ones(self._rows) if weights is None else as_floats(weights), len(self._shifts)
        out = np.zeros((self._padded, self._padded))
        over_columns.add_gram(*self._streams(), own, self._tile(), out)
        return np.where(_is_lower(width), out[:width, :width], out.T[:width, :width])

    def quadratic(self, matrix: Floats) -> Floats:
        folded, width = np.zeros((self._padded, self._padded)), len(self._shifts)
        folded[:width, :width] = matrix * _is_lower(width) + matrix.T * ~_is_lower(width).T
        out = np.zeros(self._rows)
        over_columns.add_quadratic(*self._streams(), folded, self._tile(), out)
        return out

    def sums_within(self, groups: Indices, levels: range, values: Floats | None) -> Floats:
        own = ones(self._rows) if values is None else as_floats(values)
        assert own.shape == groups.shape == (self._rows,)
        out, codes = np.zeros((-(-len(self._shifts) // 4), 4 * len(levels))), as_indices(groups)
        if out.size:
            over_columns.add_within(*self._streams(4), codes, levels.start, own, out)
        return as_columns(out)[: len(self._shifts)]

    def sums_by(self, codes: Indices, values: Floats | None, size: int) -> Floats:
        summed = np.atleast_2d(ones(len(codes)) if values is None else values)
        sums = ColumnsInPlace.of(summed).sums_within(codes, range(size), None)
        return sums if values is not None and values.ndim == 2 else sums[0]

    def less_effects(self, effects: Sequence[Floats], codes: Sequence[Indices]) -> Columns:
        assert all(len(own) == len(self._shifts) for own in effects)
        assert all(len(own) == self._rows for own in codes)
        factors = [*zip(map(as_floats, effects), map(as_indices, codes), strict=True)]
        factors.append((np.zeros((len(self._shifts), 1)), factors[0][1]))
        columns, result = self, ColumnsInPlace.of(np.empty(self.shape))
        for one, other in zip(factors[::2], factors[1::2], strict=False):
            over_columns.subtract_effects(*columns._streams(), *one, *other, result.array)
            columns = result
        return result


@cache
def _is_lower(width: int) -> Any:
    return np.tri(width, dtype=bool)

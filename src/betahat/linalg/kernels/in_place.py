"""The dense columns of a large job, which compiled loops read where they lie in the data."""

import threading
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.columns import MOST_SHARED_ONES, Columns, Extra, Sums, ones
from betahat.linalg.elementary import Arithmetic
from betahat.linalg.kernels import at_coefficients, over_columns, over_rows, over_tiles, staging
from betahat.linalg.kernels.compiling import Pointers, address
from betahat.linalg.kernels.fours import as_columns
from betahat.linalg.kernels.loops import NUMPY_LOOPS, WIDEST_IN_PLACE
from betahat.linalg.kernels.within_groups import add_within

# With more vectors to multiply by, BLAS is faster even with a copy to make.
_MOST_VECTORS = 8
_FEW_CODES = 1_000
_TYPES = {
    np.dtype(np.float64): staging.FLOAT64,
    np.dtype(np.float32): staging.FLOAT32,
    np.dtype(np.int64): staging.INT64,
    np.dtype(np.int32): staging.INT32,
}


def as_floats(values: Any) -> Floats:
    """As the loops need them, without a copy where they are so already."""
    return np.ascontiguousarray(values, dtype=np.float64)


def as_indices(codes: Any) -> Indices:
    """`as_floats`, for codes."""
    return np.ascontiguousarray(codes, dtype=np.intp)


def as_whole(values: Any) -> Indices:
    """`as_indices`, for the loops that also read 32-bit integers."""
    return np.ascontiguousarray(values, dtype=np.int32 if values.dtype == np.int32 else np.intp)


def _aligned(size: int, make: Any = np.empty) -> Floats:
    """Room for so many numbers, which starts at the edge of a line of the cache."""
    room: Floats = make(size + 8)
    start = -address(room) % 64 // 8
    return room[start : start + size]


class _Room(threading.local):
    """Each thread's own."""

    def __init__(self) -> None:
        self.stage = _aligned(staging.STAGED_COLUMNS * staging.RUN_ROWS)
        self.by_row = np.empty(staging.RUN_ROWS, np.intp), _aligned(staging.RUN_ROWS)


_room = _Room()


def as_bits(values: Any) -> Any:
    """The same memory as unsigned integers."""
    return values.view(f"u{values.itemsize}")


def is_few(vectors: Floats) -> bool:
    """Whether these are few enough to multiply by in place."""
    return vectors.ndim == 1 or (vectors.ndim == 2 and len(vectors) <= _MOST_VECTORS)


def _readable(source: Any) -> Any:
    """As the loops can read it, without a copy where it is so already."""
    values = np.asarray(source)
    if values.dtype in _TYPES and values.flags.c_contiguous and values.flags.aligned:
        return values
    return np.array(values, dtype=np.float64)


class ColumnsInPlace(Columns):
    """Each column is one of `sources` less its shift. They are written out only on request."""

    _written: Floats | None = None

    def __init__(self, sources: Sequence[Any], shifts: Floats, rows: int) -> None:
        self._sources = [*map(_readable, sources)]
        self._shifts, self._rows = as_floats(shifts), rows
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
    def _places(self) -> tuple[Pointers, Any]:
        """Where each source is, and how it is stored. Three columns of ones follow."""
        # The loops read only the start of those, so they need not be as long as the others.
        sources = self._sources + [ones(min(self._rows, MOST_SHARED_ONES))] * 3
        pointers = Pointers(sources)
        types = [
            staging.ONES if start == pointers.table[-1] else _TYPES[own.dtype]
            for own, start in zip(sources, pointers.table, strict=True)
        ]
        return pointers, np.array(types)

    def _stored(self, multiple: int = 3) -> staging.Stored:
        """What the loops read, filled up to a multiple with columns of zeros."""
        shifts, (pointers, types) = self._shifts, self._places
        if spare := -len(shifts) % multiple:
            shifts = np.concatenate([shifts, ones(spare)])
        return pointers, shifts, types, _room.stage

    def _tile(self, spare_columns: int = 1) -> Floats:
        width = self._padded + spare_columns
        return _aligned(width * over_tiles.TILE_ROWS).reshape(width, -1)

    @property
    def array(self) -> Floats:
        """Not kept, so that columns which are held for many passes take no more memory."""
        if self._written is not None:
            return self._written
        return NUMPY_LOOPS.columns(self._sources, self._shifts, self._rows).array

    def shifted(self) -> list[tuple[Any, float]]:
        """Each source, with its shift."""
        return [*zip(self._sources, self._shifts.tolist(), strict=True)]

    def scanned(self, marks: Mask | None) -> Floats:
        """`over_columns.scan` of the sources."""
        out = np.empty((len(self), 3))
        over_columns.scan(self._stored(1), self._rows, marks, out)
        return out

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._shifts), self._rows

    @cached_property
    def last(self) -> Floats:
        if self._has_last_as_it_lies:
            return as_floats(self._sources[-1])
        return as_floats(np.subtract(self._sources[-1], self._shifts[-1], dtype=np.float64))

    @property
    def _has_last_as_it_lies(self) -> bool:
        return not self._shifts[-1] and self._sources[-1].dtype == np.float64

    @property
    def starts_with_ones(self) -> bool:
        return len(self) > 0 and not self._shifts[0] and self._places[1][0] == staging.ONES

    def copies(self, data: Sequence[Any]) -> int:
        shared = [*data, ones(self._rows)]
        lying = (any(np.may_share_memory(own, each) for each in shared) for own in self._sources)
        return len(self._sources) - sum(lying) + (not self._has_last_as_it_lies)

    @cached_property
    def _without_last(self) -> "ColumnsInPlace":
        if self._written is not None:
            return ColumnsInPlace.of(self._written[:-1])
        return ColumnsInPlace(self._sources[:-1], self._shifts[:-1], self._rows)

    def without_last(self) -> "ColumnsInPlace":
        return self._without_last

    def picked_in_place(self, places: Indices, extra: Extra = ()) -> "ColumnsInPlace":
        """`picked`, however many they are."""
        more = extra._sources if isinstance(extra, ColumnsInPlace) else extra
        more_shifts = extra._shifts if isinstance(extra, ColumnsInPlace) else np.zeros(len(extra))
        sources, shifts = [*self._sources, *more], np.concatenate([self._shifts, more_shifts])
        return ColumnsInPlace([sources[at] for at in places], shifts[places], self._rows)

    def picked(self, places: Indices, extra: Extra = ()) -> Columns:
        picked = self.picked_in_place(places, extra)
        return picked if len(places) <= WIDEST_IN_PLACE else Columns(picked.array)

    def take(self, rows: slice | Indices) -> Floats:
        places = as_indices(
            np.arange(*rows.indices(self._rows)) if isinstance(rows, slice) else rows
        )
        assert not len(places) or 0 <= places.min() <= places.max() < self._rows
        taken = np.empty((len(self), len(places)))
        over_columns.take(self._stored(1), places, taken)
        return taken

    def times(self, coefficients: Floats) -> Floats:
        if not is_few(coefficients):
            return super().times(coefficients)
        vectors = np.atleast_2d(coefficients)
        out = np.empty((len(vectors), self._rows))
        over_columns.write_times(self._stored(4), _in_fours(vectors), out)
        return out if coefficients.ndim == 2 else out[0]

    def cross(self, values: Floats) -> Floats:
        if not is_few(values) or values.shape[-1] != self._rows:
            return super().cross(values)
        vectors = np.atleast_2d(values)
        out = np.zeros((len(vectors), self._padded))
        over_columns.add_cross(self._stored(), as_floats(vectors), out)
        return out[:, : len(self._shifts)] if values.ndim == 2 else out[0, : len(self._shifts)]

    def gram(self, weights: Floats | None, marks: Mask | None = None) -> Floats:
        assert weights is None or weights.shape == (self._rows,)
        own = None if weights is None else as_floats(weights)
        out = np.zeros((len(self), self._padded))
        over_tiles.add_gram(self._stored(), self._rows, own, marks, self._tile(), out)
        return _symmetric(out)

    def sums_at(
        self,
        arithmetic: Arithmetic,
        coefficients: Floats,
        offsets: Floats | None,
        weights: Floats | None,
        marks: Mask | None = None,
    ) -> Sums:
        width = len(self) - 1
        assert coefficients.shape == (width,)
        assert all(own is None or own.shape == (self._rows,) for own in (offsets, weights, marks))
        by_row = (
            np.empty(0, bool) if marks is None else marks,
            *(np.empty(0) if own is None else as_floats(own) for own in (offsets, weights)),
        )
        padded = np.concatenate([coefficients, np.zeros(-width % 3)])
        total, cross, gram = out = (
            np.zeros(1),
            np.zeros(len(padded)),
            np.zeros((width, len(padded))),
        )
        tile = self._tile(at_coefficients.SPARE_COLUMNS)
        loop = at_coefficients.summing(arithmetic)
        loop(self._stored(), self._rows, width, by_row, padded, tile, out)
        return float(total[0]), cross[:width], _symmetric(gram)

    def quadratic(self, matrix: Floats) -> Floats:
        folded, width = np.zeros((len(self._shifts), self._padded)), len(self._shifts)
        folded[:width, :width] = matrix * _is_lower(width) + matrix.T * ~_is_lower(width).T
        out = np.empty(self._rows)
        over_tiles.write_quadratic(self._stored(), folded, self._tile(2), out)
        return out

    def sums_within(self, groups: Indices, levels: range, values: Floats | None) -> Floats:
        return self.marked_sums_within(groups, levels, values, None, None)

    def residual_sums_within(
        self, groups: Indices, levels: range, weights: Floats | None, mix: Floats
    ) -> Floats:
        return self.marked_sums_within(groups, levels, weights, mix, None)

    def marked_sums_within(
        self,
        groups: Indices,
        levels: range,
        values: Floats | None,
        mix: Floats | None,
        marks: Mask | None,
    ) -> Floats:
        """Of the marked rows: `sums_within` or, with a `mix`, `residual_sums_within`."""
        assert all(own is None or len(own) == self._rows for own in (groups, values, marks))
        assert mix is None or mix.shape == (len(self),)
        width = len(self) if mix is None else len(self) - 1
        # The rows that are left out go to a group of their own.
        shape = -(-width // 4), 4 * (len(levels) if marks is None else len(levels) + 1)
        out = _aligned(shape[0] * shape[1], np.zeros).reshape(shape)
        by_row = (
            np.empty(0, bool) if marks is None else marks,
            as_indices(groups),
            ones(staging.RUN_ROWS) if values is None else as_floats(values),
        )
        if out.size:
            coefficients = None if mix is None else _in_fours(mix)
            add_within(self._stored(4), by_row, levels.start, coefficients, _room.by_row, out)
        return as_columns(out)[:width, : len(levels)]

    def sums_by(self, codes: Indices, values: Floats | None, size: int) -> Floats:
        if values is not None and values.ndim == 2:
            if len(values) == 1:
                return self.sums_by(codes, values[0], size)[None]
            return ColumnsInPlace.of(values).sums_within(codes, range(size), None)
        # Rows take turns among a few tables, or in sorted data each would wait for the last.
        turns = 4 if size <= _FEW_CODES else 1
        sums: Floats = self._table(None, codes, values, (turns, size)).sum(axis=0)
        return sums

    def sums_by_pair(
        self, first: Indices, second: Indices, values: Floats | None, shape: tuple[int, int]
    ) -> Floats:
        return self._table(as_indices(first), second, values, shape)

    @staticmethod
    def _table(first: Any, second: Indices, values: Any, shape: tuple[int, int]) -> Floats:
        assert all(own is None or own.shape == second.shape for own in (first, values))
        table, values = np.zeros(shape), None if values is None else as_floats(values)
        if table.size:
            cells = table.reshape(-1)
            over_rows.add_pairs(cells, shape[1], 0, 0, first, as_indices(second), values)
        return table

    def add_taken(self, sums: Floats, by_code: Floats, codes: Indices) -> None:
        if sums.ndim > 2 or not sums.flags.c_contiguous:
            super().add_taken(sums, by_code, codes)
            return
        assert sums.shape[-1] == len(codes)
        for own, table in zip(np.atleast_2d(sums), np.atleast_2d(by_code), strict=True):
            over_rows.add_taken(as_floats(table), as_indices(codes), own)

    def less_effects(
        self, effects: Sequence[Floats], codes: Sequence[Indices], marks: Mask | None = None
    ) -> "ColumnsInPlace":
        size = self._rows if marks is None else int(np.count_nonzero(marks))
        assert all(len(own) == len(self._shifts) for own in effects)
        assert all(len(own) == size for own in codes)
        factors = [*zip(map(as_floats, effects), map(as_indices, codes), strict=True)]
        factors.append((np.zeros((len(self._shifts), 1)), factors[0][1]))
        columns, result = self, ColumnsInPlace.of(np.empty((len(self), size)))
        for pair in zip(factors[::2], factors[1::2], strict=False):
            over_columns.subtract_effects(
                columns._stored(), columns._rows, marks, *pair, result.array
            )
            columns, marks = result, None
        return result


def _in_fours(vectors: Floats) -> Floats:
    """Filled up with zeros."""
    padded = np.zeros((*vectors.shape[:-1], -(-vectors.shape[-1] // 4) * 4))
    padded[..., : vectors.shape[-1]] = vectors
    return padded


def _symmetric(lower: Floats) -> Floats:
    width = len(lower)
    return np.where(_is_lower(width), lower[:, :width], lower.T[:width])


@cache
def _is_lower(width: int) -> Any:
    return np.tri(width, dtype=bool)

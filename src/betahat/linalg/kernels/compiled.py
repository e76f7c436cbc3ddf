"""The loops of a large job: these methods lay out the arrays, and compiled loops fill them."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.columns import Columns
from betahat.linalg.elementary import Arithmetic
from betahat.linalg.kernels import over_rows, over_tables
from betahat.linalg.kernels.compiling import Pointers
from betahat.linalg.kernels.each_row import fused
from betahat.linalg.kernels.fours import as_columns
from betahat.linalg.kernels.in_place import ColumnsInPlace, as_bits, as_floats, as_indices, as_whole
from betahat.linalg.kernels.loops import (
    NUMPY_LOOPS,
    WIDEST_IN_PLACE,
    Loops,
    Map,
    Pairs,
    Scan,
    Span,
    Table,
    is_balanced,
    scaled_rows,
)
from betahat.linalg.kernels.over_tables import Sparse
from betahat.linalg.kernels.with_gaps import (
    ColumnsWithGaps,
    in_all_rows,
    keeping,
    shared_rows,
)

S = TypeVar("S")
T = TypeVar("T")

# A part of a table is worth a thread from this many entries. Parts depend on the table alone, so
# that the order of additions does not depend on the number of threads.
_PART_ENTRIES, _MOST_PARTS = 200_000, 8
_BUFFER_ENTRIES = 1 << 20
_FEW_KEYS = 1 << 13
# BLAS is slow on a table with fewer columns than this.
_NARROW = 32


def _packed(values: Any) -> Any:
    return None if values is None else np.ascontiguousarray(values)


def _is_spaced(values: Any, size: int) -> bool:
    """Whether an array's values have this size, and lie a whole number of places apart."""
    if values.flags.c_contiguous or values.itemsize != size:
        return False
    return bool(values.flags.aligned and values.strides[0] % size == 0)


def _arrays(table: Table, rows: slice = slice(0, None)) -> Sparse:
    """Some rows of a sparse table."""
    ends = table.indptr[rows.start : None if rows.stop is None else rows.stop + 1]
    return as_bits(ends), as_bits(table.indices), table.data


def _index_type(largest: int) -> Any:
    return np.int32 if largest < 2**31 else np.int64


def _fours(columns: Floats) -> Floats:
    """The columns in groups of four, the last of them filled up with zeros."""
    if spare := -len(columns) % 4:
        columns = np.concatenate([columns, np.zeros((spare, columns.shape[1]))])
    return np.ascontiguousarray(columns).reshape(len(columns) // 4, 4, columns.shape[1])


def _side_by_side(columns: Floats) -> Floats:
    groups = np.zeros((-(-len(columns) // 4), columns.shape[1], 4))
    for at, column in enumerate(columns):
        groups[at // 4, :, at % 4] = column
    return groups.reshape(len(groups), -1)


def _gathered(table: Sparse, groups: Floats) -> Floats:
    result = np.empty((len(groups), 4, len(table[0]) - 1))
    for four, out in zip(groups, result, strict=True):
        over_tables.gather(table, four, out)
    return result.reshape(4 * len(groups), result.shape[2])


def _scattered(table: Sparse, columns: Floats, width: int) -> Floats:
    groups = _fours(columns)
    result = np.zeros((len(groups), 4 * width))
    for four, out in zip(groups, result, strict=True):
        over_tables.scatter(table, four, out)
    return result


def _numbered(values: Indices, marks: Mask | None, most: int) -> tuple[Any, Indices, Indices]:
    """A hash table, a row for each distinct value, and each marked row's place among those.

    It starts with room for `most` values, since a small table stays in the cache.
    """
    size = len(values) if marks is None else int(np.count_nonzero(marks))
    most = min(most, size)
    slots = np.zeros(max(2 << most.bit_length(), 8 * _FEW_KEYS), np.int32)
    keys, rows, places = np.empty(most, np.intp), np.empty(most, np.intp), np.empty(size, np.intp)
    count = over_rows.number_keys(as_indices(values), _packed(marks), slots, keys, rows, places)
    return _numbered(values, marks, 8 * most) if count < 0 else (slots, rows[:count], places)


def _found(slots: Any, keys: Indices, values: Indices) -> Indices:
    places = np.empty(len(values), np.intp)
    over_rows.find_keys(as_indices(values), slots, keys, places)
    return places


class CompiledLoops(Loops):
    """Products with a large table are shared out by `in_parallel`."""

    is_compiled = True

    def __init__(self, in_parallel: Map) -> None:
        self._in_parallel = in_parallel

    def map(self, work: Callable[[S], T], tasks: Iterable[S]) -> list[T]:
        return list(self._in_parallel(work, tasks))

    def _by_parts(self, work: Callable[[slice], T], table: Table, overhead: int = 0) -> list[T]:
        """`work` of runs of the table's rows, each of which costs `overhead` entries more."""
        worthwhile = max(table.size // (_PART_ENTRIES + overhead), 1)
        count = min(1 << (worthwhile.bit_length() - 1), _MOST_PARTS)
        bounds = [table.shape[0] * at // count for at in range(count + 1)]
        return self.map(work, [slice(*each) for each in pairwise(bounds)])

    def _summed(self, work: Callable[[slice], Floats], table: Table, size: int) -> Floats:
        """The sum of `work` over parts of the table, each of which gives `size` numbers."""
        summed: Floats = reduce(operator.iadd, self._by_parts(work, table, size))
        return summed

    def each_row(
        self, arithmetic: Arithmetic, first: Floats, second: Floats
    ) -> tuple[Floats, Floats, Floats]:
        assert first.shape == second.shape == (len(first),)
        out = np.empty((3, len(first)))
        fused(arithmetic)(as_floats(first), as_floats(second), out)
        return out[0], out[1], out[2]

    def look_up(self, table: Indices, origin: int, values: Indices) -> Indices:
        codes = np.empty(len(values), dtype=np.intp)
        over_rows.look_up(table, origin, as_whole(values), codes)
        return codes

    def places_in(self, levels: range, values: Indices) -> Indices:
        codes = np.empty(len(values), dtype=np.intp)
        over_rows.places_in(levels.start, len(levels), as_whole(values), codes)
        return codes

    def columns(self, sources: Sequence[Any], shifts: Floats, rows: int) -> Columns:
        if len(sources) > WIDEST_IN_PLACE:
            return super().columns(sources, shifts, rows)
        if (kept := shared_rows(sources)) is None:
            return ColumnsInPlace(sources, shifts, rows)
        whole = [in_all_rows(own, kept) for own in sources]
        return ColumnsWithGaps(ColumnsInPlace(whole, shifts, len(kept.marks)), kept)

    def as_columns(self, array: Floats) -> Columns:
        return Columns(array) if len(array) > WIDEST_IN_PLACE else ColumnsInPlace.of(array)

    def spans(self, columns: Sequence[Any], rows: int) -> list[Span]:
        if (kept := shared_rows(columns)) is None:
            return self.scan(columns, rows, None)[0] or []
        whole = [in_all_rows(own, kept) for own in columns]
        return self.scan(whole, len(kept.marks), kept.marks)[0] or super().spans(columns, rows)

    def scan(self, columns: Sequence[Any], rows: int, marks: Mask | None) -> Scan:
        if not (rows and 0 < len(columns) <= WIDEST_IN_PLACE and (marks is None or marks.any())):
            return NUMPY_LOOPS.scan(columns, rows, marks)
        found = ColumnsInPlace(columns, np.zeros(len(columns)), rows).scanned(_packed(marks))
        return [(low, high) for low, high, _ in found.tolist()], (found[:, 2] > 0).tolist()

    def examples(self, values: Indices, levels: range) -> Indices:
        rows = np.full(len(levels), -1)
        # A few levels, such as years, are usually all met early.
        if len(levels) < _FEW_KEYS // 8:
            over_rows.mark_examples(as_whole(values[:_FEW_KEYS]), levels.start, rows)
            if (rows >= 0).all():
                return rows
        over_rows.mark_examples(as_whole(values), levels.start, rows)
        return rows

    def distinct(self, keys: Indices, marks: Mask | None = None) -> tuple[Indices, Indices]:
        return _numbered(keys, marks, _FEW_KEYS)[1:]

    def digests(self, offsets: Indices, content: Any) -> Indices:
        digests = np.empty(len(offsets) - 1, np.int64)
        over_rows.digest_text(offsets, content, as_bits(digests))
        return digests

    def finder(self, keys: Indices) -> Callable[[Indices], Indices]:
        return partial(_found, _numbered(keys, None, len(keys))[0], as_indices(keys))

    def packed(self, columns: Sequence[Any]) -> Sequence[Any]:
        result = list(columns)
        for size in (4, 8):
            places = [at for at, own in enumerate(columns) if _is_spaced(own, size)]
            if not places:
                continue
            out = np.empty((len(places), len(columns[places[0]])), f"u{size}")
            steps = np.array([columns[at].strides[0] // size for at in places])
            over_rows.pack(Pointers([columns[at][:1] for at in places]), steps, out)
            for at, own in zip(places, out, strict=True):
                result[at] = own.view(columns[at].dtype)
        return result

    def kept(self, columns: Sequence[Any], marks: Mask) -> list[Any]:
        return keeping(columns, marks)

    def add_pairs(
        self, table: Floats, corner: tuple[int, int], first: Any, second: Any, weights: Any
    ) -> None:
        over_rows.add_pairs(
            table.reshape(-1), table.shape[1], *corner, first, second, _packed(weights)
        )

    def pair_runs(self, first: Indices, second: Indices, weights: Floats | None) -> Pairs:
        out: Any = [np.empty(len(first), kind) for kind in (np.int32, np.int32, np.float64)]
        count = over_rows.join_runs(first, second, _packed(weights), *out)
        rows, columns, summed = (
            own[:count].copy() if 2 * count < len(first) else own[:count] for own in out
        )
        return rows, columns, summed

    def sparse_table(self, runs: Sequence[Pairs], shape: tuple[int, int]) -> Table:
        from scipy import sparse

        size = sum(len(run[2]) for run in runs)
        # Each row's start is stored one place on, where filling the row makes it the row's end.
        ends = np.zeros(shape[0] + 2, _index_type(size))
        for rows, _, _ in runs:
            over_tables.count_entries(as_bits(rows), ends[2:])
        np.cumsum(ends, out=ends)
        places, entries = np.empty(size, ends.dtype), np.empty(size)
        for rows, columns, values in runs:
            table: Any = as_bits(ends[1:]), places, entries
            over_tables.place_entries(as_bits(rows), columns, values, table)
        return sparse.csr_array((entries, places, ends[:-1]), shape)

    def times(self, table: Table, columns: Floats) -> Floats:
        if is_balanced(table):
            return super().times(table, columns)
        result = np.empty((len(columns), table.shape[0]))
        groups = None if isinstance(table, np.ndarray) else _side_by_side(columns)

        def work(rows: slice) -> None:
            if groups is None:
                np.matmul(columns, table[rows].T, out=result[:, rows])
            else:
                result[:, rows] = _gathered(_arrays(table, rows), groups)[: len(columns)]

        self._by_parts(work, table)
        return result

    def transposed_times(self, table: Table, columns: Floats) -> Floats:
        if is_balanced(table):
            return super().transposed_times(table, columns)

        def work(rows: slice) -> Floats:
            if isinstance(table, np.ndarray):
                return np.asarray(np.dot(columns[:, rows], table[rows]))
            return _scattered(_arrays(table, rows), columns[:, rows], table.shape[1])

        summed = self._summed(work, table, 4 * table.shape[1])
        return summed if isinstance(table, np.ndarray) else as_columns(summed)[: len(columns)]

    def through(self, table: Table, scales: Floats, columns: Floats) -> Floats:
        if isinstance(table, np.ndarray):
            return super().through(table, scales, columns)
        groups = _side_by_side(columns)

        def work(rows: slice) -> Floats:
            result = np.zeros(groups.shape)
            for four, out in zip(groups, result, strict=True):
                over_tables.add_through(_arrays(table, rows), scales[rows], four, out)
            return result

        return as_columns(self._summed(work, table, 4 * table.shape[1]))[: len(columns)]

    def column_squares(self, table: Table, scales: Floats) -> Floats:
        if isinstance(table, np.ndarray):
            return super().column_squares(table, scales)
        squares = np.zeros(table.shape[1])
        over_tables.add_squares(_arrays(table), scales, squares)
        return squares

    def cross(self, first: Table, scales: Floats, second: Table) -> Floats:
        if is_balanced(first) or is_balanced(second):
            return super().cross(first, scales, second)
        if isinstance(first, np.ndarray) and not isinstance(second, np.ndarray):
            return self.cross(second, scales, first).T
        shape = first.shape[1], second.shape[1]

        def work(rows: slice) -> Floats:
            if isinstance(first, np.ndarray) and first is second and shape[0] <= _NARROW:
                own = self.packed([*first[rows].T])
                return ColumnsInPlace(own, np.zeros(len(own)), len(own[0])).gram(scales[rows])
            if isinstance(first, np.ndarray):
                return np.asarray(np.dot(first[rows].T, scaled_rows(second[rows], scales[rows])))
            if isinstance(second, np.ndarray):
                groups, part = np.zeros((-(-shape[1] // 4), 4 * shape[0])), _arrays(first, rows)
                over_tables.add_dense_cross(part, scales[rows], as_floats(second[rows]), groups)
                return as_columns(groups)[: shape[1]].T
            result = np.zeros(shape)
            over_tables.add_cross(_arrays(first, rows), scales[rows], _arrays(second, rows), result)
            return result

        return self._summed(work, first, shape[0] * shape[1] // 4)

    def off_diagonal(self, first: Table, scales: Floats, second: Table) -> Table:
        from scipy import sparse

        size = first.shape[0]
        room = size + min(_BUFFER_ENTRIES, 8 * first.nnz)

        def work(rows: slice) -> list[Sparse]:
            start, sums, pieces = rows.start, np.zeros(size), []
            ends, places = np.empty(size, np.intp), np.empty(room, np.int32)
            entries = np.empty(room)
            while start < rows.stop:
                out = ends, as_bits(places), entries
                done = over_tables.off_diagonal(
                    _arrays(first), scales, _arrays(second), (start, rows.stop), sums, out
                )
                counts, count = np.diff(ends[:done], prepend=0), ends[done - 1]
                pieces.append((counts, places[:count].copy(), entries[:count].copy()))
                start += done
            return pieces

        pieces = [piece for part in self._by_parts(work, first) for piece in part]
        counts, places, entries = (np.concatenate(each) for each in zip(*pieces, strict=True))
        ends = np.zeros(size + 1, _index_type(len(entries)))
        np.cumsum(counts, out=ends[1:])
        return sparse.csr_array((entries, places, ends), (size, size))

    def components(self, edges: Table, offset: int = 0) -> Indices:
        numbers = np.arange(offset + edges.shape[1])
        over_tables.number_components(_arrays(edges), offset, numbers)
        return numbers

"""The loops of a large job: these methods lay out the arrays, and compiled loops fill them."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, times
from betahat.linalg.kernels import over_rows, over_tables
from betahat.linalg.kernels.loops import Loops, Map, Pairs, Table, scaled_rows
from betahat.linalg.kernels.over_tables import Sparse

S = TypeVar("S")
T = TypeVar("T")

# A part of a table is worth a thread from this many entries. Parts depend on the table alone, so
# that the order of additions does not depend on the number of threads.
_PART_ENTRIES, _MOST_PARTS = 200_000, 8
_BUFFER_ENTRIES = 1 << 20
# Up to this width, BLAS makes a Gram matrix up to four times faster one column at a time.
_FEW_COLUMNS = 6


def _packed(values: Any) -> Any:
    """Contiguous and read-only, since each kind of array would be compiled for separately."""
    if values is None:
        return None
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def _unsigned(places: Any) -> Any:
    return places.view(f"u{places.itemsize}")


def _arrays(table: Table, rows: slice = slice(0, None)) -> Sparse:
    """Some rows of a sparse table."""
    ends = table.indptr[rows.start : None if rows.stop is None else rows.stop + 1]
    return _unsigned(ends), _unsigned(table.indices), table.data


def _index_type(largest: int) -> Any:
    return np.int32 if largest < 2**31 else np.int64


def _fours(columns: Floats) -> Floats:
    """The columns in groups of four, the last of them filled up with zeros."""
    if spare := -len(columns) % 4:
        columns = np.concatenate([columns, np.zeros((spare, columns.shape[1]))])
    return np.ascontiguousarray(columns).reshape(len(columns) // 4, 4, columns.shape[1])


def _side_by_side(columns: Floats) -> Floats:
    return np.ascontiguousarray(_fours(columns).transpose(0, 2, 1))


def _gathered(table: Sparse, groups: Floats) -> Floats:
    result = np.empty((len(groups), 4, len(table[0]) - 1))
    for four, out in zip(groups, result, strict=True):
        over_tables.gather(table, four, out)
    return result.reshape(4 * len(groups), result.shape[2])


def _scattered(table: Sparse, columns: Floats, width: int) -> Floats:
    groups = _fours(columns)
    result = np.zeros((len(groups), width, 4))
    for four, out in zip(groups, result, strict=True):
        over_tables.scatter(table, four, out)
    return result.transpose(0, 2, 1).reshape(4 * len(groups), width)


class CompiledLoops(Loops):
    """Products with a large table are shared out by `in_parallel`."""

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

    def look_up(self, table: Indices, origin: int, values: Indices) -> Indices:
        codes = np.empty(len(values), dtype=np.intp)
        over_rows.look_up(table, origin, _packed(values), codes)
        return codes

    def level_sums(
        self, codes: Indices, columns: Floats, weights: Floats | None, levels: range
    ) -> Floats:
        if not len(columns):
            return super().level_sums(codes, columns, weights, levels)
        count, columns, weights = len(columns), _packed(columns), _packed(weights)
        sums = np.zeros((count + 1 + -count % 3, len(levels)))
        # Each group of three sums the weights too, in the row before its own. So groups go from
        # last to first, and each clears what the one before it left.
        for at in reversed(range(0, count, 3)):
            three = tuple(columns[min(each, count - 1)] for each in range(at, at + 3))
            sums[at + 3] = 0
            over_rows.add_by_level(codes, levels.start, three, weights, sums[at : at + 4])
        return sums[: count + 1]

    def gram(self, columns: Floats, weights: Floats | None) -> Floats:
        if len(columns) > _FEW_COLUMNS:
            return super().gram(columns, weights)
        gram = np.empty((len(columns), len(columns)))
        for at, column in enumerate(columns):
            gram[at, : at + 1] = gram[: at + 1, at] = np.dot(
                columns[: at + 1], times(column, weights)
            )
        return gram

    def sums_within(self, block: Block, groups: Indices, count: int, values: Floats) -> Floats:
        if block.cells or not count:
            return super().sums_within(block, groups, count, values)
        return self.level_sums(groups, block.transposed(), values, range(count))[1:].T

    def less_effects(
        self, columns: Floats, effects: Sequence[Floats], codes: Sequence[Indices]
    ) -> Floats:
        assert all(len(own) == len(columns) for own in effects)
        result, factors = np.empty(columns.shape), [*zip(map(_packed, effects), codes, strict=True)]
        factors.append((None, codes[0]))
        for one, other in zip(factors[::2], factors[1::2], strict=False):
            over_rows.subtract_effects(_packed(columns), *one, *other, result)
            columns = result
        return result

    def add_pairs(
        self, table: Floats, corner: tuple[int, int], first: Any, second: Any, weights: Any
    ) -> None:
        over_rows.add_pairs(table, *corner, first, second, _packed(weights))

    def pair_runs(self, first: Indices, second: Indices, weights: Floats | None) -> Pairs:
        out: Any = [np.empty(len(first), kind) for kind in (np.int32, np.int32, np.float64)]
        count = over_rows.join_runs(first, second, _packed(weights), *out)
        rows, columns, summed = (
            own[:count].copy() if 2 * count < len(first) else own[:count] for own in out
        )
        return rows, columns, summed

    def sparse_table(self, runs: Sequence[Pairs], shape: tuple[int, int]) -> Table:
        size = sum(len(run[2]) for run in runs)
        # Each row's start is stored one place on, where filling the row makes it the row's end.
        ends = np.zeros(shape[0] + 2, _index_type(size))
        for rows, _, _ in runs:
            over_tables.count_entries(_unsigned(rows), ends[2:])
        np.cumsum(ends, out=ends)
        places, entries = np.empty(size, ends.dtype), np.empty(size)
        for rows, columns, values in runs:
            table: Any = _unsigned(ends[1:]), places, entries
            over_tables.place_entries(_unsigned(rows), columns, values, table)
        return sparse.csr_array((entries, places, ends[:-1]), shape)

    def times(self, table: Table, columns: Floats) -> Floats:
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
        def work(rows: slice) -> Floats:
            if isinstance(table, np.ndarray):
                return np.asarray(np.dot(columns[:, rows], table[rows]))
            return _scattered(_arrays(table, rows), columns[:, rows], table.shape[1])

        return self._summed(work, table, 4 * table.shape[1])[: len(columns)]

    def through(self, table: Table, scales: Floats, columns: Floats) -> Floats:
        if isinstance(table, np.ndarray):
            return super().through(table, scales, columns)
        groups = _side_by_side(columns)

        def work(rows: slice) -> Floats:
            part = _arrays(table, rows)
            means = _gathered(part, groups)
            means *= scales[rows]
            return _scattered(part, means, table.shape[1])

        return self._summed(work, table, 4 * table.shape[1])[: len(columns)]

    def column_squares(self, table: Table, scales: Floats) -> Floats:
        if isinstance(table, np.ndarray):
            return super().column_squares(table, scales)
        squares = np.zeros(table.shape[1])
        over_tables.add_squares(_arrays(table), scales, squares)
        return squares

    def cross(self, first: Table, scales: Floats, second: Table) -> Floats:
        if isinstance(first, np.ndarray) and not isinstance(second, np.ndarray):
            return self.cross(second, scales, first).T
        shape = first.shape[1], second.shape[1]

        def work(rows: slice) -> Floats:
            if isinstance(first, np.ndarray):
                return np.asarray(np.dot(first[rows].T, scaled_rows(second[rows], scales[rows])))
            if isinstance(second, np.ndarray):
                columns = np.multiply(second[rows].T, scales[rows], order="C")
                return _scattered(_arrays(first, rows), columns, shape[0])[: shape[1]].T
            result = np.zeros(shape)
            over_tables.add_cross(_arrays(first, rows), scales[rows], _arrays(second, rows), result)
            return result

        return self._summed(work, first, shape[0] * shape[1] // 4)

    def off_diagonal(self, first: Table, scales: Floats, second: Table) -> Table:
        size = first.shape[0]
        room = size + min(_BUFFER_ENTRIES, 8 * first.nnz)

        def work(rows: slice) -> list[Sparse]:
            start, sums, pieces = rows.start, np.zeros(size), []
            ends, places = np.empty(size, np.intp), np.empty(room, np.int32)
            entries = np.empty(room)
            while start < rows.stop:
                out = ends, _unsigned(places), entries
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

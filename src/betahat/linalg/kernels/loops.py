"""The inner loops over rows and tables, in NumPy and SciPy. Large jobs swap in compiled ones.

As in a block, an array of several columns holds one column in each of its rows. A `Table` is a
matrix: dense, or sparse by rows, in which case an entry may be stored as several that add up.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.columns import Columns, sums_by
from betahat.linalg.digests import digests_of
from betahat.linalg.elementary import Arithmetic

S = TypeVar("S")
T = TypeVar("T")
Table = Any
Pairs = tuple[Any, Any, Floats]
"""The row, column and weight of some entries of a table."""
Span = tuple[float, float]
Scan = tuple[list[Span] | None, list[bool]]
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""Like `map`, perhaps on threads."""

# Loading compiled loops takes about 0.1 s, of which a smaller job would win back little.
COMPILED_FROM_CELLS = 1_000_000
# With more columns, BLAS is faster even with a copy to make.
WIDEST_IN_PLACE = 400
MOST_COMPILED_ROWS = 200_000
"""In a batch."""
# Up to this length, a call for each column costs more than copying them all into one matrix.
_STACKED_ROWS = 20_000


def dense(table: Table) -> Floats:
    """The table with its zeros written out."""
    return np.asarray(table if isinstance(table, np.ndarray) else table.toarray())


def balanced(entry: float, shape: tuple[int, int]) -> Table:
    """The table of a balanced panel, whose entries are all the same and take no room."""
    return np.broadcast_to(np.float64(entry), shape)


def is_balanced(table: Table) -> bool:
    """Whether `balanced` made it."""
    return isinstance(table, np.ndarray) and not any(table.strides)


def scaled_rows(table: Table, scales: Floats) -> Table:
    """Each row times its scale."""
    if isinstance(table, np.ndarray):
        return table * scales[:, None]
    return _with_entries(table, table.data * scales.repeat(np.diff(table.indptr)))


def _with_entries(table: Table, entries: Floats) -> Table:
    """A sparse table with other values in the same places."""
    return type(table)((entries, table.indices, table.indptr), table.shape)


def without_diagonal(table: Table) -> Table:
    """A sparse table of the other entries. It may overwrite its argument."""
    from scipy import sparse

    table = sparse.csr_array(table)
    rows = np.arange(table.shape[0]).repeat(np.diff(table.indptr))
    table.data[table.indices == rows] = 0
    table.eliminate_zeros()
    return table


def has_nan(values: Any) -> bool:
    """Whether any value of an array is NaN."""
    return values.dtype.kind == "f" and math.isnan(np.minimum.reduce(values, initial=0.0))


def _searched(keys: Indices, order: Indices, values: Indices) -> Indices:
    found = order.take(keys.searchsorted(values, sorter=order), mode="clip")
    return np.where(keys[found] == values, found, -1)


class Loops:
    """What each loop computes. Compiled ones differ only in the order of their additions."""

    is_compiled = False

    def map(self, work: Callable[[S], T], tasks: Iterable[S]) -> list[T]:
        """`work` of each of some tasks that do not depend on each other."""
        return [*map(work, tasks)]

    def each_row(
        self, arithmetic: Arithmetic, first: Floats, second: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The arithmetic on two columns."""
        return arithmetic(first, second)

    def look_up(self, table: Indices, origin: int, values: Indices) -> Indices:
        """The entries at `values - origin`, or at the nearer end of the table."""
        return table.take(np.subtract(values, origin, dtype=np.intp), mode="clip")

    def places_in(self, levels: range, values: Indices) -> Indices:
        """Each value's place among consecutive numbers, or -1."""
        places = np.subtract(values, levels.start, dtype=np.intp)
        return np.where(places.view(np.uintp) < len(levels), places, -1)

    def columns(self, sources: Sequence[Any], shifts: Floats, rows: int) -> Columns:
        """The columns that are each source less its shift."""
        array = np.empty((len(sources), rows))
        if sources and rows <= _STACKED_ROWS:
            np.concatenate(sources, out=array.reshape(-1))
            array -= shifts[:, None]
            return Columns(array)
        for values, shift, row in zip(sources, shifts.tolist(), array, strict=True):
            np.subtract(values, shift, out=row, dtype=np.float64)
        return Columns(array)

    def as_columns(self, array: Floats) -> Columns:
        """Columns that are written out already."""
        return Columns(array)

    def spans(self, columns: Sequence[Any], rows: int) -> list[Span]:
        """The least and greatest value of each column. Both are NaN if any value is."""
        if not rows:
            return [(math.inf, -math.inf)] * len(columns)
        if rows > min(_STACKED_ROWS, 2_000 * (len(columns) - 1)):
            return [
                (float(np.minimum.reduce(own)), float(np.maximum.reduce(own))) for own in columns
            ]
        stacked = np.concatenate(columns, dtype=np.float64).reshape(-1, rows)
        lows, highs = np.minimum.reduce(stacked, 1), np.maximum.reduce(stacked, 1)
        return [*zip(lows.tolist(), highs.tolist(), strict=True)]

    def scan(self, columns: Sequence[Any], rows: int, marks: Mask | None) -> Scan:
        """The spans of the marked rows, if they come cheaply; and whether each column has NaN."""
        if marks is not None:
            return None, [*map(has_nan, columns)]
        spans = self.spans(columns, rows)
        return spans, [low != low for low, _ in spans]

    def examples(self, values: Indices, levels: range) -> Indices:
        """For each of some levels that include every value: a row that has it, or -1."""
        rows = np.full(len(levels), -1)
        rows[values - levels.start if levels.start else values] = np.arange(len(values))
        return rows

    def distinct(self, keys: Indices, marks: Mask | None = None) -> tuple[Indices, Indices]:
        """Some rows that have every key of the marked rows, and each marked row's place among them.

        Compiled, they are the first row of each. Here a few keys repeat, or many unless random.
        """
        if marks is not None:
            some, places = self.distinct(keys[marks])
            return marks.nonzero()[0][some], places
        slots, rows = keys & ((1 << len(keys).bit_length()) - 1), np.arange(len(keys))
        owners = np.empty(2 * len(keys), dtype=np.intp)
        owners[slots] = rows
        # Each row follows the last one in its slot, unless that has another value.
        leaders = owners.take(slots)
        leaders = np.where(keys.take(leaders) == keys, leaders, rows)
        distinct = np.flatnonzero(leaders == rows)
        owners[distinct] = rows[: len(distinct)]
        return distinct, owners.take(leaders)

    def digests(self, offsets: Indices, content: Any) -> Indices:
        """A digest of the bytes from each offset to the next."""
        return digests_of(offsets, content)

    def finder(self, keys: Indices) -> Callable[[Indices], Indices]:
        """What gives each value's place among these distinct keys, or -1."""
        return partial(_searched, keys, keys.argsort())

    def packed(self, columns: Sequence[Any]) -> Sequence[Any]:
        """The columns, with those of a matrix that is stored by rows copied if that pays."""
        return columns

    def kept(self, columns: Sequence[Any], marks: Mask) -> list[Any]:
        """The marked rows of each column, for these loops to read or for `np.asarray`."""
        places = marks.nonzero()[0]
        return [own.take(places, mode="wrap") for own in columns]

    def add_pairs(
        self, table: Floats, corner: tuple[int, int], first: Any, second: Any, weights: Any
    ) -> None:
        """Add weights, or ones for None, to the part of a dense table that starts at `corner`."""
        cells = (first.astype(np.intp) - corner[0]) * table.shape[1] + (second - corner[1])
        np.add.at(table.reshape(-1), cells, 1.0 if weights is None else weights)

    def pair_runs(self, first: Indices, second: Indices, weights: Floats | None) -> Pairs:
        """The rows as entries of a table, with neighbours joined where they have the same pair."""
        is_new = np.ones(len(first), dtype=bool)
        is_new[1:] = (first[1:] != first[:-1]) | (second[1:] != second[:-1])
        starts = is_new.nonzero()[0]
        summed = sums_by(is_new.cumsum() - 1, weights, len(starts))
        return first[starts].astype(np.int32), second[starts].astype(np.int32), summed

    def sparse_table(self, runs: Sequence[Pairs], shape: tuple[int, int]) -> Table:
        """The table that has these entries."""
        from scipy import sparse

        first, second, weights = (np.concatenate(each) for each in zip(*runs, strict=True))
        entries = sparse.coo_array((weights, (first, second)), shape)
        # Sorting to find repeated pairs would cost more than it saves.
        entries.has_canonical_format = True
        return entries.tocsr()

    def times(self, table: Table, columns: Floats) -> Floats:
        """T x for each column x."""
        return self.transposed_times(table.T, columns)

    def transposed_times(self, table: Table, columns: Floats) -> Floats:
        """T'x for each column x."""
        if is_balanced(table):
            return np.repeat(columns.sum(axis=1, keepdims=True) * table[0, 0], table.shape[1], 1)
        return np.ascontiguousarray(columns @ table)

    def through(self, table: Table, scales: Floats, columns: Floats) -> Floats:
        """T'ST x for each column x, where S is the diagonal matrix of `scales`."""
        return self.transposed_times(table, self.times(table, columns) * scales)

    def column_squares(self, table: Table, scales: Floats) -> Floats:
        """The diagonal of T'ST, or a little less where an entry is stored as several."""
        if isinstance(table, np.ndarray):
            return np.asarray(np.einsum("ij,ij,i->j", table, table, scales))
        return np.asarray(scales @ _with_entries(table, np.square(table.data)))

    def cross(self, first: Table, scales: Floats, second: Table) -> Floats:
        """A'SB as a dense matrix, for non-negative scales."""
        if is_balanced(second):
            sums = self.transposed_times(first, scales[None])
            return np.repeat(sums.T * second[0, 0], second.shape[1], axis=1)
        if is_balanced(first):
            return self.cross(second, scales, first).T
        return dense(first.T @ scaled_rows(second, scales))

    def off_diagonal(self, first: Table, scales: Floats, second: Table) -> Table:
        """ASB for sparse tables, without its diagonal."""
        return without_diagonal(first @ scaled_rows(second, scales))

    def components(self, edges: Table, offset: int = 0) -> Indices:
        """Each node's connected set, numbered in order of appearance.

        Row i of the sparse table is node i, and column j is node `offset + j`.
        """
        from scipy import sparse
        from scipy.sparse import csgraph

        nodes = offset + edges.shape[1]
        ends = np.pad(edges.indptr, (0, nodes - edges.shape[0]), "edge")
        graph = sparse.csr_array((edges.data, edges.indices + offset, ends), (nodes, nodes))
        return np.asarray(csgraph.connected_components(graph, directed=False)[1])


NUMPY_LOOPS = Loops()


def loops_for(cells: int, in_parallel: Map = map) -> Loops:
    """By the size of the job alone, so that the same call always gives the same bits."""
    if cells < COMPILED_FROM_CELLS:
        return NUMPY_LOOPS
    from betahat.linalg.kernels.compiled import CompiledLoops

    return CompiledLoops(in_parallel)

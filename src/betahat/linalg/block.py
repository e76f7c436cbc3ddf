"""A block of design rows, with its storage hidden behind a few products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.columns import Columns, Extra
from betahat.linalg.extended import Extended, product
from betahat.records import record

# A code for several factors needs a table of their columns, which takes some rows to repay.
_MOST_JOINT_ENTRIES, _JOINT_FROM_ROWS = 20_000, 20_000


@overload
def times(first: Floats, second: Floats | None) -> Floats: ...
@overload
def times(first: Floats | None, second: Floats | None) -> Floats | None: ...
def times(first: Floats | None, second: Floats | None) -> Floats | None:
    """The elementwise product, where None stands for all ones."""
    if first is None or second is None:
        return second if first is None else first
    return first * second


def total(values: Floats, weights: Floats | None) -> Any:
    """The weighted sum along the last axis."""
    return values.sum(axis=-1) if weights is None else np.dot(values, weights)


@dataclass(frozen=True, eq=False, slots=True)
class Cells:
    """The columns of a factor term, as one cell number a row.

    Without `contrast`, each cell but the `reference` has a column. With it, a row's columns are
    `contrast[cell]`. Either is multiplied by the row's entry in `values`.
    """

    codes: Indices
    size: int
    values: Floats | None = None
    contrast: Floats | None = None
    low: Floats | None = None
    reference: int = -1

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.size - 1 if self.contrast is None else self.contrast.shape[1]

    def collect(self, by_cell: Floats) -> Floats:
        """Turn sums by cell, on the last axis, into sums by column."""
        if self.contrast is not None:
            return by_cell @ self.contrast
        at = self.reference % self.size
        if at == 0 or at == self.size - 1:
            return by_cell[..., :-1] if at else by_cell[..., 1:]
        return np.delete(by_cell, at, axis=-1)

    def spread(self, by_column: Floats) -> Floats:
        """Turn coefficients by column, on the last axis, into values by cell."""
        if self.contrast is not None:
            return by_column @ self.contrast.T
        at, zeros = self.reference % self.size, np.zeros((*by_column.shape[:-1], 1))
        return np.concatenate([by_column[..., :at], zeros, by_column[..., at:]], axis=-1)

    def sums(self, values: Floats, dense: Columns) -> Floats:
        """The products of these columns with each row of `values`, in the loops of `dense`."""
        return self.collect(dense.sums_by(self.codes, times(values, self.values), self.size))

    def sums_within(
        self, groups: Indices, count: int, values: Floats | None, dense: Columns
    ) -> Floats:
        """The products of these columns with `values` within each group: count x width."""
        shape, values = (count, self.size), times(values, self.values)
        return self.collect(dense.sums_by_pair(groups, self.codes, values, shape))


def _joined_cells(parts: Sequence[Cells]) -> Cells:
    values = [part.values for part in parts if part.values is not None]
    codes = np.concatenate([part.codes for part in parts])
    return replace(parts[0], codes=codes, values=np.concatenate(values) if values else None)


def _crossed(first: Cells, second: Cells) -> Cells:
    """The columns of two factors, with a cell for each pair of theirs."""
    left, right = (part.spread(np.eye(part.width)).T for part in (first, second))
    contrast = np.hstack([left.repeat(second.size, axis=0), np.tile(right, (first.size, 1))])
    codes = first.codes * second.size
    codes += second.codes
    return Cells(codes, len(contrast), None, contrast)


@record
class Block:
    """Rows of a matrix X. As an array, `written` holds one column of X in each of its rows.

    Columns are stored factor terms first, then dense; `order` picks X's columns from those.
    `low` holds the rounding errors of `dense`, in a block built for extended precision.
    """

    written: Floats | Columns
    cells: tuple[Cells, ...] = ()
    order: Indices | None = None
    low: Floats | None = None

    @property
    def columns(self) -> Columns:
        """The dense columns."""
        return self.written if isinstance(self.written, Columns) else Columns(self.written)

    @property
    def dense(self) -> Floats:
        """The dense columns as an array, which a large job's products do without."""
        return self.written.array if isinstance(self.written, Columns) else self.written

    @property
    def last(self) -> Floats:
        """The last column, which must be dense."""
        return self.columns.last

    @property
    def rows(self) -> int:
        """The number of rows of X."""
        return int(self.written.shape[1])

    @property
    def width(self) -> int:
        """The number of columns of X."""
        return self._stored if self.order is None else len(self.order)

    @property
    def _dense_start(self) -> int:
        return sum(part.width for part in self.cells)

    @property
    def _stored(self) -> int:
        return self._dense_start + int(self.written.shape[0])

    def _parts(self) -> Iterator[tuple[Cells, slice]]:
        start = 0
        for part in self.cells:
            yield part, slice(start, start + part.width)
            start += part.width

    def _ordered(self, stored: Floats) -> Floats:
        return stored if self.order is None else stored.take(self.order, axis=-1)

    def _as_stored(self, ordered: Floats) -> Floats:
        if self.order is None:
            return ordered
        stored = np.zeros((*ordered.shape[:-1], self._stored))
        stored[..., self.order] = ordered
        return stored

    def without_last(self) -> "Block":
        """Drop the last column, which must be the last dense one."""
        order = None if self.order is None else self.order[:-1]
        return Block(self.columns.without_last(), self.cells, order)

    def take(self, rows: slice | Indices) -> "Block":
        """The block of some of the rows."""
        cells = tuple(
            replace(
                part,
                codes=part.codes[rows],
                values=None if part.values is None else part.values[rows],
            )
            for part in self.cells
        )
        return Block(self.columns.take(rows), cells, self.order)

    @staticmethod
    def joined(blocks: Sequence["Block"]) -> "Block":
        """Blocks of one design, end to end."""
        cells = tuple(map(_joined_cells, zip(*(block.cells for block in blocks), strict=True)))
        return Block(np.hstack([block.dense for block in blocks]), cells, blocks[0].order)

    def scaled(self, factors: Floats) -> "Block":
        """Each row times its factor."""
        cells = tuple(replace(part, values=times(factors, part.values)) for part in self.cells)
        return Block(self.dense * factors, cells, self.order)

    def with_joint_cells(self) -> "Block":
        """The same columns with one code for small factors, so that products take fewer sweeps."""
        parts = sorted(self._parts(), key=lambda each: (each[0].values is not None, each[0].size))
        cells = [part for part, _ in parts]
        while len(cells) > 1 and cells[1].values is None:
            first, second, *rest = cells
            if first.size * second.size * (first.width + second.width) > _MOST_JOINT_ENTRIES:
                break
            cells = [_crossed(first, second), *rest]
        if len(cells) == len(parts):
            return self
        places = np.r_[*(own for _, own in parts), self._dense_start : self._stored].argsort()
        order = places if self.order is None else places[self.order]
        return Block(self.written, tuple(cells), order)

    def rearranged(self, extra: Extra, columns: Indices) -> "Block":
        """Pick `columns` from X followed by the dense columns `extra`."""
        order = np.arange(self._stored) if self.order is None else self.order
        order = np.concatenate([order, self._stored + np.arange(len(extra))])[columns]
        start = self._dense_start
        is_dense = order >= start
        dense = self.columns.picked(order[is_dense] - start, extra)
        order[is_dense] = start + np.arange(dense.shape[0])
        return Block(dense, self.cells, order if start else None)

    def times(self, coefficients: Floats) -> Floats:
        """X b for a vector b; for a matrix, X b for each of its rows b."""
        stored = self._as_stored(coefficients)
        result = self.columns.times(stored[..., self._dense_start :])
        for part, columns in self._parts():
            by_cell = part.spread(stored[..., columns])
            if part.values is None:
                self.columns.add_taken(result, by_cell, part.codes)
            else:
                result += by_cell.take(part.codes, axis=-1) * part.values
        return result

    def times_extended(self, coefficients: Extended, sizes: Floats) -> Extended:
        """`times` for a matrix, in extended precision. `sizes` are the norms of X's columns."""
        assert self.low is not None
        stored = Extended(self._as_stored(coefficients.high), self._as_stored(coefficients.low))
        start = self._dense_start
        inverse_sizes = 1 / np.where(sizes > 0, sizes, 1.0)
        result = product(
            stored[:, start:],
            Extended(self.dense, self.low),
            self._as_stored(inverse_sizes)[start:],
        )
        for part, columns in self._parts():
            weights = stored[:, columns]
            if part.contrast is None:
                by_cell = Extended(part.spread(weights.high), part.spread(weights.low))
            else:
                by_cell = product(weights, Extended.of(part.contrast.T))
            values = by_cell[:, part.codes]
            if part.values is not None and part.low is not None:
                values = values * Extended(part.values, part.low)
            result = result + values
        return result

    def cross(self, values: Floats) -> Floats:
        """X'v for a vector v; for a matrix, X'v for each of its rows v."""
        dense = self.columns.cross(values)
        if not self.cells:
            return self._ordered(dense)
        sums = [part.sums(values, self.columns) for part in self.cells]
        return self._ordered(np.concatenate([*sums, dense], axis=-1))

    def cross_extended(self, values: Extended) -> Extended:
        """X'v for a vector v, in extended precision for the dense columns."""
        assert self.low is not None
        dense = product(Extended(self.dense, self.low), values[:, None])[:, 0]
        high = np.concatenate(
            [*(part.sums(values.high, self.columns) for part in self.cells), dense.high]
        )
        low = np.concatenate([np.zeros(self._dense_start), dense.low])
        return Extended(self._ordered(high), self._ordered(low))

    def gram(self, weights: Floats | None = None) -> Floats:
        """X'WX for non-negative weights."""
        is_worthwhile = len(self.cells) > 1 and self.rows >= _JOINT_FROM_ROWS
        return (self.with_joint_cells() if is_worthwhile else self)._gram(weights)

    def _gram(self, weights: Floats | None) -> Floats:
        own = self.columns
        dense = own.gram(weights)
        if not self.cells:
            return dense if self.order is None else self._ordered(self._ordered(dense).T)
        start = self._dense_start
        gram = np.zeros((self._stored, self._stored))
        gram[start:, start:] = dense
        parts = list(self._parts())
        for index, (part, columns) in enumerate(parts):
            own_weights = times(weights, part.values)
            by_cell = own.sums_within(part.codes, range(part.size), own_weights)
            gram[start:, columns] = part.collect(by_cell)
            gram[columns, start:] = gram[start:, columns].T
            if part.values is None and own.starts_with_ones:
                diagonal = by_cell[0]
            else:
                diagonal = own.sums_by(part.codes, times(own_weights, part.values), part.size)
            if part.contrast is None:
                np.fill_diagonal(gram[columns, columns], part.collect(diagonal))
            else:
                gram[columns, columns] = part.collect(part.contrast.T * diagonal)
            for other, other_columns in parts[:index]:
                table = other.sums_within(part.codes, part.size, own_weights, own)
                gram[other_columns, columns] = part.collect(table.T)
                gram[columns, other_columns] = gram[other_columns, columns].T
        return gram if self.order is None else gram.take(self.order, 0).take(self.order, 1)

    def quadratic(self, matrix: Floats) -> Floats:
        """x'Ax for each row x, where A is symmetric."""
        stored = self._as_stored(self._as_stored(matrix).T)
        start = self._dense_start
        result = self.columns.quadratic(stored[start:, start:])
        if not self.cells:
            return result
        parts, dense = list(self._parts()), self.dense
        for index, (part, columns) in enumerate(parts):
            values = 1.0 if part.values is None else part.values
            by_cell = part.spread(stored[:, columns])
            partners = (2 * by_cell[start:]).take(part.codes, axis=1)
            result += np.einsum("ij,ij->j", partners, dense) * values
            for other, other_columns in parts[: index + 1]:
                table = other.spread(by_cell[other_columns].T) * (1 if other is part else 2)
                entries = table.take(part.codes * other.size + other.codes) * values
                result += entries if other.values is None else entries * other.values
        return result

    def sums_within(self, groups: Indices, count: int, values: Floats) -> Floats:
        """X'v within each group: count x width."""
        own = self.columns
        dense = own.sums_within(groups, range(count), values).T
        if not self.cells:
            return self._ordered(dense)
        groups = np.asarray(groups)
        sums = [part.sums_within(groups, count, values, own) for part in self.cells]
        return self._ordered(np.concatenate([*sums, dense], axis=1))

    def all_columns(self) -> Columns:
        """Every column, with factor terms written out."""
        if not self.cells:
            return self.columns if self.order is None else self.columns.picked(self.order)
        return Columns(self.transposed())

    def transposed(self) -> Floats:
        """X' as a dense array, for callers that know it is small."""
        if not self.cells and self.order is None:
            return self.dense
        return self.sums_within(np.arange(self.rows), self.rows, np.ones(self.rows)).T

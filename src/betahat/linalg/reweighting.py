"""Products of a block under many sets of weights at once, which are the columns of a matrix.

Each is a sum over rows of something that does not depend on the weights, so one matrix product
serves all the sets. A factor term keeps a column for each cell, of which a row fills only one; and
rows that share all their cells are summed before those sums are put in place.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, times

_ENTRIES_AT_ONCE = 400_000


@cache
def _lower_triangle(size: int) -> tuple[Indices, ...]:
    return np.tril_indices(size)


def _by_rows(values: Floats, places: Indices, size: int) -> Any:
    """The sparse matrix whose column j has `values[:, j]` at `places[:, j]`."""
    from scipy.sparse import csc_array

    each, count = places.shape
    entries = values.T.ravel(), places.T.ravel(), np.arange(count + 1) * each
    return csc_array(entries, (size, count))


@dataclass(frozen=True, eq=False)
class Reweighted:
    """A few rows. Their columns are every cell of every factor term, then the dense ones."""

    x: Block

    @cached_property
    def _starts(self) -> Indices:
        return np.cumsum([0, *(part.size for part in self.x.cells)])

    @cached_property
    def _places(self) -> Indices:
        return np.array([part.codes for part in self.x.cells]) + self._starts[:-1, None]

    @cached_property
    def _cells(self) -> Any:
        values = [times(np.ones(self.x.rows), part.values) for part in self.x.cells]
        return _by_rows(np.array(values), self._places, self._starts[-1])

    def times(self, coefs: Floats) -> Floats:
        """X B."""
        start = self._starts[-1]
        linear = np.dot(self.x.dense.T, coefs[start:])
        return np.asarray(linear + self._cells.T @ coefs[:start] if start else linear)

    def cross(self, weights: Floats, factors: Floats | None = None) -> Floats:
        """X'W, with each row of W times its factor."""
        dense = np.dot(times(self.x.dense, factors), weights)
        if not self.x.cells:
            return np.asarray(dense)
        cells = self._cells if factors is None else Reweighted(self.x.scaled(factors))._cells
        return np.vstack([cells @ weights, dense])

    def add_grams(self, grams: Floats, weights: Floats, factors: Floats | None = None) -> None:
        """Add the lower triangle of each X'WX to a column of `grams`."""
        dense, start = self.x.dense, self._starts[-1]
        later, earlier = _lower_triangle(len(dense))
        sums = np.dot(times(dense, factors)[later] * dense[earlier], weights)
        if not start:
            grams += sums
            return
        grams[_slots(start + later, start + earlier)] += sums
        self._add_cells(grams, weights, factors)

    def _add_cells(self, grams: Floats, weights: Floats, factors: Floats | None) -> None:
        from scipy.sparse import csr_array

        x, places = self.x, self._places
        starts_run = np.append(True, np.diff(places).any(axis=0))
        runs, count = starts_run.cumsum() - 1, int(starts_run.sum())
        # A row's entries are its cells, then its dense columns. These pairs of them have a cell.
        values = [*(part.values for part in x.cells), *x.dense]
        pairs = np.array(_lower_triangle(len(values)))
        later, earlier = pairs = pairs[:, pairs[1] < len(places)]
        # Plain cells all have the value 1, so many pairs have the same product.
        sources = np.array([0 if own is None else 1 + at for at, own in enumerate(values)])
        distinct, kinds = np.unique(sources[pairs], axis=1, return_inverse=True)
        table = np.array([np.ones(x.rows), *(times(np.ones(x.rows), own) for own in values)])
        products = times(table[distinct[0]] * table[distinct[1]], factors)
        within = runs + count * np.arange(len(products))[:, None]
        sums = _by_rows(products, within, count * len(products)) @ weights

        of_dense = (self._starts[-1] + np.arange(len(x.dense)))[:, None].repeat(count, axis=1)
        columns = np.vstack([places[:, starts_run], of_dense])
        slots, targets = np.unique(_slots(columns[later], columns[earlier]), return_inverse=True)
        origins = kinds.reshape(-1, 1) * count + np.arange(count)
        entries = np.ones(origins.size), (targets.ravel(), origins.ravel())
        grams[slots] += csr_array(entries, (len(slots), len(sums))) @ sums


def _slots(later: Indices, earlier: Indices) -> Indices:
    """The places of entries in a lower triangle that is stored by rows."""
    return later * (later + 1) // 2 + earlier


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The columns that sums are taken in, and the way from those to X times a `root`."""

    root: Floats
    of_cells: Floats | None
    """If cells are kept: what a 1 in each of those columns adds to a row of X times the root."""

    @staticmethod
    def of(x: Block, root: Floats) -> "Coordinates":
        """For blocks that are laid out like this one."""
        size = sum(part.size for part in x.cells) + len(x.dense)
        if not x.cells or len(root) < size / 2:
            return Coordinates(root, None)
        cells, at = [], np.arange(size)
        for part in x.cells:
            is_own = (at >= 0) & (at < part.size)
            cells.append(replace(part, codes=at * is_own, values=is_own.astype(np.float64)))
            at = at - part.size
        units = Block(np.eye(size)[size - len(x.dense) :], tuple(cells), x.order)
        return Coordinates(root, units.times(root.T).T)

    @property
    def size(self) -> int:
        """The number of columns."""
        return len(self.root if self.of_cells is None else self.of_cells)

    def stretches(self, x: Block, draws: int) -> Iterator[tuple[slice | Indices, Reweighted]]:
        """Rows that stay in cache with their weights, and where they lie in the block."""
        if self.of_cells is None:
            step = max(64, _ENTRIES_AT_ONCE // max(draws, self.size**2 // 2))
            for start in range(0, x.rows, step):
                some = slice(start, start + step)
                yield some, Reweighted(Block(x.take(some).times(self.root.T)))
        elif x.rows:
            step = max(64, _ENTRIES_AT_ONCE // max(draws, len(x.dense) ** 2 // 2))
            order = np.lexsort(
                [part.codes.astype(np.min_scalar_type(part.size)) for part in x.cells]
            )
            for rows in np.split(order, range(step, x.rows, step)):
                yield rows, Reweighted(x.take(rows))

    def coefs(self, rooted: Floats) -> Floats:
        """For `times`, from coefficients on X times the root, which are rows."""
        return rooted.T if self.of_cells is None else self.of_cells @ rooted.T

    def crosses(self, sums: Floats) -> Floats:
        """From `cross`: a row for each set of weights."""
        return sums.T if self.of_cells is None else sums.T @ self.of_cells

    def grams(self, sums: Floats) -> Floats:
        """From `add_grams`: a matrix for each set of weights."""
        at = np.arange(self.size)
        grams = sums.T.copy().take(
            _slots(np.maximum.outer(at, at), np.minimum.outer(at, at)), axis=1
        )
        return grams if self.of_cells is None else self.of_cells.T @ grams @ self.of_cells

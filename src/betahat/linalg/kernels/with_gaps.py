"""The columns of a large job that leaves some rows out.

Copying the other rows of every column would take as long as the arithmetic. So products run over
all rows instead, and only the vector that goes in or comes out is copied. A row that is left out
gets weight zero, which the loops let cancel any value, even NaN.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.columns import Columns, Extra, Sums, ones
from betahat.linalg.elementary import Arithmetic
from betahat.linalg.kernels import over_rows
from betahat.linalg.kernels.in_place import ColumnsInPlace, as_bits, as_floats, is_few
from betahat.linalg.kernels.kept_column import KeptColumn
from betahat.linalg.kernels.loops import WIDEST_IN_PLACE

# For a sample of rows this far apart, counting marks is faster than listing them.
_THIN = 32


class KeptRows:
    """The marked rows of a batch."""

    def __init__(self, marks: Mask) -> None:
        self.marks, self.size = np.ascontiguousarray(marks), int(np.count_nonzero(marks))

    @cached_property
    def _places(self) -> Indices:
        return self.marks.nonzero()[0]

    def places(self, rows: slice | Indices) -> Indices:
        """Where some of them are among all rows."""
        if not isinstance(rows, slice) or (rows.step or 1) < _THIN:
            return self._places[rows]
        places = np.arange(*rows.indices(self.size))
        over_rows.find_marked(as_bits(self.marks), places)
        return places

    def copied(self, values: Any) -> Any:
        """These rows of a column, or of each of several."""
        assert values.shape[-1] == len(self.marks)
        columns = np.atleast_2d(np.ascontiguousarray(values))
        out = np.empty(len(columns) * self.size + 1, values.dtype)
        for at, own in enumerate(as_bits(columns)):
            over_rows.keep_marked(own, as_bits(self.marks), as_bits(out[at * self.size :]))
        return out[:-1].reshape(*values.shape[:-1], self.size)

    def spread(self, values: Any) -> Any:
        """The reverse of `copied`, with zeros in the other rows."""
        assert values.shape[-1] == self.size > 0
        columns = np.atleast_2d(np.ascontiguousarray(values))
        out = np.empty((len(columns), len(self.marks)), values.dtype)
        for own, result in zip(as_bits(columns), as_bits(out), strict=True):
            over_rows.spread_to_marked(own, as_bits(self.marks), result)
        return out.reshape(*values.shape[:-1], -1)


def keeping(columns: Sequence[Any], wanted: Mask) -> list[Any]:
    """The wanted rows of each column. They are copied if a third of all rows would be wasted."""
    rows = KeptRows(wanted)
    if not rows.size:
        return [np.empty(0, own.dtype) for own in columns]
    earlier = {own.rows for own in columns if isinstance(own, KeptColumn)}
    narrowed = {each: KeptRows(each.spread(rows.marks)) for each in earlier}
    kept = (
        KeptColumn(own.values, narrowed[own.rows])
        if isinstance(own, KeptColumn)
        else KeptColumn(own, rows)
        for own in columns
    )
    return [own if 3 * len(own) > 2 * len(own.values) else np.asarray(own) for own in kept]


def shared_rows(sources: Sequence[Any]) -> KeptRows | None:
    """The rows that most sources keep of a longer column, if there are such."""
    kept = [own.rows for own in sources if isinstance(own, KeptColumn)]
    return kept[0] if kept and 2 * kept.count(kept[0]) >= len(sources) else None


def in_all_rows(source: Any, rows: KeptRows) -> Any:
    """A column for all rows, of which these are the source."""
    if isinstance(source, KeptColumn) and source.rows is rows:
        return source.values
    if np.may_share_memory(source := np.asarray(source), ones(rows.size)):
        return ones(len(rows.marks))
    return rows.spread(source)


class ColumnsWithGaps(Columns):
    """Some `rows` of the `whole` columns."""

    def __init__(self, whole: ColumnsInPlace, rows: KeptRows) -> None:
        self._whole, self._rows = whole, rows

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnsWithGaps, (self._whole, self._rows)

    @property
    def array(self) -> Floats:
        array = np.empty(self.shape)
        for (source, shift), own in zip(self._whole.shifted(), array, strict=True):
            np.subtract(self._rows.copied(source), shift, out=own, dtype=np.float64)
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._whole), self._rows.size

    @cached_property
    def last(self) -> Floats:
        source, shift = self._whole.shifted()[-1]
        column = as_floats(self._rows.copied(source))
        column -= shift
        return column

    @property
    def starts_with_ones(self) -> bool:
        return self._whole.starts_with_ones

    def copies(self, data: Sequence[Any]) -> int:
        return self._whole.copies(data) + 2

    def _of(self, whole: ColumnsInPlace) -> "ColumnsWithGaps":
        return ColumnsWithGaps(whole, self._rows)

    def without_last(self) -> Columns:
        return self._of(self._whole.without_last())

    def picked(self, places: Indices, extra: Extra = ()) -> Columns:
        if isinstance(extra, ColumnsWithGaps) and extra._rows is self._rows:
            more: Extra = extra._whole
        elif len(places) > WIDEST_IN_PLACE or len(extra) > max(len(self), 1):
            return ColumnsInPlace.of(self.array).picked(places, extra)
        else:
            more = [in_all_rows(own, self._rows) for own in extra]
        picked = self._of(self._whole.picked_in_place(places, more))
        return picked if len(places) <= WIDEST_IN_PLACE else Columns(picked.array)

    def take(self, rows: slice | Indices) -> Floats:
        return self._whole.take(self._rows.places(rows))

    def times(self, coefficients: Floats) -> Floats:
        if not is_few(coefficients):
            return super().times(coefficients)
        product: Floats = self._rows.copied(self._whole.times(coefficients))
        return product

    def cross(self, values: Floats) -> Floats:
        if not is_few(values) or values.shape[-1] != self._rows.size:
            return super().cross(values)
        return self._whole.cross(self._rows.spread(as_floats(values)))

    def gram(self, weights: Floats | None) -> Floats:
        if weights is None:
            return self._whole.gram(None, self._rows.marks)
        return self._whole.gram(self._rows.spread(as_floats(weights)))

    def sums_at(
        self,
        arithmetic: Arithmetic,
        coefficients: Floats,
        offsets: Floats | None,
        weights: Floats | None,
    ) -> Sums:
        offsets, weights = (
            None if own is None else self._rows.spread(as_floats(own)) for own in (offsets, weights)
        )
        return self._whole.sums_at(arithmetic, coefficients, offsets, weights, self._rows.marks)

    def quadratic(self, matrix: Floats) -> Floats:
        forms: Floats = self._rows.copied(self._whole.quadratic(matrix))
        return forms

    def _within(
        self, groups: Indices, levels: range, values: Floats | None, mix: Floats | None
    ) -> Floats:
        codes = in_all_rows(groups, self._rows)
        spread = None if values is None else self._rows.spread(as_floats(values))
        return self._whole.marked_sums_within(codes, levels, spread, mix, self._rows.marks)

    def sums_within(self, groups: Indices, levels: range, values: Floats | None) -> Floats:
        return self._within(groups, levels, values, None)

    def residual_sums_within(
        self, groups: Indices, levels: range, weights: Floats | None, mix: Floats
    ) -> Floats:
        return self._within(groups, levels, weights, mix)

    def sums_by(self, codes: Indices, values: Floats | None, size: int) -> Floats:
        return self._whole.sums_by(codes, values, size)

    def sums_by_pair(
        self, first: Indices, second: Indices, values: Floats | None, shape: tuple[int, int]
    ) -> Floats:
        return self._whole.sums_by_pair(first, second, values, shape)

    def add_taken(self, sums: Floats, by_code: Floats, codes: Indices) -> None:
        self._whole.add_taken(sums, by_code, codes)

    def less_effects(self, effects: Sequence[Floats], codes: Sequence[Indices]) -> Columns:
        return self._whole.less_effects(effects, codes, self._rows.marks)

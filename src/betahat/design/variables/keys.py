"""Integer keys for the values of a column, equal where the values are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
import polars as pl

from betahat.design.frame import Frame
from betahat.linalg.arrays import Indices
from betahat.linalg.grouped import Keys, number_keys, scramble, sorted_keys
from betahat.linalg.kernels.kept_column import KeptColumn
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops
from betahat.sources.arrow_text import ArrowText, buffers_of, is_coded, text_series
from betahat.sources.batch import LONG_INTEGERS, Stored, as_read, stored

_SAMPLED = 4_096


def is_text(column: Stored) -> TypeGuard[pl.Series | ArrowText]:
    """Whether values are told apart by their text, since NumPy has no type for them."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) or dtype.is_temporal():
        return False
    return not dtype.is_numeric() or dtype.is_decimal() or dtype in LONG_INTEGERS


def _buffers(values: pl.Series) -> tuple[Any, Any]:
    text = values.cast(pl.String)
    text = text.fill_null("") if text.has_nulls() else text
    offsets = np.zeros(len(text) + 1, np.intp)
    np.cumsum(text.str.len_bytes().to_numpy(), out=offsets[1:])
    return offsets, np.frombuffer(text.str.join().cast(pl.Binary)[0], np.uint8)


def digests_of(text: pl.Series, loops: Loops) -> Keys:
    """Of each value."""
    return loops.digests(*_buffers(text))


@dataclass(frozen=True, eq=False)
class Distinct:
    """A column's values with few repeats, or in compiled loops none, and each row's place there."""

    found: Any
    """The values, as a Series or an Arrow array."""
    places: Indices
    loops: Loops
    known_digests: Keys | None = None

    @staticmethod
    def of(column: pl.Series | ArrowText, loops: Loops) -> "Distinct":
        """For a column without nulls."""
        if isinstance(column, ArrowText):
            digests = None if is_coded(column.array) else loops.digests(*buffers_of(column.array))
            rows, places = loops.distinct(
                column.codes() if digests is None else digests, column.marks
            )
            return Distinct(
                column.taken(rows), places, loops, None if digests is None else digests[rows]
            )
        if isinstance(column.dtype, pl.Enum | pl.Categorical):
            keys = column.to_physical().to_numpy().astype(np.intp)
        elif not loops.is_compiled and column.head(_SAMPLED).n_unique() > 0.9 * _SAMPLED:
            # So few values repeat that finding them would cost more than it saves.
            return Distinct(column, np.arange(len(column)), loops)
        else:
            # Polars' own hash is good enough to tell values apart within one batch.
            keys = column.hash().to_numpy().view(np.int64)
        rows, places = loops.distinct(keys)
        return Distinct(column[rows], places, loops)

    @staticmethod
    def within(frame: Frame, column: pl.Series | ArrowText) -> "Distinct":
        """Of one of a frame's columns."""
        return frame.once("distinct", column, lambda: Distinct.of(column, frame.loops))

    @cached_property
    def values(self) -> pl.Series:
        """The values as a Series."""
        return self.found if isinstance(self.found, pl.Series) else text_series(self.found)

    @cached_property
    def buffers(self) -> tuple[Any, Any]:
        """Where each value's text starts, then where the last ends; and the bytes."""
        return _buffers(self.found) if isinstance(self.found, pl.Series) else buffers_of(self.found)

    @cached_property
    def digests(self) -> Keys:
        """Of each value's text."""
        known = self.known_digests
        return self.loops.digests(*self.buffers) if known is None else known

    def groups(self) -> tuple[Keys, Indices]:
        """`groups_of` the column."""
        if self.loops.is_compiled:
            return self.digests, self.places
        keys, codes = sorted_keys(self.digests)
        return keys, codes.take(self.places)


def keys_of(column: Stored, loops: Loops = NUMPY_LOOPS) -> Keys:
    """Whole numbers stand for themselves; text and fractions for a 64-bit digest."""
    if is_text(column):
        distinct = Distinct.of(column, loops)
        return distinct.digests.take(distinct.places)
    values = column.to_physical().to_numpy() if isinstance(column, pl.Series) else as_read(column)
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64, copy=False)
    if values.dtype.kind != "f" or (exact := whole == values).all():
        return whole
    return np.where(exact, whole, scramble(values.astype(np.float64).view(np.int64)).view(np.int64))


def groups_of(column: Stored, loops: Loops = NUMPY_LOOPS) -> tuple[Keys, Indices]:
    """Keys that include those of a column, as `number_keys` gives them, and each row's place."""
    if is_text(column):
        return Distinct.of(column, loops).groups()
    return number_keys(keys_of(column), loops)


def groups_in_place(column: Stored, loops: Loops) -> tuple[Keys, Any]:
    """`groups_of`, with places that compiled loops can read among the rows that were left out."""
    if not isinstance(column, KeptColumn):
        return groups_of(column, loops)
    keys, codes = groups_of(column.values, loops)
    return keys, KeptColumn(codes, column.rows)


def groups_in(frame: Frame, name: str) -> tuple[Keys, Indices]:
    """`groups_of` a column of labels, with the keys in order."""
    keys, codes = groups_of(stored(frame.labels)[name], frame.loops)
    if (keys[1:] > keys[:-1]).all():
        return keys, codes
    keys, ranks = sorted_keys(keys)
    return keys, frame.loops.look_up(ranks, 0, codes)


def keys_in(frame: Frame, name: str) -> Keys:
    """`keys_of` a column of labels."""
    return keys_of(stored(frame.labels)[name], frame.loops)


def pair_keys(first: tuple[Keys, Indices], second: tuple[Keys, Indices]) -> Keys:
    """From two results of `number_keys`, a key for each row's combination."""
    one, other = scramble(first[0]).view(np.int64).take(first[1]), second[0].take(second[1])
    return scramble(one ^ other).view(np.int64)


def paired(first: tuple[Keys, Indices], second: tuple[Keys, Indices]) -> tuple[Keys, Indices]:
    """Distinct keys that include `pair_keys`, and each row's place among them."""
    count = len(second[0])
    cells, codes = number_keys(np.asarray(first[1]) * count + np.asarray(second[1]))
    rows, columns = np.divmod(cells, max(count, 1))
    return pair_keys((first[0], rows), (second[0], columns)), codes

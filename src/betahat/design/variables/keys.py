"""Integer keys for the values of a column, equal where the values are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
import polars as pl

from betahat.design.frame import Frame
from betahat.linalg.arrays import Indices
from betahat.linalg.grouped import Keys, number_keys, scramble
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops
from betahat.sources.arrow_text import ArrowText, buffers_of, is_coded, joined_text, text_series
from betahat.sources.batch import LONG_INTEGERS, Stored, stored

_SAMPLED = 4_096


def is_text(column: Stored) -> TypeGuard[pl.Series | ArrowText]:
    """Whether values are told apart by their text, since NumPy has no type for them."""
    if isinstance(column, np.ndarray) or column.dtype.is_temporal():
        return False
    dtype = column.dtype
    return not dtype.is_numeric() or dtype.is_decimal() or dtype in LONG_INTEGERS


@dataclass(frozen=True, eq=False)
class Distinct:
    """A column's values with few repeats, or in compiled loops none, and each row's place there."""

    found: Any
    """The values, as a Series or an Arrow array."""
    places: Indices
    known_digests: Keys | None = None

    @staticmethod
    def of(column: pl.Series | ArrowText, loops: Loops) -> "Distinct":
        """For a column without nulls."""
        if isinstance(column, ArrowText):
            digests = None if is_coded(column.array) else loops.digests(*buffers_of(column.array))
            rows, places = loops.distinct(
                column.codes() if digests is None else digests, column.marks
            )
            return Distinct(column.taken(rows), places, None if digests is None else digests[rows])
        if isinstance(column.dtype, pl.Enum | pl.Categorical):
            keys = column.to_physical().to_numpy().astype(np.intp)
        elif not loops.is_compiled and column.head(_SAMPLED).n_unique() > 0.9 * _SAMPLED:
            # So few values repeat that finding them would cost more than it saves.
            return Distinct(column, np.arange(len(column)))
        else:
            # Polars' own hash is good enough to tell values apart within one batch.
            keys = column.hash().to_numpy().view(np.int64)
        rows, places = loops.distinct(keys)
        return Distinct(column[rows], places)

    @staticmethod
    def within(frame: Frame, column: pl.Series | ArrowText) -> "Distinct":
        """Of one of a frame's columns."""
        return frame.once("distinct", column, lambda: Distinct.of(column, frame.loops))

    @cached_property
    def values(self) -> pl.Series:
        """The values as a Series."""
        return self.found if isinstance(self.found, pl.Series) else text_series(self.found)

    def joined(self) -> str:
        """The values of a text column, joined by NUL."""
        if isinstance(self.found, pl.Series):
            return str(self.found.str.join("\0")[0])
        return joined_text(self.found)

    @property
    def digests(self) -> Keys:
        """Of each value's text."""
        if self.known_digests is not None:
            return self.known_digests
        if not isinstance(self.found, pl.Series):
            return NUMPY_LOOPS.digests(*buffers_of(self.found))
        text = self.found.cast(pl.String)
        offsets = np.zeros(len(text) + 1, np.intp)
        np.cumsum(text.str.len_bytes().to_numpy(), out=offsets[1:])
        content = np.frombuffer(text.str.join().cast(pl.Binary)[0], np.uint8)
        return NUMPY_LOOPS.digests(offsets, content)

    def groups(self, loops: Loops) -> tuple[Keys, Indices]:
        """`groups_of` the column."""
        if loops.is_compiled:
            return self.digests, self.places
        keys, codes = _number_digests(self.digests)
        return keys, codes.take(self.places)


def keys_of(column: Stored, loops: Loops = NUMPY_LOOPS) -> Keys:
    """Whole numbers stand for themselves; text and fractions for a 64-bit digest."""
    if is_text(column):
        distinct = Distinct.of(column, loops)
        return distinct.digests.take(distinct.places)
    assert not isinstance(column, ArrowText)
    values = column.to_physical().to_numpy() if isinstance(column, pl.Series) else column
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64, copy=False)
    if values.dtype.kind != "f" or (exact := whole == values).all():
        return whole
    return np.where(exact, whole, scramble(values.astype(np.float64).view(np.int64)).view(np.int64))


def _number_digests(digests: Keys) -> tuple[Keys, Indices]:
    """`number_keys` by a plain sort, which is several times faster than sorting row numbers."""
    # The high bits nearly always settle the order, so the low ones can carry each row's number.
    low_bits = (1 << len(digests).bit_length()) - 1
    order = np.sort((digests & ~low_bits) | np.arange(len(digests))) & low_bits
    ordered = digests.take(order)
    if not len(digests) or (ordered[1:] < ordered[:-1]).any():
        return number_keys(digests)
    is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    codes = np.empty(len(digests), dtype=np.intp)
    codes[order] = is_new.cumsum() - 1
    return ordered[is_new], codes


def groups_of(column: Stored, loops: Loops = NUMPY_LOOPS) -> tuple[Keys, Indices]:
    """Keys that include those of a column, as `number_keys` gives them, and each row's place."""
    if is_text(column):
        return Distinct.of(column, loops).groups(loops)
    return number_keys(keys_of(column), loops)


def groups_in(frame: Frame, name: str) -> tuple[Keys, Indices]:
    """`groups_of` a column of labels, with the keys in order."""
    keys, codes = groups_of(stored(frame.labels)[name], frame.loops)
    if (keys[1:] > keys[:-1]).all():
        return keys, codes
    keys, ranks = _number_digests(keys)
    return keys, frame.loops.look_up(ranks, 0, codes)


def keys_in(frame: Frame, name: str) -> Keys:
    """`keys_of` a column of labels."""
    return keys_of(stored(frame.labels)[name], frame.loops)


def paired(first: tuple[Keys, Indices], second: tuple[Keys, Indices]) -> tuple[Keys, Indices]:
    """From two results of `number_keys`, a key for each combination and each row's place."""
    count = len(second[0])
    cells, codes = number_keys(first[1] * count + second[1])
    rows, columns = np.divmod(cells, max(count, 1))
    return scramble(scramble(first[0][rows]).view(np.int64) ^ second[0][columns]).view(
        np.int64
    ), codes

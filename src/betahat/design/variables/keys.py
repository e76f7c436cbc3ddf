"""Integer keys for the values of a column, equal where the values are."""

from typing import Any, TypeGuard

import numpy as np
import polars as pl

from betahat.linalg.arrays import Indices
from betahat.linalg.grouped import Keys, number_keys, scramble
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops
from betahat.sources.batch import LONG_INTEGERS, Column

_SAMPLED = 4_096
_MULTIPLIERS = np.array([0xBF58476D1CE4E5B9, 0x94D049BB133111EB], dtype=np.uint64)
_WORD_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], dtype=np.uint64)


def _digests(text: pl.Series) -> Keys:
    """A 64-bit digest of each value's UTF-8 bytes, mixed in eight at a time.

    Polars' own hash changes between versions, which the workers of a cluster may not share.
    """
    lengths = text.str.len_bytes().to_numpy().astype(np.intp)
    content = text.str.join().cast(pl.Binary)[0] + bytes(8)
    words = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
    starts, digests = lengths.cumsum() - lengths, lengths.astype(np.uint64) * _MULTIPLIERS[0]
    rows: Any = slice(None)
    while True:
        mixed = digests[rows] ^ (words[starts] & _WORD_MASKS.take(lengths, mode="clip"))
        for multiplier in _MULTIPLIERS:
            mixed *= multiplier
            mixed ^= mixed >> np.uint64(32)
        digests[rows], starts, lengths = mixed, starts + 8, lengths - 8
        if not (longer := lengths > 0).any():
            break
        if not longer.all():
            kept = np.flatnonzero(longer)
            rows = kept if isinstance(rows, slice) else rows.take(kept)
            starts, lengths = starts.take(kept), lengths.take(kept)
    keys: Keys = digests.view(np.int64)
    return keys


def _is_text(column: Column) -> TypeGuard[pl.Series]:
    """Whether values are told apart by their text, since NumPy has no type for them."""
    if not isinstance(column, pl.Series) or column.dtype.is_temporal():
        return False
    dtype = column.dtype
    return not dtype.is_numeric() or dtype.is_decimal() or dtype in LONG_INTEGERS


def distinct_values(column: pl.Series, loops: Loops) -> tuple[pl.Series, Indices]:
    """The values with few repeats, and each row's place among them."""
    # Polars' own hash is good enough to tell values apart within one batch.
    plain = column.to_physical() if isinstance(column.dtype, pl.Enum | pl.Categorical) else column
    rows, places = loops.distinct(plain.hash().to_numpy().view(np.int64))
    return column[rows], places


def _distinct_digests(column: pl.Series, loops: Loops) -> tuple[Keys, Indices]:
    """Digests with few repeats, and each row's place among them."""
    if not loops.is_compiled and column.head(_SAMPLED).n_unique() > 0.9 * _SAMPLED:
        # So few values repeat that finding them would cost more than it saves.
        return _digests(column.cast(pl.String)), np.arange(len(column))
    distinct, places = distinct_values(column, loops)
    return _digests(distinct.cast(pl.String)), places


def keys_of(column: Column, loops: Loops = NUMPY_LOOPS) -> Keys:
    """Whole numbers stand for themselves; text and fractions for a 64-bit digest."""
    if _is_text(column):
        digests, places = _distinct_digests(column, loops)
        return digests.take(places)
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


def groups_of(column: Column, loops: Loops = NUMPY_LOOPS) -> tuple[Keys, Indices]:
    """Keys that include those of a column, as `number_keys` gives them, and each row's place."""
    if not _is_text(column):
        return number_keys(keys_of(column), loops)
    digests, places = _distinct_digests(column, loops)
    if loops.is_compiled:
        return digests, places
    keys, codes = _number_digests(digests)
    return keys, codes.take(places)


def paired(first: tuple[Keys, Indices], second: tuple[Keys, Indices]) -> tuple[Keys, Indices]:
    """From two results of `number_keys`, a key for each combination and each row's place."""
    count = len(second[0])
    cells, codes = number_keys(first[1] * count + second[1])
    rows, columns = np.divmod(cells, max(count, 1))
    return scramble(scramble(first[0][rows]).view(np.int64) ^ second[0][columns]).view(
        np.int64
    ), codes

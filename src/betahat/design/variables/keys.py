"""Integer keys for the values of a column, equal where the values are."""

import numpy as np
import polars as pl

from betahat.linalg.arrays import Indices
from betahat.linalg.grouped import Keys, number_keys, scramble
from betahat.sources.batch import LONG_INTEGERS, Column

_WORD_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], dtype=np.uint64)


def _digests(text: pl.Series) -> Keys:
    """A 64-bit digest of each value's UTF-8 bytes, mixed in eight at a time.

    Polars' own hash changes between versions, which the workers of a cluster may not share.
    """
    lengths = text.str.len_bytes().to_numpy().astype(np.intp)
    content = text.str.join().cast(pl.Binary)[0] + bytes(8)
    words = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
    starts, digests = lengths.cumsum() - lengths, scramble(lengths)
    rows = np.arange(len(text))
    while len(rows):
        word = words[starts] & _WORD_MASKS.take(lengths, mode="clip")
        digests[rows] = scramble(digests[rows] ^ word)
        longer = lengths > 8
        rows, starts, lengths = rows[longer], starts[longer] + 8, lengths[longer] - 8
    return digests.view(np.int64)


def _text_keys(column: pl.Series) -> Keys:
    """Digest each distinct value once. Polars' hash only tells them apart within this batch."""
    text = column.cast(pl.String)
    hashes = text.hash().to_numpy()
    slots = (hashes & np.uint64((1 << len(text).bit_length()) - 1)).astype(np.intp)
    owners = np.empty(2 * len(text) + 1, dtype=np.intp)
    owners[slots] = rows = np.arange(len(text))
    # Each row follows the last one in its slot, unless that has another value.
    leaders = owners[slots]
    leaders = np.where(hashes[leaders] == hashes, leaders, rows)
    distinct = np.flatnonzero(leaders == rows)
    keys = np.empty(len(text), dtype=np.int64)
    keys[distinct] = _digests(text.gather(distinct))
    return keys[leaders]


def keys_of(column: Column) -> Keys:
    """Whole numbers stand for themselves; text and fractions for a 64-bit digest."""
    if isinstance(column, pl.Series):
        dtype = column.dtype
        if dtype.is_temporal():
            column = column.to_physical()
        elif not dtype.is_numeric() or dtype.is_decimal() or dtype in LONG_INTEGERS:
            return _text_keys(column)
        column = column.to_numpy()
    with np.errstate(invalid="ignore"):
        whole = column.astype(np.int64, copy=False)
    if column.dtype.kind != "f" or (exact := whole == column).all():
        return whole
    return np.where(exact, whole, scramble(column.astype(np.float64).view(np.int64)).view(np.int64))


def paired(first: tuple[Keys, Indices], second: tuple[Keys, Indices]) -> tuple[Keys, Indices]:
    """From two results of `number_keys`, a key for each combination and each row's place."""
    count = len(second[0])
    cells, codes = number_keys(first[1] * count + second[1])
    rows, columns = np.divmod(cells, max(count, 1))
    return scramble(scramble(first[0][rows]).view(np.int64) ^ second[0][columns]).view(
        np.int64
    ), codes

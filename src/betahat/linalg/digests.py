"""A 64-bit digest of each value of a text column: its UTF-8 bytes, mixed in eight at a time.

Polars' own hash changes between versions, which the workers of a cluster may not share.
"""

from typing import Any

import numpy as np

from betahat.linalg.arrays import Indices

_FIRST, _SECOND = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_WORD_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], dtype=np.uint64)


def start_of(lengths: Any) -> Any:
    """The digest before any byte is mixed in. It takes arrays, or compiled, single numbers."""
    return lengths * np.uint64(_FIRST)


def mixed_in(digests: Any, words: Any) -> Any:
    """The digest after eight more bytes."""
    mixed = (digests ^ words) * np.uint64(_FIRST)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(_SECOND)
    return mixed ^ (mixed >> np.uint64(32))


def digests_of(offsets: Indices, content: Any) -> Indices:
    """Of the values that lie end to end in an array of bytes."""
    padded = np.concatenate([content[offsets[0] : offsets[-1]], np.zeros(8, np.uint8)])
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    starts, lengths = offsets[:-1] - offsets[0], np.diff(offsets)
    digests = start_of(lengths.astype(np.uint64))
    rows: Any = slice(None)
    while True:
        own = words[starts] & _WORD_MASKS.take(lengths, mode="clip")
        digests[rows], starts, lengths = mixed_in(digests[rows], own), starts + 8, lengths - 8
        if not (longer := lengths > 0).any():
            break
        if not longer.all():
            kept = np.flatnonzero(longer)
            rows = kept if isinstance(rows, slice) else rows.take(kept)
            starts, lengths = starts.take(kept), lengths.take(kept)
    keys: Indices = digests.view(np.int64)
    return keys

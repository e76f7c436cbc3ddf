"""Where a sign occurs in some text, as a bit for each byte, so that NumPy takes 64 at a time."""

import re

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.uint64]


def mask_of(sign: bytes, data: bytes) -> Mask:
    """The bytes that are this sign. The first byte is the lowest bit of the first word."""
    bits = np.packbits(np.frombuffer(data, np.uint8) == ord(sign), bitorder="little")
    return np.concatenate([bits, np.zeros(-len(bits) % 8, np.uint8)]).view("<u8")


def _from(mask: Mask, places: NDArray[np.intp]) -> Mask:
    """Each place's word, without the bits that precede the place."""
    return np.asarray(mask[places >> 6] >> (places & 63).astype(np.uint64))


def is_marked(mask: Mask, places: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Whether each of these bytes is marked."""
    return (_from(mask, places) & 1).astype(bool)


def count(mask: Mask) -> int:
    """How many bytes are marked."""
    return int(np.bitwise_count(mask).sum())


def counts_before(mask: Mask, places: NDArray[np.intp]) -> NDArray[np.int64]:
    """How many marks precede each place."""
    through = np.cumsum(np.bitwise_count(mask), dtype=np.int64)
    return np.asarray(through[places >> 6] - np.bitwise_count(_from(mask, places)))


def _even(quotes: Mask) -> Mask:
    odd = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << shift
    # A word's highest bit now says whether it has an odd number, which flips all later words.
    carried = np.bitwise_xor.accumulate(odd[:-1] >> 63)
    odd[1:] ^= -carried
    return ~odd


def unquoted(data: bytes) -> Mask:
    """The bytes that have an even number of quotes up to and including them."""
    return _even(mask_of(b'"', data))


def plainly_unquoted(data: bytes, separator: str, ends: Mask) -> Mask | None:
    """`unquoted`, unless parsers would disagree on it. `ends` marks separators and line breaks.

    They disagree on a quote within a field, which some take to open a quotation and some do not.
    """
    quotes = mask_of(b'"', data)
    outside, before = _even(quotes), ends | quotes
    may_open = before << 1
    may_open[0] |= 1
    may_open[1:] |= before[:-1] >> 63
    if (quotes & ~outside & ~may_open).any():
        after_blanks = rb' (?<![^%b\n] ) *"' % re.escape(separator.encode())
        if (ends & ~outside).any() or re.search(after_blanks, data):
            return None
    return outside

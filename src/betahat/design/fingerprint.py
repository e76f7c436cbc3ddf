"""A checksum of the rows in their order, which does not depend on where batches end.

Sums over rows show a changed value in the design, but they show neither a new order of the rows
nor a change to columns outside the design, such as clusters and times. The CRC of two runs of
bytes follows from the CRC and length of each, so that batches merge.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from zlib_ng.zlib_ng import crc32, crc32_combine

from betahat.design.frame import Frame
from betahat.sources.batch import LONG_INTEGERS, Column, Stored, stored

# Shuffling or sorting moves nearly every value, so a few of the design's are enough to show it.
_OPENING_ROWS, _STRIDE, _PROBED_COLUMNS = 4_096, 1_021, 2


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """For each column, a checksum and the number of bytes that it covers."""

    checksums: Mapping[str, tuple[int, int]]

    def __add__(self, later: "Fingerprint") -> "Fingerprint":
        pairs = zip(self.checksums.items(), later.checksums.values(), strict=True)
        return Fingerprint(
            {
                name: (crc32_combine(first, second, size), before + size)
                for (name, (first, before)), (second, size) in pairs
            }
        )

    def matches(self, other: "Fingerprint") -> bool:
        """Whether they agree on the columns that both have, as a later pass may read more."""
        return all(other.checksums.get(name, own) == own for name, own in self.checksums.items())


def _holds_numbers(values: Stored) -> bool:
    """Text is left out: it is slow to check, and never shared with an array that can change."""
    if isinstance(values, np.ndarray):
        return True
    if values.dtype in LONG_INTEGERS:
        return False
    return values.dtype.is_integer() or values.dtype.is_float() or values.dtype.is_temporal()


def _checksum(column: Column) -> tuple[int, int]:
    if isinstance(column, pl.Series):
        column = (column.to_physical() if column.dtype.is_temporal() else column).to_numpy()
    # As floats, since that is what whole numbers become in a batch where some are missing.
    floats = np.ascontiguousarray(column, dtype=np.float64)
    return crc32(floats.data), floats.nbytes


def fingerprint(frame: Frame, design: Collection[str]) -> Fingerprint:
    """Of some rows of a few columns in the `design`, and of all rows of the frame's others."""
    columns, start, size = stored(frame.batch.columns), frame.batch.start, frame.batch.size
    if not frame.batch.is_numbered:
        return Fingerprint({})
    opening = max(_OPENING_ROWS - start, 0)
    spaced = opening + -(start + opening) % _STRIDE
    probed = islice((name for name in design if _holds_numbers(columns[name])), _PROBED_COLUMNS)
    places: Any = slice(0, opening)
    if spaced < size:
        # Polars takes these positions directly, but would run a query for a slice with a step.
        places = np.concatenate([np.arange(opening), np.arange(spaced, size, _STRIDE)])
        places = places.astype(np.uint32)
    checksums = {name: _checksum(columns[name][places]) for name in probed}
    for name in frame.used_columns.names:
        if name not in design and _holds_numbers(columns[name]):
            checksums[name] = _checksum(columns[name])
    return Fingerprint(checksums)

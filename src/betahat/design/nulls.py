"""A long Series' nulls and values, read from its Arrow buffers. Polars would copy them slowly."""

from typing import Any

import numpy as np
import polars as pl

from betahat.linalg.arrays import Mask
from betahat.sources.arrow_text import ArrowText
from betahat.sources.batch import Stored
from betahat.sources.tables.columns import SHARED_TYPES


def _present(array: Any) -> Mask:
    if (validity := array.buffers()[0]) is None:
        return np.full(len(array), not array.null_count)
    whole, spare = divmod(array.offset, 8)
    bits = np.frombuffer(validity, np.uint8, offset=whole)
    return np.unpackbits(bits, count=spare + len(array), bitorder="little")[spare:].view(bool)


def unpacked(values: pl.Series | ArrowText) -> tuple[Mask, Stored]:
    """Where the column has a value; and numbers as they lie, with anything in a null's place."""
    if isinstance(values, ArrowText):
        present = _present(values.array)
        return present if values.marks is None else present[values.marks], values
    # At the newest level, text is handed over as it is.
    array = values.to_arrow(compat_level=pl.CompatLevel.newest())
    if (dtype := SHARED_TYPES.get(type(values.dtype))) is None:
        return _present(array), values
    stored = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))
    return _present(array), stored[array.offset :]

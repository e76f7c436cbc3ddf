"""A long Series' nulls and values, read from its Arrow buffers. Polars would copy them slowly."""

from typing import Any

import numpy as np
import polars as pl

from betahat.linalg.arrays import Mask

_STORED_AS: dict[type, Any] = {
    pl.Float64: np.float64,
    pl.Float32: np.float32,
    pl.Int64: np.int64,
    pl.Int32: np.int32,
}


def _as_arrow(values: pl.Series) -> Any:
    # At the newest level, text is handed over as it is.
    return values.to_arrow(compat_level=pl.CompatLevel.newest())


def not_null(values: pl.Series) -> Mask:
    """Where the column has a value."""
    array = _as_arrow(values)
    if (validity := array.buffers()[0]) is None:
        return np.full(len(values), not values.has_nulls())
    whole, spare = divmod(array.offset, 8)
    bits = np.frombuffer(validity, np.uint8, offset=whole)
    return np.unpackbits(bits, count=spare + len(array), bitorder="little")[spare:].view(bool)


def stored_numbers(values: Any) -> Any:
    """The numbers as they lie, with anything at all in a null's place. Other types stay."""
    if (dtype := _STORED_AS.get(type(values.dtype))) is None:
        return values
    if not values.has_nulls():
        return values.to_numpy()
    array = _as_arrow(values)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]

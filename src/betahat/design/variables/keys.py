"""Integer keys for the values of a column, equal where the values are."""

import numpy as np
import polars as pl

from betahat.linalg.arrays import Indices
from betahat.linalg.grouped import Keys, number_keys, scramble
from betahat.sources.batch import Column


def keys_of(column: Column) -> Keys:
    """Whole numbers stand for themselves; text and fractions for a 64-bit digest."""
    if isinstance(column, pl.Series):
        if column.dtype.is_temporal():
            column = column.to_physical()
        elif not column.dtype.is_numeric() or column.dtype.is_decimal():
            return column.cast(pl.String).hash().to_numpy().view(np.int64)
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

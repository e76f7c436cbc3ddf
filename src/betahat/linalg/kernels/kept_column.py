"""A column of a large job that leaves some rows out, and is copied only for those who need that."""

from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.linalg.arrays import Indices

if TYPE_CHECKING:
    from betahat.linalg.kernels.with_gaps import KeptRows


class KeptColumn:
    """Some `rows` of the `values`, which NumPy sees as an array."""

    __slots__ = ("rows", "values")

    def __init__(self, values: Any, rows: "KeptRows") -> None:
        self.values, self.rows = values, rows

    def __len__(self) -> int:
        return self.rows.size

    @property
    def dtype(self) -> Any:
        """That of the values."""
        return self.values.dtype

    def __getitem__(self, rows: slice | Indices) -> Any:
        return self.values[self.rows.places(rows)]

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.asarray(self.rows.copied(self.values), dtype)

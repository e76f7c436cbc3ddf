"""A run of rows from a source, and the kinds of column that it can hold."""

from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from betahat.linalg.kernels.kept_column import KeptColumn
from betahat.records import record
from betahat.sources.arrow_text import ArrowText

# Numbers without a null mask stay NumPy arrays of any stride, so that they are never copied.
Column = NDArray[Any] | pl.Series
Numbers = np.ndarray | KeptColumn
Stored = Column | ArrowText | KeptColumn
Kind = Literal[
    "number",
    "float32",
    "boolean",
    "text",
    "labelled",
    "date",
    "datetime",
    "duration",
    "time",
    "other",
]
ValueCodes = Mapping[str, float]
"""For a labelled column, whose values are its labels: the number that each stands for."""

_KINDS: dict[type, Kind] = {
    pl.Float32: "float32",
    pl.Boolean: "boolean",
    pl.String: "text",
    pl.Categorical: "text",
    pl.Enum: "text",
    pl.Date: "date",
    pl.Datetime: "datetime",
    pl.Duration: "duration",
    pl.Time: "time",
    pl.Null: "number",
}

_UNCOPIED_TYPES = frozenset([ArrowText, KeptColumn])

LONG_INTEGERS = (pl.Int128, pl.UInt128)
"""NumPy has no such types."""
UNNUMBERED = -(1 << 62)
"""Where `Batch.start` counts from if the rows may come in another order in the next pass."""


class UnnumberedRowsError(Exception):
    """Asks the source to fix the order of its rows, and to repeat the pass."""


def kind_of(dtype: pl.DataType | np.dtype[Any]) -> Kind:
    """What a storage type means to a model."""
    if isinstance(dtype, np.dtype):
        return "float32" if dtype.char == "f" else "number"
    return _KINDS.get(type(dtype)) or ("number" if dtype.is_numeric() else "other")


def as_series(values: Column, name: str = "") -> pl.Series:
    """A column as a Polars Series, with NaN as null."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    return pl.Series(name, values, nan_to_null=True)


def codes_behind(labels: pl.Series, codes: ValueCodes) -> pl.Series:
    """A labelled column as numbers. A source lists the codes in the order of the levels."""
    if not isinstance(labels.dtype, pl.Enum):
        return labels.replace_strict(codes, return_dtype=pl.Float64)
    return pl.Series(list(codes.values()), dtype=pl.Float64).gather(labels.to_physical())


def as_read(values: Any) -> Any:
    """A stored column as an array or a Series."""
    if isinstance(values, ArrowText):
        return values.series
    return values if isinstance(values, pl.Series) else np.asarray(values)


class Uncopied(Mapping[str, Any]):
    """Columns that compiled loops read where they are `stored`. Other readers get a copy."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.stored = stored

    def __getitem__(self, name: str) -> Any:
        return as_read(self.stored[name])

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


def stored(columns: Mapping[str, Any]) -> Mapping[str, Any]:
    """The columns, in the form that costs least for compiled loops to read."""
    return columns.stored if type(columns) is Uncopied else columns


def for_any_reader(columns: Mapping[str, Stored]) -> Mapping[str, Any]:
    """Stored columns, as any reader can take them."""
    are_plain = _UNCOPIED_TYPES.isdisjoint(map(type, columns.values()))
    return columns if are_plain else Uncopied(columns)


@record
class Batch:
    """`size` consecutive rows, of which the first is row `start` of the data, counted from 0."""

    columns: Mapping[str, Column]
    start: int
    size: int
    value_codes: Mapping[str, ValueCodes] = field(default_factory=dict)
    """For the columns that are labelled."""

    @staticmethod
    def of(frame: pl.DataFrame, start: int) -> "Batch":
        """The rows of a frame."""
        return Batch(frame.to_dict(), start, frame.height)

    @property
    def is_numbered(self) -> bool:
        """Whether `start` means the same row in every pass."""
        return self.start >= 0

    def slice(self, offset: int, most: int) -> "Batch":
        """Up to `most` rows from `offset`, without copying."""
        if offset == 0 and most >= self.size:
            return self
        size = min(most, self.size - offset)
        columns = {
            name: values[offset : offset + size]
            if isinstance(values, np.ndarray)
            else values.slice(offset, size)
            for name, values in stored(self.columns).items()
        }
        return Batch(for_any_reader(columns), self.start + offset, size, self.value_codes)

    def split(self, most: int) -> list["Batch"]:
        """Cut into nearly equal batches of up to `most` rows."""
        if self.size <= most:
            return [self]
        count = -(-self.size // most)
        size = -(-self.size // count)
        return [self.slice(offset, size) for offset in range(0, self.size, size)]

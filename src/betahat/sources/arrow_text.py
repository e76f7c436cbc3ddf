"""A long column of text, left as Arrow and pandas hold it.

Polars needs 16 more bytes for each value, which take as long to write as a pass takes to read.
Compiled loops can do without them.
"""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from betahat.linalg.arrays import Indices, Mask

LONG_TEXT_ROWS = 50_000
TEXT_TYPES = ("string", "large_string")


def is_coded(array: Any) -> bool:
    """Whether an Arrow array holds each value's place in a dictionary."""
    return hasattr(array.type, "value_type")


def buffers_of(array: Any) -> tuple[Any, Any]:
    """Where each value of plain text starts, then where the last ends; and the bytes."""
    _, starts, content = array.buffers()
    dtype = np.int32 if array.type == "string" else np.int64
    offsets = np.frombuffer(starts, dtype, array.offset + len(array) + 1)[array.offset :]
    return offsets, np.frombuffer(content or b"", np.uint8)


def text_series(array: Any) -> pl.Series:
    """An Arrow array of text as a Series."""
    if is_coded(array):
        array = array.cast(array.type.value_type)
    # Arrow makes Polars' views in half the time, but takes longer to start.
    is_quicker = len(array) > 10_000 and array.nbytes < 2**31
    series = pl.from_arrow(array.cast("string_view") if is_quicker else array, rechunk=False)
    assert isinstance(series, pl.Series)
    return series


def _arrow_integers(values: Any) -> Any:
    """From its buffer, since `pyarrow.array` would import pandas."""
    import pyarrow

    buffer = pyarrow.py_buffer(np.ascontiguousarray(values, np.int64))
    return pyarrow.Array.from_buffers(pyarrow.int64(), len(values), [None, buffer])


class ArrowText:
    """The rows of an Arrow array that have `marks`, or all for None. It may be a dictionary."""

    dtype = pl.String()

    def __init__(
        self, array: Any, marks: Mask | None = None, by_code: dict[Any, Any] | None = None
    ) -> None:
        self.array, self.marks = array, marks
        self.by_code = by_code
        """If the whole column has one dictionary: what its parts have worked out for each code."""
        self._size = len(array) if marks is None else int(np.count_nonzero(marks))

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return self.series.__reduce__()  # type: ignore[return-value]

    @cached_property
    def series(self) -> pl.Series:
        """For readers other than compiled loops."""
        whole = text_series(self.array)
        return whole if self.marks is None else whole.filter(pl.Series(self.marks))

    def has_nulls(self) -> bool:
        """Whether any row of the array is null, marked or not."""
        return bool(self.array.null_count)

    def slice(self, offset: int, size: int) -> "ArrowText":
        """Some rows of a whole column."""
        assert self.marks is None
        return ArrowText(self.array.slice(offset, size), None, self.by_code)

    def in_one_piece(self) -> "ArrowText":
        """With its chunks joined, as the other methods need."""
        chunks = getattr(self.array, "chunks", [self.array])
        array = chunks[0] if len(chunks) == 1 else self.array.combine_chunks()
        return ArrowText(array, self.marks, self.by_code)

    def where(self, wanted: Mask) -> "ArrowText":
        """Only the wanted rows."""
        return ArrowText(self.array, narrowed(self.marks, wanted), self.by_code)

    def codes(self) -> Any:
        """The places in its dictionary, with anything for a null."""
        array = self.array
        places = np.frombuffer(array.buffers()[1], np.int32, array.offset + len(array))
        return places[array.offset :]

    def marked_codes(self) -> Any:
        """`codes` of the marked rows."""
        return self.codes() if self.marks is None else self.codes()[self.marks]

    def taken(self, rows: Indices) -> Any:
        """The array's values in these rows, marked or not, as plain text."""
        if is_coded(self.array):
            return self.array.dictionary.take(_arrow_integers(self.codes()[rows]))
        return self.array.take(_arrow_integers(rows))


def coded_text(codes: pl.Series, levels: pl.Series) -> ArrowText:
    """From each row's place among some levels."""
    import pyarrow

    places = codes.cast(pl.Int32).rechunk().to_arrow()
    dictionary = levels.to_arrow(compat_level=pl.CompatLevel.oldest())
    return ArrowText(pyarrow.DictionaryArray.from_arrays(places, dictionary, safe=False), None, {})


def narrowed(marks: Mask | None, wanted: Mask) -> Mask:
    """The marks of all rows, once only the wanted ones of the marked rows stay."""
    if marks is None:
        return wanted
    result = marks.copy()
    result[marks] = wanted
    return result

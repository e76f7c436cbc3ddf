"""What every file format provides: named columns, read a chunk at a time."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from betahat.errors import DataError
from betahat.sources.batch import ValueCodes
from betahat.sources.files.data_file import DataFile
from betahat.sources.files.values.spelling import PlainNumbers

Span = Any
"""A stretch of a file that can be read on its own, in the format's terms. None is all of it."""
Plain = Mapping[str, PlainNumbers]
"""The columns that a reader may parse as Float64 by itself."""


@contextmanager
def reading(title: str, *errors: type[BaseException]) -> Iterator[None]:
    """Turn what a reader raises for a damaged file into an error that names the file."""
    usual = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, EOFError, zlib.error)
    errors = (*usual, *errors)
    try:
        yield
    except errors as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        refused = isinstance(error, PermissionError | FileNotFoundError)
        advice = "" if refused else " If it is truncated or corrupt, save or copy it again."
        raise DataError(f"Cannot read {title}: {cause}.{advice}") from error


def pick(frame: pl.DataFrame, names: Sequence[str]) -> dict[str, pl.Series]:
    """Columns by their exact names, some of which `select` would read as patterns."""
    return {name: frame.get_column(name) for name in names}


def joined(parts: Sequence[pl.Series], dtype: pl.DataType) -> pl.Series:
    """Any number of parts of a column, one after another."""
    return pl.concat(parts) if parts else pl.Series(dtype=dtype)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive rows of one file, as the file holds them."""

    columns: Mapping[str, pl.Series]
    size: int
    places: Sequence[int]
    """Each row's line or row number, as the user sees it."""
    share: float
    """How much of the file has been read."""


class FileTable(ABC):
    """One file. It is small to pickle, so that a worker can read the file for itself."""

    place = "row"
    """What `Chunk.places` count."""
    separator: str | None = None

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self.dtypes: dict[str, pl.DataType | None] = {}
        """The columns, with None for text that may spell numbers or dates."""
        self.repeated: dict[str, list[str]] = {}
        """The names that several columns had, and what those are called now."""
        self.notes: list[str] = []
        self.column_notes: dict[str, str] = {}
        self.value_codes: dict[str, ValueCodes] = {}
        self.variable_labels: dict[str, str] = {}
        self.stored_index: Sequence[str] = ()
        """Columns that the file declares to name its rows."""

    @property
    @abstractmethod
    def weight(self) -> int:
        """Roughly how many bytes the whole table takes in memory."""

    @abstractmethod
    def chunks(
        self, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
    ) -> Iterator[Chunk]:
        """Read some columns. `plain` ones may come as Float64. `serial` asks for one thread."""

    def expect(self, names: Iterable[str]) -> None:  # noqa: B027
        """Settle these columns' `dtypes`, in a format that must read them to know."""

    def spans(self) -> Iterator[tuple[Span, int | None]]:
        """Stretches that cover the file in order, each with its row count if that is known."""
        yield None, None

    def opening(self, rows: int) -> Span:
        """A span that starts with the first `rows` rows, and is cheap to leave unfinished."""
        return None

    def sample(self) -> Mapping[str, pl.Series]:
        """Enough of each text column to tell how it is spelt."""
        names = [name for name, dtype in self.dtypes.items() if dtype is None]
        first = next(self.chunks(names, {}, serial=True), None) if names else None
        return {} if first is None else first.columns

    def label(self, name: str, label: str | None) -> None:
        """Record what the file calls a column in words, if it says."""
        if words := " ".join((label or "").split()):
            self.variable_labels[name] = words

    def note(self, text: str) -> None:
        """Record an assumption once."""
        if text not in self.notes:
            self.notes.append(text)


class LoadedTable(FileTable):
    """A format that can only be read whole."""

    first_place = 1

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        self._columns: Mapping[str, pl.Series] | None = self.load()

    @abstractmethod
    def load(self) -> Mapping[str, pl.Series]:
        """Read the file, and fill in `dtypes`."""

    def declare(self, columns: Mapping[str, pl.Series]) -> Mapping[str, pl.Series]:
        """Fill in `dtypes` for columns whose text may spell numbers or dates."""
        self.dtypes = {
            name: None if values.dtype == pl.String else values.dtype
            for name, values in columns.items()
        }
        return columns

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_columns": None}

    @property
    def weight(self) -> int:
        # The rows are in memory already, so there is nothing to gain by streaming them.
        return 0

    def chunks(
        self, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
    ) -> Iterator[Chunk]:
        columns = self.load() if self._columns is None else self._columns
        size = max(map(len, columns.values()), default=0)
        places = range(self.first_place, self.first_place + size)
        yield Chunk({name: columns[name] for name in names}, size, places, 1.0)

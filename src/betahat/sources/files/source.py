"""Files as a source: held in memory if they are small, and otherwise streamed on every pass."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from betahat.errors import DataError
from betahat.sources.batch import Batch, Kind, ValueCodes, for_any_reader, kind_of, stored
from betahat.sources.files.collection import (
    Collection,
    Labelled,
    convert,
    place_in,
    raw_chunks,
    typed_chunks,
)
from betahat.sources.files.finding import find_files
from betahat.sources.files.kept_columns import FileBatch
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.table import FileTable, Span, joined
from betahat.sources.files.values.spelling import Spelling
from betahat.sources.forking import require_polars_threads
from betahat.sources.source import HEAD_ROWS, ROW_NAMES, BatchLoader, Source, loaded
from betahat.sources.tables.columns import unwrapped
from betahat.sources.tables.memory import MemorySource


def _value_codes(spellings: Mapping[str, Spelling]) -> dict[str, ValueCodes]:
    return {name: each.codes for name, each in spellings.items() if isinstance(each, Labelled)}


def batch_of(
    columns: Mapping[str, pl.Series], spellings: Mapping[str, Spelling], start: int, size: int
) -> Batch:
    """Converted columns as a batch."""
    arrays = {
        name: unwrapped(own) if isinstance(own, pl.Series) else own
        for name, own in stored(columns).items()
    }
    return Batch(for_any_reader(arrays), start, size, _value_codes(spellings))


def empty_batch(spellings: Mapping[str, Spelling], start: int = 0) -> Batch:
    """No rows, with the columns' types."""
    columns = {name: pl.Series(dtype=each.dtype) for name, each in spellings.items()}
    return Batch(columns, start, 0, _value_codes(spellings))


@dataclass(frozen=True)
class Counted:
    """A span of a file, whose `size` rows start at row `start` of the data."""

    table: FileTable
    span: Span
    start: int
    size: int


def count_rows(table: FileTable, span: Span) -> int:
    """The number of rows in a span."""
    return sum(chunk.size for chunk in raw_chunks(table, [], {}, span))


class FileSource(Source):
    """What small, streamed and clustered files have in common."""

    def __init__(self, files: Collection) -> None:
        self.files = files
        self._names = [*(name for name in files.columns if name != ROW_NAMES), *files.repeated]
        self.stored_index = [name for table in files.tables for name in table.stored_index]
        self.variable_labels = {
            name: label
            for table in reversed(files.tables)
            for name, label in table.variable_labels.items()
        }
        self._used: tuple[str, ...] = ()

    def __repr__(self) -> str:
        def describe(name: str) -> str:
            try:
                return f"{name} ({self.kind(name)})"
            except DataError:
                return f"{name} (unclear)"

        shown = self._names[:30]
        self.files.expect(shown)
        more = [f"and {len(self._names) - len(shown):,} more"] * (len(self._names) > len(shown))
        columns = ", ".join([*map(describe, shown), *more])
        clear = [name for name in shown if not describe(name).endswith("(unclear)")]
        return "\n".join([f"Data from {self.files.title}: {columns}", *self.files.notes(clear)])

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def paths(self) -> Sequence[Path]:
        return [table.file.path for table in self.files.tables if not table.file.is_copy]

    @property
    def notes(self) -> Sequence[str]:
        return self.files.notes(self._used)

    @property
    def label_column(self) -> str | None:
        if ROW_NAMES in self.files.columns:
            return ROW_NAMES
        used = self._used
        try:
            return super().label_column
        finally:
            self._used = used

    def kind(self, name: str) -> Kind:
        spelling = self.files.spelling(name)
        return "labelled" if isinstance(spelling, Labelled) else kind_of(spelling.dtype)

    def value_codes(self, names: Sequence[str]) -> Mapping[str, ValueCodes]:
        return _value_codes({name: self.files.spelling(name) for name in names})

    def kinds(self, names: Sequence[str]) -> tuple[Kind, ...]:
        self.files.expect(names)
        return super().kinds(names)

    def spellings(self, names: Sequence[str]) -> dict[str, Spelling]:
        """The rules for columns that are about to be read, whose notes then apply."""
        self.files.expect(names)
        spellings = {name: self.files.spelling(name) for name in names}
        self._used = tuple(dict.fromkeys([*self._used, *names]))
        return spellings

    def to_polars(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        return super().to_polars(self.files.columns if names is None else names)


class HeldFiles(FileSource):
    """Small files, which are read once and then behave like a frame."""

    is_in_memory = True

    def __init__(self, files: Collection) -> None:
        super().__init__(files)
        self._size = sum(chunk.size for _, chunk in files.held)
        self._memory = MemorySource(files.columns, self._column)

    def _column(self, index: int) -> pl.Series:
        name = self.files.columns[index]
        spelling = {name: self.files.spelling(name)}
        self._memory.codes.update(_value_codes(spelling))
        parts = [
            convert(table, chunk, spelling)[name]
            if name in chunk.columns
            else pl.repeat(None, chunk.size, dtype=spelling[name].dtype, eager=True)
            for table, chunk in self.files.held
        ]
        return joined(parts, spelling[name].dtype).rechunk()

    def head(self, names: Sequence[str]) -> Batch:
        self.spellings(names)
        return self._memory.head(names) if names else Batch({}, 0, min(self._size, HEAD_ROWS))

    def loaders(self, names: Sequence[str], rows: int) -> Iterable[BatchLoader]:
        self.spellings(names)
        return self._memory.loaders(names, rows) if names else [loaded(Batch({}, 0, self._size))]

    def locate(self, row: int) -> str:
        within = row
        for table, chunk in self.files.held:
            if within < chunk.size:
                return place_in(table, chunk.places[within])
            within -= chunk.size
        return super().locate(row)


class StreamedFiles(FileSource):
    """Files that are read on the columns that a pass uses, and again unless those are kept."""

    def __init__(self, files: Collection) -> None:
        super().__init__(files)
        self._counted: list[Counted] = []
        self._uncounted: Iterator[tuple[FileTable, Span, int | None]] | None = None

    def head(self, names: Sequence[str]) -> Batch:
        spellings = self.spellings(names)
        opening = (
            chunk
            for table in self.files.tables
            for chunk in typed_chunks(table, spellings, table.opening(HEAD_ROWS), serial=True)
        )
        chunks, size = [], 0
        while size < HEAD_ROWS and (chunk := next(opening, None)):
            chunks.append(chunk)
            size += chunk.size
        if not chunks:
            return empty_batch(spellings)
        columns = {name: pl.concat([chunk.columns[name] for chunk in chunks]) for name in names}
        return batch_of(columns, spellings, 0, size).slice(0, HEAD_ROWS)

    def _read(self, names: Sequence[str]) -> Iterator[FileBatch]:
        spellings = self.spellings(names)
        total = sum(table.file.size for table in self.files.tables)
        start = done = 0
        for table in self.files.tables:
            for chunk in typed_chunks(table, spellings, serial=self.threads == 1):
                if chunk.size:
                    share = (done + chunk.share * table.file.size) / total
                    yield FileBatch(batch_of(chunk.columns, spellings, start, chunk.size), share)
                    start += chunk.size
            done += table.file.size
        if not start:
            yield FileBatch(empty_batch(spellings), 1.0)

    def loaders(self, names: Sequence[str], rows: int) -> Iterator[BatchLoader]:
        for table in self.files.tables:
            table.file.require_unchanged()
        self.spellings(names)
        is_text = all(table.place == "line" for table in self.files.tables)
        # Batches of text end at the same rows whatever the columns, unless read on one thread.
        cuts = self.threads == 1 if is_text else frozenset(names)
        return self.files.kept.batches(names, cuts, self._read)

    def _count_to(self, row: int) -> Sequence[Counted]:
        """Spans as far as a row. They are counted only when a message needs one."""
        if self._uncounted is None:
            tables = self.files.tables
            self._uncounted = ((table, *span) for table in tables for span in table.spans())
        counted = self._counted
        while (end := counted[-1].start + counted[-1].size if counted else 0) <= row:
            if (following := next(self._uncounted, None)) is None:
                break
            table, span, size = following
            counted.append(
                Counted(table, span, end, count_rows(table, span) if size is None else size)
            )
        return counted

    def __copy__(self) -> "StreamedFiles":
        other = object.__new__(type(self))
        vars(other).update(vars(self), _counted=[], _uncounted=None)
        return other

    def locate(self, row: int) -> str:
        # A file that has changed or gone can no longer say which line a row was on.
        with suppress(DataError):
            counted = self._count_to(row)
            found = counted[bisect_right(counted, row, key=lambda each: each.start) - 1]
            within = row - found.start
            for chunk in raw_chunks(found.table, [], {}, found.span):
                if within < chunk.size:
                    return place_in(found.table, chunk.places[within])
                within -= chunk.size
        return super().locate(row)


def open_files(
    paths: Any, options: ReadOptions, storage_options: Mapping[str, Any] | None = None
) -> FileSource:
    """The source for a path, a glob, a folder, an address or a list of them."""
    require_polars_threads()
    files = Collection(find_files(paths, storage_options), options)
    return HeldFiles(files) if files.is_small else StreamedFiles(files)

"""Several files as one table: columns are matched by name, and each has one type throughout."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from betahat.errors import DataError, OptionError, listing, suggestion
from betahat.sources.arrow_text import ArrowText
from betahat.sources.batch import ValueCodes, for_any_reader, kind_of, stored
from betahat.sources.files.data_file import SMALL_BYTES, DataFile
from betahat.sources.files.formats.registry import open_table
from betahat.sources.files.kept_columns import KeptColumns
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.table import Chunk, FileTable, Plain, Span, joined, reading
from betahat.sources.files.values.inference import (
    AmbiguityError,
    ColumnContext,
    infer,
    proven_marks,
)
from betahat.sources.files.values.spelling import Numbers, Spelling, StrayError, Text, Typed
from betahat.sources.source import ROW_NAMES, row_names_notes

_SAMPLED_FILES = 8
_KEPT_MULTIPLE = 4
_STORED_TEXT = Typed(shared=pl.String())


@dataclass(frozen=True, kw_only=True)
class Labelled(Typed):
    """Value labels, with the code behind each."""

    codes: ValueCodes


def _shared_codes(name: str, tables: Sequence[FileTable]) -> ValueCodes | None:
    """A column's codes in order, unless a file lacks them or gives a label another code."""
    if not all(name in table.value_codes for table in tables):
        return None
    pairs = sorted(
        {(code, label) for each in tables for label, code in each.value_codes[name].items()}
    )
    codes = {label: code for code, label in pairs}
    return codes if len(codes) == len(pairs) else None


def place_in(table: FileTable, place: int) -> str:
    """A row as its user would look for it."""
    return f"{table.place} {place:,} of {table.file.title}"


def raw_chunks(
    table: FileTable, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
) -> Iterator[Chunk]:
    """Read from a file that must stay as it was, and add the values that its folders give."""
    own = [name for name in names if name in table.dtypes]
    table.file.require_unchanged()
    try:
        for chunk in table.chunks(own, plain, span, serial):
            given = {
                name: pl.repeat(
                    table.file.partition.get(name), chunk.size, dtype=pl.String, eager=True
                )
                for name in names
                if name not in table.dtypes
            }
            yield replace(chunk, columns=for_any_reader({**stored(chunk.columns), **given}))
    except DataError:
        # A file that is being written looks corrupt, and its real trouble is the better message.
        table.file.require_unchanged()
        raise
    table.file.require_unchanged()


def convert(
    table: FileTable, chunk: Chunk, spellings: Mapping[str, Spelling]
) -> Mapping[str, pl.Series]:
    """A chunk's columns in their types."""

    def converted(name: str) -> Any:
        own, how = stored(chunk.columns)[name], spellings[name]
        is_as_stored = isinstance(own, ArrowText) and how == _STORED_TEXT
        return own if is_as_stored else how.convert(name, chunk.columns[name])

    try:
        with reading(table.file.title):
            return for_any_reader({name: converted(name) for name in spellings})
    except StrayError as error:
        raise error.at(place_in(table, chunk.places[error.row]), chunk.places[error.row]) from None


def typed_chunks(
    table: FileTable, spellings: Mapping[str, Spelling], span: Span = None, serial: bool = False
) -> Iterator[Chunk]:
    """Read and convert some columns."""
    plain = {name: each.plain for name, each in spellings.items() if each.plain}
    for chunk in raw_chunks(table, list(spellings), plain, span, serial):
        yield replace(chunk, columns=convert(table, chunk, spellings))


def _shared_dtype(name: str, holders: Mapping[pl.DataType, FileTable]) -> pl.DataType:
    dtypes = [dtype for dtype in holders if dtype != pl.Null] or [pl.Float64()]
    if len(dtypes) == 1:
        return dtypes[0]
    families = {
        kind_of(dtype).replace("float32", "number").removesuffix("time") for dtype in dtypes
    }
    if families == {"text"}:
        if not all(isinstance(dtype, pl.Enum) for dtype in dtypes):
            return pl.String()
        levels = (level for dtype in dtypes for level in dtype.categories)  # type: ignore[attr-defined]
        return pl.Enum(list(dict.fromkeys(levels)))
    if len(families) == 1:
        with suppress(pl.exceptions.PolarsError):
            frames = [pl.DataFrame(schema={"values": dtype}) for dtype in dtypes]
            return pl.concat(frames, how="vertical_relaxed").dtypes[0]
    found = listing(f"{dtype} in {holders[dtype].file.title}" for dtype in dtypes)
    raise DataError(f"Column {name!r} is {found}. Give it the same type in every file.")


class Collection:
    """The files of one source, and what has been learnt of their columns so far."""

    def __init__(self, files: Sequence[DataFile], options: ReadOptions) -> None:
        self.options = options
        self.tables = [open_table(file, options) for file in files]
        others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        self.title = files[0].title + others
        self.repeated = {key: new for each in self.tables for key, new in each.repeated.items()}
        self.columns = list(
            dict.fromkeys(
                name for table in self.tables for name in (*table.dtypes, *table.file.partition)
            )
        )
        for name in options.text:
            if name not in self.columns:
                hint = suggestion(name, self.columns, "columns")
                raise OptionError(f"text={name!r} is not a column of {self.title}. {hint}")
        self.is_small = sum(table.weight for table in self.tables) <= SMALL_BYTES
        self.kept = KeptColumns(_KEPT_MULTIPLE * SMALL_BYTES)
        self._spellings: dict[str, Spelling] = {}

    @cached_property
    def held(self) -> list[tuple[FileTable, Chunk]]:
        """All the rows of small files, unconverted."""
        return [
            (table, chunk)
            for table in self.tables
            for chunk in raw_chunks(table, [*(table.file.partition | table.dtypes)], {})
        ]

    @cached_property
    def _samples(self) -> list[Mapping[str, pl.Series]]:
        if self.is_small:
            return [chunk.columns for _, chunk in self.held]
        last = len(self.tables) - 1
        chosen = {last * step // (_SAMPLED_FILES - 1) for step in range(_SAMPLED_FILES)}
        return [self.tables[at].sample() for at in sorted(chosen)]

    @cached_property
    def _marks(self) -> set[str]:
        columns = self._samples[0].values() if self._samples else ()
        return {mark for each in columns if each.dtype == pl.String for mark in proven_marks(each)}

    def expect(self, names: Sequence[str]) -> None:
        """Say which columns are wanted next, for formats that read several as fast as one."""
        for table in self.tables if any(name not in self._spellings for name in names) else ():
            table.expect(names)

    def spelling(self, name: str) -> Spelling:
        """How to convert a column. It is worked out on first use, so others cannot fail a fit."""
        if name not in self._spellings:
            self.expect([name])
            self._spellings[name] = self._find_spelling(name)
        return self._spellings[name]

    def _find_spelling(self, name: str) -> Spelling:
        if name in self.repeated:
            raise DataError(
                f"Several columns of {self.title} are named {name!r}. Refer to them as "
                f"{listing(map(repr, self.repeated[name]))}, and after a dot subtract {name!r}."
            )
        holders: dict[pl.DataType | None, FileTable] = {}
        for table in self.tables:
            if name not in table.dtypes and name not in table.file.partition and name != ROW_NAMES:
                raise DataError(
                    f"{table.file.title} has no column {name!r}, which other files have. "
                    "Add the column, or leave that file out."
                )
            holders.setdefault(table.dtypes.get(name), table)
        missing = self.options.missing
        if None in holders:
            return Text() if name == ROW_NAMES else self._infer(name)
        if name in (*self.options.text, ROW_NAMES):
            return Typed(shared=pl.String(), missing=missing)
        note = self.tables[0].column_notes.get(name)
        if codes := _shared_codes(name, self.tables):
            return Labelled(shared=pl.Enum(list(codes)), codes=codes, note=note)
        shared = _shared_dtype(
            name, {key: each for key, each in holders.items() if key is not None}
        )
        return Typed(shared=shared, missing=missing, note=note)

    def _evidence(self, name: str) -> Iterator[tuple[pl.Series, bool]]:
        """Ever more of a column's values, and whether they are all."""
        if not any(name in table.dtypes for table in self.tables):
            given = [table.file.partition[name] for table in self.tables]
            yield pl.Series(given, dtype=pl.String), True
            return
        samples = [each[name].cast(pl.String) for each in self._samples if name in each]
        seen = joined(samples, pl.String())
        yield seen, self.is_small
        for table in () if self.is_small else self.tables:
            for chunk in raw_chunks(table, [name], {}):
                more = chunk.columns[name].cast(pl.String)
                seen = pl.concat([seen.head(100_000), more]).unique(maintain_order=True)
                yield seen, False

    def _infer(self, name: str) -> Spelling:
        where = ColumnContext(
            self.title, self.options, self.tables[0].separator, True, lambda: self._marks
        )
        # A column that is blank or ambiguous in a sample is read on until its values tell.
        doubt = None
        for values, is_complete in self._evidence(name):
            try:
                if found := infer(name, values, replace(where, is_complete=is_complete)):
                    return found
            except AmbiguityError as error:
                doubt = doubt or error
        if doubt:
            raise DataError(*doubt.args)
        return Numbers(is_plain=False, missing=self.options.missing)

    def notes(self, names: Sequence[str]) -> list[str]:
        """What was assumed about the files, and about these columns."""
        notes = [note for table in self.tables for note in table.notes]
        notes += row_names_notes(self.columns)
        notes += filter(None, (self.spelling(name).note for name in names))
        return list(dict.fromkeys(notes))

"""Results in the chosen format, on standard output or in a file."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from betahat.api.output import WRITERS, in_slices, map_text
from betahat.api.printable import OFFICE_FORMATS, Printable, as_file
from betahat.cli.streams import require_standard_output
from betahat.errors import OptionError, printable, require_choice
from betahat.present.document.document import FORMATS, Document
from betahat.present.document.tables import TABLE_LINES
from betahat.present.document.terminal import coloured, coloured_table, takes_colour
from betahat.present.tables.frames import frame_table
from betahat.storage.files import format_of, naming_failure, replacing, require_writable

TABLE_FORMATS = (*FORMATS, *WRITERS)
PROSE_FORMATS = (*FORMATS, "json")


def records(table: pl.DataFrame) -> list[dict[str, Any]]:
    """Rows for JSON, which has neither infinity nor NaN."""
    return [
        {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in row.items()
        }
        for row in table.to_dicts()
    ]


@dataclass(frozen=True)
class Destination:
    """Where a result goes, and as what."""

    format: str
    path: str | None
    inputs: tuple[Path, ...]

    @staticmethod
    def of(
        format: str | None,
        path: str | None,
        inputs: Sequence[Path] = (),
        default: str = "text",
        formats: Sequence[str] = TABLE_FORMATS,
    ) -> "Destination":
        """Check the options before any work is done."""
        if format is not None:
            require_choice("--format", format, formats)
        if path is None or path == "-":
            require_standard_output(inputs)
            if format in ("parquet", *OFFICE_FORMATS):
                raise OptionError(f"--format {format} is not text. Name a file with --output.")
            return Destination(format or default, None, tuple(inputs))
        format = format or format_of(path, formats, default)
        require_writable(path, inputs, format)
        return Destination(format, path, tuple(inputs))

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        if self.path is not None:
            with replacing(self.path, self.inputs, self.format) as file:
                yield file
            return
        with naming_failure("to standard output"):
            yield sys.stdout.buffer
            sys.stdout.flush()

    def _write(self, lines: Iterable[str]) -> None:
        encoding = "utf-8"
        if self.path is None:
            encoding = sys.stdout.encoding
        else:
            lines = as_file(lines, self.format)
        with self._opened() as file:
            file.writelines(f"{line}\n".encode(encoding, "backslashreplace") for line in lines)

    @property
    def _is_coloured(self) -> bool:
        return self.format == "text" and self.path is None and takes_colour(sys.stdout)

    def json(self, value: Any) -> None:
        """Numbers at full precision. A date or time, as a group may be, is text."""
        self._write([json.dumps(value, indent=2, allow_nan=False, default=str)])

    def document(self, document: Document) -> None:
        """Prose, which has no table behind it."""
        if self.format == "json":
            self.json({"text": document.render(), "markdown": document.to_markdown()})
        elif self._is_coloured:
            self._write([coloured(document.parts)])
        else:
            self._write([document.render(self.format)])

    def batches(self, tables: Iterable[pl.DataFrame], notes: Sequence[str] = ()) -> None:
        """One table in parts, each written as it comes."""
        if self.format in WRITERS:
            with self._opened() as file:
                if self.format == "csv" and file.isatty():
                    tables = (map_text(table, printable) for table in tables)
                WRITERS[self.format](tables, file)
            return
        parts = map(frame_table, in_slices(tables))
        first = next(parts)
        rows = chain(first.rows, chain.from_iterable(part.rows for part in parts))
        lines = TABLE_LINES[self.format](replace(first, rows=(), notes=notes), rows)
        self._write(coloured_table(lines) if self._is_coloured else lines)

    def table(self, table: pl.DataFrame) -> None:
        """A table of results."""
        self.batches([table], getattr(table, "notes", ()))

    def printable(self, result: Printable) -> None:
        """Prose for people, or its table for programs."""
        if self.format in FORMATS:
            self.document(result._document())
        elif self.format in OFFICE_FORMATS:
            with self._opened() as file:
                result._write(file, self.format)
        else:
            self.table(result.tidy())

"""Results in the chosen format, on standard output or in a file."""

import io
import json
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from betahat.api.output import replacing, require_new, write_csv, write_tables
from betahat.api.printable import SUFFIXES, Printable
from betahat.errors import OptionError, require_choice
from betahat.present.document.document import FORMATS, Document
from betahat.present.tables.frames import frame_table

_ALL = (*FORMATS, "json", "csv")


def records(table: pl.DataFrame) -> list[dict[str, Any]]:
    """Rows for JSON, which has no infinity."""
    return [
        {
            key: None if isinstance(value, float) and math.isinf(value) else value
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
        format: str | None, path: str | None, data: Any = None, default: str = "text"
    ) -> "Destination":
        """Check the options before any work is done. `data` is what must not be replaced."""
        inputs = tuple(getattr(data, "paths", ()))
        if path is not None:
            require_new(path, inputs)
        suffixes = {**SUFFIXES, ".json": "json", ".parquet": "parquet"}
        if format is not None:
            require_choice("--format", format, _ALL)
        return Destination(
            format or suffixes.get(Path(path or "").suffix.lower(), default), path, inputs
        )

    def _write(self, text: str) -> None:
        text = text.rstrip("\n") + "\n"
        if self.path is None:
            sys.stdout.write(text)
            sys.stdout.flush()
            return
        with replacing(self.path, self.inputs) as file:
            file.write(b'<meta charset="utf-8">\n' * (self.format == "html") + text.encode())

    def json(self, value: Any) -> None:
        """Numbers at full precision."""
        self._write(json.dumps(value, indent=2, allow_nan=False))

    def document(self, document: Document) -> None:
        """Prose, which has no table behind it."""
        if self.format == "json":
            self.json({"text": document.render(), "markdown": document.to_markdown()})
        elif self.format in FORMATS:
            self._write(document.render(self.format))
        else:
            raise OptionError(f"This is prose, so it cannot be written as {self.format}.")

    def batches(self, tables: Iterable[pl.DataFrame]) -> None:
        """One table in parts, which CSV and Parquet write without holding."""
        if self.format == "parquet" and self.path is not None:
            write_tables(tables, self.path, self.inputs)
        elif self.format == "csv" and self.path is not None:
            with replacing(self.path, self.inputs) as file:
                write_csv(tables, file)
        elif self.format == "csv":
            assert isinstance(sys.stdout, io.TextIOWrapper)
            write_csv(tables, sys.stdout.buffer)
            sys.stdout.flush()
        elif self.format == "json":
            self.json(records(pl.concat(tables)))
        else:
            self.document(Document([frame_table(pl.concat(tables))]))

    def table(self, table: pl.DataFrame) -> None:
        """A table of results."""
        self.batches([table])

    def printable(self, result: Printable) -> None:
        """Prose for people, or its table for programs."""
        if self.format in FORMATS:
            self._write(result.render(self.format))
        else:
            self.table(result.tidy())

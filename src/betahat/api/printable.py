"""Results that print as prose and also give their numbers as a table."""

import io
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from betahat.api.output import write_csv
from betahat.errors import require_choice
from betahat.present.document.document import FORMATS, Document, Renderable
from betahat.present.document.style import styled
from betahat.storage.files import PathLike, format_of, replacing

OFFICE_FORMATS = ("docx", "xlsx")


def as_file(lines: Iterable[str], format: str) -> Iterator[str]:
    """The lines of a file of its own. A browser must be told the encoding of HTML, and its look."""
    if format == "html":
        yield '<meta charset="utf-8">'
        lines = styled(lines)
    yield from lines


class Printable(Renderable):
    """A document with a table behind it."""

    _inputs: tuple[Path, ...] = ()
    _file_formats: tuple[str, ...] = (*FORMATS, "csv")

    @abstractmethod
    def _document(self) -> Document: ...

    @abstractmethod
    def tidy(self) -> pl.DataFrame:
        """The numbers, as a table."""

    def render(self, format: str = "text") -> str:
        """As 'text', 'markdown', 'html', 'latex' or 'csv'."""
        require_choice("format", format, (*FORMATS, "csv"))
        if format != "csv":
            return self._document().render(format)
        buffer = io.BytesIO()
        write_csv([self.tidy()], buffer)
        return buffer.getvalue().decode()

    def to_csv(self) -> str:
        """CSV at full precision, in which no text can run as a spreadsheet formula."""
        return self.render("csv")

    def save(self, path: PathLike) -> None:
        """Write a .txt, .md, .html, .tex or .csv file; a paper's table also as .docx or .xlsx."""
        format = format_of(path, self._file_formats)
        with replacing(path, self._inputs, format) as file:
            self._write(file, format)

    def _write(self, file: BinaryIO, format: str) -> None:
        lines = as_file([self.render(format).rstrip("\n")], format)
        file.writelines(f"{line}\n".encode() for line in lines)

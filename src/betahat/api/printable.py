"""Results that print as prose and also give their numbers as a table."""

import io
from abc import abstractmethod
from pathlib import Path

import polars as pl

from betahat.api.output import PathLike, replacing, write_csv
from betahat.errors import OptionError, require_choice
from betahat.present.document.document import FORMATS, Document, Renderable

SUFFIXES = {".txt": "text", ".md": "markdown", ".html": "html", ".tex": "latex", ".csv": "csv"}


class Printable(Renderable):
    """A document with a table behind it."""

    _inputs: tuple[Path, ...] = ()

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
        """Write a .txt, .md, .html, .tex or .csv file."""
        if Path(path).suffix.lower() not in SUFFIXES:
            raise OptionError(f"{path} must end in one of {', '.join(SUFFIXES)}.")
        text = self.render(SUFFIXES[Path(path).suffix.lower()])
        with replacing(path, self._inputs) as file:
            file.write(text.rstrip("\n").encode() + b"\n")

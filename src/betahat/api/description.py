"""`describe`: a first look at some data."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import polars as pl

from betahat.api.office import write_office
from betahat.api.options import strict
from betahat.api.printable import OFFICE_FORMATS, Printable
from betahat.api.result_frame import shown
from betahat.design.description import census
from betahat.design.variables.specification import require_column
from betahat.present.document.document import Document
from betahat.present.tables.description import description_document
from betahat.present.tables.summary_statistics import summary_statistics
from betahat.sources.opening import open_source
from betahat.sources.source import Source


class Description(Printable):
    """Each column's kind, missing values and summary statistics."""

    _file_formats = (*Printable._file_formats, *OFFICE_FORMATS)

    def __init__(self, source: Source, names: Sequence[str], title: str | None) -> None:
        self._census, self._title = census(source, names), title
        self._notes, self._inputs = source.notes, tuple(source.inputs)

    def _document(self) -> Document:
        return description_document(self._census, self._notes, self._title)

    def _write(self, file: BinaryIO, format: str) -> None:
        if format in OFFICE_FORMATS:
            table = summary_statistics(self._census.table)
            write_office(table, self._title, self._census.table, file, format)
        else:
            super()._write(file, format)

    @shown
    def tidy(self) -> pl.DataFrame:
        """A row for each column. Dates count days since 1970, and other times seconds."""
        return self._census.table


@strict
def describe(
    data: Any,
    *,
    keep: str | Sequence[str] | None = None,
    title: str | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Description:
    """Summarise the columns of a table or file, as the models will read them.

    Numbers get their mean, standard deviation, range and exact quartiles, and categories their
    number of levels and the commonest. Files stream, whatever their size.

    - keep: only these columns, in this order.
    - title: your own heading. Saved as .docx or .xlsx, it is a paper's table of statistics.
    """
    source = open_source(data, threads, scheduler)
    kept = keep if isinstance(keep, list | tuple) else [keep]
    names = source.names if keep is None else [require_column(source, "keep", n) for n in kept]
    return Description(source, [*dict.fromkeys(names)], title and str(title))

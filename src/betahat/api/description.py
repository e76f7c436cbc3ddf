"""`describe`: a first look at some data."""

from typing import Any

import polars as pl

from betahat.api.options import strict
from betahat.api.printable import Printable
from betahat.api.result_frame import shown
from betahat.design.description import census
from betahat.present.document.document import Document
from betahat.present.tables.description import description_document
from betahat.sources.opening import open_source
from betahat.sources.source import Source


class Description(Printable):
    """Each column's kind, missing values and summary statistics."""

    def __init__(self, source: Source) -> None:
        self._census = census(source)
        self._notes, self._inputs = source.notes, tuple(source.inputs)

    def _document(self) -> Document:
        return description_document(self._census, self._notes)

    @shown
    def tidy(self) -> pl.DataFrame:
        """A row for each column. Dates count days since 1970, and other times seconds."""
        return self._census.table


@strict
def describe(data: Any, *, threads: int | None = None, scheduler: Any = None) -> Description:
    """Summarise the columns of a table or file, as the models will read them.

    Numbers get their mean, standard deviation, range and exact quartiles, and categories their
    number of levels and the commonest. Files stream, whatever their size.
    """
    return Description(open_source(data, threads, scheduler))

"""`describe`: a first look at some data."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import polars as pl

from betahat.api.office import write_office
from betahat.api.options import strict
from betahat.api.printable import OFFICE_FORMATS, Printable
from betahat.api.result_frame import shown
from betahat.design.description import Census, RowChoice, census
from betahat.design.variables.specification import require_column
from betahat.errors import DataError, OptionError
from betahat.present.document.document import Document
from betahat.present.tables.description import description_document
from betahat.present.tables.summary_statistics import summary_statistics, with_level_rows
from betahat.present.tables.table_style import require_whole
from betahat.sources.opening import open_source
from betahat.sources.source import Source


class Description(Printable):
    """Each column's kind, missing values and summary statistics."""

    _file_formats = (*Printable._file_formats, *OFFICE_FORMATS)

    def __init__(
        self,
        source: Source,
        found: Census,
        title: str | None,
        names: Mapping[str, str],
        decimals: int | None,
    ) -> None:
        self._census, self._title, self._style = found, title, (names, decimals)
        self._notes, self._inputs = source.notes, tuple(source.inputs)

    def _document(self) -> Document:
        return description_document(self._census, self._notes, self._title, *self._style)

    def _write(self, file: BinaryIO, format: str) -> None:
        if format in OFFICE_FORMATS:
            table = summary_statistics(self._census, *self._style)
            write_office(table, self._title, with_level_rows(self._census), file, format)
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
    where: str | None = None,
    complete: bool = False,
    sampling_weights: str | None = None,
    rename: Mapping[str, str] | None = None,
    decimals: int | None = None,
    title: str | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Description:
    """Summarise the columns of a table or file, as the models will read them.

    Numbers get their mean, standard deviation, range and exact quartiles, and categories their
    number of levels and the commonest. Files stream, whatever their size.

    - keep: only these columns, in this order.
    - where: only the rows that meet a condition, as in a fit.
    - complete: only the rows that have all of the columns, as a fit of them would use.
    - sampling_weights: a column of survey weights, for means, quartiles, spreads and shares.
    - rename: new names for columns, as they are shown.
    - decimals: a fixed number of decimals.
    - title: your own heading. Saved as .docx or .xlsx, it is a paper's table of statistics.
    """
    source = open_source(data, threads, scheduler)
    kept = keep if isinstance(keep, list | tuple) else [keep]
    names = source.names if keep is None else [require_column(source, "keep", n) for n in kept]
    if decimals is not None:
        require_whole("decimals", decimals, 0)
    if not isinstance(rename, Mapping | None):
        raise OptionError('rename must be a dictionary, as in rename={"wt": "Weight"}.')
    renamed = {require_column(source, "rename", k): str(new) for k, new in (rename or {}).items()}
    if sampling_weights is not None:
        name = require_column(source, "sampling_weights", sampling_weights)
        if source.kind(name) not in ("number", "float32", "labelled"):
            raise DataError(f"sampling_weights needs a column of numbers, and {name!r} is not one.")
    found = census(source, [*dict.fromkeys(names)], RowChoice(where, sampling_weights, complete))
    return Description(source, found, title and str(title), renamed, decimals)

"""Tables of results, which show every row and column where Polars would leave out the middle."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import polars as pl

from betahat.present.document.document import Document, Showable
from betahat.present.tables.frames import frame_document

P = ParamSpec("P")


class ResultFrame(Showable, pl.DataFrame):
    """A Polars frame in all but how it shows."""

    notes: tuple[str, ...] = ()
    """How to read it. A frame that is derived from this one has none."""

    def _document(self) -> Document:
        return frame_document(self, self.notes)

    def _repr_html_(self, **_: Any) -> str:
        return super()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        # So that reading the pickle takes only Polars.
        return pl.DataFrame, (), self.__getstate__()


def noted(table: pl.DataFrame, note: str) -> pl.DataFrame:
    """A table that shows with a note beneath it."""
    frame = ResultFrame(table)
    frame.notes = (note,)
    return frame


def shown(function: Callable[P, pl.DataFrame]) -> Callable[P, pl.DataFrame]:
    """For a function whose table is meant to be read, unlike one with a row for each data row."""

    @wraps(function)
    def showing(*args: P.args, **kwargs: P.kwargs) -> pl.DataFrame:
        table = function(*args, **kwargs)
        return table if isinstance(table, ResultFrame) else ResultFrame(table)

    return showing

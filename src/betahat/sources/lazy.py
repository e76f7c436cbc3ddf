"""A Polars LazyFrame, streamed so that memory does not grow with its length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import polars as pl

from betahat.errors import DataError
from betahat.sources.batch import Batch, Kind, kind_of
from betahat.sources.source import HEAD_ROWS, Part, Source


class LazySource(Source):
    """A query that is run again for each pass, on the columns that the pass uses."""

    def __init__(self, frame: pl.LazyFrame, title: str = "the LazyFrame") -> None:
        self._frame = frame
        self._title = title
        with self._reading():
            self._schema = frame.collect_schema()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise DataError(f"Cannot read {self._title}: {cause}") from error

    @property
    def names(self) -> Sequence[str]:
        return self._schema.names()

    def kind(self, name: str) -> Kind:
        return kind_of(self._schema[name])

    def _select(self, names: Sequence[str]) -> pl.LazyFrame:
        # By position, because Polars reads some names as patterns.
        positions = {name: index for index, name in enumerate(self.names)}
        return self._frame.select(pl.nth([positions[name] for name in names] or [0]))

    def head(self, names: Sequence[str]) -> Batch:
        with self._reading():
            return Batch.of(self._select(names).head(HEAD_ROWS).collect(), 0)

    def parts(self, names: Sequence[str], rows: int) -> Iterator[Part]:
        start = 0
        with self._reading():
            for frame in self._select(names).collect_batches(chunk_size=rows):
                yield partial(Batch.of, frame, start)
                start += frame.height
        if not start:
            yield partial(self.head, names)

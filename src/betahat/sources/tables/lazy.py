"""A Polars LazyFrame, streamed so that memory does not grow with its length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import polars as pl

from betahat.errors import DataError
from betahat.sources.batch import Batch, Kind, kind_of
from betahat.sources.source import (
    HEAD_ROWS,
    ROW_NAMES,
    ROW_NAMES_NOTE,
    BatchLoader,
    Source,
    with_row_names,
)


class LazySource(Source):
    """A query that is run again for each pass, on the columns that the pass uses."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame
        with self._reading():
            schema = frame.collect_schema()
        self._dtypes = dict(zip(with_row_names(schema.names()), schema.dtypes(), strict=True))
        self._names = [name for name in self._dtypes if name != ROW_NAMES]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise DataError(f"Cannot read the LazyFrame: {cause}") from error

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def notes(self) -> Sequence[str]:
        return [ROW_NAMES_NOTE] if ROW_NAMES in self._dtypes else ()

    @property
    def label_column(self) -> str | None:
        return ROW_NAMES if ROW_NAMES in self._dtypes else super().label_column

    def kind(self, name: str) -> Kind:
        return "text" if name == ROW_NAMES else kind_of(self._dtypes[name])

    def _select(self, names: Sequence[str]) -> pl.LazyFrame:
        # By position, because Polars reads some names as patterns.
        positions = {name: index for index, name in enumerate(self._dtypes)}
        columns = [
            pl.nth(positions[name]).cast(pl.String).alias(name)
            if name == ROW_NAMES
            else pl.nth(positions[name])
            for name in names
        ]
        return self._frame.select(columns or pl.nth(0))

    def head(self, names: Sequence[str]) -> Batch:
        with self._reading():
            return Batch.of(self._select(names).head(HEAD_ROWS).collect(), 0)

    def loaders(self, names: Sequence[str], rows: int) -> Iterator[BatchLoader]:
        start = 0
        with self._reading():
            for frame in self._select(names).collect_batches(chunk_size=rows):
                yield partial(Batch.of, frame, start)
                start += frame.height
        if not start:
            yield partial(self.head, names)

"""Prediction, which single and group-wise fits offer in the same way."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from betahat.api.options import strict, warn
from betahat.api.output import PathLike, write_tables
from betahat.errors import counted
from betahat.inference.prediction.new_rows import Request
from betahat.sources.opening import open_source
from betahat.sources.source import Source


def _flagged(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Pass predictions through, and warn at the end if any were extrapolated."""
    seen, count, first = 0, 0, 0
    for batch in batches:
        if found := int(batch["extrapolated"].sum()):
            first = first or seen + int(batch["extrapolated"].arg_true()[0]) + 1
        seen, count = seen + batch.height, count + found
        yield batch
    if count:
        warn(
            [
                f"Extrapolation in {counted(count, 'row')}, first in row {first:,}: the predictors "
                "lie outside the data that the model was fitted on. See the extrapolated column."
            ]
        )


def deliver(
    batches: Iterable[pl.DataFrame], output: PathLike | None, inputs: Iterable[Path]
) -> pl.DataFrame:
    """All batches as one table; or, with `output`, written there and an empty table."""
    if output is None:
        return pl.concat(batches)
    write_tables(batches, output, inputs)
    return pl.DataFrame()


class Predictor(ABC):
    """The methods that score new data."""

    @property
    @abstractmethod
    def _inputs(self) -> tuple[Path, ...]: ...

    @abstractmethod
    def _predictions(self, source: Source, request: Request) -> Iterator[pl.DataFrame]: ...

    @strict
    def predict(
        self,
        data: Any,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "response",
        unseen: str = "error",
        keep: str | Sequence[str] = (),
        output: PathLike | None = None,
        threads: int | None = None,
        scheduler: Any = None,
    ) -> pl.DataFrame:
        """One row for each row of `data`, whose columns are matched by name.

        - interval: 'confidence' for the mean response, or 'prediction' for a single new one.
        - scale: 'original' undoes a log response: `prediction` is then the median, and `mean`
          the smeared mean. 'link' gives a logistic model's log-odds.
        - unseen: 'null' leaves the prediction empty for a new level, instead of raising.
        - keep: columns of `data` to copy into the result, such as an identifier.
        - output: stream the rows to this .csv or .parquet file instead of returning them.
        """
        source = open_source(data, threads, scheduler)
        batches = self.predict_batches(
            source, interval, level, scale=scale, unseen=unseen, keep=keep
        )
        return deliver(batches, output, [*source.paths, *self._inputs] if output else ())

    @strict
    def predict_batches(
        self,
        data: Any,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "response",
        unseen: str = "error",
        keep: str | Sequence[str] = (),
        threads: int | None = None,
        scheduler: Any = None,
    ) -> Iterator[pl.DataFrame]:
        """`predict`, as tables of consecutive rows that need not all be in memory at once."""
        request = Request(
            interval, level, scale, unseen, (keep,) if isinstance(keep, str) else tuple(keep)
        )
        return _flagged(self._predictions(open_source(data, threads, scheduler), request))

"""Prediction, which single and group-wise fits offer in the same way."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from betahat.api.options import strict, warn
from betahat.api.output import write_tables
from betahat.errors import counted
from betahat.sources.opening import open_source
from betahat.sources.source import Source
from betahat.storage.files import PathLike

if TYPE_CHECKING:
    from betahat.inference.prediction.new_rows import Request


def _with_warnings(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Pass predictions through, and warn at the end if any were null or extrapolated."""
    from betahat.inference.prediction.nulls import Nulls

    seen, count, first, nulls = 0, 0, 0, Nulls()
    for batch in map(nulls.take, batches):
        if outside := int(batch["extrapolated"].sum()):
            first = first or seen + int(batch["extrapolated"].arg_true()[0]) + 1
        seen, count = seen + batch.height, count + outside
        yield batch
    warn([*nulls.warnings, *nulls.new_levels])
    if count:
        warn(
            [
                f"Extrapolation in {counted(count, 'row')}, first in row {first:,}: the predictors "
                "lie outside the data that the model was fitted on. See the extrapolated column."
            ]
        )


def _kept_columns(keep: Any) -> tuple[str, ...]:
    if keep is None:
        return ()
    # What is no list of names is refused later, as any bad name of a column is.
    return tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else (keep,)


def deliver(
    batches: Iterable[pl.DataFrame], output: PathLike | None, inputs: Iterable[Path]
) -> pl.DataFrame:
    """All batches as one table; or, with `output`, written there and an empty table."""
    if output is None:
        return pl.concat([*batches])
    write_tables(batches, output, inputs)
    return pl.DataFrame()


class Predictor(ABC):
    """The methods that score new data."""

    @property
    @abstractmethod
    def _inputs(self) -> tuple[Path, ...]: ...

    @abstractmethod
    def _predictions(self, source: Source, request: "Request") -> Iterator[pl.DataFrame]: ...

    @strict
    def predict(
        self,
        data: Any,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "response",
        unseen: str = "error",
        where: str | None = None,
        keep: str | Sequence[str] | None = None,
        output: PathLike | None = None,
        threads: int | None = None,
        scheduler: Any = None,
    ) -> pl.DataFrame:
        """One row for each row of `data`, whose columns are matched by name.

        A warning counts the rows that get no prediction, and says why.

        - interval: 'confidence' for the mean response, or 'prediction' for a single new one.
        - scale: 'original' undoes a monotone response, such as a log or a root: `prediction` is
          then the median, and `mean` the smeared mean, which a confidence interval surrounds.
          'link' gives a logistic model's log-odds.
        - unseen: 'null' leaves the prediction empty for a new level, instead of raising. With
          `rare`, a new level is pooled, and only a misspelt one raises.
        - where: predict only the rows that meet this condition, and leave out the others.
        - keep: columns of `data` to copy into the result, such as an identifier.
        - output: stream the rows to this .csv, .parquet or .json file instead of returning them.
        """
        source = open_source(data, threads, scheduler)
        batches = self.predict_batches(
            source, interval, level, scale=scale, unseen=unseen, where=where, keep=keep
        )
        inputs = () if output is None else [*source.inputs, *self._inputs]
        return deliver(batches, output, inputs)

    @strict
    def predict_batches(
        self,
        data: Any,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "response",
        unseen: str = "error",
        where: str | None = None,
        keep: str | Sequence[str] | None = None,
        threads: int | None = None,
        scheduler: Any = None,
    ) -> Iterator[pl.DataFrame]:
        """`predict`, as tables of consecutive rows that need not all be in memory at once."""
        from betahat.inference.prediction.new_rows import Request

        request = Request(interval, level, scale, unseen, _kept_columns(keep), where=where)
        return _with_warnings(self._predictions(open_source(data, threads, scheduler), request))

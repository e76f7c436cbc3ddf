"""`GroupedFit`: the front of one fit for each group."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from betahat.api import saving
from betahat.api.options import strict
from betahat.api.predicting import Predictor
from betahat.errors import OptionError
from betahat.inference import groupwise
from betahat.inference.prediction.new_rows import Request
from betahat.present.document.document import Document
from betahat.present.tables.summary import grouped_summary
from betahat.sources.source import Source
from betahat.storage.files import PathLike


class _SingleFitError(OptionError, AttributeError):
    """A member of `Fit` that many fits at once do not have."""


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFit(Predictor):
    """One least-squares fit for each group. Its tables lead with the group column."""

    _result: groupwise.GroupedResult

    @property
    def nobs(self) -> int:
        """The number of observations used, over all groups."""
        return self._result.estimate.tally.nobs

    @strict
    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """One row for each term of each group. `reason` says why any value is null."""
        return groupwise.tidy(self._result, level)

    def glance(self) -> pl.DataFrame:
        """One row of measures for each group."""
        return groupwise.glance(self._result)

    @strict
    def summary(self, level: float = 0.95) -> Document:
        """What printing shows: the first groups' coefficients."""
        return grouped_summary(self._result, level)

    @property
    def _inputs(self) -> tuple[Path, ...]:
        return saving.inputs_of(self._result)

    def _predictions(self, source: Source, request: Request) -> Iterator[pl.DataFrame]:
        return groupwise.predict(self._result, source, request)

    def save(self, path: PathLike) -> None:
        """Write the fits as JSON, for `load`. The file holds no rows."""
        saving.write(self._result, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from betahat.api.loading import unpickled

        return unpickled, (saving.contents(self._result),)

    def __getattr__(self, name: str) -> Any:
        raise _SingleFitError(
            f"With by=, a fit has tidy(), glance(), predict() and save(), but no {name}. "
            "For the rest, fit one group's rows alone."
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()

"""`Fit`: the front of a fitted model. It only delegates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import polars as pl

from betahat.api.options import strict
from betahat.inference import prediction, summaries
from betahat.inference.result import Result
from betahat.inference.tables import one_row
from betahat.linalg.arrays import Floats
from betahat.present.document import Document
from betahat.present.summary import summary
from betahat.sources.opening import open_source


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. Print it for the summary."""

    _result: Result

    def _by_term(self, values: Floats) -> Mapping[str, float]:
        padded = self._result.equation.padded(values).tolist()
        return MappingProxyType(dict(zip(self._result.design.names, padded, strict=True)))

    @property
    def coef(self) -> Mapping[str, float]:
        """The estimate of each term, in design order. NaN for an aliased term."""
        return self._by_term(self._result.equation.estimates)

    @property
    def se(self) -> Mapping[str, float]:
        """The standard error of each term."""
        return self._by_term(self._result.covariance.term_errors)

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self._result.estimate.tally.nobs

    @cached_property
    def _per_row(self) -> Floats:
        values = prediction.fitted_and_residuals(self._result)
        values.flags.writeable = False
        return values

    @property
    def fitted(self) -> Floats:
        """The fitted value of each row used."""
        return self._per_row[0, :]

    @property
    def residuals(self) -> Floats:
        """The response less the fitted value, for each row used."""
        return self._per_row[1, :]

    @strict
    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """One row a term: estimate, standard error, test and interval."""
        return summaries.tidy(self._result, level)

    def glance(self) -> pl.DataFrame:
        """One row of measures of the whole model."""
        return one_row(summaries.glance(self._result))

    @strict
    def summary(self, level: float = 0.95) -> Document:
        """What printing the fit shows."""
        return summary(self._result, level)

    @strict
    def predict(
        self, data: Any, interval: str | None = None, level: float = 0.95, *, unseen: str = "error"
    ) -> pl.DataFrame:
        """One row for each row of `data`, with a 'confidence' or 'prediction' interval if asked."""
        source = open_source(data)
        return pl.concat(prediction.predict(self._result, source, interval, level, unseen))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()

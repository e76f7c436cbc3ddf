"""What the options `impute` and `rare` ask for, and how a batch's gaps are found and filled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from betahat.linalg.arrays import Mask
from betahat.sources.batch import Batch, Column

if TYPE_CHECKING:
    from betahat.design.frame import RequiredColumns


@dataclass(frozen=True, eq=False)
class Filling:
    """A missing number becomes its column's median. A missing label is left to its factor."""

    columns: frozenset[str] = frozenset()
    """Those in which a missing value does not cost the row."""
    medians: Mapping[str, float] = field(default_factory=dict)
    rare: int = 0
    """Levels with fewer rows than this are pooled."""
    learnt_on: "RequiredColumns | None" = None
    """In cross-validation: keeps the training rows, which alone set the medians and the pools."""

    def __or__(self, other: "Filling") -> "Filling":
        medians = {**other.medians, **self.medians}
        return replace(self, columns=self.columns | other.columns, medians=medians)


def is_missing(values: Column) -> Mask:
    """Where a column is null or NaN."""
    if not isinstance(values, pl.Series):
        return np.isnan(values)
    if values.dtype.is_float():
        return is_missing(values.to_numpy())
    # A test for null starts a query, which costs more than a short column's other work.
    return values.is_null().to_numpy() if values.has_nulls() else np.zeros(len(values), dtype=bool)


def filled(numbers: Any, median: float) -> Any:
    """An array with this value for NaN."""
    missing = np.isnan(numbers)
    return np.where(missing, np.float64(median), numbers) if missing.any() else numbers


def with_indicators(batch: Batch, indicators: Mapping[str, str]) -> Batch:
    """The batch with a 0/1 column for each name, which marks the gaps of another."""
    added = {name: is_missing(batch.columns[of]) * 1.0 for name, of in indicators.items()}
    return replace(batch, columns={**batch.columns, **added})

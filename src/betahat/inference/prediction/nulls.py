"""Why rows have no prediction.

Each batch of predictions carries its causes as further columns, which never reach the user.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from betahat.design.filling import is_missing
from betahat.design.frame import Frame
from betahat.design.variables.expressions import Constants
from betahat.design.variables.factors import Factor, factor_values
from betahat.errors import counted, listing
from betahat.linalg.arrays import Mask
from betahat.sources.batch import Column, as_series

_MISSING, _UNSEEN = "\0missing ", "\0unseen "
CAUSES = pl.selectors.starts_with(_MISSING, _UNSEEN)
_LEVELS_NAMED = 3


def missing_causes(columns: Mapping[str, Column], names: Iterable[str]) -> dict[str, Mask]:
    """The rows that lack each of these columns."""
    return {_MISSING + name: is_missing(columns[name]) for name in names}


def unseen_causes(
    factor: Factor, frame: Frame, constants: Constants, unseen: Mask
) -> dict[str, pl.Series]:
    """For all rows of the frame's batch: the level, where it is unseen."""
    if not unseen.any():
        return {}
    levels = as_series(factor_values(factor.variable, frame, constants))
    levels = (
        levels.dt.to_string("polars") if levels.dtype == pl.Duration else levels.cast(pl.String)
    )
    places = frame.scatter(np.where(unseen, np.arange(frame.size), np.nan))
    return {_UNSEEN + factor.variable.label: levels.gather(as_series(places).cast(pl.Int64))}


@dataclass
class Nulls:
    """Counts the rows without a prediction, by cause."""

    rows: int = 0
    nulls: int = 0
    unexplained: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    levels: dict[str, list[str]] = field(default_factory=dict)

    def take(self, table: pl.DataFrame) -> pl.DataFrame:
        """Count a batch of predictions, and give it back without the causes."""
        self.rows += table.height
        causes = [name for name in table.columns if name.startswith((_MISSING, _UNSEEN))]
        own = table.drop(causes) if causes else table
        # With several quantiles or responses, each has a prediction.
        first = [name for name in own.columns if name.startswith("prediction")]
        predictions = own["prediction" if "prediction" in first else first[-1]]
        if not predictions.has_nulls():
            return own
        left = predictions.is_null()
        self.nulls += predictions.null_count()
        for cause in causes:
            values = table[cause]
            applies = (
                values.fill_null(False) if cause.startswith(_MISSING) else values.is_not_null()
            )
            self.counts[cause] += int(applies.sum())
            left &= ~applies
            if cause.startswith(_UNSEEN):
                found = values.drop_nulls().unique(maintain_order=True).head(_LEVELS_NAMED + 1)
                self.levels[cause] = [*dict.fromkeys([*self.levels.get(cause, []), *found])][
                    : _LEVELS_NAMED + 1
                ]
        self.unexplained += int(left.sum())
        return own

    def _reason(self, cause: str, count: int) -> str:
        if cause.startswith(_MISSING):
            return f"{cause.removeprefix(_MISSING)!r} is missing in {count:,}"
        levels = [*map(repr, self.levels[cause][:_LEVELS_NAMED])]
        if len(self.levels[cause]) > _LEVELS_NAMED:
            levels.append("...")
        name = cause.removeprefix(_UNSEEN)
        return f"{name!r} has an unseen level ({', '.join(levels)}) in {count:,}"

    @property
    def why(self) -> str:
        """The causes and their remedies, as sentences that follow a colon."""
        counts = (+self.counts).most_common()
        reasons = [self._reason(cause, count) for cause, count in counts]
        if self.unexplained:
            reasons.append(f"the fit determines none in {self.unexplained:,}")
        remedies = [
            remedy
            for kind, remedy in (
                (_MISSING, "impute=True fills missing predictors"),
                (_UNSEEN, "rare=10 pools rare levels with unseen ones"),
            )
            if any(cause.startswith(kind) for cause, _ in counts)
        ]
        return f"{listing(reasons)}." + (f" In the fit, {listing(remedies)}." if remedies else "")

    @property
    def warnings(self) -> list[str]:
        """A warning, if any row has no prediction."""
        if not self.nulls:
            return []
        return [f"No prediction for {self.nulls:,} of {counted(self.rows, 'row')}: {self.why}"]

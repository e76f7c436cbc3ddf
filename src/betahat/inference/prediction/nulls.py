"""Why rows have no prediction, and which have that of a pool for a level that is new.

Each batch of predictions carries its causes as further columns, which never reach the user.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from betahat.design.filling import is_missing
from betahat.design.frame import Frame
from betahat.design.variables.expressions import Constants
from betahat.design.variables.factors import Factor, factor_values
from betahat.errors import counted, listing
from betahat.linalg.arrays import Mask
from betahat.sources.batch import Column, as_series

_MISSING, _UNSEEN, _POOLED = _KINDS = "\0missing ", "\0unseen ", "\0pooled "
# Ends a cause that neither `impute` nor `rare` would remove.
_INCURABLE = "\0"
CAUSES = pl.selectors.starts_with(*_KINDS)
_LEVELS_NAMED = 3


def missing_causes(columns: Mapping[str, Column], names: Iterable[str]) -> dict[str, Mask]:
    """The rows that lack each of these columns."""
    return {_MISSING + name: is_missing(columns[name]) for name in names}


def unseen_causes(
    factor: Factor, frame: Frame, constants: Constants, unseen: Mask, is_pooled: bool = False
) -> dict[str, pl.Series]:
    """For all rows of the frame's batch: the level, where it is unseen."""
    if not unseen.any():
        return {}
    levels = as_series(factor_values(factor.variable, frame, constants))
    levels = (
        levels.dt.to_string("polars") if levels.dtype == pl.Duration else levels.cast(pl.String)
    )
    places = frame.scatter(np.where(unseen, np.arange(frame.size), np.nan))
    cause = (_POOLED if is_pooled else _UNSEEN) + factor.variable.label
    return {cause: levels.gather(as_series(places).cast(pl.Int64))}


def _name(cause: str) -> str:
    return cause.partition(" ")[2].removesuffix(_INCURABLE)


def marked(causes: Mapping[str, Any], curable: Collection[str] = ()) -> dict[str, Any]:
    """The causes, of which only those in the `curable` variables will be given a remedy."""
    return {
        cause if _name(cause) in curable else cause + _INCURABLE: rows
        for cause, rows in causes.items()
    }


@dataclass
class Nulls:
    """Counts the rows without a prediction, by cause."""

    rows: int = 0
    nulls: int = 0
    unexplained: int = 0
    pooled: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    levels: dict[str, list[str]] = field(default_factory=dict)

    def take(self, table: pl.DataFrame) -> pl.DataFrame:
        """Count a batch of predictions, and give it back without the causes."""
        self.rows += table.height
        causes = [name for name in table.columns if name.startswith(_KINDS)]
        own = table.drop(causes) if causes else table
        # With several quantiles or responses, each has a prediction.
        first = [name for name in own.columns if name.startswith("prediction")]
        predictions = own["prediction" if "prediction" in first else first[-1]]
        if pooled := [cause for cause in causes if cause.startswith(_POOLED)]:
            self.pooled += table.filter(pl.any_horizontal(pl.col(pooled).is_not_null())).height
        elif not predictions.has_nulls():
            return own
        left = predictions.is_null()
        self.nulls += predictions.null_count()
        for cause in causes:
            values = table[cause]
            applies = (
                values.fill_null(False) if cause.startswith(_MISSING) else values.is_not_null()
            )
            self.counts[cause] += int(applies.sum())
            if cause not in pooled:
                left &= ~applies
            if not cause.startswith(_MISSING):
                found = values.drop_nulls().unique(maintain_order=True).head(_LEVELS_NAMED + 1)
                self.levels[cause] = [*dict.fromkeys([*self.levels.get(cause, []), *found])][
                    : _LEVELS_NAMED + 1
                ]
        self.unexplained += int(left.sum())
        return own

    def _reason(self, cause: str, count: int) -> str:
        if cause.startswith(_MISSING):
            return f"{_name(cause)!r} is missing in {count:,}"
        levels = [*map(repr, self.levels[cause][:_LEVELS_NAMED])]
        if len(self.levels[cause]) > _LEVELS_NAMED:
            levels.append("...")
        return f"{_name(cause)!r} has an unseen level ({', '.join(levels)}) in {count:,}"

    def _commonest(self, *kinds: str) -> list[tuple[str, int]]:
        return [each for each in (+self.counts).most_common() if each[0].startswith(kinds)]

    @property
    def why(self) -> str:
        """The causes and their remedies, as sentences that follow a colon."""
        counts = self._commonest(_MISSING, _UNSEEN)
        reasons = [self._reason(cause, count) for cause, count in counts]
        if self.unexplained:
            reasons.append(f"the fit determines none in {self.unexplained:,}")
        remedies = [
            remedy
            for kind, remedy in (
                (_MISSING, "impute=True fills missing predictors"),
                (_UNSEEN, "rare=10 pools rare levels with unseen ones"),
            )
            if any(cause.startswith(kind) and not cause.endswith(_INCURABLE) for cause, _ in counts)
        ]
        return f"{listing(reasons)}." + (f" In the fit, {listing(remedies)}." if remedies else "")

    @property
    def new_levels(self) -> list[str]:
        """A warning, if any row was predicted with a level that the fit never saw."""
        if not self.pooled:
            return []
        reasons = listing(self._reason(*each) for each in self._commonest(_POOLED))
        return [
            f"Levels that the fit never saw count as rare ones in {self.pooled:,} of "
            f"{counted(self.rows, 'row')}: {reasons}."
        ]

    @property
    def warnings(self) -> list[str]:
        """A warning, if any row has no prediction."""
        if not self.nulls:
            return []
        return [f"No prediction for {self.nulls:,} of {counted(self.rows, 'row')}: {self.why}"]

"""The mean and spread of each numeric predictor, and whether it takes only whole values."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows
from betahat.design.variables.queries import Spread
from betahat.inference.margins.averages import shares
from betahat.inference.result import Result


@dataclass(frozen=True, slots=True)
class ColumnSummary:
    """Weighted as the rows are in an average."""

    mean: float
    sd: float
    is_whole: bool
    """Whether all its values are whole numbers."""


def column_summaries(result: Result, names: Collection[str]) -> dict[str, ColumnSummary]:
    """Summarise these columns in one pass."""
    if not names:
        return {}

    def work(rows: Rows) -> dict[str, tuple[Spread, int]]:
        weights, columns = shares(rows.frame), map(rows.frame.floats, names)
        return {
            name: (Spread.of(own, weights), int((own != np.floor(own)).any()))
            for name, own in zip(names, columns, strict=True)
        }

    return {
        name: ColumnSummary(each.mean, (each.squares / each.count) ** 0.5, not fractions)
        for name, (each, fractions) in result.rows("An average over the data").reduce(work).items()
    }


def is_coding(low: float, high: float) -> bool:
    """Whether a range is that of the usual codes for two groups: 0 and 1, or 1 and 2."""
    return (low, high) in ((0, 1), (1, 2))


def indicators(result: Result, names: Collection[str]) -> dict[str, tuple[float, float]]:
    """The columns that take two such codes and no other values, each with its codes."""
    ranges = result.estimate.tally.ranges
    summaries = column_summaries(result, [name for name in names if is_coding(*ranges[name])])
    return {name: ranges[name] for name, each in summaries.items() if each.is_whole}

"""Warn of a column that only counts the rows, which a dot would take for a regressor."""

import numpy as np

from betahat.design.frame import Tally
from betahat.design.variables.specification import Specification, columns_named
from betahat.formula.syntax import quote
from betahat.sources.batch import Batch, as_series
from betahat.sources.source import Source

# In a shorter table, 1, 2, 3, ... is as likely to be a dose or a day.
_FEWEST_ROWS = 20
# What pandas calls an index that it makes a column. After a filter, its numbers have gaps.
_INDEX_NAMES = ("index", "level_0")


def _whole_and_distinct(batch: Batch) -> bool:
    (values,) = map(as_series, batch.columns.values())
    numbers = values.cast(float).to_numpy()
    return bool((numbers == np.floor(numbers)).all()) and values.n_unique() == len(values)


def counter_warnings(source: Source, specification: Specification, tally: Tally) -> list[str]:
    """A warning for each column under the dot that numbers the rows from 0 or 1."""
    if tally.total < _FEWEST_ROWS:
        return []

    def spans_the_rows(low: float, high: float) -> bool:
        return low >= 0 and high <= tally.total and tally.used <= high - low + 1 <= tally.total

    return [
        f"Column {name!r} only counts the rows, and the dot made it a regressor. Write "
        f"- {quote(name)} to leave it out, or name it in the formula if it stands for time."
        for name in specification.dot
        if name in tally.ranges and (name in _INDEX_NAMES or spans_the_rows(*tally.ranges[name]))
        if name not in columns_named(specification.formula.text)
        if source.kind(name) == "number" and source.on_head([name], _whole_and_distinct)
    ]

"""Sampling weights say how much of a population each row represents.

Only their ratios matter. They are divided by their mean as they are read, so that no deviance,
penalty or test can depend on their scale.
"""

from dataclasses import replace

from betahat.design.frame import RequiredColumns
from betahat.design.reading import read_frame
from betahat.linalg.block import total
from betahat.sources.batch import Batch
from betahat.sources.source import Source

_ENTRIES_AT_ONCE = 2_000_000


def with_unit_mean_weights(source: Source, used_columns: RequiredColumns) -> RequiredColumns:
    """The same columns, with any sampling weights averaging 1 over the usable rows."""
    column = used_columns.sampling_weights
    if column is None:
        return used_columns

    def sums(batch: Batch) -> tuple[float, int]:
        frame = read_frame(batch, used_columns)
        return float(total(frame.floats(column.name), frame.counts)), frame.tally().nobs

    rows = max(1_024, _ENTRIES_AT_ONCE // len(used_columns.names))
    summed, nobs = source.reduce(used_columns.names, sums, rows)
    mean = summed / nobs if nobs else 1.0
    return replace(used_columns, sampling_weights=replace(column, mean=mean))

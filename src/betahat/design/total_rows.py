"""Warn of a row that is the sum of all the others, wherever it stands and whatever the source.

A table of text loses such a row at its end when it is read. Here it shows in the columns' ranges:
the greatest value of a column that includes its own total is half of that column's sum.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.design.frame import Tally
from betahat.errors import listing
from betahat.linalg.arrays import Floats
from betahat.sources.batch import Batch, as_series
from betahat.sources.source import Source

_FEWEST_ROWS = 12
_BATCH_ROWS = 1 << 17
_ROUNDING = 1e-3


@dataclass(frozen=True)
class _Sums:
    """Each column's sum, and the rows at which it is greatest."""

    sums: Floats
    nonzero: Floats
    peak_rows: Floats

    def __add__(self, other: "_Sums") -> "_Sums":
        peak_rows = np.maximum(self.peak_rows, other.peak_rows)
        return _Sums(self.sums + other.sums, self.nonzero + other.nonzero, peak_rows)


def _values(names: list[str], batch: Batch) -> Floats:
    columns = (batch.columns[name] for name in names)
    arrays = [
        each if isinstance(each, np.ndarray) else as_series(each).cast(float).to_numpy()
        for each in columns
    ]
    values = np.array(arrays, dtype=np.float64)
    return np.where(np.isfinite(values), values, 0)


def _typical(names: list[str], batch: Batch) -> Floats:
    """Each column's mean without its greatest value."""
    values = _values(names, batch)
    means: Floats = (values.sum(axis=1) - values.max(axis=1, initial=0)) / max(batch.size - 1, 1)
    return means


def _sums(names: list[str], highs: Floats, batch: Batch) -> _Sums:
    values = _values(names, batch)
    rows = np.where(values == highs[:, None], batch.start + np.arange(batch.size), -np.inf)
    nonzero = np.count_nonzero(values, axis=1)
    return _Sums(values.sum(axis=1), nonzero, rows.max(axis=1, initial=-np.inf))


def total_warnings(source: Source, tally: Tally) -> list[str]:
    """A warning if one row is the sum of the others in two or more of the model's columns."""
    others = tally.used - 1
    names = [
        name
        for name, (low, high) in tally.ranges.items()
        if others >= _FEWEST_ROWS and low >= 0 and high > max(low * others, 1)
        if source.kind(name) in ("number", "float32")
    ]
    if len(names) < 2:
        return []
    # The first rows clear nearly every table, without a pass.
    typical = source.on_head(names, partial(_typical, names))
    names = [
        name
        for name, mean in zip(names, typical, strict=True)
        if tally.ranges[name][1] > 0.2 * others * mean > 0
    ]
    if len(names) < 2:
        return []
    highs = np.array([tally.ranges[name][1] for name in names])
    whole = source.reduce(names, partial(_sums, names, highs), _BATCH_ROWS)
    is_total = (np.abs(whole.sums - 2 * highs) <= _ROUNDING * highs) & (whole.nonzero > 4)
    rows = whole.peak_rows[is_total]
    if len(rows) < 2 or (rows != rows[0]).any():
        return []
    summed = listing(repr(name) for name, found in zip(names, is_total, strict=True) if found)
    return [
        f"In {source.locate(int(rows[0]))}, {summed} are the sums of all the other rows. It was "
        "fitted as data, and outweighs them. If it is a total, remove it."
    ]

"""Levels of new data that a fit's pool would take: those that are new, and those that are slips."""

import numpy as np
import polars as pl

from betahat.design.frame import Frame
from betahat.design.variables.expressions import Constants
from betahat.design.variables.factors import Factor, checksum, factor_values, level_label
from betahat.design.variables.levels import settled
from betahat.design.variables.near_matches import normalised
from betahat.linalg.arrays import Mask
from betahat.sources.batch import as_series


def never_seen(factor: Factor, frame: Frame, constants: Constants) -> Mask:
    """The rows that go to the factor's pool with a level that no row of the fit had."""
    if (pooling := factor.pooling) is None or pooling.unseen < 0:
        return np.zeros(frame.size, dtype=bool)
    rows: Mask = pooling.kept.find_present(frame, constants) == -1
    if rows.any():
        values = as_series(factor_values(factor.variable, frame, constants)).filter(rows)
        distinct = values.unique().sort()
        levels = settled(distinct) if distinct.dtype.is_temporal() else distinct
        is_new = [checksum(factor.label_of(each)) not in pooling.checksums for each in levels]
        rows[rows] = values.is_in(distinct.filter(is_new).implode()).to_numpy()
    return rows


def _slips(kept: Factor, values: pl.Series) -> dict[object, str]:
    """The values that are surely a kept level in another form, each with the evidence."""
    if values.dtype.is_numeric():
        if kept.value_codes or kept.levels.cast(pl.Float64, strict=False).is_not_null().any():
            return {}
        words = f"a number where the fit had words, such as {kept.labels[0]!r}"
        return dict.fromkeys(values.unique(), words)
    known = {normalised(label): label for label in kept.labels}
    return {
        value: f"which differs from the fit's level {known[plain]!r} only in letter case, spaces "
        "or a final full stop"
        for value in values.unique()
        if (plain := normalised(str(value))) in known
    }


def misspelt(factor: Factor, frame: Frame, constants: Constants, new: Mask, refuse: bool) -> Mask:
    """Which of the `new` rows are slips. Pooling them would quietly spoil their predictions."""
    rows = np.zeros(frame.size, dtype=bool)
    kept = factor if factor.pooling is None else factor.pooling.kept
    if not new.any() or kept.levels.dtype != pl.String or not len(kept.levels):
        return rows
    values = as_series(factor_values(factor.variable, frame, constants)).filter(new)
    if slips := _slips(kept, values):
        rows[new] = [value in slips for value in values]
    if refuse and slips:
        first = next(value for value in values if value in slips)
        raise frame.refuse(
            rows,
            f"{factor.variable.label} is {level_label(first)!r}",
            f", {slips[first]}. Write the levels as the fit's data did, or pass "
            'unseen="null" to leave such predictions empty.',
        )
    return rows

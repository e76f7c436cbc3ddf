"""Result tables: Polars frames in which an undefined value is null."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.inference.distributions import t_critical, t_two_sided
from betahat.linalg.arrays import Floats

# Polars takes so few from a list faster than from an array.
_FEW_VALUES = 200


def frame_of(columns: Mapping[str, Any]) -> pl.DataFrame:
    """A table from arrays, lists or Series, with NaN as null."""
    return pl.DataFrame([_series(name, values) for name, values in columns.items()])


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if isinstance(values, list) and values and isinstance(values[0], float | np.number):
        values = np.array(values)
    return pl.Series(name, values, nan_to_null=True)


def float_columns(names: Collection[str], values: Floats) -> list[pl.Series]:
    """Equal stretches of an array, with NaN as null. A slice costs less than a new Series."""
    flat, size = values.ravel(), values.size // len(names)
    if len(flat) <= _FEW_VALUES:
        joined = pl.Series("", [own if own == own else None for own in flat.tolist()], pl.Float64)
    else:
        joined = pl.Series("", flat, nan_to_null=True)
    return [joined.slice(at * size, size).alias(name) for at, name in enumerate(names)]


def one_row(values: Mapping[str, Any]) -> pl.DataFrame:
    """A table of one row."""
    return frame_of({name: [value] for name, value in values.items()})


def t_columns(estimates: Floats, errors: Floats, df: Any, level: float) -> dict[str, Floats]:
    """The numeric columns of a coefficient table."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = estimates / errors
    margins = t_critical(level, df) * errors
    return {
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistics,
        "p_value": t_two_sided(statistics, df),
        "conf_low": estimates - margins,
        "conf_high": estimates + margins,
    }


def term_table(terms: Sequence[str], columns: Mapping[str, Any]) -> pl.DataFrame:
    """A table led by the names of its terms."""
    if all(isinstance(own, np.ndarray) and own.dtype == np.float64 for own in columns.values()):
        numbers = float_columns(columns, np.array([*columns.values()]))
        return pl.Series("term", terms, dtype=pl.String).to_frame().hstack(numbers)
    return frame_of({"term": pl.Series(terms, dtype=pl.String), **columns})

"""Standard errors and intervals for functions of the coefficients, by the delta method."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.inference.margins.quantities import Quantities
from betahat.inference.margins.settings import Variable, shown_values
from betahat.inference.result import Result
from betahat.inference.summaries import inferred
from betahat.inference.tables import frame_of
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block

Columns = dict[str, Floats]


def errors_of(result: Result, quantities: Quantities) -> tuple[Floats, Floats, Floats]:
    """Estimates, standard errors and degrees of freedom; NaN where there are none."""
    estimates = quantities.estimates
    known = np.isfinite(estimates)
    errors, df = np.full((2, len(known)), np.nan)
    if result.covariance is not None and known.any():
        errors[known], df[known] = result.covariance.errors(Block(quantities.gradients[known].T))
    return np.where(known, estimates, np.nan), errors, df


def delta_columns(result: Result, quantities: Quantities, level: float) -> Columns:
    """The numeric columns of `tidy`."""
    return inferred(result, *errors_of(result, quantities), level)


def within_reach(result: Result, columns: Columns, is_difference: Any = True) -> Columns:
    """Cut the intervals of differences between means to what is possible: -1 to 1 for chances."""
    low, high = result.family.link.mean_range
    reach = np.where(is_difference, high - low, np.inf)
    return columns | {
        key: np.clip(columns[key], -reach, reach) for key in ("conf_low", "conf_high")
    }


def mean_columns(result: Result, means: Quantities, level: float) -> Columns:
    """Means with intervals made on the scale of the link, which keeps them in the mean's range."""
    link, columns = result.family.link, delta_columns(result, means, level)
    estimates = columns["estimate"]
    if result.equation.absorbed is not None:
        # A mean, unlike a difference, also carries the effects' errors, which are not estimated.
        columns = {key: own if key == "estimate" else own * np.nan for key, own in columns.items()}
    with np.errstate(all="ignore"):
        linear = link.predictor(estimates)
        slopes = link.mean_and_slope(linear)[1]
        if slopes is not None:
            margins = (columns["conf_high"] - columns["conf_low"]) / (2 * slopes)
            columns["conf_low"] = link.mean(linear - margins)
            columns["conf_high"] = link.mean(linear + margins)
    return {key: columns[key] for key in ("estimate", "std_error", "conf_low", "conf_high")}


def keyed_table(
    result: Result, keys: Mapping[Variable, Sequence[Any]], columns: Mapping[str, Any]
) -> pl.DataFrame:
    """The variables' values, then the columns. A name that is taken gets an underscore."""
    shown = {
        f"{each.name}_" if each.name in columns else each.name: shown_values(
            result.design, each, values
        )
        for each, values in keys.items()
    }
    return frame_of(shown | dict(columns))

"""Leverage, standardised residuals and Cook's distance, as R defines them for `lm` and `glm`."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from betahat.design.sample import Rows
from betahat.diagnostics.quantile_residuals import quantile_residuals
from betahat.diagnostics.row_labels import with_labels
from betahat.inference.covariance.sandwich import FULL_LEVERAGE
from betahat.inference.result import Result
from betahat.inference.tables import float_columns
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times
from betahat.models.families.family import Family
from betahat.models.protocol import Estimate, HasBread, HasLeverage, HasRobustnessWeights

_SCREENED_ONE_IN = 61


def deletion_measures(
    family: Family,
    rows: Rows,
    linear: Floats,
    leverages: Floats,
    dispersion: float,
    df: int,
    deviance: float,
) -> dict[str, Floats]:
    """Residuals in three scales, and Cook's distance times the number of coefficients."""
    deviances, residuals, slopes = family.assess(rows.y, linear)
    precision = 1.0 if (inverse := rows.inverse_variances) is None else inverse
    with np.errstate(divide="ignore", invalid="ignore"):
        spare = np.where(leverages < FULL_LEVERAGE, 1 - leverages, np.nan)
        scaled = np.copysign(np.sqrt(deviances * precision), residuals)
        standard = scaled / np.sqrt(dispersion * spare)
        if slopes is not None:
            pearson = residuals * np.sqrt(precision / slopes / spare / dispersion)
            squares = scaled**2 + leverages * dispersion * pearson**2
            if family.has_dispersion:
                squares *= (df - 1) / np.maximum(deviance - scaled**2 / spare, 0)
            student = np.copysign(np.sqrt(squares), residuals)
        else:
            pearson = standard
            sampling = rows.frame.sampling_weights
            left = np.maximum(df - times(standard * standard, sampling), 0)
            # A row's weight raises its leverage, but not the error of its prediction by the others.
            own = 1.0 if sampling is None else spare + leverages / sampling
            student = standard * np.sqrt((df - 1) / (left * own))
        odds = leverages / spare
        return {
            "std_residual": standard,
            "student_residual": student,
            "cooks_d": pearson * pearson * odds,
            "dffits": student * np.sqrt(odds),
            "weighted_residual": scaled,
        }


def _resistant_measures(estimate: Estimate, rows: Rows) -> dict[str, Floats]:
    """Measures of deletion are those of least squares, so here they are null."""
    equation, blank = estimate.equation, np.full(rows.frame.size, np.nan)
    residuals, precision = equation.residuals(rows), rows.inverse_variances
    measures = {"fitted": equation.fitted(rows), "residual": residuals}
    unknown = ("leverage", "std_residual", "student_residual", "cooks_d", "dffits")
    measures |= dict.fromkeys(unknown, blank)
    measures["weighted_residual"] = residuals if precision is None else residuals * precision**0.5
    if isinstance(estimate, HasLeverage):
        measures["leverage"] = np.minimum(estimate.leverages(rows), 1.0)
    if isinstance(estimate, HasRobustnessWeights):
        measures["std_residual"] = estimate.scaled_residuals(rows) if estimate.scale else blank
        measures["robustness_weight"] = estimate.robustness_weights(rows)
    return measures


def row_measures(estimate: Estimate, rows: Rows) -> dict[str, Floats]:
    """The measures of each row; with counts, of one of its observations."""
    equation = estimate.equation
    if equation.family.quantile is not None:
        return _resistant_measures(estimate, rows)
    leverages, dispersion = np.full(rows.frame.size, np.nan), math.nan
    if isinstance(estimate, HasLeverage):
        leverages, dispersion = estimate.leverages(rows), estimate.dispersion or math.nan
    measures = deletion_measures(
        equation.family,
        rows,
        equation.linear(rows),
        leverages,
        dispersion,
        estimate.df_residual,
        estimate.deviance,
    )
    measures["cooks_d"] /= estimate.parameters
    return {
        "fitted": equation.fitted(rows),
        "residual": equation.residuals(rows),
        "leverage": np.minimum(leverages, 1.0),
        **measures,
    }


def distribution_residuals(estimate: Estimate, rows: Rows, index: Indices) -> dict[str, Floats]:
    """Quantile residuals, for a family whose other residuals are not normal."""
    equation = estimate.equation
    if equation.family.is_linear:
        return {}
    dispersion = (estimate.dispersion or math.nan) if isinstance(estimate, HasBread) else 1.0
    values = quantile_residuals(equation.family, rows, equation.linear(rows), dispersion, index)
    return {"quantile_residual": values}


def augment(result: Result) -> Iterator[pl.DataFrame]:
    """Yield the measures of each batch, with a row for every input row."""
    estimate = result.estimate

    def work(rows: Rows) -> pl.DataFrame:
        measures = row_measures(estimate, rows)
        measures |= distribution_residuals(estimate, rows, rows.frame.index)
        return pl.DataFrame(
            float_columns(measures, rows.frame.scatter(np.array([*measures.values()])))
        )

    sample = result.rows("A per-row result")
    return with_labels(sample.source, sample.stream(work))


def largest(values: Floats, count: int) -> Indices:
    """Where the `count` largest values are, largest first. NaN is never among them."""
    # The largest of a small share of the rows set a floor, which rules out most others at once.
    some = np.sort(-values[::_SCREENED_ONE_IN])
    floor = -some[count - 1] if len(some) >= count else np.nan
    places = np.flatnonzero(values >= floor if floor > -np.inf else values > -np.inf)
    if len(places) > count:
        places = places[np.argpartition(values[places], -count)[-count:]]
    return places[np.lexsort((places, -values[places]))]

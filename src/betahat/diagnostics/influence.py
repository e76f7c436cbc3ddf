"""Leverage, standardised residuals and Cook's distance, as R defines them for `lm` and `glm`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.findings import Finding, Verdict
from betahat.diagnostics.sharing import Checking
from betahat.inference.covariance.sandwich import FULL_LEVERAGE
from betahat.inference.distributions import t_two_sided
from betahat.inference.result import Result
from betahat.inference.tables import float_columns
from betahat.linalg.arrays import Floats, Indices
from betahat.models.protocol import (
    Estimate,
    HasLeverage,
)
from betahat.sources.batch import Batch, as_series
from betahat.sources.source import Source

INFLUENTIAL = 0.5
# An outlier matters once it holds this share of the residual sum of squares.
_OUTLIER_SHARE = 0.005
_MOST_NAMED = 10


def row_measures(estimate: Estimate, rows: Rows) -> dict[str, Floats]:
    """The measures of each row; with counts, of one of its observations."""
    equation = estimate.equation
    deviances, residuals, slopes = equation.family.assess(rows.y, equation.linear(rows))
    precision = 1.0 if rows.precision is None else rows.precision
    measures = {
        "fitted": equation.fitted(rows),
        "residual": equation.residuals(rows),
    }
    leverages, dispersion = np.full(len(residuals), np.nan), math.nan
    if isinstance(estimate, HasLeverage):
        leverages, dispersion = estimate.leverages(rows), estimate.dispersion or math.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        spare = np.where(leverages < FULL_LEVERAGE, 1 - leverages, np.nan)
        scaled = np.copysign(np.sqrt(deviances * precision), residuals)
        standard = scaled / np.sqrt(dispersion * spare)
        if slopes is not None:
            pearson = residuals * np.sqrt(precision / slopes / spare)
            student = np.copysign(np.sqrt(scaled**2 + leverages * pearson**2), residuals)
        else:
            df = estimate.df_residual
            pearson = standard
            student = standard * np.sqrt((df - 1) / np.maximum(df - standard * standard, 0))
        odds = leverages / spare
        return measures | {
            "leverage": np.minimum(leverages, 1.0),
            "std_residual": standard,
            "student_residual": student,
            "cooks_d": pearson * pearson * odds / estimate.parameters,
            "dffits": student * np.sqrt(odds),
            "weighted_residual": scaled,
        }


def augment(result: Result) -> Iterator[pl.DataFrame]:
    """Yield the measures of each batch, with a row for every input row."""
    estimate = result.estimate

    def work(rows: Rows) -> pl.DataFrame:
        measures = row_measures(estimate, rows)
        return pl.DataFrame(
            float_columns(measures, rows.frame.scatter(np.array([*measures.values()])))
        )

    return result.rows("A per-row result").stream(work)


def largest(values: Floats, count: int) -> Indices:
    """Where the `count` largest values are, largest first. NaN is never among them."""
    values = np.where(np.isnan(values), -np.inf, values)
    places = (
        np.arange(len(values)) if len(values) <= count else np.argpartition(values, -count)[-count:]
    )
    places = places[values[places] > -np.inf]
    return places[np.lexsort((places, -values[places]))]


@dataclass(frozen=True, eq=False)
class _Leaders:
    """The few largest values so far, each with its row, largest first."""

    pairs: list[tuple[float, int]]

    def __add__(self, other: "_Leaders") -> "_Leaders":
        pairs = sorted(self.pairs + other.pairs, key=lambda pair: (-pair[0], pair[1]))
        return _Leaders(pairs[:_MOST_NAMED])


def row_names(source: Source, indices: Sequence[int]) -> dict[int, str]:
    """Rows by their label if the data has labels, and otherwise by number."""
    names = {index: f"row {index + 1:,}" for index in indices}
    column = source.label_column if indices else None
    if column is None:
        return names

    def look(batch: Batch) -> list[tuple[int, str]]:
        labels = as_series(batch.columns[column])
        inside = [index for index in indices if 0 <= index - batch.start < batch.size]
        found = [(index, labels[index - batch.start]) for index in inside]
        return [(index, str(label)) for index, label in found if label is not None]

    return names | dict(source.reduce([column], look, 1 << 20))


def outliers_and_influence(result: Result, sample: Sample) -> Checking:
    """Bonferroni's test of the largest studentised residual, and the largest Cook's distance."""
    estimate, nobs = result.estimate, sample.counted.nobs

    def work(rows: Rows) -> tuple[_Leaders, ...]:
        measures, index = row_measures(estimate, rows), rows.frame.index
        exact = np.where(measures["leverage"] >= FULL_LEVERAGE, 1.0, np.nan)
        ranked = (np.abs(measures["student_residual"]), measures["cooks_d"], exact)
        return tuple(
            _Leaders([(float(values[at]), int(index[at])) for at in largest(values, _MOST_NAMED)])
            for values in ranked
        )

    candidates = yield work, result.design.dense_width + 12
    residuals, distances, exact = (found.pairs for found in candidates)
    if not residuals or not distances:
        return [Finding("outliers and influence", None, "skipped")]
    df = estimate.df_residual - 1 if result.family.is_linear else math.inf

    def chance(size: float) -> float:
        return min(1.0, nobs * float(t_two_sided(size, df)))

    outliers = [
        pair
        for pair in residuals
        if chance(pair[0]) < 0.05 and pair[0] ** 2 >= _OUTLIER_SHARE * nobs
    ]
    influential = [pair for pair in distances if pair[0] > INFLUENTIAL]
    names = row_names(sample.source, [index for _, index in (*outliers, *influential, *exact)])

    def finding(
        test: str, top: float, p_value: float, pairs: list[tuple[float, int]], **more: list[str]
    ) -> Finding:
        verdict: Verdict = "warning" if pairs or any(more.values()) else "pass"
        details = {"rows": [(names[index], value) for value, index in pairs], **more}
        return Finding("outliers and influence", test, verdict, top, None, p_value, details=details)

    return [
        finding("outliers", residuals[0][0], chance(residuals[0][0]), outliers),
        finding(
            "cooks_distance",
            distances[0][0],
            math.nan,
            influential,
            exact=[names[at] for _, at in exact],
        ),
    ]

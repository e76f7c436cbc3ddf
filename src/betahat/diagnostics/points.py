"""The rows to draw: all of a small fit; of a large one, a seeded sample and the extreme rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from betahat.design.frame import Frame
from betahat.design.sample import Rows
from betahat.diagnostics.influence import distribution_residuals, largest, row_measures
from betahat.diagnostics.row_labels import row_names
from betahat.diagnostics.thinning import sampled
from betahat.inference.margins.settings import names_by_term
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.models.protocol import (
    HasBread,
    HasInstruments,
)
from betahat.sources.batch import Batch, Column, as_series
from betahat.sources.forking import require_polars_threads

_MOST_SAMPLED = 50_000
_MOST_ENTRIES = 5_000_000
_EXTREMES = 60
_AVERAGED_OVER = 2_000
_NAMED = 5


@dataclass(frozen=True, eq=False)
class Points:
    """Rows with their measures. `typical` marks those that were not kept only for being extreme."""

    rows: Rows
    measures: Mapping[str, Floats]
    typical: Mask
    extreme: Mask
    total: int
    names: Mapping[int, str]
    """The names of the few rows worth labelling, by their place here."""


def _rankings(measures: Mapping[str, Floats]) -> list[Floats]:
    residuals, fitted = measures["weighted_residual"], measures["fitted"]
    return [
        np.abs(measures["student_residual"]),
        np.abs(residuals),
        measures["cooks_d"],
        measures["leverage"],
        residuals,
        -residuals,
        fitted,
        -fitted,
    ]


def _extremes(measures: Mapping[str, Floats]) -> Indices:
    return np.unique(np.concatenate([largest(each, _EXTREMES) for each in _rankings(measures)]))


def _detached(values: Column, name: str) -> pl.Series:
    """Picked text is copied, because it would keep all of its batch's text in memory."""
    series = as_series(values, name)
    return pl.Series(name, series.to_list(), pl.String) if series.dtype == pl.String else series


def points_of(result: Result) -> Points:
    """Gather the rows in one pass."""
    sample, estimate = result.rows("A plot of the data"), result.estimate
    wanted, used = (
        min(_MOST_SAMPLED, _MOST_ENTRIES // sample.design.dense_width),
        sample.counted.used,
    )
    names = sample.used_columns.names

    def gather(rows: Rows) -> pl.DataFrame:
        frame, measures = rows.frame, row_measures(estimate, rows)
        typical = np.zeros(frame.size, dtype=bool)
        typical[sampled(frame, wanted, used)] = True
        chosen = np.union1d(
            typical.nonzero()[0], _extremes(measures) if used > wanted else np.empty(0, np.intp)
        )
        index = frame.index[chosen]
        raw = [frame.batch.columns[name][index - frame.batch.start] for name in names]
        return pl.DataFrame(
            [
                *(_detached(values, str(place)) for place, values in enumerate(raw)),
                *(pl.Series(key, measures[key][chosen]) for key in ranked),
                pl.Series("index", index),
                pl.Series("typical", typical[chosen]),
            ]
        )

    def merge(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
        require_polars_threads()
        both = pl.concat([first, second], how="vertical_relaxed")
        keep = both["typical"].to_numpy().copy()
        if np.count_nonzero(~keep) < 50 * _EXTREMES:
            return both
        keep[_extremes({key: both[key].to_numpy() for key in ranked})] = True
        # Thousands of small chunks would each hold on to memory.
        return both.filter(keep).rechunk()

    ranked = ("weighted_residual", "student_residual", "fitted", "cooks_d", "leverage")
    table = sample.reduce(gather, merge, extra_width=sample.design.dense_width + 12)
    extreme = np.zeros(table.height, dtype=bool)
    extreme[_extremes({key: table[key].to_numpy() for key in ranked})] = True
    keep = extreme | table["typical"].to_numpy()
    table, extreme = table.filter(keep).rechunk(), extreme[keep]

    columns = dict(zip(names, table, strict=False))
    rows = sample.rows_of(Batch(columns, 0, table.height, sample.source.value_codes(names)))
    rows = replace(rows, xy=result.equation.basis.apply(rows.xy))
    measures = row_measures(estimate, rows)
    places = {int(at) for each in _rankings(measures)[:4] for at in largest(each, _NAMED)}
    measures |= distribution_residuals(estimate, rows, table["index"].to_numpy())
    labels = row_names(sample.source, [table["index"][at] for at in places])
    named = {at: labels[table["index"][at]] for at in places}
    return Points(rows, measures, table["typical"].to_numpy(), extreme, used, named)


def added_variable(result: Result, points: Points, place: int) -> tuple[Floats, Floats]:
    """A kept column and the response, each less what the other columns explain."""
    bread = result.estimate.require(HasBread, "An added-variable plot").bread
    row = result.equation.term_rows[place]
    x = points.rows.x
    if isinstance(result.estimate, HasInstruments):
        x = result.estimate.scores(points.rows).block
    own = x.times(bread @ row / (row @ bread @ row))
    residuals, slopes = result.equation.scores(points.rows)
    working = residuals if slopes is None else residuals / np.maximum(slopes, 1e-12)
    return own, working + result.equation.estimates[place] * own


def first_stage_values(result: Result, points: Points, name: str) -> tuple[str, Floats] | None:
    """The name and first stage of the first endogenous column that uses a variable, if any does.

    Residuals are related to the column itself by assumption, so a plot against it shows nothing.
    """
    estimate, design, rows = result.estimate, result.design, points.rows
    if not isinstance(estimate, HasInstruments) or rows.auxiliary is None:
        return None
    first, columns = estimate.first_stage, design.layout.term_columns
    for term, names in names_by_term(design).items():
        column = design.names[columns[term][0]] if term else ""
        if name in names and column in first.endogenous:
            block = design.unshifted().block(rows.frame, with_response=False)
            values = block.times(np.eye(1, block.width, columns[term][0])[0])
            return column, values - rows.auxiliary[len(first.coef) + first.endogenous.index(column)]
    return None


def rows_to_average(points: Points) -> Frame:
    """Few enough of the typical rows to average over at each point of a curve."""
    places = points.typical.nonzero()[0]
    wanted = np.zeros(len(points.typical), dtype=bool)
    wanted[np.random.default_rng(0).permutation(places)[:_AVERAGED_OVER]] = True
    return points.rows.frame.where(wanted)

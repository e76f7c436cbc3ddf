"""Predictions for new rows, one row out for each row in."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from betahat.design.frame import naming_rows, read_frame
from betahat.design.new_data import match_columns
from betahat.design.sample import Rows, batch_rows
from betahat.errors import require_choice
from betahat.inference.distributions import require_level, t_critical
from betahat.inference.result import Result
from betahat.inference.tables import frame_of
from betahat.linalg.arrays import Floats
from betahat.sources.batch import Batch
from betahat.sources.source import Source


def predict(
    result: Result, source: Source, interval: str | None, level: float, unseen: str
) -> Iterator[pl.DataFrame]:
    """Yield the predictions for each batch of rows."""
    if interval is not None:
        require_choice("interval", interval, ("confidence", "prediction"))
    require_choice("unseen", unseen, ("error", "null"))
    require_level(level)
    equation, covariance, design = result.equation, result.covariance, result.design
    needs = match_columns(source, [design])

    def work(batch: Batch) -> pl.DataFrame:
        frame = read_frame(batch, needs)
        if unseen == "null":
            for factor in design.factors:
                frame = frame.where(factor.find(frame, design.constants) >= 0)
        x = equation.x(frame)
        columns = {"prediction": equation.link(x, frame)}
        if interval is not None:
            errors, df = covariance.errors(x)
            if interval == "prediction":
                errors = np.sqrt(errors**2 + result.estimate.dispersion)
            margin = t_critical(level, df) * errors
            columns |= {
                "lower": columns["prediction"] - margin,
                "upper": columns["prediction"] + margin,
            }
        return frame_of({name: frame.scatter(values) for name, values in columns.items()})

    with naming_rows(source):
        yield from source.stream(needs.names, work, batch_rows(design))


def fitted_and_residuals(result: Result) -> Floats:
    """Both, as two rows, over the rows used."""
    estimate, equation = result.estimate, result.equation

    def work(rows: Rows) -> list[Floats]:
        residuals, _ = estimate.working(rows, rows.x.times(equation.coef))
        return [np.stack([equation.link(rows.x, rows.frame), residuals])]

    return np.concatenate(result.rows("A per-row result").reduce(work), axis=1)

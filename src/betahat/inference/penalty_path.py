"""The whole path of a penalised fit."""

import numpy as np
import polars as pl

from betahat.errors import OptionError
from betahat.inference.result import Result
from betahat.inference.tables import frame_of
from betahat.models.penalised.elastic_net import Path, PenalisedEstimate, fit_penalised
from betahat.models.penalised.penalties import Settings


def penalty_path(result: Result) -> Path:
    """The path that was cross-validated; or, for a fit at one penalty, the default path."""
    estimate = result.estimate
    if not isinstance(estimate, PenalisedEstimate):
        raise OptionError(f"Only a penalised fit has a path, and this is {result.model}().")
    if estimate.path is None or len(estimate.path.penalties) == 1:
        sample = result.rows("The path")
        # Any pass checks that the rows are still those of the fit.
        sample.reduce(lambda rows: 0)
        settings = Settings(estimate.l1_ratio, estimate.standardize, None, None)
        estimate = fit_penalised(sample.but(signature=None), settings)[0]
    assert estimate.path is not None
    return estimate.path


def path_table(result: Result) -> pl.DataFrame:
    """One row for each penalty and term."""
    path, names = penalty_path(result), result.design.names
    return frame_of(
        {
            "penalty": path.penalties.repeat(len(names)),
            "term": pl.Series(names).gather(np.tile(np.arange(len(names)), len(path.penalties))),
            "estimate": path.estimates.ravel() + 0.0,
        }
    )

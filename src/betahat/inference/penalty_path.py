"""The whole path of a penalised fit."""

import numpy as np
import polars as pl

from betahat.inference.result import Result
from betahat.inference.tables import frame_of
from betahat.models.protocol import (
    HasPath,
    Path,
)


def penalty_path(result: Result) -> Path:
    """The path that was cross-validated; or, for a fit at one penalty, the default path."""
    return result.estimate.require(HasPath, "path()").path(lambda: result.rows("The path"))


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

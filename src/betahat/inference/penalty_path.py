"""The whole path of a penalised fit, or of a search among subsets."""

import numpy as np
import polars as pl

from betahat.design.frame import Tally
from betahat.inference.result import Result
from betahat.inference.tables import frame_of
from betahat.models.linear.least_squares import linear_measures
from betahat.models.protocol import (
    HasPath,
    Path,
)
from betahat.models.tuning.selection import Selection


def penalty_path(result: Result) -> Path:
    """The path that was cross-validated; or, for a fit at one penalty, the default path."""
    return result.estimate.require(HasPath, "path()").path(lambda: result.rows("The path"))


def _subset_table(selection: Selection, tally: Tally) -> pl.DataFrame:
    rss, nobs = selection.rss, tally.nobs
    measures = linear_measures(
        nobs, nobs - 1 - selection.sizes, True, rss, rss[0] - rss, tally.log_weights
    )
    # Mallows' Cp takes the error variance from the fit of every term.
    is_complete = selection.method != "forward" or len(selection.subsets[-1]) == len(
        selection.offered
    )
    variance = measures["sigma"][-1] ** 2 if is_complete and rss[-1] > 0 else np.nan
    terms = [" + ".join(selection.offered[at] for at in own) or "1" for own in selection.subsets]
    return frame_of(
        {
            "size": selection.sizes,
            "terms": terms,
            "rss": rss,
            **{key: measures[key] for key in ("r_squared", "aic", "bic")},
            "chosen": np.arange(len(rss)) == selection.chosen,
            "adj_r_squared": measures["adj_r_squared"],
            "cp": rss / variance - nobs + 2 * (selection.sizes + 1),
        }
    )


def path_table(result: Result) -> pl.DataFrame:
    """One row for each penalty and term; or, after a search among subsets, for each size."""
    if result.selection is not None:
        return _subset_table(result.selection, result.estimate.tally)
    path, names = penalty_path(result), result.design.names
    return frame_of(
        {
            "penalty": path.penalties.repeat(len(names)),
            "term": pl.Series(names).gather(np.tile(np.arange(len(names)), len(path.penalties))),
            "estimate": path.estimates.ravel() + 0.0,
        }
    )

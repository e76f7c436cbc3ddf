"""Draws from a posterior, and Bayes factors between models."""

import math
from typing import Any

import numpy as np
import polars as pl

from betahat.design.sample import Rows
from betahat.errors import OptionError
from betahat.inference.hypotheses.nested import different_data, fullest, shared_sample
from betahat.inference.result import Result
from betahat.inference.tables import frame_of
from betahat.linalg.block import total
from betahat.models.protocol import (
    HasPosterior,
)
from betahat.models.tuning.folds import require_seed

_MOST_DRAWN, _DRAWN_AT_ONCE = 100_000_000, 1_000_000


def draws(result: Result, count: int, seed: int) -> pl.DataFrame:
    """Independent draws from the exact posterior: a column for each term, then sigma."""
    posterior, equation = result.estimate.require(HasPosterior, "draws()"), result.equation
    most = _MOST_DRAWN // (len(result.design.names) + 1)
    if not isinstance(count, int | np.integer) or not 1 <= count <= most:
        raise OptionError(f"count={count!r} must be a whole number from 1 to {most:,}.")
    count = int(count)
    rng, df = np.random.default_rng(require_seed(seed)), posterior.test_df
    sigmas = np.sqrt(posterior.dispersion * df / rng.chisquare(df, count))
    root = equation.term_rows @ np.linalg.cholesky(posterior.bread)
    values, step = np.full((len(result.design.names), count), np.nan), _DRAWN_AT_ONCE // len(root)
    for start in range(0, count, step):
        own = sigmas[start : start + step, None]
        changes = own * (rng.normal(size=(len(own), len(root))) @ root.T)
        values[equation.kept, start : start + step] = (equation.estimates + changes).T
    columns = dict(zip(result.design.names, values, strict=True))
    return frame_of(columns | {"(sigma)" if "sigma" in columns else "sigma": sigmas})


def bayes_factor(first: Result, second: Result) -> dict[str, Any]:
    """How many times more probable the data is under the first model than under the second."""
    posteriors = [each.estimate.require(HasPosterior, "A Bayes factor") for each in (first, second)]
    logs = [posterior.log_marginal_likelihood for posterior in posteriors]
    if math.isnan(sum(logs)):
        raise OptionError("A flat prior has no marginal likelihood. Use the default, or state one.")
    if first.design.response != second.design.response:
        raise different_data()
    if first.sample is not None or second.sample is not None:
        base = fullest([first, second])
        compared = second if base is first else first
        other = compared.equation

        def work(rows: Rows) -> Any:
            return total(other.squared_errors(rows.frame), rows.weights)

        deviance = shared_sample([first, second], base, "A Bayes factor").reduce(work)
        if not math.isclose(deviance, compared.estimate.deviance, rel_tol=1e-7):
            raise different_data()
    elif first.estimate.tally.nobs != second.estimate.tally.nobs:
        raise different_data()
    log_factor = logs[0] - logs[1]
    with np.errstate(over="ignore"):
        return {"bayes_factor": float(np.exp(log_factor)), "log_bayes_factor": log_factor}

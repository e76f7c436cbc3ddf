"""Percentile intervals from a seeded bootstrap of rows, or of clusters.

Each row is taken a Poisson(1) number of times, which depends on the seed and the row's number
alone. That is the usual resampling but for a random total, and lets every replicate be refitted
in the same pass over data of any size.
"""

from functools import cache

import numpy as np
import polars as pl
from scipy import special

from betahat.design.frame import Frame
from betahat.design.variables.keys import keys_in
from betahat.errors import FitError, OptionError, require_choice
from betahat.inference.distributions import t_critical
from betahat.inference.result import Result
from betahat.inference.tables import term_table
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.grouped import scramble
from betahat.models.options import cluster_names
from betahat.models.protocol import (
    HasReplicates,
    Multiplicities,
    Taken,
)
from betahat.models.tuning.folds import require_seed

MAX_DRAWS = 100_000
_MOST_ENTRIES, _MOST_COEFFICIENTS = 50_000_000, 500
_ENTRIES_AT_ONCE = 12_000_000


@cache
def _poisson_quantiles(mean: float) -> np.ndarray:
    """The Poisson quantile of each 16-bit number, in few bytes so that the table stays in cache."""
    reach = 8 * mean**0.5 + 8
    values = np.arange(max(0.0, np.floor(mean - reach)), mean + reach)
    shares = (np.arange(1 << 16) + 0.5) / (1 << 16)
    quantiles = values[special.pdtr(values, mean).searchsorted(shares)]
    return np.asarray(quantiles, np.uint8 if values[-1] < 256 else np.float64)


def _multiplicities(keys: np.ndarray, counts: Floats | None, draws: Indices, seed: int) -> Floats:
    """How often each replicate takes each row, as a multiple of its count: rows x draws."""
    # One 64-bit number serves four draws.
    words, places = np.unique(draws // 4, return_inverse=True)
    uniform = scramble(scramble(keys, seed)[:, None] + words.astype(np.uint64)).view(np.uint16)
    if len(draws) < uniform.shape[1]:
        uniform = uniform.take(4 * places + draws % 4, axis=1)
    if counts is None:
        return _poisson_quantiles(1.0).take(uniform).astype(np.float64)
    taken = np.empty(uniform.shape)
    for count in np.unique(counts).tolist():
        taken[counts == count] = (
            _poisson_quantiles.__wrapped__(count)[uniform[counts == count]] / count
        )
    return taken


def _splits_levels(result: Result) -> bool:
    """Whether some absorbed level lies in more than one cluster."""
    if (absorbed := result.equation.absorbed) is None:
        return False
    from betahat.inference.covariance.nesting import nested_factors

    sample, names = result.rows("The bootstrap"), cluster_names(result.options.get("cluster"))
    return len(nested_factors(result.estimate, sample, names)) < len(absorbed.factors)


def _clusters(result: Result) -> str | None:
    names = cluster_names(result.options.get("cluster"))
    if len(names) > 1 or result.test_covariance.allows_for_time:
        raise OptionError(
            "The bootstrap resamples independent rows or one set of clusters. It does not suit "
            "two-way clusters or HAC errors."
        )
    if _splits_levels(result):
        raise OptionError(
            "Resampling must draw each absorbed level whole. Fit with a cluster= that nests the "
            "absorbed factors; or with any one cluster=, and use kind='wild'."
        )
    return names[0] if names else None


def _resamples(cluster: str | None, draws: range, seed: int) -> Multiplicities:
    def in_batch(frame: Frame, chosen: Indices | None = None) -> Taken:
        keys = frame.index if cluster is None else keys_in(frame, cluster)
        counts = frame.counts if cluster is None else None
        own = draws.start + (np.arange(len(draws)) if chosen is None else chosen)
        return lambda part: _multiplicities(
            keys[part], None if counts is None else counts[part], own, seed
        )

    return in_batch


def _replicates(result: Result, draws: int, seed: int) -> Floats:
    """The change in the coefficients of each replicate that has an estimate."""
    estimate = result.estimate.require(HasReplicates, "The bootstrap")
    sample, cluster = result.rows("The bootstrap"), _clusters(result)
    at_once = 4 * max(1, _ENTRIES_AT_ONCE // (4 * estimate.equation.rank**2))
    shares = [range(start, min(start + at_once, draws)) for start in range(0, draws, at_once)]
    return np.concatenate(
        [estimate.replicates(sample, _resamples(cluster, own, seed), len(own)) for own in shares]
    )


def bootstrap(
    result: Result, draws: int, level: float, seed: int, kind: str | None = None
) -> tuple[pl.DataFrame, list[str]]:
    """Estimates with bootstrap standard errors and intervals, and any warning."""
    if kind is not None:
        require_choice("kind", kind, ("pairs", "wild"))
    if kind != "wild" and result.equation.absorbed and not result.equation.family.is_linear:
        raise OptionError(
            "The bootstrap cannot refit a generalised linear model with absorbed effects. Use the "
            "fit's own robust or clustered errors; or, with few levels, write the effects before "
            "the bar, as factor() terms."
        )
    if kind == "wild" or (kind is None and "cluster" in result.options and _splits_levels(result)):
        from betahat.inference.resampling.wild import wild_bootstrap

        return wild_bootstrap(result, draws, level, require_seed(seed)), []
    result.estimate.require(HasReplicates, "The bootstrap")
    equation, df = result.equation, result.test_covariance.df
    # Plain percentiles are too narrow in small samples; this is Hesterberg's (2015) expansion.
    widening = (1 + (1 if _clusters(result) else equation.rank) / df) ** 0.5 if df else 1.0
    tail = float(np.nan_to_num(special.ndtr(-widening * t_critical(level, df))))
    if equation.rank > _MOST_COEFFICIENTS:
        raise OptionError(
            f"The bootstrap takes up to {_MOST_COEFFICIENTS} coefficients, and this fit has "
            f"{equation.rank:,}. Use robust or clustered errors."
        )
    most = min(MAX_DRAWS, _MOST_ENTRIES // equation.rank**2)
    if not isinstance(draws, int | np.integer) or not 2 <= draws <= most:
        raise OptionError(
            f"draws={draws!r} must be a whole number from 2 to {most:,} for this model."
        )
    draws = int(draws)
    changes = _replicates(result, draws, require_seed(seed))
    failed = draws - len(changes)
    cause = "a term was aliased in them or separated the outcome, as happens with rare levels"
    if failed > draws / 2 or len(changes) < 2:
        raise FitError(f"Most resamples have no estimate: {cause}. Merge rare levels first.")
    estimates = equation.estimates + changes @ equation.term_rows.T
    low, high = np.quantile(estimates, [tail, 1 - tail], axis=0, method="weibull")
    columns = {
        "estimate": equation.estimates,
        "std_error": estimates.std(axis=0, ddof=1),
        "conf_low": low,
        "conf_high": high,
    }
    table = term_table(result.design.names, {k: equation.padded(v) for k, v in columns.items()})
    if failed > draws / 100:
        return table, [f"{failed:,} of {draws:,} resamples were left out: {cause}."]
    return table, []

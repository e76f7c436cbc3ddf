"""Percentile intervals from a seeded bootstrap of rows, or of clusters.

Each row is taken a Poisson(1) number of times, which depends on the seed and the row's number
alone. That is the usual resampling but for a random total, and lets every replicate be refitted
in the same pass over data of any size.
"""

from functools import cache

import numpy as np
import polars as pl
from scipy import special

from betahat.design.sample import Rows
from betahat.design.variables.keys import keys_of
from betahat.errors import FitError, OptionError
from betahat.inference.covariance.options import cluster_names
from betahat.inference.distributions import t_critical
from betahat.inference.result import Result
from betahat.inference.tables import term_table
from betahat.linalg.arrays import Floats
from betahat.linalg.elimination import upper_root
from betahat.linalg.grouped import eliminate_within, scramble
from betahat.models.families import BINOMIAL, predictor
from betahat.models.glm.logistic import LogitEstimate
from betahat.models.tuning.folds import require_seed

MAX_DRAWS = 100_000
_MOST_ENTRIES = 50_000_000
_CHUNK = 400_000
_MAX_STEPS = 30


@cache
def _poisson_quantiles(mean: float) -> Floats:
    """The Poisson quantile of each 16-bit number."""
    reach = 8 * mean**0.5 + 8
    values = np.arange(max(0.0, np.floor(mean - reach)), mean + reach)
    shares = (np.arange(1 << 16) + 0.5) / (1 << 16)
    return np.asarray(values[special.pdtr(values, mean).searchsorted(shares)])


def _multiplicities(keys: np.ndarray, counts: Floats | None, draws: int, seed: int) -> Floats:
    """How often each replicate takes each row, as a multiple of its count: rows x draws."""
    streams = scramble(keys, seed)[:, None] + np.arange(-(-draws // 4), dtype=np.uint64)
    uniform = scramble(streams).view(np.uint16)[:, :draws]
    if counts is None:
        return _poisson_quantiles(1.0).take(uniform)
    taken = np.empty(uniform.shape)
    for count in np.unique(counts).tolist():
        taken[counts == count] = (
            _poisson_quantiles.__wrapped__(count)[uniform[counts == count]] / count
        )
    return taken


def _clusters(result: Result) -> str | None:
    names = cluster_names(result.options.get("cluster"))
    firth = isinstance(result.estimate, LogitEstimate) and result.estimate.firth
    if len(names) > 1 or result.tested.kind == "HAC" or firth:
        raise OptionError(
            "The bootstrap resamples independent rows or one set of clusters, and refits without "
            "a penalty. It does not suit two-way clusters, HAC errors or Firth's method."
        )
    return names[0] if names else None


def _replicates(result: Result, draws: int, seed: int) -> Floats:
    """The change in the coefficients of each replicate that has an estimate."""
    equation, sample, cluster = result.equation, result.rows("The bootstrap"), _clusters(result)
    rank, binary = equation.rank, result.binary
    root = upper_root(result.likelihood.bread)
    upper, lower = np.triu_indices(rank)
    changes = np.zeros((draws, rank))

    def work(rows: Rows) -> Floats:
        frame, sums = rows.frame, np.zeros((len(upper) + rank, draws))
        keys = frame.index if cluster is None else keys_of(frame.labels[cluster])
        counts = frame.counts if cluster is None else None
        columns, linear = rows.x.times(root.T), predictor(equation.design, rows, equation.coef)
        step = max(64, _CHUNK // max(draws, len(upper)))
        for part in (slice(start, start + step) for start in range(0, frame.size, step)):
            taken = _multiplicities(
                keys[part], None if counts is None else counts[part], draws, seed
            )
            if rows.weights is not None:
                taken *= rows.weights[part, None]
            own, y = columns[:, part], rows.y[part]
            if binary:
                moved = linear[part, None] + np.dot(own.T, changes.T)
                _, residuals, slopes = BINOMIAL.assess(y[:, None], moved)
                sums[: len(upper)] += np.dot(own[upper] * own[lower], taken * slopes)
                sums[len(upper) :] += np.dot(own, taken * residuals)
            else:
                sums += np.dot(
                    np.vstack([own[upper] * own[lower], own * (y - linear[part])]), taken
                )
        return sums

    usable = np.ones(draws, dtype=bool)
    for _ in range(_MAX_STEPS if binary else 1):
        sums, grams = sample.reduce(work, extra_width=rank), np.zeros((rank + 1, rank + 1, draws))
        grams[upper, lower] = grams[lower, upper] = sums[: len(upper)]
        grams[:-1, -1] = grams[-1, :-1] = sums[len(upper) :]
        weights, pivots = eliminate_within(grams, np.full((rank + 1, 1), 1e-8))
        usable &= (pivots[:-1] > 1e-8).all(axis=0)
        steps = -weights[:-1, -1].T * usable[:, None]
        changes += steps
        if np.abs(steps).max() < 1e-4:
            break
    settled = usable & (np.abs(steps).max(axis=1) < 1e-4) if binary else usable
    return changes[settled] @ root.T


def bootstrap(
    result: Result, draws: int, level: float, seed: int
) -> tuple[pl.DataFrame, list[str]]:
    """Estimates with bootstrap standard errors and intervals, and any warning."""
    equation, df = result.equation, result.tested.df
    # Plain percentiles are too narrow in small samples; this is Hesterberg's (2015) expansion.
    widening = (1 + (1 if _clusters(result) else equation.rank) / df) ** 0.5 if df else 1.0
    tail = float(np.nan_to_num(special.ndtr(-widening * t_critical(level, df))))
    most = min(MAX_DRAWS, _MOST_ENTRIES // equation.rank**2)
    if not isinstance(draws, int | np.integer) or not 2 <= draws <= most:
        raise OptionError(
            f"draws={draws!r} must be a whole number from 2 to {most:,} for this model."
        )
    changes = _replicates(result, int(draws), require_seed(seed))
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
    return table, [f"{failed:,} of {draws:,} resamples were left out: {cause}."] * (
        failed > draws / 100
    )

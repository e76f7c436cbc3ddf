"""Classical, heteroscedasticity-robust and Newey-West covariances, as in R's sandwich."""

from dataclasses import replace
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import OptionError, counted, listing
from betahat.inference.covariance.clusters import clustered
from betahat.inference.covariance.matrix import Covariance
from betahat.inference.covariance.options import CovarianceOptions
from betahat.inference.covariance.scores import sandwiched
from betahat.inference.covariance.serial import in_time_order
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, times
from betahat.models.protocol import (
    HasBread,
    HasLeverage,
    HasScores,
)

FULL_LEVERAGE = 1 - 1e-10


def hc_factor(kind: str, leverages: Floats) -> Floats:
    """What HC2 or HC3 multiplies a squared residual by; zero for a row fitted exactly."""
    spare = np.where(leverages < FULL_LEVERAGE, 1 - leverages, np.inf)
    return 1 / spare if kind == "HC2" else 1 / (spare * spare)


def _heteroscedastic(
    estimate: HasScores, sample: Sample, kind: str
) -> tuple[Covariance, list[str]]:
    adjusted = None if kind in ("HC0", "HC1") else estimate.require(HasLeverage, kind)

    def work(rows: Rows) -> tuple[Floats, Floats | None, list[int]]:
        scores = estimate.scores(rows)
        squares = times(np.square(scores.multipliers), rows.frame.counts)
        if adjusted is None:
            return scores.block.gram(squares), None, []
        leverages = adjusted.leverages(rows)
        meat = scores.block.gram(times(squares, hc_factor(kind, leverages)))
        exact = np.flatnonzero(leverages >= FULL_LEVERAGE)
        if not len(exact):
            return meat, None, []
        weights = estimate.equation.working_weights(rows)
        own = None if weights is None else weights[exact]
        return meat, scores.block.take(exact).gram(own), rows.frame.index[exact].tolist()

    meat, exact_gram, exact_rows = sample.reduce(work, extra_width=sample.design.dense_width)
    if kind == "HC1":
        meat *= estimate.tally.nobs / max(estimate.df_residual, 1)
    description = f"heteroscedasticity-robust ({kind})"
    covariance = sandwiched(estimate, kind, description, meat, estimate.test_df)
    if exact_gram is None:
        return covariance, []
    unknowable = estimate.bread @ exact_gram @ estimate.bread - 1e-9 * estimate.bread
    covariance = replace(covariance, unknowable=unknowable)
    errors = covariance.standard_errors(Block(estimate.equation.term_rows.T))
    names = np.array(sample.design.names)[estimate.equation.kept[np.isnan(errors)]]
    places = [*map(sample.source.locate, exact_rows[:10]), *exact_rows[10:]]
    return replace(covariance, term_errors=errors), [
        f"Leverage is 1 in {listing(places)}: the fit passes through it whatever its response, so "
        f"{kind} has no standard error for {listing(names)}. Merge rare levels, or drop such rows."
    ]


def default_lags(nobs: int) -> int:
    """Newey and West's (1994) rule of thumb."""
    return min(int(4 * (nobs / 100) ** (2 / 9)), nobs - 1)


def _bartlett(lags: int, scores: Floats) -> Floats:
    """Windowed sums, whose products weigh lag l by 1 - l/(lags + 1)."""
    running = np.cumsum(scores, axis=1)
    windows = running[:, lags:].copy()
    windows[:, 1:] -= running[:, : -lags - 1]
    products: Floats = np.dot(windows, windows.T) / (lags + 1)
    return products


def _newey_west(estimate: HasScores, sample: Sample, options: CovarianceOptions) -> Covariance:
    assert options.order is not None
    nobs = estimate.tally.nobs
    lags = default_lags(nobs) if options.lags is None else options.lags
    if lags >= nobs:
        raise OptionError(f"lags={lags} must be less than the number of observations, {nobs:,}.")

    def scores(rows: Rows) -> Floats:
        own = estimate.scores(rows)
        return own.block.transposed() * own.multipliers

    rank = estimate.equation.rank
    run = in_time_order(sample, options.order, scores, rank, lags, partial(_bartlett, lags))
    description = f"Newey-West (HAC) with {counted(lags, 'lag')}, ordered by {options.order}"
    return sandwiched(estimate, "HAC", description, run.padded(True, True), estimate.test_df)


def implied_covariance(estimate: HasBread) -> Covariance:
    """The dispersion times the bread."""
    return Covariance(
        estimate.covariance_kind,
        estimate.covariance_kind,
        estimate.dispersion * estimate.bread,
        np.sqrt(estimate.dispersion * estimate.unscaled_variances),
        estimate.test_df,
    )


def _default_kind(estimate: HasScores, sample: Sample) -> str:
    """Classical errors would take sampling weights for precisions."""
    if sample.used_columns.sampling_weights is None:
        return estimate.equation.family.default_vcov
    return "HC3" if isinstance(estimate, HasLeverage) else "HC1"


def covariance_of(
    estimate: HasScores, sample: Sample, options: CovarianceOptions
) -> tuple[Covariance, list[str]]:
    """The chosen covariance, and any warnings about it."""
    kind = options.kind or _default_kind(estimate, sample)
    if kind == "classical" and not options.cluster:
        return implied_covariance(estimate), []
    with sample.between_passes():
        if options.cluster:
            return clustered(estimate, sample, options)
        if options.kind == "HAC":
            return _newey_west(estimate, sample, options), []
        return _heteroscedastic(estimate, sample, kind)

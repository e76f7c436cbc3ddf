"""Covariances that allow for autocorrelation: by cosines, or Newey-West's with given lags."""

from dataclasses import replace
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.design.sequence import timeline_of
from betahat.errors import OptionError, counted
from betahat.inference.covariance import cosines
from betahat.inference.covariance.options import OVER_TIME, CovarianceOptions
from betahat.inference.covariance.scores import Meat, RowScores
from betahat.inference.covariance.serial import in_time_order, sums_over_spans
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import GroupSums, number_keys

# A long series is first summed over spans of time, each far shorter than the fastest cosine.
_SPANS_PER_COSINE, _FEWEST_SPANS = 8, 16_384
_FEWEST_PERIODS = 3


def _bartlett(lags: int, scores: Floats) -> Floats:
    """Windowed sums, whose products weigh lag l by 1 - l/(lags + 1)."""
    running = np.cumsum(scores, axis=1)
    windows = running[:, lags:].copy()
    windows[:, 1:] -= running[:, : -lags - 1]
    products: Floats = np.dot(windows, windows.T) / (lags + 1)
    return products


def _newey_west(scores: RowScores, sample: Sample, order: str, lags: int) -> Meat:
    nobs = sample.counted.nobs
    if lags >= nobs:
        raise OptionError(f"lags={lags} must be less than the number of observations, {nobs:,}.")
    of = scores.of

    def values(rows: Rows) -> Floats:
        own = of(rows)
        return own.block.transposed() * own.multipliers

    run = in_time_order(sample, order, values, scores.width, lags, partial(_bartlett, lags))
    description = f"Newey-West (HAC) with {counted(lags, 'lag')}, ordered by {order}"
    if (panel := sample.used_columns.panel) is not None:
        description += f" within {panel}"
    return Meat("HAC", description, run.padded(True, True), scores.test_df)


def _short_series(scores: RowScores, sample: Sample, order: str) -> tuple[Floats, int]:
    of, nobs = scores.of, sample.counted.used

    def values(rows: Rows) -> Floats:
        own = of(rows)
        return np.vstack([own.block.transposed(), own.multipliers])

    # A window as long as the data keeps all of it in the run's head.
    series = in_time_order(sample, order, values, scores.width + 1, nobs, np.sum).head
    if not np.ptp(series[-1]):
        # These scores are no regressors times residuals, so no model of the errors applies.
        count = cosines.cosine_count(nobs)
        meat = cosines.cosine_meat(series[:-1] * series[-1], count)
        return meat * (nobs / max(scores.df_residual, 1)), count
    meats, count = cosines.short_series_meats(series[:-1], series[-1:])
    return meats[0] * ((nobs - scores.width) / max(scores.df_residual, 1)), count


def _long_series(scores: RowScores, sample: Sample, order: str) -> tuple[Floats, int]:
    of, nobs = scores.of, sample.counted.used

    def summed(rows: Rows, spans: Indices, count: int) -> Floats:
        own = of(rows)
        sums = own.block.sums_within(spans, count, own.multipliers)
        return np.column_stack([sums, sums_by(spans, own.multipliers, count)])

    spans = min(nobs, max(_SPANS_PER_COSINE * cosines.cosine_count(nobs), _FEWEST_SPANS))
    series = sums_over_spans(sample, order, spans, summed, scores.width).T
    meat, count = cosines.long_series_meat(series[:-1], series[-1] - series[-1].mean(), nobs)
    return meat * (nobs / max(scores.df_residual, 1)), count


def _by_period(scores: RowScores, sample: Sample, order: str) -> Floats:
    """The scores summed over all units, with a column for each time."""
    of = scores.of

    def work(rows: Rows) -> GroupSums:
        own = of(rows)
        loops, times = rows.frame.loops, rows.frame.floats(order) + 0.0
        keys, codes = number_keys(times.view(np.int64), loops)
        return GroupSums.of(keys, codes, own.sums_within(codes, len(keys)), loops)

    keys, sums = sample.reduce(work).pooled()
    return sums[keys.view(np.float64).argsort()].T


def _driscoll_kraay(scores: RowScores, sample: Sample, order: str, lags: int | None) -> Meat:
    series = _by_period(scores, sample, order)
    periods = series.shape[1]
    if periods < max(_FEWEST_PERIODS, (lags or 0) + 1):
        raise OptionError(
            f"Driscoll-Kraay errors need at least {_FEWEST_PERIODS} times, and more times than "
            f"lags, but {order!r} has {periods:,}. Cluster by the unit instead."
        )
    if lags is None:
        count = cosines.cosine_count(periods)
        matrix, df = cosines.cosine_meat(series, count), cosines.cosine_df(count)
        method = f"from {counted(count, 'cosine')}"
    else:
        matrix, df = _bartlett(lags, np.pad(series, ((0, 0), (lags, lags)))), periods - 1
        method = f"with {counted(lags, 'lag')}"
    description = f"Driscoll-Kraay (DK) {method}, {periods:,} times of {order}, t with {df:,} df"
    return Meat("DK", description, matrix, df, is_wishart=lags is None)


def for_panel(options: CovarianceOptions, sample: Sample) -> CovarianceOptions:
    """Refuse repeated times, and settle what HAC means for a panel if no lags are given.

    Clusters and Driscoll-Kraay both allow for any correlation within a unit, and the one with more
    degrees of freedom is taken.
    """
    panel, order = sample.used_columns.panel, options.order
    if panel is None or order is None or options.kind not in OVER_TIME:
        return options
    if options.kind == "HAC" and options.lags is not None:
        return options
    timeline = timeline_of(sample, order)
    if options.kind == "DK":
        return options
    if timeline.units[-1] >= cosines.cosine_df(cosines.cosine_count(len(timeline.times))):
        return replace(options, kind=None, cluster=(panel,))
    return replace(options, kind="DK" if timeline.units[-1] else "HAC")


def hac_meat(scores: RowScores, sample: Sample, options: CovarianceOptions) -> Meat:
    """Newey-West's if `lags` is given, and otherwise from cosines."""
    order = options.order
    assert order is not None
    if options.kind == "DK":
        return _driscoll_kraay(scores, sample, order, options.lags)
    if options.lags is not None:
        return _newey_west(scores, sample, order, options.lags)
    # A panel gets here only if it has one unit.
    sample = replace(sample, used_columns=replace(sample.used_columns, panel=None))
    method = _short_series if sample.counted.used <= cosines.SHORT else _long_series
    matrix, count = method(scores, sample, order)
    df = cosines.cosine_df(count)
    description = (
        f"autocorrelation-robust (HAC) from {counted(count, 'cosine')}, ordered by {order}, "
        f"t with {df:,} df"
    )
    return Meat("HAC", description, matrix, df, is_wishart=True)

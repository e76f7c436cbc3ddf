"""Covariances that allow for autocorrelation: by cosines, or Newey-West's with given lags."""

from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import OptionError, counted
from betahat.inference.covariance import cosines
from betahat.inference.covariance.options import CovarianceOptions
from betahat.inference.covariance.scores import Meat, RowScores
from betahat.inference.covariance.serial import in_time_order, sums_over_spans
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import sums_by

# A long series is first summed over spans of time, each far shorter than the fastest cosine.
_SPANS_PER_COSINE, _FEWEST_SPANS = 8, 16_384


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


def hac_meat(scores: RowScores, sample: Sample, options: CovarianceOptions) -> Meat:
    """Newey-West's if `lags` is given, and otherwise from cosines."""
    order = options.order
    assert order is not None
    if options.lags is not None:
        return _newey_west(scores, sample, order, options.lags)
    method = _short_series if sample.counted.used <= cosines.SHORT else _long_series
    matrix, count = method(scores, sample, order)
    df = cosines.cosine_df(count)
    description = (
        f"autocorrelation-robust (HAC) from {counted(count, 'cosine')}, ordered by {order}, "
        f"t with {df:,} df"
    )
    return Meat("HAC", description, matrix, df, is_wishart=True)

"""The long-run variance of a series of scores, from its slowest cosine waves.

The projections of the scores on the first m cosines are nearly independent, and each has nearly the
long-run variance. Their mean square is thus Wishart, which gives t and Hotelling tests (Lazarus,
Lewis, Stock and Watson 2018). In a short series it is too small, since the regressors use up slow
waves and the spectrum falls across the band. That bias is removed as CR2 removes its own: exactly,
under a working model of the errors, which here is AR(1).
"""

from functools import lru_cache
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats

SHORT = 2_000
"""The longest series whose bias is removed, which in a longer one is slight."""
_CORRELATIONS = np.arange(98) / 100
_FEWEST_IN_LONG = 20
_ENTRIES_AT_ONCE = 1_000_000


def cosine_count(periods: int) -> int:
    """0.4 n^(2/3), which balances a test's size against its power."""
    return max(int(0.4 * periods ** (2 / 3) + 1e-9), min(2, periods - 1))


def cosine_df(count: int) -> int:
    """The degrees of freedom: one wave is allowed for a trend among the regressors."""
    return max(count - 1, 1)


def _lag_one(series: Floats) -> Floats:
    squares = np.square(series).sum(axis=-1)
    products = (series[..., 1:] * series[..., :-1]).sum(axis=-1)
    correlations: Floats = products / np.where(squares > 0, squares, 1.0)
    return correlations


def cosine_meat(scores: Floats, count: int) -> Floats:
    """From one row of `scores` for each coefficient, and one column for each period."""
    from scipy.fft import dct

    projections = dct(scores, norm="ortho")[:, 1 : count + 1]
    meat: Floats = projections @ projections.T * (scores.shape[1] / count)
    return meat


def long_series_meat(scores: Floats, residuals: Floats, periods: int) -> tuple[Floats, int]:
    """The meat and its number of cosines. Both arrays may be sums over equal spans of time."""
    # Persistent errors have a flat spectrum only up to a frequency of about 1 - rho.
    flat = int(len(residuals) * (1 - _lag_one(residuals)) / 5)
    count = min(cosine_count(periods), max(flat, _FEWEST_IN_LONG))
    return cosine_meat(scores, count), count


@lru_cache(maxsize=1)
def _powers(periods: int) -> Floats:
    return _CORRELATIONS[:, None] ** np.arange(periods)


def _spectra(series: Floats) -> Any:
    """Padded to twice their length, so that products of them do not wrap round."""
    return np.fft.rfft(series, 1 << (2 * series.shape[-1] - 1).bit_length())


def _sums_by_distance(first: Floats, second: Floats) -> Floats:
    """Of the entries of A'B, by their distance from its diagonal."""
    products = (_spectra(first).conj() * _spectra(second)).real.sum(axis=0)
    sums = np.fft.irfft(products)[: first.shape[1]]
    sums[1:] *= 2
    return sums


def _working_correlations(basis: Floats, residuals: Floats) -> Floats:
    """For each series, the AR(1) coefficient under which its residuals' own is expected.

    The sums of squares and of neighbours' products are forms MAM in the errors, where M takes
    residuals from the orthonormal rows of `basis`.
    """
    periods = basis.shape[1]
    padded = np.pad(basis, ((0, 0), (1, 1)))
    neighbours = (padded[:, 2:] + padded[:, :-2]) / 2
    of_squares = -_sums_by_distance(basis, basis)
    of_squares[0] += periods
    of_products = _sums_by_distance(neighbours @ basis.T @ basis - 2 * neighbours, basis)
    of_products[1:2] += periods - 1
    squares, products = _powers(periods) @ of_squares, _powers(periods) @ of_products
    expected = np.maximum.accumulate(products / np.maximum(squares, 1e-12))
    nearest = np.abs(expected - _lag_one(residuals)[:, None]).argmin(axis=1)
    return np.asarray(_CORRELATIONS[nearest])


def _unbiasing(true: Floats, expected: Floats) -> Floats:
    """R such that R `expected` R' is `true`, in every direction that residuals can show."""
    root = np.linalg.cholesky(true)
    inverse = np.linalg.inv(root)
    shares, vectors = np.linalg.eigh(inverse @ expected @ inverse.T)
    factors = np.where(shares > 1e-8, shares, 1.0) ** -0.5
    result: Floats = root @ (vectors * factors) @ vectors.T @ inverse
    return result


def _spectral_densities(correlations: Floats, periods: int) -> Floats:
    """For AR(1) errors, the weight of each frequency of `_spectra` in the variance of a sum."""
    by_lag = correlations[:, None] ** np.arange(periods)
    densities = 2 * _spectra(by_lag).real - 1
    densities[:, 1:-1] *= 2
    return np.asarray(densities / (2 * densities.shape[1] - 2))


def _covariances(weights: Floats, densities: Floats) -> Floats:
    """For each density, the covariance of the errors' weighted sums, added over the middle axis."""
    spectra = _spectra(weights)
    parts = spectra.view(np.float64).reshape(len(weights), -1)
    scaled = ((spectra * each).view(np.float64).reshape(parts.shape) for each in densities)
    return np.array([each @ parts.T for each in scaled])


def short_series_meats(columns: Floats, residuals: Floats) -> tuple[Floats, int]:
    """A meat for each row of `residuals`, from regressions on the same rows of `columns`."""
    periods = columns.shape[1]
    count, times = cosine_count(periods), np.arange(periods)
    cosines = np.cos(np.outer(np.arange(1, count + 1), times + 0.5) * (np.pi / periods))
    cosines *= np.sqrt(2 / count)
    basis, triangle = np.linalg.qr(columns.T)
    basis = np.ascontiguousarray(basis.T)
    projections = np.stack([(residuals * cosine) @ basis.T for cosine in cosines], axis=1)
    correlations, places = np.unique(_working_correlations(basis, residuals), return_inverse=True)
    densities = _spectral_densities(correlations, periods)
    expected = np.zeros((len(correlations), len(basis), len(basis)))
    for some in np.array_split(cosines, min(count, count * basis.size // _ENTRIES_AT_ONCE + 1)):
        waves = basis[:, None] * some
        flat = waves.reshape(-1, periods)
        flat -= (flat @ basis.T) @ basis
        expected += _covariances(waves, densities)
    for at, true in enumerate(_covariances(basis[:, None], densities)):
        projections[places == at] @= _unbiasing(true, expected[at]).T @ triangle
    return projections.mT @ projections, count

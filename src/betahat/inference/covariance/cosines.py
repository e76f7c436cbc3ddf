"""The long-run variance of a series of scores, from its slowest cosine waves.

The projections of the scores on the first m cosines are nearly independent, and each has nearly the
long-run variance. Their mean square is thus Wishart, which gives t and Hotelling tests (Lazarus,
Lewis, Stock and Watson 2018). In a short series it is too small, since the regressors use up slow
waves and the spectrum falls across the band. That bias is removed as CR2 removes its own: exactly,
under a working model of the errors, which here is AR(1).
"""

import numpy as np

from betahat.linalg.arrays import Floats, Indices

SHORT = 2_000
"""The longest series whose bias is removed, which takes matrices of its length squared."""
_CORRELATIONS = np.arange(98) / 100
_FEWEST_IN_LONG = 20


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


def _annihilated(matrix: Floats, basis: Floats) -> Floats:
    """M A M, where M takes residuals from the orthonormal columns of `basis`."""
    half = matrix - (matrix @ basis) @ basis.T
    return half - basis @ (basis.T @ half)


def _working_correlations(basis: Floats, distances: Indices, residuals: Floats) -> Floats:
    """For each series, the AR(1) coefficient under which its residuals' own is expected."""
    powers = _CORRELATIONS[:, None] ** np.arange(len(basis))
    squares, products = (
        powers @ np.bincount(distances.ravel(), _annihilated(form, basis).ravel())
        for form in (np.eye(len(basis)), (distances == 1) / 2)
    )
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


def short_series_meats(columns: Floats, residuals: Floats) -> tuple[Floats, int]:
    """A meat for each row of `residuals`, from regressions on the same rows of `columns`."""
    periods = columns.shape[1]
    count, times = cosine_count(periods), np.arange(periods)
    cosines = np.cos(np.outer(np.arange(1, count + 1), times + 0.5) * (np.pi / periods))
    cosines *= np.sqrt(2 / count)
    basis, triangle = np.linalg.qr(columns.T)
    distances, kernel = np.abs(times[:, None] - times), cosines.T @ cosines
    projections = np.stack([(residuals * cosine) @ basis for cosine in cosines], axis=1)
    correlations = _working_correlations(basis, distances, residuals)
    for correlation in np.unique(correlations):
        errors = (correlation**times)[distances]
        expected = basis.T @ (_annihilated(errors, basis) * kernel) @ basis
        unbiasing = _unbiasing(basis.T @ errors @ basis, expected)
        projections[correlations == correlation] @= unbiasing.T @ triangle
    return projections.mT @ projections, count

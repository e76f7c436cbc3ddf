"""Does the variance grow with the mean as the family says?

Where a dispersion or theta is estimated, the variance is right on average and can be wrong only
in its shape. Quantile residuals then spread more at one end of the fitted values, which Koenker's
form of the Breusch-Pagan test finds.
"""

import math

import numpy as np

from betahat.design.sample import Rows
from betahat.diagnostics.findings import Finding, judge, skipped
from betahat.diagnostics.quantile_residuals import quantile_residuals
from betahat.diagnostics.review import Review
from betahat.diagnostics.sharing import Checking
from betahat.inference.distributions import chi_squared_upper_tail
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, times

# The change in the residuals' variance, as a share, for one standard deviation of the predictor.
MATTERS_FROM = 0.15
# Caps a squared residual, so that one outlier cannot decide the test.
_LARGEST_SQUARE = 12.0
_TEST = "variance_function"


def variance_function(review: Review) -> Checking:
    """The regression of squared quantile residuals on the linear predictor."""
    fit = review.reference

    def work(rows: Rows) -> Floats:
        linear, spare = fit.linear(rows), np.maximum(1 - fit.hat(rows), 1e-3)
        residuals = quantile_residuals(
            fit.equation.family, rows, linear, fit.scale**2, rows.frame.index
        )
        squares = np.minimum(residuals * residuals / spare, _LARGEST_SQUARE)
        columns = Block(np.array([np.ones(len(linear)), linear, squares]))
        return columns.gram(times(spare, rows.frame.counts))

    gram = yield work, 12
    if np.isnan(gram).any():
        return [skipped("dispersion", _TEST, "fractional")]
    means = gram[0, 1:] / gram[0, 0]
    (spread, product), (_, noise) = gram[1:, 1:] / gram[0, 0] - np.outer(means, means)
    if fit.df_residual < 10 or spread <= 1e-10 * (1 + means[0] ** 2) or noise <= 0:
        return [skipped("dispersion", _TEST)]
    statistic = float(fit.df_residual * product * product / (spread * noise))
    p_value = float(chi_squared_upper_tail(statistic, 1))
    size = float(product / math.sqrt(spread) / means[1])
    verdict = judge(p_value, abs(size), MATTERS_FROM)
    found = Finding("dispersion", _TEST, verdict, statistic, 1, p_value, size)
    return [found.allowed(review.errors != "nothing")]

"""Overdispersion: does the response vary more than its family allows?

Cameron and Trivedi's (1990) test, as in AER's `dispersiontest`: under a Poisson variance,
((y - m)^2 - y) / m has mean zero, and its t statistic assumes nothing more of the distribution.
"""

import math

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.findings import Finding, judge
from betahat.diagnostics.sharing import Checking
from betahat.inference.distributions import t_upper_tail
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total

# The excess of variance from which classical standard errors are a tenth too small.
MATTERS_FROM = 0.2


def overdispersion(result: Result, sample: Sample) -> Checking:
    """The one-sided test. Its size is the ratio of the variance to the family's, less 1."""
    equation, nobs = result.equation, sample.counted.nobs

    def work(rows: Rows) -> Floats:
        means, residuals = equation.fitted(rows), equation.residuals(rows)
        excess = (residuals * residuals - residuals) / equation.family.variance(means) - 1
        return np.asarray(total(np.array([excess, excess * excess]), rows.frame.counts))

    mean, square = (yield work, 4) / nobs
    if result.estimate.df_residual < 2 or square <= mean * mean:
        return [Finding("dispersion", "overdispersion", "skipped")]
    statistic = float(mean / math.sqrt((square - mean * mean) / (nobs - 1)))
    p_value = float(t_upper_tail(statistic, math.inf))
    verdict = judge(p_value, mean, MATTERS_FROM)
    return [Finding("dispersion", "overdispersion", verdict, statistic, None, p_value, float(mean))]

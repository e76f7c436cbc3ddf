"""Do the trials within a row agree more than independent ones would? Tarone's (1979) score test.

A row's squared Pearson residual, less the part that its single trials account for, sums the
products of their errors in pairs. Under the binomial it has mean 0 and variance 2 (1 - 1 / trials),
however rare the event.
"""

import numpy as np

from betahat.design.sample import Rows
from betahat.diagnostics.findings import Finding, judge, skipped
from betahat.diagnostics.overdispersion import MATTERS_FROM, weighed
from betahat.diagnostics.review import Review
from betahat.diagnostics.sharing import Checking
from betahat.inference.distributions import chi_squared_upper_tail
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total


def trial_dispersion(review: Review) -> Checking:
    """One-sided, against the chi-squared distribution of the same mean and variance."""
    fit = review.reference

    def work(rows: Rows) -> Floats:
        means, trials = fit.equation.family.link.mean(fit.linear(rows)), rows.inverse_variances
        assert trials is not None
        variances = np.maximum(means * (1 - means), 1e-300)
        pairs = (trials * (rows.y - means) - (1 - 2 * means)) * (rows.y - means) / variances - 1
        shares, hat = np.maximum(1 - 1 / trials, 0), fit.hat(rows)
        terms = np.array([pairs * (shares > 0) + shares, shares * (1 - hat)])
        return np.asarray(total(terms, rows.frame.counts))

    statistic, df = yield work, 6
    if df < 0.5:
        return [skipped("dispersion", "overdispersion")]
    p_value = float(chi_squared_upper_tail(max(statistic, 0.0), df))
    size = float(statistic - df) / max(fit.df_residual, 1)
    verdict = judge(p_value, size, MATTERS_FROM)
    found = Finding("dispersion", "overdispersion", verdict, statistic, round(df), p_value, size)
    return [weighed(review, found.with_details(method="Tarone"))]

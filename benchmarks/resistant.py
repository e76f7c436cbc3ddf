"""Quantile and MM regression, beside R's quantreg and robustbase, and statsmodels."""

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Contest, workload
from benchmarks.r_peers import in_r


def ten_predictors(random, rows, errors):
    x = random.normal(size=(10, rows))
    return pl.DataFrame(
        {f"x{at}": each for at, each in enumerate(x)} | {"y": 1 + x.sum(axis=0) + errors}
    )


@workload("median: 1M x 10, heavy tails", 3)
def median():
    random = np.random.default_rng(0)
    frame = ten_predictors(random, 1_000_000, random.standard_t(2, 1_000_000))
    x, y = np.column_stack([np.ones(frame.height), frame.drop("y")]), frame["y"].to_numpy()

    def statsmodels():
        from statsmodels.regression.quantile_regression import QuantReg

        return QuantReg(y, x).fit(0.5).params

    # quantreg is timed without standard errors, which would take it two more fits.
    pfn = in_r("quantreg", frame, "rq.fit.pfn(cbind(1, x), y)$coefficients")
    peers = {"quantreg pfn": pfn, "statsmodels": statsmodels}
    return Contest(lambda: bh.quantile("y ~ .", frame).tidy()["estimate"], peers, 1e-4)


@workload("MM: 200k x 10, a tenth contaminated", 4)
def mm():
    random, bad = np.random.default_rng(0), np.arange(200_000) % 10 == 0
    frame = ten_predictors(random, len(bad), random.normal(size=len(bad)) + 30 * bad)
    frame = frame.with_columns(pl.col("x0") + 5 * bad)
    peers = {"lmrob": in_r("robustbase", frame, "coef(lmrob(y ~ ., d))")}
    return Contest(lambda: bh.robust("y ~ .", frame).tidy()["estimate"], peers)

"""Quantile and MM regression, beside R's quantreg and robustbase, and statsmodels."""

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Contest, workload
from benchmarks.models import arrays
from benchmarks.r_peers import in_r


def heavy_tailed(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 2, size=(columns, rows))
    y = 1 + x.sum(axis=0) + rng.standard_t(2, rows)
    return pl.DataFrame({"y": y} | {f"x{at}": each for at, each in enumerate(x)})


def median_contest(frame, peer):
    if peer == "statsmodels":
        from statsmodels.regression.quantile_regression import QuantReg

        x, y = arrays(frame)
        x = np.column_stack([np.ones(len(y)), x])

        def theirs():
            return QuantReg(y, x).fit(0.5).params
    else:
        # quantreg is timed without standard errors, which would take it two more fits.
        theirs = in_r("quantreg", frame, "rq.fit.pfn(x, y)$coefficients", "x <- cbind(1, x)")
    return Contest(lambda: bh.quantile("y ~ .", frame).tidy()["estimate"], {peer: theirs}, 1e-4)


workload("median beside statsmodels: 1M x 10", 13)(
    lambda: median_contest(heavy_tailed(1_000_000, 10), "statsmodels")
)


def mm_contest(frame):
    peers = {"lmrob": in_r("robustbase", frame, "coef(lmrob(y ~ ., d))", "d <- data.frame(x, y)")}
    return Contest(lambda: bh.robust("y ~ .", frame).tidy()["estimate"], peers)

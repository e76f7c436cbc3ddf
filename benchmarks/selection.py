"""Best subsets of every size, beside R's leaps."""

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Contest, workload
from benchmarks.r_peers import in_r


def subsets_contest(signals, correlation, rows=1_000, columns=40, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(columns, rows))
    for at in range(1, len(x)):
        x[at] = correlation * x[at - 1] + np.sqrt(1 - correlation**2) * x[at]
    y = 0.3 * x[:signals].sum(axis=0) + random.normal(size=x.shape[1])
    frame = pl.DataFrame({f"x{at}": each for at, each in enumerate(x)} | {"y": y})
    leaps = in_r("leaps", frame, "summary(regsubsets(x, y, nvmax = ncol(x)))$rss")
    return Contest(lambda: bh.select("y ~ .", frame).path()["rss"][1:], {"leaps": leaps})


workload("best subsets: 1,000 x 40, 10 that matter", 10)(lambda: subsets_contest(10, 0.0))
workload("best subsets: 1,000 x 40, pure noise", 10)(lambda: subsets_contest(0, 0.0))

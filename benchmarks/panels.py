"""Absorbed effects and instruments, beside fereg."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Contest, workload

GRAPHS = ("simple", "ring", "band", "skewed", "flat")
YEARS = 10


def careers(rng, rows, firm_sizes, moving):
    """Each worker stays at a firm until a move, whose chance each year is `moving`."""
    row = np.arange(rows)
    drawn = rng.choice(len(firm_sizes), size=rows, p=firm_sizes / firm_sizes.sum())
    moves = (rng.random(rows) < moving) | (row % YEARS == 0)
    return drawn[np.maximum.accumulate(np.where(moves, row, 0))]


def levels(graph, rows, rng):
    """Workers, firms and years, connected well ("simple") or badly in one of four ways."""
    row = np.arange(rows)
    worker, year = np.divmod(row, YEARS)
    if graph == "simple":
        firm = rng.integers(rows // 230, size=rows)
    elif graph == "ring":
        firm = row % (rows // 230)
    elif graph == "band":
        worker, year = rng.integers(rows // 20, size=rows), rng.integers(63, size=rows)
        firm = np.maximum(worker // 8 + rng.integers(-10, 11, size=rows), 0)
    elif graph == "skewed":
        firm = careers(rng, rows, 1 / rng.random(rows // 20), 0.1)
    else:
        firm = careers(rng, rows, np.ones(rows // 20), 0.04)
    return {"worker": worker, "firm": firm, "year": year}


def panel(graph="simple", rows=1_000_000, width=2, seed=1):
    """`x1` loads on the effects, `e` is endogenous with instrument `z`, and `count` is Poisson."""
    rng = np.random.default_rng(seed)
    codes = levels(graph, rows, rng)
    ability, premium, _ = (rng.normal(size=own.max() + 1)[own] for own in codes.values())
    x, (z, error, other) = rng.normal(size=(width, rows)), rng.normal(size=(3, rows))
    x[0] += ability + premium
    e = z + error + other + ability
    signal = x.sum(axis=0) + ability - premium
    outcomes = {"y": signal + error, "v": signal + e + error}
    outcomes["count"] = rng.poisson(np.exp(0.5 + 0.2 * signal))
    columns = {f"x{at + 1}": own for at, own in enumerate(x)}
    return pl.DataFrame({**outcomes, **columns, "e": e, "z": z, **codes})


def contest(model, text, frame, terms, rtol=1e-6, **options):
    pandas = frame.to_pandas()
    errors = {"CRV1": options["cluster"]} if "cluster" in options else "iid"

    def ours():
        fit = model(text, frame, **options)
        return [(fit.coef[term], fit.se[term]) for term in terms]

    def fereg():
        fitter = getattr(__import__("fereg"), "fepois" if model is bh.poisson else "feols")
        fit = fitter(text, pandas, vcov=errors, lean=True, copy_data=False, store_data=False)
        coef, se = fit.coef(), fit.se()
        return [(coef[term], se[term]) for term in terms]

    return Contest(ours, {"fereg": fereg}, rtol)


def three_effects(graph):
    # fereg takes every graph to be connected, so its errors use too few degrees of freedom.
    rtol = 1e-2 if graph in ("skewed", "flat") else 1e-5
    return contest(bh.ols, "y ~ x1 + x2 | worker + firm + year", panel(graph), ["x1", "x2"], rtol)


for each in GRAPHS:
    workload(f"absorbed: 1M, {each} graph")(partial(three_effects, each))


@workload("absorbed: 5M x 5, clustered", 2)
def clustered():
    terms = [f"x{at}" for at in range(1, 6)]
    text, frame = f"y ~ {' + '.join(terms)} | worker + year", panel(rows=5_000_000, width=5)
    return contest(bh.ols, text, frame, terms, 1e-5, cluster="worker")


@workload("absorbed: 1M, instruments, clustered", 1.5)
def instruments():
    text = "v ~ x1 + x2 | worker + year | e ~ z"
    return contest(bh.ols, text, panel(), ["x1", "x2", "e"], 1e-5, cluster="worker")


@workload("absorbed: 1M, Poisson", 1.5)
def poisson():
    text = "count ~ x1 + x2 | worker + firm + year"
    return contest(bh.poisson, text, panel(), ["x1", "x2"], 1e-4, cluster="worker")

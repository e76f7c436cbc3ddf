"""Absorbed effects and instruments, beside fereg."""

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Contest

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


def panel(draw, graph="simple", rows=1_000_000, width=2):
    """`x1` loads on the effects, `e` is endogenous with instrument `z`, and `count` is Poisson."""
    rng, rows = draw.rng, draw.rows(rows)
    codes = levels(graph, rows, rng)
    ability, premium, _ = (rng.normal(size=own.max() + 1)[own] for own in codes.values())
    x, (z, error, other) = rng.normal(size=(width, rows)), rng.normal(size=(3, rows))
    x[0] += ability + premium
    e = z + error + other + ability
    signal = x.sum(axis=0) + ability - premium
    outcomes = {"y": signal + error, "v": signal + e + error}
    outcomes["count"] = rng.poisson(np.exp(0.5 + 0.2 * signal))
    columns = {f"x{at + 1}": own for at, own in enumerate(x)}
    codes["worker"] = draw.identifiers(codes["worker"])
    codes["year"] = 1960 + codes["year"]
    return draw.roughen(pl.DataFrame({**outcomes, **columns, "e": e, "z": z, **codes}))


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

"""The published workloads on made-up data. Sizes in their names are the middles of the draws."""

from functools import partial

import polars as pl

import betahat as bh
from benchmarks import panels
from benchmarks.command_line import STATSMODELS, process_contest
from benchmarks.data import binary, correlated, formula, numeric, postcodes
from benchmarks.harness import Contest, headline, time_only
from benchmarks.inference import covariance_contest, groups_contest
from benchmarks.least_squares import factor_contest, fixest_style, numeric_contest, ours
from benchmarks.models import bayes_contest, log_link_contest, logit_contest, path_contest
from benchmarks.resistant import heavy_tailed, median_contest, mm_contest
from benchmarks.selection import subsets_contest


def drawn(draw, rows, columns, make=numeric):
    return draw.roughen(make(draw.rows(rows), draw.near(columns, "columns"), draw.seed()))


def tiny(draw):
    return draw.roughen(numeric(draw.near(40, "rows"), draw.near(3, "columns"), draw.seed()))


@headline("small: 40 rows", 2, 4)
def small(draw):
    frame = tiny(draw)
    text = formula(frame)
    return Contest(ours(text, frame), {"fereg": fixest_style("fereg", text, frame.to_pandas())})


@headline("tall: 5M x 12", 6, 10)
def tall(draw):
    return numeric_contest(drawn(draw, 5_000_000, 12))


@headline("tall with HC3", 5, 8)
def hc3(draw):
    return covariance_contest(drawn(draw, 5_000_000, 12), {"vcov": "HC3"}, {"vcov": "HC3"})


@headline("tall with 1,500 clusters", 5, 8)
def clusters(draw):
    frame = drawn(draw, 5_000_000, 12)
    codes = draw.rng.integers(draw.near(1_500, "clusters"), size=frame.height)
    frame = frame.with_columns(c=draw.identifiers(codes))
    return covariance_contest(frame, {"cluster": "c"}, {"vcov": {"CRV1": "c"}})


@headline("wide: 200k x 300", 1 / 1.3)
def wide(draw):
    frame = drawn(draw, 200_000, 300)
    x = frame.drop_nulls().cast(pl.Float64).to_numpy()
    return Contest(ours("y ~ .", frame), {"BLAS, the bare product": time_only(lambda: x.T @ x)})


@headline("two factors: 600k, 330 levels named by numbers as text", 4, 10)
def factors(draw):
    frame = drawn(draw, 600_000, 5)
    g = postcodes(frame.height, draw.near(300, "levels"), draw.seed())
    h = postcodes(frame.height, draw.near(30, "levels"), draw.seed())
    return factor_contest(frame.with_columns(g=g, h=h))


@headline("groups: 10,000 fits over 1M x 3", 7)
def groups(draw):
    frame = drawn(draw, 1_000_000, 3)
    codes = draw.rng.integers(draw.rows(10_000, "groups"), size=frame.height)
    return groups_contest(frame.with_columns(g=draw.identifiers(codes)))


def three_effects(graph, draw):
    # fereg takes every graph to be connected, so its errors use too few degrees of freedom.
    rtol = 1e-2 if graph in ("skewed", "flat") else 1e-5
    frame = panels.panel(draw, graph)
    return panels.contest(bh.ols, "y ~ x1 + x2 | worker + firm + year", frame, ["x1", "x2"], rtol)


for each in panels.GRAPHS:
    headline(f"absorbed: 1M, {each} graph", 1)(partial(three_effects, each))


@headline("absorbed: 5M x 5, clustered", 2, 4)
def absorbed_clustered(draw):
    terms = [f"x{at + 1}" for at in range(draw.near(5, "columns"))]
    frame = panels.panel(draw, rows=5_000_000, width=len(terms))
    text = f"y ~ {' + '.join(terms)} | worker + year"
    return panels.contest(bh.ols, text, frame, terms, 1e-5, cluster="worker")


@headline("absorbed: 1M, instruments, clustered", 1.5, 3)
def instruments(draw):
    text, frame = "v ~ x1 + x2 | worker + year | e ~ z", panels.panel(draw)
    return panels.contest(bh.ols, text, frame, ["x1", "x2", "e"], 1e-5, cluster="worker")


@headline("absorbed: 1M, Poisson", 1.5, 3)
def absorbed_poisson(draw):
    text, frame = "count ~ x1 + x2 | worker + firm + year", panels.panel(draw)
    return panels.contest(bh.poisson, text, frame, ["x1", "x2"], 1e-4, cluster="worker")


@headline("logit: 1M x 24, correlated", 4, 8)
def logit(draw):
    frame = binary(drawn(draw, 1_000_000, 24, correlated), draw.seed())
    return logit_contest(frame, ("glum", "scikit-learn"))


@headline("Poisson: 1M x 20", 4, 8)
def poisson(draw):
    return log_link_contest("poisson", drawn(draw, 1_000_000, 20), draw.rng.poisson)


@headline("lasso: 10 folds, 200k x 100", 25)
def lasso(draw):
    return path_contest(drawn(draw, 200_000, 100), 1.0)


@headline("Bayesian linear: 200k x 100", 12)
def bayes(draw):
    return bayes_contest(drawn(draw, 200_000, 100))


@headline("median: 1M x 10, heavy tails", 3, 8)
def median(draw):
    return median_contest(drawn(draw, 1_000_000, 10, heavy_tailed), "quantreg pfn")


@headline("MM: 200k x 10, a tenth contaminated", 4, 10)
def mm(draw):
    frame = numeric(draw.rows(200_000), draw.near(10, "columns"), draw.seed())
    bad = draw.rng.random(frame.height) < 0.1
    frame = frame.with_columns(pl.col("x0") + 5 * bad, pl.col("y") + 60 * bad)
    return mm_contest(draw.roughen(frame))


@headline("best subsets of every size: 1,000 x 40", 10, 50)
def subsets(draw):
    # Each column nearly doubles the work, so their number is not drawn.
    columns = 40 if draw.scale == 1 else 20
    signals, correlation = draw.near(7, "terms that matter"), draw.rng.uniform(0.3, 0.6)
    return subsets_contest(signals, correlation, draw.near(1_000, "rows"), columns, draw.seed())


@headline("repair: 1M x 10, with a curve to find", 1 / 5, 1 / 2)
def repair(draw):
    frame = drawn(draw, 1_000_000, 10)
    frame = frame.with_columns(pl.col("y") + (pl.col("x0") / pl.col("x0").std()).fill_null(0) ** 2)
    fit = bh.ols("y ~ .", frame)
    return Contest(fit.repair, {"its own check": time_only(lambda: fit.check().tidy())})


@headline("command line: small CSV", 3, 5)
def command_line(draw):
    frame = tiny(draw)
    return process_contest(frame, formula(frame), "statsmodels script", STATSMODELS)

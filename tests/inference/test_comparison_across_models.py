"""Comparisons across families, of effects for each cluster, and in panels."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def panel(seed=0, units=20, times=6):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(units), times)
    x, z, shared = rng.normal(size=units)[g], rng.normal(size=len(g)), rng.normal(size=units)[g]
    return pl.DataFrame(
        {
            "g": g,
            "t": np.tile(np.arange(times), units),
            "f": g % 4,
            "x": x,
            "z": z,
            "y": x + z + shared + 0.3 * rng.normal(size=len(g)),
            "n": rng.poisson(np.exp(1 + z) * rng.gamma(2, 0.5, len(g))),
        }
    )


def errors(comparison):
    return dict(comparison.tidy().select("model", "cv_error").iter_rows())


def splits(data):
    return [(data.filter(pl.col("f") != f), data.filter(pl.col("f") == f)) for f in range(4)]


@pytest.mark.parametrize("formula", ["y ~ z | g", "y ~ z + factor(g)", "y ~ z + factor(g, ref=7)"])
def test_a_new_level_gets_the_average_effect(supply, formula):
    data, squares = panel(), []
    for train, test in splits(data):
        dummies = train.select("g").to_dummies().to_numpy()
        coef = np.linalg.lstsq(np.column_stack([train["z"], dummies]), train["y"].to_numpy())[0]
        squares += [*(test["y"] - coef[0] * test["z"] - coef[1:].mean()) ** 2]
    source = supply(data)
    fits = {"effects": bh.ols(formula, source), "plain": bh.ols("y ~ z", source)}
    assert errors(bh.compare(fits, folds="f"))["effects"] == pytest.approx(np.mean(squares))


def test_absorbed_effects_get_the_folds_of_dummies():
    data = panel()

    def compared(effects):
        fits = {x: bh.ols(f"y ~ {x} {effects}", data, cluster="g") for x in ("z", "t")}
        return errors(bh.compare(fits))

    assert compared("| g") == pytest.approx(compared("+ factor(g)"))


def test_counts_are_scored_by_their_likelihood():
    data, losses = panel(), {"z": [], "t": [], "poisson": []}
    for train, test in splits(data):
        for x in "zt":
            fit = bh.glm(f"n ~ {x}", train, family="negative_binomial")
            theta, means = fit.glance()["theta"].item(), fit.predict(test)["prediction"].to_numpy()
            losses[x] += [*stats.nbinom.logpmf(test["n"], theta, theta / (theta + means))]
        means = bh.poisson("n ~ z", train).predict(test)["prediction"]
        losses["poisson"] += [*stats.poisson.logpmf(test["n"], means)]
    saturated = stats.poisson.logpmf(data["n"], data["n"]).mean()
    expected = {name: 2 * (saturated - np.mean(own)) for name, own in losses.items()}
    fits = {x: bh.glm(f"n ~ {x}", data, family="negative_binomial") for x in "zt"}
    assert errors(bh.compare(fits, folds="f")) == pytest.approx({x: expected[x] for x in "zt"})
    fits["poisson"] = bh.poisson("n ~ z", data)
    assert errors(bh.compare(fits, folds="f")) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "response", "linear"),
    [(bh.poisson, "n", "n"), (bh.poisson, "n", "log(n + 1)"), (bh.logit, "b", "b")],
)
def test_a_linear_model_beside_another_family_is_scored_by_squared_error(model, response, linear):
    data = panel().with_columns(b=(pl.col("n") > 2).cast(int))
    gaps = [
        test[response] - model(f"{response} ~ z", train).predict(test)["prediction"]
        for train, test in splits(data)
    ]
    fits = {"other": model(f"{response} ~ z", data), "linear": bh.ols(f"{linear} ~ z", data)}
    comparison = bh.compare(fits, folds="f")
    assert errors(comparison)["other"] == pytest.approx((pl.concat(gaps) ** 2).mean())
    assert comparison.tidy()["aic"].is_null().all()


def test_a_line_across_the_units_of_a_panel_seldom_gets_a_curve():
    fits = [bh.polynomial("y ~ x + z", panel(seed), order="t", panel="g") for seed in range(20)]
    assert sum(len(fit.coef) > 3 for fit in fits) <= 4


@pytest.mark.parametrize(
    ("units", "effects", "options", "scheme"),
    [
        (20, "", {}, "whole clusters of g"),
        (4, "", {}, "blocks of t"),
        (20, "| g", {}, "blocks of t"),
        (20, "", {"vcov": "DK"}, "blocks of t"),
    ],
)
def test_folds_of_a_panel(supply, units, effects, options, scheme):
    data = supply(panel(units=units, times=20))
    fits = [bh.ols(f"y ~ {x} {effects}", data, order="t", panel="g", **options) for x in "zt"]
    assert scheme in str(bh.compare(fits, folds=3))

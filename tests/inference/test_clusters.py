"""Variances that residuals cannot show, clusters at scale, and what a saved fit reveals."""

import json
import pickle
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.storage.values import decoded
from tests.support import SURVEY, close


def states(count=12, periods=6, treated=1):
    unit, time = np.divmod(np.arange(count * periods), periods)
    y = np.random.default_rng(0).normal(size=len(unit))
    d = 1 * (unit >= count - treated) * (time >= periods / 2)
    return pl.DataFrame({"y": y, "d": d, "unit": [f"u{at:03}" for at in unit], "time": time})


def fitted(model, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bh.BetahatWarning)
        fit = model(*arguments, **options)
    return fit, " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("scale", [1e-40, 1, 1e40])
@pytest.mark.parametrize("vcov", ["CR1", "CR2"])
def test_a_variance_that_is_zero_by_construction_is_null(vcov, scale):
    data = states().with_columns(y=pl.col("y") * scale)
    fit, said = fitted(bh.ols, "y ~ d + unit + factor(time)", data, cluster="unit", vcov=vcov)
    assert "no standard error for unit[u001]" in said
    assert "estimate of d" in said
    for copy in (fit, pickle.loads(pickle.dumps(fit))):
        table = copy.tidy().filter(pl.col("std_error").is_null())
        assert table["term"].to_list() == [f"unit[u{at:03}]" for at in range(1, 11)]
        assert table["conf_low"].is_null().all()
        assert copy.test("unit[u001] = unit[u002]")["p_value"][0] is None
        assert copy.test("unit[u001]", "d")["p_value"][0] is None
        assert copy.test("d")["p_value"][0] is not None
    assert fit.effects()["std_error"][1] is None


@pytest.mark.parametrize("model", [bh.ols, bh.poisson])
@pytest.mark.parametrize(
    "errors", [{"vcov": "HC0"}, {"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": "c"}]
)
def test_the_mean_of_one_row_has_no_robust_interval(model, errors):
    data = {"y": [1, 4, 2, 6, 3, 8, 5], "g": list("aaabbbc"), "c": [1, 2, 3, 4, 5, 6, 7]}
    fit, said = fitted(model, "y ~ g", data, **errors)
    assert "g[c]" in said or "row 7" in said
    assert fit.predict({"g": list("abc")}, "confidence")["lower"].is_null().to_list() == [0, 0, 1]


def test_a_small_variance_is_not_taken_for_zero():
    noise = np.tile([-1.0, 1.0], 10) * np.repeat([1e-5, 1], 10)
    fit = bh.ols("y ~ 0 + g", {"y": noise, "g": np.repeat(["a", "b"], 10)}, vcov="HC0")
    close(fit.se, np.array([1e-5, 1]) / np.sqrt(10), 1e-6)


@pytest.mark.parametrize(("treated", "warns"), [(1, True), (3, True), (15, False)])
@pytest.mark.parametrize("screened", [20_000, 50])
def test_few_treated_clusters_get_a_warning(treated, warns, screened, supply, monkeypatch):
    monkeypatch.setattr("betahat.inference.covariance.reliance._SCREENED_ROWS", screened)
    data = supply(states(60, 4, treated))
    said = fitted(bh.ols, "y ~ d + factor(time)", data, cluster="unit")[1]
    assert ("estimate of d rests on" in said) == warns


@pytest.mark.parametrize(("count", "kind"), [(49, "CR2"), (50, "CR1")])
def test_cr2_is_the_default_under_fifty_clusters(count, kind):
    assert bh.ols("y ~ time", states(count), cluster="unit").glance()["vcov"][0] == kind


def test_a_named_kind_or_two_columns_override_the_default():
    for options in ({"cluster": "k", "vcov": "CR1"}, {"cluster": ["k", "firm"]}):
        assert bh.ols("y ~ x", SURVEY, **options).glance()["vcov"][0] == "CR1"


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("cluster", ["firm", ["firm", "k"]])
def test_sparse_sums_equal_dense_ones(cluster, supply, monkeypatch):
    formula, data = (
        "y ~ x * f + C(e, sum)",
        SURVEY.with_columns(f=(pl.col("t") % 11).cast(str), e=(pl.col("t") % 13).cast(str)),
    )
    expected = bh.ols(formula, data, cluster=cluster, weights="w").vcov()
    monkeypatch.setattr("betahat.inference.covariance.clusters._MOST_DENSE_ENTRIES", 0)
    close(bh.ols(formula, supply(data), cluster=cluster, weights="w").vcov(), expected)


def test_many_clusters_and_levels_need_no_table_of_both():
    rng, rows = np.random.default_rng(0), np.arange(120_000)
    data = {"y": rng.normal(size=len(rows)), "f": rng.integers(400, size=len(rows)), "c": rows // 2}
    tracemalloc.start()
    bh.ols("y ~ factor(f)", data, cluster="c")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60_000 * 400 * 8 / 2


def test_cr2_in_several_passes(supply, monkeypatch):
    expected = bh.ols("y ~ x + z", SURVEY, cluster="u.v", weights="w").tidy()
    monkeypatch.setattr("betahat.inference.covariance.bias_reduced._ENTRIES_IN_A_PASS", 200)
    found = bh.ols("y ~ x + z", supply(SURVEY), cluster="u.v", weights="w").tidy()
    close(found[:, 1:].to_numpy(), expected[:, 1:].to_numpy())


@pytest.mark.parametrize(
    ("model", "options"),
    [(bh.ols, {}), (bh.ols, {"weights": "w", "counts": "n"}), (bh.poisson, {"weights": "w"})],
)
@pytest.mark.parametrize("formula", ["y ~ x + factor(f)", "y ~ x | f"])
def test_cr2_from_cells_equals_cr2_from_dense_columns(formula, model, options, supply, monkeypatch):
    rng, rows = np.random.default_rng(0), 600
    levels, clusters = rng.integers(15, size=rows), rng.integers(8, size=rows)
    # The last level lies in one cluster, which fits it exactly.
    clusters[levels == 14] = 3
    data = pl.DataFrame(
        {"y": rng.poisson(3, rows), "x": rng.normal(size=rows), "f": levels}
        | {"c": [f"c{each}" for each in clusters], "w": rng.lognormal(size=rows)}
        | {"n": rng.integers(1, 4, rows)}
    )
    with warnings.catch_warnings(action="ignore"):
        expected = model(formula, data, cluster="c", **options).tidy()
        monkeypatch.setattr("betahat.inference.covariance.bias_reduced._WORTH_OWN_PRODUCTS", 0)
        monkeypatch.setattr("betahat.inference.covariance.bias_reduced._ENTRIES_IN_A_PASS", 3_000)
        found = model(formula, supply(data), cluster="c", **options).tidy()
    close(found[:, 1:].to_numpy(), expected[:, 1:].to_numpy(), 1e-7)


def saved_moments(fit, path):
    fit.save(path)
    return decoded(json.loads(path.read_text())["model"])["covariance"]["clusters"]


REVEALING = {
    "a tiny cluster": SURVEY.with_columns(
        k=pl.when(pl.col("t") != 7).then("k").otherwise(pl.lit("Z"))
    ),
    "a row alone in its level": SURVEY.filter(
        (pl.col("k") != "A") | (pl.col("g") != "b") | pl.struct("k", "g").is_first_distinct()
    ),
}


@pytest.mark.parametrize("weights", [{}, {"weights": "w"}])
@pytest.mark.parametrize("case", REVEALING)
def test_moments_that_give_a_row_away_are_not_saved(case, weights, tmp_path):
    fit = bh.ols("y ~ x * g + z", REVEALING[case], cluster="k", **weights)
    assert not {"own", "shared"} & saved_moments(fit, tmp_path / "fit.json").keys()
    loaded = pickle.loads(pickle.dumps(bh.load(tmp_path / "fit.json")))
    assert str(loaded) == str(fit)
    for call in (
        *(lambda each, kind=kind: each.anova(kind) for kind in (1, 2, 3)),
        *(lambda each, text=text: each.test(text) for text in ("2 * z = 1", "x:g", "g")),
    ):
        close(call(loaded)["p_value"], call(fit)["p_value"])
    exact, safe = (each.predict(SURVEY, "confidence") for each in (fit, loaded))
    assert safe["prediction"].equals(exact["prediction"])
    assert (safe["lower"] <= exact["lower"]).all()


def test_the_bound_on_degrees_of_freedom_is_of_use():
    data = states(45, 6, 20).with_columns(x=pl.int_range(270).sin())
    fit = bh.ols("y ~ x + d", data, cluster="unit")
    loaded = pickle.loads(pickle.dumps(fit))
    for texts in (["x = d"], ["x = d", "(Intercept) = d"]):
        assert 8 < loaded.test(*texts)["df_residual"][0] < fit.test(*texts)["df_residual"][0]


def test_large_clusters_keep_their_moments(supply, tmp_path):
    fit = bh.ols("y ~ x + z", supply(SURVEY), cluster="k")
    assert "own" in saved_moments(fit, tmp_path / "fit.json")
    loaded = pickle.loads(pickle.dumps(bh.load(tmp_path / "fit.json")))
    assert loaded.predict(SURVEY, "confidence").equals(fit.predict(SURVEY, "confidence"))


def test_moments_of_an_old_file_are_not_written_again(tmp_path):
    old = bh.load(Path(__file__).parents[1] / "api/saved/v1/wls.model.json")
    assert "own" not in saved_moments(old, tmp_path / "fit.json")
    assert str(bh.load(tmp_path / "fit.json")) == str(old)


def test_cr2_needs_no_warning_for_a_skewed_measurement():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(20), 8)
    data = {"g": g, "x": np.where(g == 0, 8, rng.normal(size=20)[g]), "y": rng.normal(size=160)}
    with warnings.catch_warnings(action="error"):
        bh.ols("y ~ x", data, cluster="g")
    with pytest.warns(bh.BetahatWarning, match="rests on"):
        bh.ols("y ~ x", data, cluster="g", vcov="CR1")
    with pytest.warns(bh.BetahatWarning, match="rests on one"):
        bh.ols("y ~ x", data | {"x": np.where(g == 0, 8, 0)}, cluster="g")


@pytest.mark.parametrize("size", [4, 30])
def test_a_fit_with_instruments_and_cr2_can_be_saved(size, tmp_path):
    g = np.repeat(np.arange(12), size)
    x, z, u, v = np.random.default_rng(0).normal(size=(4, len(g)))
    data = {"g": g, "x": x, "z": z, "e": z + u, "y": x + z + u + v}
    fit = bh.ols("y ~ x | e ~ z", data, cluster="g")
    fit.save(tmp_path / "fit.json")
    assert str(bh.load(tmp_path / "fit.json")) == str(fit)


@pytest.mark.usefixtures("either_loops")
@pytest.mark.parametrize("counts", [None, "count"])
@pytest.mark.parametrize("repeated", [None, (0, 599), (5, 6)], ids=["never", "far", "near"])
def test_two_ways_where_pairs_seldom_or_never_repeat(repeated, counts, supply, small_batches):
    rng = np.random.default_rng(2)
    ids = np.array(np.divmod(rng.permutation(600), 20))
    if repeated:
        ids[:, repeated[0]] = ids[:, repeated[1]]
    x, y = rng.normal(size=(2, 600)) + ids[0] % 3 + ids[1] % 2
    x[200:360], times = np.nan, rng.integers(1, 4, 600)
    data = supply(pl.DataFrame({"x": x, "y": y, "a": ids[0], "b": ids[1], "count": times}))
    small_batches(75)
    fit = bh.ols("y ~ x", data, cluster=["a", "b"], counts=counts)

    rows = np.arange(600).repeat((x == x) * (times if counts else 1))
    x, y, (a, b) = np.c_[np.ones(len(rows)), x[rows]], y[rows], ids[:, rows]
    inverse = np.linalg.pinv(x)
    pulls, variances = inverse * (y - x @ inverse @ y), 0
    for sign, codes in ((1, a), (1, b), (-1, 20 * a + b)):
        sums = pulls @ (codes[:, None] == np.unique(codes))
        variances += sign * np.square(sums).sum(axis=1) / (1 - 1 / sums.shape[1])
    close(fit.se, np.sqrt(variances * (len(y) - 1) / (len(y) - 2)))


@pytest.mark.parametrize("scale", [1, 100])
def test_many_unequal_clusters_are_warned_of_unless_errors_were_chosen(scale):
    # (20 * 20 + 40 * 2)^2 / (20 * 20^2 + 40 * 2^2) is 28.2.
    rng, ids = (
        np.random.default_rng(0),
        np.arange(60).repeat(([20] * 20 + [2] * 40) * np.array(scale)),
    )
    data = {
        "x": rng.normal(size=len(ids)),
        "y": rng.normal(size=len(ids)),
        "g": rng.permutation(ids),
    }
    with pytest.warns(bh.BetahatWarning, match="60 clusters of g .* about 28,.*CR2"):
        bh.ols("y ~ x", data, cluster="g")
    with warnings.catch_warnings(action="error"):
        bh.ols("y ~ x", data, cluster="g", vcov="CR1")
        bh.ols("y ~ x", data | {"g": np.arange(len(ids)) % 60}, cluster="g")

import math

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, D, close, reference, with_missing

R = reference("inference")
FORMULA = "y ~ x * g + log(z) + I(x^2)"
WEIGHTS = {"plain": {}, "weighted": {"weights": "w"}}
ERRORS = {
    **{kind: {"vcov": kind} for kind in ("classical", "HC0", "HC1", "HC2", "HC3")},
    "HAC": {"vcov": "HAC", "order": "t", "lags": 5},
    "CR1": {"cluster": "firm"},
    "two_way": {"cluster": ["firm", "u.v"]},
}


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("weights", WEIGHTS)
def test_covariance_carries_into_every_test(kind, weights, supply):
    fit = bh.ols(FORMULA, supply(SURVEY), **WEIGHTS[weights], **ERRORS[kind])
    expected = R[weights]["errors"][kind]
    close(fit.coef, R[weights]["coef"])
    close(fit.se, expected["se"])
    close(fit.test("x = 2*log(z) + 0.1", "x:g[b] = x:g[c]")["statistic"], expected["joint"])
    close(fit.glance()["f_statistic"], expected["overall"])
    close(fit.anova()["statistic"][:-1], expected["type2"])
    assert fit.glance()["vcov"][0] in str(fit)


@pytest.mark.parametrize(("clusters", "column"), [("few", "k"), ("some", "u.v")])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_few_clusters_get_cr2(clusters, column, weights, supply):
    fit = bh.ols(FORMULA, supply(SURVEY), cluster=column, **WEIGHTS[weights])
    expected = R[weights]["cr2"][clusters]
    close(fit.se, expected["se"])
    close(fit.tidy()["p_value"], expected["p"], 1e-7)
    close(fit.test("x = 1")["df_residual"], expected["df"][1])
    close(
        fit.test("x:g").select("statistic", "p_value").row(0),
        [expected["joint"], expected["joint_p"]],
    )
    assert "CR2" in str(fit)


def test_cr2_with_a_dummy_for_each_cluster():
    with pytest.warns(bh.BetahatWarning, match=r"estimate of k\[B\]"):
        fit = bh.ols("y ~ x + z + k", SURVEY, cluster="k")
    close([fit.se["x"], fit.se["z"]], R["cr2_fixed_effects"]["se"])
    close([fit.test(term)["df_residual"][0] for term in "xz"], R["cr2_fixed_effects"]["df"])


@pytest.mark.parametrize("data", [SURVEY.sort("t"), SURVEY.sort("t", descending=True), SURVEY])
def test_newey_west_in_any_stored_order(data, monkeypatch, small_batches):
    monkeypatch.setattr("betahat.inference.covariance.serial.MOST_HELD", 500)
    small_batches(4)
    close(bh.ols(FORMULA, data, **ERRORS["HAC"]).se, R["plain"]["errors"]["HAC"]["se"])


@pytest.mark.parametrize("weights", WEIGHTS)
def test_weighted_measures_and_prediction(weights):
    fit, expected = bh.ols(FORMULA, SURVEY, **WEIGHTS[weights]), R[weights]
    close(fit.glance().select(list(expected["glance"])).row(0), expected["glance"])
    close(fit.predict(SURVEY[:3], "prediction")[:, :3].to_numpy(), expected["prediction"])


@pytest.mark.parametrize(
    "errors", [{}, {"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": "k"}, {"cluster": "firm"}]
)
@pytest.mark.parametrize("model", ["ols", "logit"])
@pytest.mark.filterwarnings("ignore:The estimate of ns")
def test_counts_equal_repeated_rows(errors, model):
    formula = f"{'y' if model == 'ols' else 'b'} ~ poly(x, 2) + g + ns(z, 3) + scale(t)"
    repeated = SURVEY[np.arange(240).repeat(SURVEY["c"])]
    counted, plain = (
        getattr(bh, model)(formula, data, weights="w", **errors, **more)
        for data, more in ((SURVEY, {"counts": "c"}), (repeated, {}))
    )
    for table in (bh.Fit.tidy, bh.Fit.glance, bh.Fit.effects):
        ours, theirs = (
            table(fit).select(pl.selectors.numeric()).to_numpy() for fit in (counted, plain)
        )
        close(ours, theirs, 1e-6)


def test_zero_weights_are_not_observations():
    data = SURVEY.with_columns(w=pl.col("w") * (pl.col("k") != "A"))
    fit, kept = (
        bh.ols("y ~ scale(x) + k", d, weights="w", vcov="HC1")
        for d in (data, data.filter(pl.col("w") > 0))
    )
    assert fit.nobs == kept.nobs
    close(fit.se, kept.se)


@pytest.mark.parametrize(
    "data",
    [with_missing(D, "x", 3), with_missing(D, "x", 3).to_pandas().set_axis([0, 0, 1, 1] * 2)],
)
def test_clusters_stay_in_step_with_dropped_rows(data):
    close(bh.ols("y ~ x", data, cluster="c", vcov="CR1").se, [0.269927635, 0.020675946], 1e-7)


def test_leverage_one_under_hc3():
    with pytest.warns(bh.BetahatWarning, match="row 8"):
        fit = bh.ols("y ~ x + s", D.with_columns(s=pl.col("x") == 8), vcov="HC3")
    close(fit.se, [0.919663237, 0.233280879, math.nan], 1e-8)
    assert fit.glance()["f_statistic"][0] is None
    assert fit.test("x = 0")["p_value"][0] is not None


def test_few_clusters_use_t():
    row = bh.ols("y ~ x + z", D, cluster="c", vcov="CR1").tidy().row(1, named=True)
    close([row["std_error"], row["p_value"]], [0.190853721, 0.00237227], 1e-5)


def test_negative_two_way_variance_is_explained():
    data = {"v": [1, 2, -1, -2, -1, -2, 1, 2], "p": [0] * 4 + [1] * 4, "q": [0, 0, 1, 1] * 2}
    with pytest.warns(bh.BetahatWarning, match="negative"):
        assert bh.ols("v ~ 1", data, cluster=["p", "q"]).tidy()["std_error"][0] is None


def test_small_cases():
    close(bh.ols("y ~ x", D, counts="w", vcov="HC1").se, [0.458746661, 0.076966516], 1e-8)
    close(bh.ols("y ~ x", D, vcov="HC3").se["x"], 0.181313045, 1e-8)


def test_robust_errors_survive_ill_conditioning():
    years = SURVEY.with_columns(a=pl.col("t") + 2000.0, s=pl.col("t") - 120.0)
    years = years.with_columns(**{f"{name}{k}": pl.col(name) ** k for name in "as" for k in (2, 3)})
    for errors in ({"vcov": "HC3"}, {"cluster": "k"}):
        raw, centred = (bh.ols(f"y ~ {v} + {v}2 + {v}3", years, **errors) for v in "as")
        close(raw.se["a3"], centred.se["s3"], 1e-8, 0)
        close(raw.glance()["f_p_value"], centred.glance()["f_p_value"], 1e-7, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "one"}, "only one cluster"),
        ({"vcov": "HC4"}, "Choose one of"),
        ({"vcov": "HAC"}, "needs order"),
        ({"vcov": "HAC", "order": "c"}, "more than once"),
        ({"vcov": "HAC", "order": "x", "lags": 8}, "less than"),
        ({"vcov": "CR1"}, "needs cluster"),
        ({"vcov": "HC1", "cluster": "c"}, "ignores clusters"),
        ({"weights": "ww"}, "Did you mean 'w'"),
        ({"weights": [1] * 8}, "name of a column"),
        ({"weights": "signed"}, "-3 in row 1"),
        ({"counts": "half"}, "whole numbers"),
    ],
)
def test_bad_options(options, message):
    data = D.with_columns(one=1, signed=pl.col("x") - 4, half=pl.col("x") / 2)
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ x", data, **options)


def coverage(draw, samples=1200):
    rng, hits = np.random.default_rng(0), 0
    for _ in range(samples):
        row = draw(rng).row(1, named=True)
        hits += row["conf_low"] <= 1 <= row["conf_high"]
    return hits / samples


def unequal(rng, n=120):
    x = rng.random(n) * 3
    return {"x": x, "y": x + rng.normal(size=n) * np.exp(x)}


def clustered(rng, count):
    group = np.arange(count).repeat(np.arange(count) % 7 + 2)
    x, e = rng.normal(size=(2, count))[:, group] + rng.normal(size=(2, len(group))) / 2
    return {"x": x, "y": x + e, "g": group}


def serial(rng, n=1500):
    x, e = (np.convolve(rng.normal(size=n + 2), [1, 0.7, 0.4], "valid") for _ in range(2))
    return {"x": x, "y": x + e, "t": np.arange(n)}


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: bh.ols("y ~ x", unequal(rng), vcov="HC3").tidy(),
        lambda rng: bh.fwls("y ~ x", unequal(rng)).tidy(),
        lambda rng: bh.ols("y ~ x", unequal(rng)).bootstrap(400),
        lambda rng: bh.ols("y ~ x", clustered(rng, 12), cluster="g").tidy(),
        lambda rng: bh.ols("y ~ x", clustered(rng, 150), cluster="g").tidy(),
        lambda rng: bh.ols("y ~ x", serial(rng), vcov="HAC", order="t").tidy(),
    ],
    ids=["HC3", "fwls", "bootstrap", "CR2", "CR1", "HAC"],
)
def test_nominal_intervals_cover(draw):
    # Three binomial standard errors either side of 95%.
    assert 0.931 <= coverage(draw) <= 0.969

"""Absorbed effects. Fixed numbers are from R's lm, glm, sandwich and fixest."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import betahat as bh
from tests.panels.cases import P, U
from tests.support import SURVEY, close

PAIRED = SURVEY.filter(pl.len().over("firm") > 1)
QUIET = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def test_two_way_effects(supply):
    fit = bh.ols("y ~ x | id + t", supply(P))
    assert list(fit.coef) == ["x"]
    close([fit.coef["x"], fit.se["x"]], [3.039742213, 0.9130332426])
    close(fit.glance().select("df_residual", "within_r_squared").row(0), [14, 0.4418774636])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"vcov": "HC1"}, 1.031319369),
        ({"vcov": "HC3"}, 1.525272114),
        ({"vcov": "CR1", "cluster": "id"}, 0.9629686338),
        ({"vcov": "CR1", "cluster": "reg"}, 0.7476306123),
        ({"vcov": "CR1", "cluster": "w"}, 0.2862925727),
        ({"cluster": ["id", "t"]}, 1.06428424),
        ({"weights": "w"}, 0.8593759943),
    ],
)
@QUIET
def test_standard_errors(options, error):
    close(bh.ols("y ~ x | id + t", P, **options).se["x"], error)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vcov": "HC2", "weights": "w"},
        {"vcov": "HC3", "counts": "c"},
        {"cluster": "firm", "vcov": "CR2"},
        {"cluster": "k", "weights": "w"},
        {"vcov": "HAC", "order": "t", "lags": 2},
    ],
)
@QUIET
def test_the_fit_is_the_one_with_dummies(options):
    terms = "y ~ x * g + z^2 + z + offset(w)"
    fit = bh.ols(f"{terms} | firm + k + h:fold", PAIRED, **options)
    dummies = bh.ols(f"{terms} + factor(firm) + k + h * factor(fold)", PAIRED, **options)
    shared = dummies.tidy().join(fit.tidy(), on="term", how="semi", maintain_order="left")
    close(fit.tidy().drop("term").rows(), shared.drop("term").rows(), 1e-7)
    close(fit.residuals, dummies.residuals, atol=1e-10)
    close(fit.predict(PAIRED)["prediction"], dummies.fitted)
    close(fit.augment().drop_nulls().rows(), dummies.augment().drop_nulls().rows(), 1e-7, 1e-9)
    keys = ["df_residual", "r_squared", "adj_r_squared", "sigma", "aic"]
    close(fit.glance().select(keys).row(0), dummies.glance().select(keys).row(0))


def test_singletons_go_in_a_chain(supply):
    extra = pl.DataFrame({"id": [7, 7, 8], "t": [1, 5, 2], "x": [1, 4, 2], "y": [30, 9, 50]})
    fit = bh.ols("y ~ x | id + t", supply(pl.concat([P.select(extra.columns), extra])))
    close([fit.nobs, fit.coef["x"], fit.se["x"]], [24, 3.039742213, 0.9130332426])
    assert "3 rows left out as singletons" in str(fit)
    assert fit.augment()["fitted"].null_count() == 3


@pytest.mark.usefixtures("either_loops")
def test_singletons_of_text_factors_are_as_if_never_there(small_batches):
    rng, rows = np.random.default_rng(0), 5_000
    draws = {"a": rng.integers(0, 2_000, rows), "b": rng.integers(0, 9, rows)}
    data = pl.DataFrame(draws).cast(pl.String)
    data = data.with_columns(x=rng.normal(size=rows), y=rng.normal(size=rows))
    data = data.with_columns(pl.when(pl.col("y") < 1.5).then("y"))
    small_batches(2_500)
    fit = bh.ols("y ~ x | a + b", data, cluster="a")
    expected = bh.ols(
        "y ~ x | a + b", data.drop_nulls().filter(pl.len().over("a") > 1), cluster="a"
    )
    assert fit.nobs == expected.nobs < data["y"].count()
    close([fit.coef["x"], fit.se["x"]], [expected.coef["x"], expected.se["x"]])


def test_a_comparison_names_singletons_as_the_cause_of_different_rows():
    data = pl.concat([P.select("id", "x", "y"), pl.DataFrame({"id": 7, "x": 1, "y": 30})])
    with pytest.raises(bh.OptionError, match="leaves some out as singletons"):
        bh.compare([bh.ols("y ~ x", data), bh.ols("y ~ x | id", data)])


def test_redundant_effects_are_counted_exactly():
    fit = bh.ols("y ~ x | id + f", P)
    close(
        [fit.coef["x"], fit.se["x"], fit.glance()["df_residual"][0]],
        [3.180169287, 0.9716105121, 15],
    )
    close(bh.ols("y ~ x | id + reg", P).se["x"], 0.8938223723)


def test_prediction_across_components_is_null(tmp_path):
    fit, new = bh.ols("y ~ x | id + f", P), {"x": [1, 1], "id": [1, 1], "f": [2, 3]}
    close(fit.predict(new)["prediction"], [27.39210729, np.nan])
    fit.save(tmp_path / "model.json")
    for again in (bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert again.predict(new).equals(fit.predict(new))
        assert again.absorbed().equals(fit.absorbed())
        assert str(again) == str(fit)
    with pytest.raises(bh.DataError, match="id is '9'"):
        fit.predict({"x": [1], "id": [9], "f": [2]})
    assert fit.predict({"x": [1], "id": [9], "f": [2]}, unseen="null")["prediction"][0] is None


@pytest.mark.parametrize("model", [bh.ols, bh.poisson])
def test_effects_and_slopes_add_up_to_the_predictor(model):
    fit = model("y ~ x + x^2 | id + f + t", P.with_columns(pl.col("x") + 100))
    effects = {(row[0], row[1]): row[2] for row in fit.absorbed().rows()}
    linear = [
        fit.coef["x"] * (row["x"] + 100)
        + fit.coef["I(x^2)"] * (row["x"] + 100) ** 2
        + sum(effects[name, str(row[name])] for name in ("id", "f", "t"))
        for row in P.to_dicts()
    ]
    close(linear, fit.fitted if model is bh.ols else np.log(fit.fitted), 1e-8)
    assert effects["t", "1"] == effects["f", "1"] == effects["f", "3"] == 0


def test_an_absorbed_regressor_is_named():
    data = U.with_columns(c=1e4 * (pl.col("id") ** 2 + pl.col("t") ** 3))
    with pytest.warns(bh.BetahatWarning, match=r"c \(absorbed by id and t\)"):
        fit = bh.ols("y ~ x + c | id + t", data)
    close([*fit.coef.values(), fit.se["x"]], [3.879640719, np.nan, 1.077196452])
    close(fit.predict(data)["prediction"], fit.fitted)
    with pytest.warns(bh.BetahatWarning, match="Extrapolation"):
        assert fit.predict(data[:1].with_columns(c=5e4))["prediction"][0] is None
    with pytest.raises(bh.FitError, match="absorb c"):
        bh.ols("y ~ c | id + t", data)


def graph(kind, rows, rng):
    worker = np.arange(rows) // 6
    if kind == "random":
        return worker, rng.integers(500, size=rows)
    if kind == "ring":
        return worker, np.arange(rows) % 1_000
    if kind == "chain":
        return worker, worker // 2 + (np.arange(rows) % 12 > 9)
    # Few workers move, which leaves trees, a core and many small components.
    home = rng.integers(1_500, size=rows // 6)[worker]
    return worker, np.where(rng.random(rows) < 0.06, rng.integers(1_500, size=rows), home)


@pytest.mark.parametrize(
    ("kind", "unit"), [("random", 1e-9), ("ring", 1e9), ("chain", 1e-9), ("sparse", 1e9)]
)
@pytest.mark.usefixtures("either_loops")
def test_nine_digits_on_any_graph(kind, unit):
    """Copies of rows with opposite signs are orthogonal to every dummy, so the answer is known."""
    rng, half = np.random.default_rng(0), 24_000
    worker, firm = graph(kind, half, rng)
    levels = {
        "worker": np.tile(worker, 2),
        "firm": np.tile(firm, 2),
        "year": np.arange(2 * half) % 6,
    }
    within, errors = (np.concatenate([own, -own]) for own in rng.normal(size=(2, half)))
    errors -= within * (errors @ within) / (within @ within)
    trend, other = (
        sum(rng.normal(size=own.max() + 1).cumsum()[own] for own in levels.values()) for _ in "xy"
    )
    x = within + trend
    fit = bh.ols(
        "y ~ x | worker + firm + year", {"x": x * unit, "y": 2 * x + other + errors, **levels}
    )
    close(fit.coef["x"] * unit, 2)
    close(fit.residuals, errors, atol=1e-9)
    # The rank of the dummies, from the eigenvalues of what the workers leave of the others.
    first, *rest = (
        sparse.csr_array((np.ones(2 * half), (np.arange(2 * half), own))) for own in levels.values()
    )
    others = sparse.hstack(rest)
    left = (others.T @ others - (others.T @ first) @ (first.T @ others) / 12).toarray()
    df = 2 * half - 1 - first.shape[1] - np.count_nonzero(np.linalg.eigvalsh(left) > 1e-8)
    assert fit.glance()["df_residual"][0] == df
    close(fit.se["x"] * unit, np.sqrt(errors @ errors / df / (within @ within)))


def test_poisson(supply):
    fit = bh.poisson("n ~ x | id + t", supply(P))
    close([fit.coef["x"], fit.se["x"]], [0.3649228951, 0.1030771666], 1e-7)


@pytest.mark.parametrize("options", [{"vcov": "classical"}, {"vcov": "HC3", "weights": "w"}])
def test_poisson_is_the_fit_with_dummies(options):
    fit = bh.poisson("c ~ x + g + offset(log(z)) | firm + k", PAIRED, **options)
    dummies = bh.poisson("c ~ x + g + offset(log(z)) + factor(firm) + k", PAIRED, **options)
    close(fit.tidy().drop("term").rows(), dummies.tidy()[1:4].drop("term").rows(), 1e-6)
    close(fit.fitted, dummies.fitted)
    keys = ["df_residual", "deviance", "null_deviance", "aic", "dispersion"]
    close(fit.glance().select(keys).row(0), dummies.glance().select(keys).row(0))


def test_poisson_predicts_with_an_offset():
    fit = bh.poisson("n ~ x + offset(log(w)) | id", P)
    close(fit.predict({"id": [1], "x": [1], "w": [10]})["prediction"], 15.78319386)


@QUIET
def test_poisson_rows_separated_by_a_regressor():
    data = {
        "y": [0, 0, 1, 3, 2, 5, 0, 4],
        "x": [1, 2, 1, 2, 3, 4, 2, 3],
        "d": [1, 1, 0, 0, 0, 0, 0, 0],
        "g": [1, 2, 1, 1, 2, 2, 1, 2],
    }
    fit = bh.poisson("y ~ x + d | g", data, vcov="classical")
    close(
        [fit.nobs, *fit.coef.values(), fit.se["x"]], [6, 0.4884559437, np.nan, 0.5391643086], 1e-7
    )
    assert "row 1, row 2" in str(fit)


def test_poisson_rows_separated_by_two_factors():
    data = {
        "y": [2, 3, 1, 4, 5, 2, 0, 0],
        "x": [1, 2, 3, 1, 2, 4, 1, 3],
        "a": [1, 1, 1, 2, 2, 2, 1, 1],
        "b": [1, 1, 1, 2, 2, 2, 2, 2],
    }
    with pytest.warns(bh.BetahatWarning, match="row 7, row 8"):
        fit = bh.poisson("y ~ x | a + b", data)
    close(fit.coef["x"], -0.2356487892)


def test_poisson_levels_without_a_count_are_left_out():
    data = P.with_columns(n=pl.when(pl.col("id") == 2).then(0).otherwise("n"))
    fit = bh.poisson("n ~ x | id + t", data)
    close(fit.se, bh.poisson("n ~ x | id + t", data.filter(pl.col("id") != 2)).se, 1e-7)
    assert "4 rows left out as separated" in str(fit)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.logit("I(y > 36) ~ x | id", P), "takes no bar"),
        (lambda: bh.lasso("y ~ x | id", P), "takes no bar"),
        (lambda: bh.ols("y ~ x | log(id)", P), "After the bar come columns"),
        (lambda: bh.ols("y ~ x | id | t", P), "Join absorbed effects"),
        (lambda: bh.ols("y ~ x + (1 | id)", P), "no random effects"),
        (lambda: bh.ols("y ~ x | id:t", P), "alone in its level"),
        (lambda: bh.ols("y ~ x | id", P).predict(P, "confidence"), "no interval"),
        (lambda: bh.ols("y ~ x | id", P).bootstrap(), "cluster="),
        (lambda: bh.ols("y ~ x | id", P).steps(), "absorbed"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()


@pytest.mark.parametrize(("model", "response"), [(bh.ols, "y"), (bh.poisson, "c")])
def test_effects_and_means_are_those_with_dummies(model, response):
    fit = model(f"{response} ~ x * h + g | firm + k", PAIRED, vcov="classical")
    dummies = model(f"{response} ~ x * h + g + factor(firm) + k", PAIRED, vcov="classical")
    close(fit.effects()["estimate"], dummies.effects()["estimate"][:4], 1e-7)
    # The error of the mean count itself, which effects leave out, is of a smaller order.
    close(
        fit.effects()["std_error"],
        dummies.effects()["std_error"][:4],
        1e-7 if model is bh.ols else 0.01,
    )
    close(fit.means("g")["estimate"], dummies.means("g")["estimate"], 1e-7)
    assert fit.means("g")["std_error"].null_count() == 3

"""A matrix as one variable, several responses, and groups by several columns."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.sources.tables.memory import MemorySource
from tests.cli.test_commands import run_here

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolation")
RNG = np.random.default_rng(1)
X, Y = RNG.normal(5, size=(60, 3)), RNG.normal(size=(60, 2)) + np.array([1e6, 9])
Y += X[:, :2]
DATA = pl.DataFrame(
    {
        "X": X,
        **{f"x{at + 1}": X[:, at] for at in range(3)},
        "y": Y[:, 0],
        "z": Y[:, 1],
        "w": RNG.uniform(1, 2, 60),
        "n": RNG.poisson(4, 60),
        "g": [*"ab"] * 30,
        "k": np.repeat([10, 9, 2], 20),
    }
)
WITH_ONES = np.c_[np.ones(60), X]


def values(fit):
    return fit.tidy().select("estimate", "std_error").to_numpy()


def test_a_matrix_is_one_term(supply):
    fit = bh.ols("z ~ X", supply(DATA))
    coef = np.linalg.lstsq(WITH_ONES, Y[:, 1])[0]
    assert [*fit.coef] == ["(Intercept)", "X[1]", "X[2]", "X[3]"]
    assert_allclose([*fit.coef.values()], coef)
    assert fit.anova().select("term", "df").row(0) == ("X", 3)
    loaded = pickle.loads(pickle.dumps(fit))
    assert_allclose(loaded.predict(supply(DATA))["prediction"], WITH_ONES @ coef)


@pytest.mark.parametrize(
    "data",
    [
        {"z": Y[:, 1], "X": X},
        {"z": Y[:, 1], "X": np.asfortranarray(X)},
        {"z": Y[:, 1], "X": X.tolist()},
        {"z": Y[:, 1], "X": pd.DataFrame(X)},
        pd.DataFrame({"z": Y[:, 1], "X": [*X]}),
        DATA.select("z", "X").lazy(),
        DATA.select("z", "X").to_arrow(),
    ],
    ids=["array", "by_columns", "lists", "frame", "pandas", "lazy", "arrow"],
)
def test_a_matrix_from_any_library(data):
    assert_allclose(values(bh.ols("z ~ .", data)), values(bh.ols("z ~ x1 + x2 + x3", DATA)))


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (bh.ols, "z ~ {} * g", {"vcov": "HC3"}),
        (bh.ols, "z ~ {} | k", {}),
        (bh.ols, "z ~ w | n ~ {}", {}),
        (bh.ols, "z ~ {}", {"by": "g"}),
        (bh.fwls, "z ~ {}", {}),
        (bh.poisson, "n ~ {}", {"by": "g"}),
        (bh.lasso, "z ~ {}", {}),
        (bh.quantile, "z ~ {}", {"tau": [0.31, 0.51]}),
    ],
)
@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_a_matrix_equals_its_columns(model, formula, options):
    fit, plain = (model(formula.format(x), DATA, **options) for x in ("X", "(x1 + x2 + x3)"))
    assert_allclose(values(fit), values(plain))
    assert_allclose(*(each.predict(DATA).to_numpy().astype(float) for each in (fit, plain)))


def test_a_fit_with_a_matrix_answers_questions():
    fit, plain = bh.ols("z ~ X + w", DATA), bh.ols("z ~ x1 + x2 + x3 + w", DATA)
    assert_allclose(fit.effects()["estimate"], plain.effects()["estimate"])
    assert_allclose(fit.test("X")["statistic"], plain.test("x1", "x2", "x3")["statistic"])
    assert fit.check().tidy()["verdict"].equals(plain.check().tidy()["verdict"])
    assert "X[2]" in str(fit.explain())
    assert [*fit.update(". ~ . - w").coef][1:] == ["X[1]", "X[2]", "X[3]"]
    assert bh.select("z ~ X + w", DATA).formula == "z ~ X"
    part = bh.ols("z ~ log(`X[2]`)", DATA)
    assert_allclose(part.predict({"X": X})["prediction"], bh.ols("z ~ log(x2)", DATA).fitted)


def test_gaps_in_a_matrix():
    rows = [None, [1.0, None, 2.0], *X[2:].tolist()]
    data = DATA.with_columns(X=pl.Series(rows, dtype=pl.Array(pl.Float64, 3)))
    assert_allclose(values(bh.ols("z ~ X", data)), values(bh.ols("z ~ X", DATA[2:])))
    assert bh.ridge("z ~ X", data, impute=True, penalty=1).nobs == 60


def test_a_matrix_out_of_place_is_refused():
    with pytest.raises(bh.FormulaError, match=r"matrix.*`X\[1\]`"):
        bh.ols("z ~ log(X)", DATA)
    with pytest.raises(bh.DataError, match="3 numbers in every row"):
        bh.ols("z ~ X", {"z": Y[:, 1], "X": [[1.0, 2.0], *X[1:].tolist()]})
    for new in (X[:, :2], X[0]):
        with pytest.raises(bh.DataError, match="matrix of 3 columns"):
            bh.ols("z ~ X", DATA).predict({"X": new})


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("x1 * g + offset(x2)", {"weights": "w"}),
        ("0 + X", {"sampling_weights": "w", "where": "n > 1"}),
        ("x1 | k", {"counts": "n"}),
    ],
)
def test_each_response_gets_its_own_fit(supply, right, options):
    fits = bh.ols(f"cbind(y, log(z)) ~ {right}", supply(DATA), **options)
    assert [*fits] == ["y", "log(z)"]
    for name, fit in fits.items():
        alone = bh.ols(f"{name} ~ {right}", DATA, **options)
        assert_allclose(values(fit), values(alone), rtol=1e-9)
        assert_allclose(fit.residuals, alone.residuals, atol=1e-8)
        assert str(fit) == str(alone)


def test_responses_share_one_pass(monkeypatch):
    passes, loaders = [], MemorySource.loaders
    monkeypatch.setattr(MemorySource, "loaders", lambda *given: passes.append(1) or loaders(*given))
    fits = bh.ols("Y ~ .", {"Y": Y, "X": X})
    assert len(passes) == 1
    assert [*fits] == ["Y[1]", "Y[2]"]
    assert_allclose(fits.tidy()["estimate"], np.linalg.lstsq(WITH_ONES, Y)[0].T.ravel(), rtol=1e-7)


def test_a_gap_in_one_response_costs_the_others_nothing():
    data = DATA.select("y", "x1", z=pl.when(pl.col("k") > 2).then("z"))
    fits = bh.ols("cbind(y, z) ~ .", data)
    assert fits.glance().select("response", "nobs").rows() == [("y", 60), ("z", 40)]
    assert [*fits["y"].update(vcov="HC1").coef] == ["(Intercept)", "x1"]


def test_several_responses_are_saved_shown_and_predicted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.write_parquet("d.parquet")
    assert run_here("betahat fit 'cbind(y, z) ~ X' d.parquet --save m.json")[0] == 0
    fits = bh.load("m.json")
    assert fits.formula == "cbind(y, z) ~ X"
    assert_allclose(fits.predict(DATA)["prediction_z"], bh.ols("z ~ X", DATA).fitted)
    assert fits.score(DATA)["response"].to_list() == ["y", "z"]
    assert "X[3]" in str(bh.table(fits))
    with pytest.raises(bh.DataError, match="rows"):
        fits.check()
    with pytest.raises(bh.FormulaError, match="two counts"):
        bh.logit("cbind(n, n, k) ~ x1", DATA)


@pytest.mark.parametrize("model", [bh.ols, bh.poisson])
def test_groups_by_several_columns(supply, model):
    data = DATA.select("n", "x1", "k", g=pl.when(pl.int_range(60) > 0).then("g"))
    fits = model("n ~ .", supply(data), by=["k", "g"])
    keys = [(k, g) for k in (2, 9, 10) for g in "ab"]
    assert [*fits] == keys == fits.glance().select("k", "g").rows()
    alone = model("n ~ x1", data.filter(k=10, g="a"))
    assert_allclose(values(fits[10, "a"]), values(alone))
    loaded = pickle.loads(pickle.dumps(fits))
    new = pl.DataFrame({"x1": 5.0, "k": [10.0, None, 3.0], "g": "a"})
    found = loaded.predict(supply(new), unseen="null")["prediction"]
    assert found.to_list() == [pytest.approx(alone.predict(new)["prediction"][0]), None, None]
    assert str(loaded) == str(fits)
    with pytest.raises(bh.DataError, match=r"k:g is '3(\.0)?:a'"):
        fits.predict(new)


def test_combinations_that_read_alike_stay_apart():
    data = {
        "y": np.arange(6.0),
        "a": ["p:q", "p"] * 3,
        "b": ["r", "q:r"] * 3,
        "d": date(2020, 1, 1),
    }
    fits = bh.ols("y ~ 1", data, by=["a", "b", "d"])
    assert fits["p:q", "r", date(2020, 1, 1)].coef["(Intercept)"] == 2
    assert run_here("betahat fit 'mpg ~ wt' example:mtcars --by am --by vs")[0] == 0

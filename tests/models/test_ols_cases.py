"""Inputs on which other regression tools go wrong."""

import datetime as dt
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import betahat as bh
from tests.support import D, close, with_missing

LINE = [-0.107142857, 1.107142857]


def test_units(supply):
    fit = bh.ols("y ~ x + z", supply(D.with_columns(pl.col("z") * 1e6)))
    close(list(fit.coef.values())[1:], [1.83910891, -7.59075908e-7], 1e-8, 0)
    close(fit.glance()["r_squared"], 0.980338, 1e-6)


@pytest.mark.parametrize("offset", [1.7e9, 1e15])
def test_offsets(offset, supply):
    close(bh.ols("y ~ t", supply(D.with_columns(t=offset + pl.col("x")))).coef["t"], LINE[1])


@pytest.mark.parametrize(
    ("extra", "message"),
    [(pl.col("x"), r"k \(aliased with x\)"), (pl.lit(5), r"k \(aliased with \(Intercept\)\)")],
)
def test_aliased_terms_are_named(extra, message, supply):
    with pytest.warns(bh.BetahatWarning, match=message):
        fit = bh.ols("y ~ x + k", supply(D.with_columns(k=extra)))
    close(fit.coef, [*LINE, math.nan], 1e-8)
    assert fit.glance()["df_residual"][0] == 6
    assert fit.tidy()["estimate"][2] is None
    assert "aliased" in str(fit)


def test_constant_response():
    with pytest.warns(bh.BetahatWarning, match="y is constant"):
        fit = bh.ols("y ~ x", D.with_columns(y=0.1))
    assert list(fit.coef.values()) == [0.1, 0]
    assert fit.glance()["r_squared"][0] is None


@pytest.mark.parametrize("data", [D.with_columns(y=None), D.with_columns(y=math.nan), D.clear()])
def test_no_usable_rows(data, supply):
    with pytest.raises(bh.DataError, match="no usable rows"):
        bh.ols("y ~ x + g", supply(data))


def test_more_terms_than_rows():
    with pytest.warns(bh.BetahatWarning):
        fit = bh.ols("y ~ x + z + w", D.head(2))
    close(fit.coef, [-1, 2, math.nan, math.nan])
    assert fit.tidy()["std_error"].null_count() == 4


@pytest.mark.parametrize("term", ["I(x^2)", "x^2", "x**2", "I(x**2)"])
def test_powers(term):
    fit = bh.ols(f"y ~ {term}", D.with_columns(pl.col("x").cast(pl.Int8)))
    close(fit.coef, [1.864285714, 0.118067227], 1e-8)
    assert list(fit.coef)[1] == "I(x^2)"


def test_unseen_level():
    fit = bh.ols("y ~ g", D)
    with pytest.raises(bh.DataError, match="g is 'q' in row 2"):
        fit.predict({"g": ["a", "q"]})
    close(fit.predict({"g": ["a", "q"]}, unseen="null")["prediction"], [2, None])


@pytest.mark.parametrize(
    "data",
    [
        D.with_columns(pl.col("g").cast(pl.Enum(["0", "a", "b", "c"]))),
        D.to_pandas().astype({"g": pd.CategoricalDtype(["0", "a", "b", "c"])}),
        pl.concat([D, with_missing(D.head(1).with_columns(g=pl.lit("0")), "y", 1)]),
    ],
)
def test_unused_level(data):
    close(bh.ols("y ~ g", data).coef, [2, 5 / 3, 6])


def test_declared_order_of_levels():
    declared = D.to_pandas().astype({"g": pd.CategoricalDtype(["c", "a", "b"], ordered=True)})
    for data in (declared, pa.table(declared), D.cast({"g": pl.Enum(["c", "a", "b"])})):
        assert list(bh.ols("y ~ g", data).coef) == ["(Intercept)", "g[a]", "g[b]"]


def test_one_missing_value_does_not_spread(supply):
    fit = bh.ols("y ~ center(x)", supply(with_missing(D, "x", 3)))
    assert fit.nobs == len(fit.residuals) == 7
    close(fit.coef, [5.28571429, 1.05434783], 1e-8)
    assert "1 row dropped for missing values (x: 1)" in str(fit)


@pytest.mark.parametrize("term", ["scale(x)", "I(x - mean(x))", "poly(scale(x), 1)", "ns(x, 1)"])
def test_transforms_are_frozen(term):
    close(bh.ols(f"y ~ {term}", D).predict({"x": 3})["prediction"], 3.214285714)


@pytest.mark.parametrize(
    "data",
    [
        D.to_pandas(),
        D.to_pandas().astype({"x": object, "g": "string"}),
        D.to_pandas().astype({"x": "Int64", "y": "Float32", "g": object}),
        D.to_pandas(use_pyarrow_extension_array=True),
        D.to_pandas().set_index(pd.Index([1] * 8)),
        D.to_arrow(),
        D.to_arrow().to_batches()[0],
        D.to_dict(as_series=False),
        {name: D[name].to_numpy() for name in D.columns},
        D.to_numpy(structured=True),
        D.lazy(),
        pl.concat([D[:3], D[3:]], rechunk=False),
        D.cast({"x": pl.Decimal(9, 2), "y": pl.UInt8, "g": pl.Categorical}),
    ],
)
def test_every_container_gives_the_same_fit(data):
    close(bh.ols("y ~ x", data).coef, LINE, 1e-8)
    assert bh.ols("y ~ g", data).coef == pytest.approx({"(Intercept)": 2, "g[b]": 5 / 3, "g[c]": 6})


def test_rows_do_not_vanish_in_prediction(supply):
    found = bh.ols("y ~ x", D).predict(supply(with_missing(D, "x", 3)), "prediction")
    assert found["lower"].is_null().to_list() == [row == 2 for row in range(8)]


def test_dates_are_regressors_with_a_stated_unit():
    days = D.with_columns(t=pl.lit(dt.date(2020, 1, 1)) + pl.duration(days=pl.col("x")))
    fit = bh.ols("y ~ t", days)
    close(fit.coef["t"], LINE[1])
    assert "days since 1970-01-01" in str(fit)
    close(fit.predict({"t": [dt.datetime(2020, 1, 4)]})["prediction"], 3.214285714)
    close(bh.ols("y ~ t", days.cast({"t": pl.Datetime("ns")})).coef["t"] * 86_400, LINE[1])
    close(bh.ols('y ~ I(t > "2020-01-05")', days).coef, [2.75, 4.25])


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ x", D.with_columns(x=1 / (pl.col("x") - 3)), "'x' is infinite in row 3"),
        ("y ~ log(b)", D, r"log\(b\) is undefined or infinite in row 1, where 'b' is 0"),
        ("y ~ I(log(4 - x) > 0)", D, "row 4, where 'x' is 4"),
        ("g ~ x", D, "'g' must hold numbers, but has 'a' in row 1"),
        ("y ~ x", {"y": [1, 2, 3], "x": [1, "2o", 3]}, "'2o' in row 2"),
        ("y ~ x", {"y": [1, 2, 3], "x": [1, 2]}, "same number of rows"),
        ("y ~ x", np.ones((3, 2)), "no named columns"),
        ("y ~ x", D.with_columns(x=pl.struct("x")), "'x' holds neither"),
        ("y ~ poly(c, 4)", D, "at least 5 distinct values"),
        ("y ~ id", {"y": np.arange(200), "id": [f"n{i}" for i in range(200)]}, "id has a level"),
    ],
)
def test_bad_data_names_the_cause(formula, data, message):
    with pytest.raises(bh.DataError, match=message):
        bh.ols(formula, data)


def test_misspelt_option():
    with pytest.raises(bh.OptionError, match="no option 'covtype'"):
        bh.ols("y ~ x", D, covtype="HC3")


@pytest.mark.parametrize("change", [lambda x: x.__setitem__(4, 9.5), np.ndarray.sort])
def test_changed_data_is_noticed(change):
    z = D["z"].to_numpy().astype(float)
    fit = bh.ols("y ~ z", {"y": D["y"], "z": z})
    change(z)
    with pytest.raises(bh.DataError, match="has changed"):
        _ = fit.residuals


def test_a_fit_is_immutable():
    fit = bh.ols("y ~ x", D)
    with pytest.raises(TypeError):
        fit.coef["x"] = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.residuals[0] = 0
    with pytest.raises(AttributeError):
        fit.nobs = 3


def test_wide_arrow_types():
    days = [dt.date(2020, 1, day) for day in D["x"]]
    for x in (pa.array(days, pa.date64()), pa.array(D["x"].to_list(), pa.decimal256(40, 2))):
        close(bh.ols("y ~ x", pa.table({"y": D["y"], "x": x})).coef["x"], LINE[1])

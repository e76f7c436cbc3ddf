import numpy as np
import polars as pl
import pytest

import betahat as bh

RANDOM = np.random.default_rng(3)


def table(values):
    return pl.DataFrame({"y": np.sin(np.arange(len(values))), "x": values}, strict=False)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([*np.linspace(1, 1500, 400), -200.0, -200.0], "-200 in 2 rows.* 1 to 1500"),
        ([*np.linspace(-5, 5, 30), -999.0], "-999 in 1 row"),
        ([0, 1, 99, 1, 0, 99, 1, 0], "99 in 2 rows"),
        (np.array([1, 2, 3, -99.9, 5], np.float32), r"-99\.9 in 1 row"),
        ([*[5.0] * 3_000, *np.linspace(1, 9, 30), 999.0], "999 in 1 row"),
        ([-9.0, -9.0, *np.arange(30_000) // 1_000], "-9 in 2 rows"),
        ([1, 2, 3, 4, 5, 998, 999, 999], "998 in 1 row and 999 in 2 rows.* 1 to 5"),
        ([*range(21, 36)] * 9 + [-8, -9], "-9 in 1 row and -8 in 1 row.* 21 to 35"),
        ([*range(21, 36)] * 9 + [-1, -1], "-1 in 2 rows.* 21 to 35"),
        ([*range(-5, 100)] * 2 + [-999], "-999 in 1 row.* -5 to 99"),
    ],
)
def test_a_code_for_missing_is_named_in_any_source(values, words, supply):
    with pytest.warns(bh.BetahatWarning, match=f"'x' is {words}"):
        bh.ols("y ~ x", supply(table(values)))


@pytest.mark.parametrize("model", [bh.ols, bh.logit, bh.lasso, bh.bayes, bh.fwls, bh.polynomial])
def test_every_model_warns_once(model):
    data = table([*RANDOM.normal(size=60), -99.0, -99.0]).with_columns(pl.col("y").sign() > 0)
    with pytest.warns(bh.BetahatWarning) as caught:
        model("y ~ x", data.cast(pl.Float64))
    assert sum("code for missing" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize(
    "values",
    [
        list(range(1000)),
        list(range(18, 100)) * 2,
        [-100, 0, 100] * 5,
        [0, 99] * 5,
        [-1, 1] * 60,
        [*range(-1, 20)] * 9,
        [-3, -2, -1, *range(1, 20)] * 9,
        [*range(-5, 60, 5)] * 9,
        [-200, -200, *np.linspace(-150, 150, 30)],
    ],
)
def test_ordinary_values_give_no_warning(values):
    assert bh.ols("y ~ x", table(values)).nobs == len(values)


def test_the_option_in_the_warning_drops_the_rows(tmp_path):
    table([1.5, 2.5, 4.0, -200.0, 3.0, -200.0]).write_csv(path := tmp_path / "data.csv")
    with pytest.warns(bh.BetahatWarning, match='missing="-200"'):
        bh.ols("y ~ x", path)
    assert bh.ols("y ~ x", bh.read(path, missing="-200")).nobs == 4


def test_the_warning_gives_the_option_for_several_codes(tmp_path):
    table([1.5, 2.5, 4.0, -99.0, 3.0, -98.0]).write_csv(path := tmp_path / "data.csv")
    with pytest.warns(bh.BetahatWarning, match=r'missing=\["-99", "-98"\].*"-99" --missing "-98"'):
        bh.ols("y ~ x", path)
    assert bh.ols("y ~ x", bh.read(path, missing=["-99", "-98"])).nobs == 4


def test_a_long_column_tells_a_thin_tail_from_a_rare_code(supply, monkeypatch):
    monkeypatch.setattr("betahat.design.missing_codes._BATCH_ROWS", 1_000)
    values = np.arange(9_000) % 15
    values[-3:] = -5
    with pytest.warns(bh.BetahatWarning, match="-5 in 3 rows"):
        bh.ols("y ~ x", supply(table(values)))
    for place in (300, 8_000):
        tail = np.r_[values[:place], -1, -2, -3, values[place:]]
        assert bh.ols("y ~ x", supply(table(tail))).nobs == len(tail)

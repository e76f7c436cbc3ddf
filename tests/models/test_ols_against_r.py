import re

import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, close, reference

R = reference("ols")
NEW = SURVEY[[2, 49, 120, 199]].with_columns(pl.col("x") + pl.Series([0.0, 0.5, 9, -0.25]))
pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def squeezed(name):
    return re.sub(r"[\[\] '\"]", "", name).upper()


@pytest.mark.parametrize("formula", R)
def test_fit_and_predictions(formula, supply):
    expected, fit = R[formula], bh.ols(formula, supply(SURVEY))
    if "sum)" not in formula:
        assert list(map(squeezed, fit.coef)) == list(map(squeezed, expected["names"]))
    for column in ("estimate", "std_error", "p_value", "conf_low"):
        close(fit.tidy()[column], expected[column], rtol=1e-8, atol=0)
    close(fit.glance().select(list(expected["glance"])).row(0), expected["glance"])
    close(fit.fitted[:3], expected["fitted"])
    for interval in {"confidence", "prediction"} & set(expected):
        found = fit.predict(NEW, interval, level=0.9).select("prediction", "lower", "upper")
        close(found.to_numpy(), expected[interval], rtol=1e-8)


def test_mtcars():
    fit = bh.ols("mpg ~ wt", bh.dataset("mtcars"))
    assert fit.coef == pytest.approx({"(Intercept)": 37.285126, "wt": -5.344472}, abs=1e-6)
    assert fit.nobs == 32


def test_dot_leaves_out_row_labels():
    cars = bh.dataset("mtcars")
    fit = bh.ols("mpg ~ .", cars)
    assert fit.coef == bh.ols("mpg ~ .", cars.drop("model")).coef
    assert "leaves out 'model'" in str(fit)


def test_reference_level():
    fit = bh.ols('y ~ factor(g, ref="b")', SURVEY)
    means = dict(SURVEY.group_by("g").agg(pl.col("y").mean()).iter_rows())
    close(fit.coef, [means["b"], means["a"] - means["b"], means["c"] - means["b"]])
    assert list(fit.coef)[1] == 'factor(g, ref="b")[a]'

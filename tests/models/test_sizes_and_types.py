"""Every size within the limits gives the same fit, and options take only their own types."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat import sklearn as estimators
from tests.support import SURVEY, close

DATA = SURVEY[:80]
MODELS = {
    "HC3": partial(bh.ols, vcov="HC3", weights="w"),
    "CR2": partial(bh.ols, cluster="k"),
    "CR1": partial(bh.ols, cluster="firm", vcov="CR1"),
    "HAC": partial(bh.ols, vcov="HAC", order="t"),
    "fwls": bh.fwls,
    "polynomial": bh.polynomial,
    "lasso": partial(bh.lasso, folds=3, rule="1se"),
    "bayes": bh.bayes,
}


def free_of_units(fit):
    table, checks = fit.tidy(), fit.check().tidy()
    ratios = table["estimate"] / (table["conf_high"] - table["conf_low"])
    return [*fit.fitted / fit.fitted[0], *ratios, *checks["p_value"]]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("y", "z"), [(1e57, 1e57), (1e-59, 1e-59), (1e57, 1e-59), (1e-59, 1e57)])
def test_the_ends_of_the_limits_give_the_same_fit(name, y, z):
    scaled = DATA.with_columns(pl.col("y") * y, pl.col("z") * z)
    found, expected = (MODELS[name]("y ~ x + z", data) for data in (scaled, DATA))
    close(free_of_units(found), free_of_units(expected), 1e-6)


@pytest.mark.parametrize("scale", [1e57, 1e-59])
def test_comparisons_at_the_ends_of_the_limits(scale):
    found, expected = (
        bh.compare([bh.ols("y ~ x", data), bh.ols("y ~ z", data)], folds=3).tidy()[:, 1:5]
        for data in (DATA.with_columns(pl.col("y") * scale), DATA)
    )
    close(found.to_numpy() / scale**2, expected.to_numpy())


@pytest.mark.parametrize("column", ["y", "z", "w"])
@pytest.mark.parametrize("scale", [1e80, 1e-90])
def test_sizes_past_the_limits_are_refused(column, scale):
    with pytest.raises(bh.DataError, match="Change its units"):
        bh.ols("y ~ x + z", DATA.with_columns(pl.col(column) * scale), weights="w")


X = DATA.select("x", "z").to_numpy()


@pytest.mark.parametrize(
    "call",
    [
        lambda: bh.logit("b ~ x", DATA, firth="False"),
        lambda: bh.lasso("y ~ x", DATA, standardize="no"),
        lambda: bh.logit("b ~ x", DATA).tidy(exponentiate="False"),
        lambda: estimators.LogisticRegression(firth="False").fit(X, DATA["b"]),
        lambda: estimators.Lasso(standardize="False").fit(X, DATA["y"]),
        lambda: estimators.LinearRegression(fit_intercept="False").fit(X, DATA["y"]),
    ],
)
def test_a_truth_value_in_quotes_is_refused(call):
    with pytest.raises(bh.BetahatError, match="True or False"):
        call()


@pytest.mark.parametrize("whole", [np.int64, np.int8, np.uint8, np.uint64])
def test_numpy_integers_are_whole_numbers(whole):
    fit, posterior = bh.ols("y ~ x", DATA), bh.bayes("y ~ x", DATA)
    for call in (
        lambda n: fit.bootstrap(n(100), seed=n(1)),
        lambda n: fit.anova(n(1)),
        lambda n: posterior.draws(n(100), n(1)),
        lambda n: bh.compare([fit, posterior], folds=n(3), seed=n(1)).tidy(),
        lambda n: bh.table([fit], digits=n(2)).to_markdown(),
        lambda n: bh.polynomial("y ~ x", DATA, degree=n(2), threads=n(1)).tidy(),
        lambda n: bh.lasso("y ~ x", DATA, folds=n(3), seed=n(1)).tidy(),
        lambda n: bh.ols("y ~ x", DATA, vcov="HAC", order="t", lags=n(2)).tidy(),
    ):
        assert str(call(whole)) == str(call(int))

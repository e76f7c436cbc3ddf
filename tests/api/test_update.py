"""`update` gives the fit that the changed call would."""

import pickle

import polars as pl
import pytest

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore:The estimate of:betahat.BetahatWarning")

CARS = bh.dataset("mtcars")


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("mpg ~ wt", ". ~ . + wt^2", "mpg ~ wt + wt^2"),
        ("mpg ~ wt", "~ . + hp", "mpg ~ wt + hp"),
        ("mpg ~ wt * hp", "log(.) ~ .", "log(mpg) ~ wt * hp"),
        ("mpg ~ wt * hp", ". ~ . - wt:hp", "mpg ~ wt + hp"),
        ("mpg ~ wt + hp", ". ~ . * am", "mpg ~ (wt + hp) * am"),
        ("mpg ~ wt + hp", ". ~ .^2", "mpg ~ (wt + hp)^2"),
        ("mpg ~ 0 + wt + hp", ". ~ . - hp", "mpg ~ 0 + wt"),
        ("mpg ~ wt + offset(hp)", ". ~ . - wt", "mpg ~ offset(hp)"),
        ("log(mpg) ~ wt", ". ~ hp", "log(mpg) ~ hp"),
        ("mpg ~ wt", "qsec ~ hp", "qsec ~ hp"),
        ("mpg ~ I(wt > 3.5 | hp > 200)", ". ~ . + am", "mpg ~ I(wt > 3.5 | hp > 200) + am"),
    ],
)
def test_a_dot_is_the_old_side(old, change, new):
    fit = bh.ols(old, CARS).update(change)
    assert fit.formula == new
    assert fit.coef == bh.ols(new, CARS).coef


def test_the_old_dot_keeps_its_columns():
    fit = bh.ols("mpg ~ .", CARS.select("mpg", "wt", "hp", "gear", "carb"), weights="carb")
    assert fit.update(vcov="HC3").formula == "mpg ~ ."
    assert [*fit.update(weights=None).coef] == [*fit.coef]
    assert [*fit.update(cluster="gear").coef] == [*fit.coef]
    assert fit.update(". ~ . - hp").formula == "mpg ~ wt + gear"


def test_options_are_kept_changed_and_removed(supply):
    data = supply(CARS)
    fit = bh.ols("mpg ~ wt", data, weights="hp", vcov="HC1")
    for changes, options in [
        ({}, {"weights": "hp", "vcov": "HC1"}),
        ({"vcov": None}, {"weights": "hp"}),
        ({"weights": None, "model": "fwls"}, {"vcov": "HC1"}),
        ({"cluster": "carb"}, {"weights": "hp", "cluster": "carb"}),
    ]:
        direct = getattr(bh, changes.get("model", "ols"))("mpg ~ wt", data, **options)
        assert dict(fit.update(**changes).se) == pytest.approx(dict(direct.se), rel=1e-12)


def test_another_model_keeps_the_family_and_never_loses_weights_unasked():
    direct = bh.ridge("am ~ wt", CARS, family="binomial", penalty=0.1)
    assert bh.logit("am ~ wt", CARS).update(model="ridge", penalty=0.1).coef == direct.coef
    with pytest.raises(bh.OptionError, match="weights=None"):
        bh.ols("mpg ~ wt", CARS, weights="hp").update(model="fwls")


def test_a_polynomial_is_built_again_or_edited():
    fit = bh.polynomial("mpg ~ wt", CARS, degree=3)
    assert fit.update(degree=2).formula == "mpg ~ wt + I(wt^2)"
    assert fit.update(". ~ . - I(wt^3)").formula == "mpg ~ wt + I(wt^2)"
    assert fit.update(vcov="HC3").glance()["degree"].item() == 3


def test_names_with_operators_in_them_stay_names():
    data = CARS.select(pl.col("mpg").alias("a ~ ."), pl.col("wt").alias("b | .\n"), "hp")
    fit = bh.ols("`a ~ .` ~ `b | .\n`", data).update("log(.) ~ . + hp")
    assert [*fit.coef.values()] == [*bh.ols("log(mpg) ~ wt + hp", CARS).coef.values()]


def test_a_saved_model_needs_data():
    fit = pickle.loads(pickle.dumps(bh.ols("mpg ~ wt", CARS, vcov="HC3")))
    with pytest.raises(bh.DataError, match="saved model"):
        fit.update(". ~ . + hp")
    assert fit.update(data=CARS.head(20)).se == bh.ols("mpg ~ wt", CARS.head(20), vcov="HC3").se


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"robust": True}, "vcov"),
        ({"model": "lm"}, "ols"),
        ({"formula": ". ~ . - hp"}, "not among the terms"),
        ({"formula": ". + hp"}, "needs a ~"),
        ({"formula": CARS}, "data="),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("mpg ~ wt", CARS).update(**arguments)


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("mpg ~ wt + hp | cyl", "log(.) ~ . - hp", "log(mpg) ~ wt | cyl"),
        ("mpg ~ wt | cyl", ". ~ . | . + am", "mpg ~ wt | cyl + am"),
        ("mpg ~ wt", ". ~ . | cyl", "mpg ~ wt | cyl"),
        ("mpg ~ wt | cyl", ". ~ hp", "mpg ~ hp"),
        ("mpg ~ am | cyl | wt ~ disp", ". ~ . + hp", "mpg ~ am + hp | cyl | wt ~ disp"),
        ("mpg ~ am | wt ~ disp", ". ~ . | cyl", "mpg ~ am | cyl | wt ~ disp"),
        ("mpg ~ am | wt ~ disp", ". ~ . | . ~ . + hp", "mpg ~ am | wt ~ disp + hp"),
    ],
)
@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_the_parts_after_a_bar_go_with_the_dot(old, change, new):
    assert bh.ols(old, CARS).update(change).formula == new

import numpy as np
import pytest

import betahat as bh
from tests.support import SURVEY, D, close, reference

FROM_R = reference("formulas")


@pytest.mark.parametrize("formula", FROM_R)
def test_agrees_with_r_and_keeps_its_constants(formula, supply, tmp_path):
    expected, fit = FROM_R[formula], bh.ols(formula, supply(SURVEY))
    close(fit.coef, expected["coef"], 1e-8)
    fit.save(tmp_path / "model.json")
    close(bh.load(tmp_path / "model.json").predict(SURVEY[:5])["prediction"], expected["fitted"])
    slopes = dict(fit.effects().select("term", "estimate").iter_rows())
    if expected["slope"] is None:
        assert "x" not in slopes
    else:
        close(slopes["x"], expected["slope"], 1e-6)


@pytest.mark.parametrize("formula", [each for each in FROM_R if "cut" in each])
def test_intervals_have_the_names_that_r_gives(formula):
    for ours, theirs in zip(bh.ols(formula, SURVEY).coef, FROM_R[formula]["terms"], strict=True):
        if "cut" in ours:
            assert theirs.endswith(ours.partition(")[")[2].removesuffix("]"))


@pytest.mark.parametrize("formula", FROM_R)
def test_every_reading_of_the_fit_copes(formula):
    fit = bh.ols(formula, SURVEY)
    for reading in (fit.check(), fit.explain(), fit.anova(), fit.turning_points()):
        assert str(reading)


def test_learnt_intervals_reach_past_the_data():
    fit = bh.ols("y ~ cut(x, 2)", D)
    with pytest.warns(bh.BetahatWarning, match="Extrapolation"):
        found = fit.predict({"x": [-50, 50]})["prediction"]
    close(found, [D["y"][:4].mean(), D["y"][4:].mean()])


def test_a_kink_has_the_mean_of_its_two_slopes():
    fit = bh.ols("y ~ pmax(x, 4)", D)
    close(fit.effects()["estimate"], fit.coef["pmax(x, 4)"] * 4.5 / 8)


def test_ln_is_log():
    close(bh.ols("ln(y) ~ ln(x)", D).coef, np.polyfit(np.log(D["x"]), np.log(D["y"]), 1)[::-1])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("cut(x, c(1, 4, 8))", "no interval for 1 in row 1.*include.lowest"),
        ("cut(x, c(0, 4, 4))", "must all differ"),
        ("cut(x, 3, labels=c(1, 2))", "a label for each"),
        ("cut(x, 1:1e9)", "At most 1,000"),
        ("cut(0 * x, 2)", "no range"),
        ("bs(x, df=2)", "at least 3"),
        ("relevel(g)", "level to put first"),
        ("relevel(g, ref='d')", "not a level"),
        ("relevel(factor(x), ref=9)", 'ref="9"'),
        ("ifelse(x > 2, 1)", "unnamed values"),
        ("ifelse(x > 2, 'a', 1)", "Quoted text"),
        ("ifelse(x > 2, log(x - 4), 0)", "undefined or infinite in row 3"),
        ("I(x %in% z)", "list of values"),
        ("I(x %in% c(1, z))", "Expected a number"),
        ("I(((x %in% 1:999) %in% 1:999) %in% 1:999)", "too long"),
    ],
)
def test_bad_arguments_are_explained(term, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(f"y ~ {term}", D)

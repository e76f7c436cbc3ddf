import pytest

import betahat as bh
from betahat.design.variables.specification import restore
from tests.support import SURVEY, D


@pytest.mark.parametrize(
    "right",
    [
        *("x + (x - mean(x))^2", "x - mean(x)", "x / sd(x)", "(x + mean(x))^2"),
        *("x + x*x", "x:x", "x/x", "x %in% x", "x * z * x", "x * (x + z)", "log(x):log(x)"),
        *("x - z", "(x - z)^2", "x - x^2", "1 - x", "x - offset(z)", ". - log(x)", "z + (x - z)"),
        *("-x", "z + -x", "z * -x", "(-x)^2", "-x^2"),
        *("x + (x - 1)^2", "(x + 1)^2", "z * (x - 1)", "(1 + x):z", "z + (x - 1)", "x * (1 - x)"),
        *("(x * z)^2", "(x:z)^2", "(x / z)^2", "(x^2)^2", "poly(x, 2)^2", "(x + z)^0.5"),
    ],
)
def test_arithmetic_that_the_algebra_would_drop_is_refused(right):
    with pytest.raises(bh.FormulaError, match=r"inside I\(\)"):
        bh.ols(f"y ~ {right}", D)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("x - 1", "x"),
        ("-1 + x", "x"),
        ("(x - 1) + z", "x z"),
        ("x + z - x", "1 z"),
        ("x * z - z:x", "1 x z"),
        ("x + x^2", "1 x I(x^2)"),
        ("(x + z)^2", "1 x z x:z"),
        ("(x + z) * (x + z)", "1 x z x:z"),
        ("x + z %in% x", "1 x x:z"),
        (". - z - y - w", "1 x"),
        (". * x", "1 x z x:z"),
        ("(. - z)^2", "1 x"),
    ],
)
def test_the_algebra_itself_still_works(right, terms):
    fit = bh.ols(f"y ~ {right}", SURVEY.select("y", "x", "z", "w"), weights="w")
    assert " ".join(fit.coef).replace("(Intercept)", "1") == terms


def test_nesting_one_number_in_another_says_that_it_is_no_ratio():
    with pytest.warns(bh.BetahatWarning, match=r"I\(x/z\)"):
        assert list(bh.ols("y ~ x / z", D).coef) == ["(Intercept)", "x", "x:z"]


def test_a_saved_formula_keeps_the_terms_that_it_was_fitted_with():
    saved = restore("y ~ x + x*x", (), {"y": "number", "x": "number"}, False)
    assert [variable.text for variable in saved.terms.variables] == ["x"]

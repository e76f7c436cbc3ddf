"""Models of panels and instruments that run, but do not mean what their author thinks."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.panels.test_leads import flat

TIMES = {"order": "t", "panel": "id"}


def dynamic(units, periods):
    """Each y is half the one before, plus its unit's effect and noise."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(units, periods + 20)) + rng.normal(size=(units, 1)) / 4
    for t in range(1, y.shape[1]):
        y[:, t] += y[:, t - 1] / 2
    unit, t = np.divmod(np.arange(units * periods), periods)
    return pl.DataFrame({"id": unit, "t": t, "y": y[:, 20:].ravel(), "x": rng.normal(size=len(t))})


@pytest.mark.parametrize("formula", ["y ~ lag(y) | t + id", "diff(y) ~ lag(y) + factor(id)"])
def test_a_lagged_response_in_a_short_panel_warns(formula):
    with pytest.warns(bh.BetahatWarning, match="about 5 periods each.*Nickell"):
        bh.ols(formula, dynamic(40, 6), **TIMES)


@pytest.mark.filterwarnings("error")
def test_the_advice_for_a_short_panel_finds_the_truth():
    fit = bh.ols("diff(y) ~ diff(x) | lag(diff(y)) ~ lag(y, 2)", dynamic(2000, 6), **TIMES)
    assert fit.coef["lag(diff(y))"] == pytest.approx(0.5, abs=0.08)
    bh.ols("y ~ lag(y) | id", dynamic(5, 40), **TIMES)
    bh.ols("y ~ lag(x) | id", dynamic(40, 6), **TIMES)


def test_autocorrelation_biases_a_lagged_response():
    noise = np.random.default_rng(0).normal(size=401)
    data = {"t": np.arange(400), "y": noise[1:] + 0.9 * noise[:-1]}
    checks = flat(bh.ols("y ~ lag(y)", data, order="t", vcov="HAC").check())
    assert "With lag(y) as a term that biases the estimates" in checks


@pytest.mark.parametrize("instrument", ["y", "t + log(y)"])
def test_the_response_is_no_instrument(instrument):
    with pytest.raises(bh.FormulaError, match="cannot be an instrument"):
        bh.ols(f"y ~ 1 | x ~ {instrument}", dynamic(5, 6))


def test_an_instrument_written_as_an_absorbed_factor_warns():
    data = dynamic(40, 6).with_columns(z=pl.col("x").round(2))
    with pytest.warns(bh.BetahatWarning, match="z looks like a measurement"):
        bh.ols("y ~ t | z", data)


def test_a_response_that_the_effects_determine_is_not_called_constant():
    with pytest.warns(bh.BetahatWarning, match="The absorbed effects determine t"):
        bh.ols("t ~ x | t", dynamic(5, 6))


def test_robust_errors_offered_beside_absorbed_effects_are_hc1():
    data = dynamic(100, 4).with_columns(y=pl.col("y") * pl.col("x").exp())
    checks = flat(bh.ols("y ~ x | id", data).check())
    assert 'vcov="HC1"' in checks
    assert "HC3" not in checks

"""A departure that is slight over all rows, against the known variance of a small group."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.diagnostics.checks import run_checks


def concerns(fit, assumption):
    return [each for each in run_checks(fit._result, [assumption]) if each.is_concern]


def with_small_group(spread):
    x, errors = np.random.default_rng(0).normal(size=(2, 30_000))
    rare = np.arange(30_000) < 150
    y = x + errors * np.where(rare, spread, 1)
    return pl.DataFrame({"y": y, "x": x, "g": np.where(rare, "rare", "common")})


@pytest.mark.parametrize("spread", [0.3, 1.45])
def test_the_spread_of_a_small_group_matters_to_its_coefficient(supply, spread):
    first, *_ = concerns(bh.ols("y ~ x + g", supply(with_small_group(spread))), "constant variance")
    assert first.size < 0.1
    assert (first.verdict, first.details["terms"]) == ("fail", ["g"])
    # The spread of 150 rows has a relative error of 6%.
    assert first.details["misstated"].ratio == pytest.approx(spread, rel=0.15)


def test_repair_allows_for_it():
    repaired = bh.ols("y ~ x + g", with_small_group(0.3)).repair()
    assert (repaired.formula, repaired.glance()["vcov"][0]) == ("y ~ x + g", "HC3")
    assert all(each.allowed_for for each in concerns(repaired, "constant variance"))


@pytest.mark.parametrize("df", [6, 1_000])
def test_many_tiny_levels_do_not_make_a_slight_departure_matter(df):
    random = np.random.default_rng(0)
    x, errors = random.normal(size=60_000), random.standard_t(df, 60_000)
    levels = np.minimum(np.arange(60_000) // 4, 100)
    y = x + errors * np.exp(0.035 * x)
    fit = bh.ols("y ~ x + factor(g)", {"y": y, "x": x, "g": levels})
    findings = run_checks(fit._result, ["constant variance"])
    assert min(each.p_value for each in findings) < 1e-6
    assert not any(each.is_concern for each in findings)


def test_a_small_group_of_overdispersed_counts():
    random, rare = np.random.default_rng(0), np.arange(20_000) < 300
    y = random.poisson(5 * np.where(rare, random.gamma(1, 1, 20_000), 1))
    (found,) = concerns(bh.poisson("y ~ g", {"y": y, "g": rare}, vcov="classical"), "dispersion")
    assert found.size < 0.2
    # The variance is 5 + 5^2 where the family expects 5.
    assert found.details["misstated"].ratio == pytest.approx(6**0.5, rel=0.2)

"""Outliers that mask each other, against planted groups and sound data."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.diagnostics.checks import run_checks


def masked(data, formula="y ~ x + z", **options):
    findings = run_checks(bh.ols(formula, data, **options)._result, ["outliers and influence"])
    return [each for each in findings if each.test == "masked_outliers"]


def planted(rows, bad):
    random = np.random.default_rng(rows)
    x, z, errors = random.normal(size=(3, rows))
    moved = x + 30 * (np.arange(rows) < bad)
    return pl.DataFrame({"y": 3 * x + z + errors, "x": moved, "z": z, "w": 1 + random.random(rows)})


@pytest.mark.parametrize(("rows", "bad"), [(60, 8), (300, 100), (20_000, 4_000)])
def test_a_planted_group_is_counted_and_named(supply, rows, bad):
    (finding,) = masked(supply(planted(rows, bad)), weights="w")
    assert finding.statistic == bad
    assert all(int(name.removeprefix("row ")) <= bad for name, _ in finding.details["rows"])


def test_the_remedy_is_a_robust_fit_and_not_a_curve():
    fit = bh.ols("y ~ x + z", planted(100, 15))
    concerns = fit.check().tidy().filter(pl.col("verdict").is_in(["fail", "warning"]))
    assert concerns["assumption"].unique().to_list() == ["outliers and influence"]
    assert concerns["remedy"][0] == 'fit.update(model="robust")'
    assert fit.update(model="robust").coef["x"] == pytest.approx(3, abs=0.3)
    assert fit.repair().formula == fit.formula


@pytest.mark.parametrize("rows", [15, 150])
def test_false_alarms_are_rare(rows):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(8):
        x, z, e = random.normal(size=(3, rows))
        heavy = random.standard_t(3, rows)
        for errors in (e, heavy, np.exp(e), e * np.exp(x), x * x + e / 3):
            alarms += len(masked({"x": x, "z": z, "y": x + z + errors}))
    assert alarms <= 4


def test_a_common_value_is_no_majority():
    x, z, e = np.random.default_rng(0).normal(size=(3, 200))
    assert not masked({"x": x, "z": z, "y": (x + e > 1) * (10 + e)})


def lowered(rows, bad, bend=0.0):
    """A line in x, but for a remote group that lies 8 standard deviations under it."""
    x, z, errors = np.random.default_rng(1).normal(size=(3, rows))
    is_bad = np.arange(rows) < bad
    x = np.where(is_bad, 6 + x / 5, x)
    return pl.DataFrame({"y": x / 2 + z + bend * z * z + errors - 8 * is_bad, "x": x, "z": z})


def concerns_of(fit):
    return [each for each in run_checks(fit._result) if each.is_concern]


@pytest.mark.parametrize(("rows", "bad"), [(600, 30), (10_000, 20)])
def test_a_remote_group_is_not_called_a_curve(supply, rows, bad):
    concerns = concerns_of(bh.ols("y ~ x + z", supply(lowered(rows, bad))))
    assert {each.assumption for each in concerns} == {"outliers and influence"}
    assert (concerns[-1].test, concerns[-1].statistic) == ("masked_outliers", bad)


@pytest.mark.parametrize(("bend", "formula"), [(0.0, "y ~ x + z"), (0.3, "y ~ x + z + I(z^2)")])
def test_repair_bends_to_a_real_curve_and_not_to_the_group(bend, formula):
    fit = bh.ols("y ~ x + z", lowered(2_000, 40, bend))
    assert "mimic a curve" in " ".join(str(fit.check()).split())
    assert fit.repair().formula == formula


def test_a_curve_that_few_rows_cannot_rule_out_names_the_rows_it_rests_on():
    table = bh.ols("y ~ x + z", lowered(100, 3)).check().tidy()
    rows = table.filter(test="curvature", verdict="fail")["rows"].item()
    assert sorted(rows.split(", ")) == ["row 1", "row 2", "row 3"]


@pytest.mark.parametrize(
    "curve",
    [lambda x: x * x / 10, lambda x: 2 * np.maximum(x - 5, 0), lambda x: 7.0 * (x > 5)],
    ids=["square", "hinge", "step"],
)
def test_a_curve_in_the_tail_of_a_skewed_predictor_is_still_a_curve(curve):
    x, z, errors = np.random.default_rng(0).normal(size=(3, 2_000))
    fit = bh.ols("y ~ x + z", {"y": curve(np.exp(x)) + errors, "x": np.exp(x), "z": z})
    tests = {each.test for each in concerns_of(fit)}
    assert "curvature" in tests
    assert "masked_outliers" not in tests

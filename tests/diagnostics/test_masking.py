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

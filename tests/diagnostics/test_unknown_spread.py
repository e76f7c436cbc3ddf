"""The second look that allows for any plausible spread, against separate weighted fits."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import betahat as bh
from betahat.diagnostics.checks import run_checks
from betahat.diagnostics.reference import reference_of
from betahat.diagnostics.review import Review
from betahat.diagnostics.unknown_spread import _models
from tests.support import close


def proportional(seed, n=20):
    u, e = np.random.default_rng(seed).normal(size=(2, n))
    return np.exp(u), np.exp(u) * (2 + e)


def outlier_tests(fit):
    findings = run_checks(fit._result, ["outliers and influence"])
    return {each.test: each for each in findings}


@pytest.mark.parametrize("powers", [(2,), (2, 3)])
def test_the_p_value_is_the_posterior_mean_of_weighted_f_tests(powers):
    x, y = proportional(0)
    w = np.linspace(1, 3, len(x))
    fit = bh.ols("y ~ x", {"x": x, "y": y, "w": w}, weights="w")
    sample = fit._result.rows("A test")
    unknown = Review(fit._result, sample, reference_of(fit._result, sample)).unknown_spread
    given, added = np.array([x**0, x]), np.array([x**power for power in powers])
    df = len(x) - 2 - len(powers)
    logs, priors = _models(np.array([fit.augment()["fitted"], x]))
    p_values, likelihoods = [], []
    for roots in np.sqrt(w) * np.exp(-logs):
        small, large = (given * roots).T, (np.vstack([given, added]) * roots).T
        before, after = (np.linalg.lstsq(each, y * roots)[1][0] for each in (small, large))
        p_values.append(stats.f.sf((before - after) / len(powers) / (after / df), len(powers), df))
        volume = np.linalg.slogdet(large.T @ large)[1]
        likelihoods.append(np.log(roots).sum() - (volume + df * np.log(after)) / 2)
    expected = special.softmax(np.log(priors) + likelihoods) @ p_values
    close(unknown.p_value(given, added), expected, 1e-6)


def test_the_noisiest_row_is_no_outlier_but_a_quiet_one_can_be(supply):
    x, y = proportional(0)
    noisiest = outlier_tests(bh.ols("y ~ x", supply(pl.DataFrame({"x": x, "y": y}))))["outliers"]
    assert noisiest.p_value < 0.001
    assert (noisiest.verdict, noisiest.details["explained_by"]) == ("pass", ["constant variance"])
    y[x.argmin()] += 60
    quiet = outlier_tests(bh.ols("y ~ x", supply(pl.DataFrame({"x": x, "y": y}))))["outliers"]
    assert quiet.verdict == "warning"
    assert [name for name, _ in quiet.details["rows"]] == [f"row {x.argmin() + 1}"]


def test_no_spread_excuses_a_row_on_which_the_whole_fit_rests():
    # robustbase's `pension`: the income and reserves of 18 Dutch pension funds.
    income = [10.4, 15.6, 16.2, 17.9, 37.8, 46.9, 52.4, 52.9, 71.0, 73.9, 76.3, 77.0, 131.2]
    reserves = [272.2, 212.9, 120.7, 163.6, 226.1, 622.9, 1353.2, 363.6, 951.7, 307.2, 588.4]
    income += [151.7, 206.1, 314.7, 470.8, 1406.3]
    reserves += [952.5, 1157.3, 2105.6, 3581.4, 3404.7, 4095.3, 6802.7]
    table = bh.ols("y ~ x", {"x": income, "y": reserves}).check().tidy()
    (found,) = table.filter(test="cooks_distance").iter_rows(named=True)
    assert found["verdict"] == "warning"
    assert "18" in found["rows"]

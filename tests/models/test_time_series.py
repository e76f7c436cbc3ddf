"""AR(1) errors, errors for panels, and serial tests within units."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy import linalg, signal

import betahat as bh
from tests.support import SURVEY, close, reference

R = reference("time_series")
TIME = {"order": "t", "panel": "id"}
i = np.arange(1, 25)
P = pl.DataFrame({"id": (i + 3) // 4, "t": (i - 1) % 4 + 1, "w": 1 + i % 3, "x": i**2 % 7})
P = P.with_columns(
    y=2 * P["x"]
    + P["id"]
    + pl.Series(5 * i % 11 + i**3 % 5 + 2 * (7 * i % 13) + (i**2 + 3 * i) % 17)
)
HOLED = P.filter(~np.isin(i, [2, 7, 10]))
PANEL = SURVEY.with_columns(id=(pl.col("t") - 1) // 20, t=(pl.col("t") - 1) % 20)
GAPPY = PANEL.filter(SURVEY["t"] % 7 != 0)
MEASURES = ["rho", "sigma", "log_lik", "aic", "bic"]


def test_ar1_within_units(supply):
    fit = bh.gls("y ~ x", supply(P.reverse()), **TIME)
    found = [fit.coef["x"], fit.se["x"], fit.glance()["rho"][0]]
    close(found, [3.297793, 0.893914, -0.068384], 0, 2e-6)
    holed = bh.gls("y ~ x", supply(HOLED), **TIME)
    close([holed.coef["x"], holed.glance()["rho"][0]], [3.747741, -0.198081], 0, 2e-6)


@pytest.mark.parametrize("case", ["belts", "weighted"])
def test_ar1_agrees_with_nlme(case):
    if case == "belts":
        formula = "log(drivers) ~ law + PetrolPrice + factor(month)"
        fit = bh.gls(formula, bh.dataset("seatbelts"), order="date")
    else:
        fit = bh.gls("y ~ x", HOLED, weights="w", **TIME)
    close(fit.coef, R[case]["coef"], 1e-5)
    close(fit.se, R[case]["se"], 1e-5)
    close(fit.glance().select(MEASURES).row(0), R[case]["glance"], 1e-5)
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


def test_robust_errors_of_gls_are_those_of_the_whitened_rows(supply):
    fit = bh.gls("y ~ x + z", supply(GAPPY), cluster="id", **TIME)
    data = GAPPY.sort("id", "t")
    t, unit = data["t"].to_numpy(), data["id"].to_numpy()
    correlation = fit.glance()["rho"][0] ** np.abs(t[:, None] - t) * (unit[:, None] == unit)
    columns = np.column_stack([np.ones(len(t)), data.select("x", "z", "y")])
    whitened = linalg.solve_triangular(np.linalg.cholesky(correlation), columns, lower=True)
    table = dict(zip(["one", "x", "z", "y"], whitened.T, strict=True)) | {"id": unit}
    expected = bh.ols("y ~ 0 + one + x + z", table, cluster="id", vcov="CR1")
    close(fit.vcov(), expected.vcov())


def test_nested_gls_fits_are_tested_with_the_larger():
    small, large = (bh.gls(formula, PANEL, **TIME) for formula in ("y ~ x", "y ~ x + z"))
    close(bh.anova(small, large)["p_value"].drop_nulls(), large.tidy()["p_value"][2])


@pytest.mark.parametrize("data", [GAPPY, GAPPY.sort("id", "t")])
def test_ordered_passes_in_stretches(data, supply, monkeypatch):
    expected = bh.gls("y ~ x + z", GAPPY, **TIME)
    monkeypatch.setattr("betahat.design.sequence.MOST_HELD", 300)
    close(bh.gls("y ~ x + z", supply(data), **TIME).se, expected.se)


def test_panel_errors_agree_with_plm(supply):
    for data, vcov, case in (
        (PANEL, "HAC", "newey_west"),
        (GAPPY, "HAC", "newey_west_gaps"),
        (GAPPY, "DK", "driscoll_kraay"),
    ):
        close(bh.ols("y ~ x + z", supply(data), vcov=vcov, lags=3, **TIME).se, R[case])


def panel(rng, units, times, rho, shared=0.0):
    def draw():
        shocks = rng.normal(size=(units, times + 30)) + shared * rng.normal(size=times + 30)
        return signal.lfilter([1], [1, -rho], shocks)[:, 30:].ravel()

    unit, t = np.divmod(np.arange(units * times), times)
    return {"id": unit, "t": t, "x": draw(), "y": draw()}


def test_hac_without_lags_takes_the_method_with_more_degrees_of_freedom():
    many, few = (
        panel(np.random.default_rng(0), 12, 9, 0.5),
        panel(np.random.default_rng(0), 2, 90, 0.5),
    )
    for data, same in ((many, {"cluster": "id"}), (few, {"vcov": "DK"})):
        fit = pickle.loads(pickle.dumps(bh.ols("y ~ x", data, vcov="HAC", **TIME)))
        assert fit.tidy().equals(bh.ols("y ~ x", data, **same, **TIME).tidy())


@pytest.mark.parametrize(
    ("model", "options", "shared"), [(bh.gls, {}, 0), (bh.ols, {"vcov": "DK"}, 1)]
)
def test_intervals_cover(model, options, shared):
    rng = np.random.default_rng(0)
    fits = (model("y ~ x", panel(rng, 8, 50, 0.6, shared), **options, **TIME) for _ in range(200))
    assert 0.9 <= np.mean([fit.tidy()["p_value"][1] > 0.05 for fit in fits]) <= 0.99


def is_dependent(fit):
    table = fit.check().tidy().filter(assumption="independence")
    return "fail" in table["verdict"]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + factor(id)", "y ~ x | id"])
def test_serial_tests_run_within_units(formula):
    rng = np.random.default_rng(0)
    alarms = [is_dependent(bh.ols(formula, panel(rng, 40, 4, 0), **TIME)) for _ in range(40)]
    assert sum(alarms) <= 5
    assert is_dependent(bh.ols(formula, panel(rng, 80, 6, 0.5), **TIME))


def test_gls_mends_ar1_errors_but_not_others():
    data = panel(np.random.default_rng(1), 1, 400, 0.7)
    assert is_dependent(bh.ols("y ~ x", data, order="t"))
    assert not is_dependent(bh.gls("y ~ x", data, order="t"))
    data["y"] = signal.lfilter(
        [1], [1, 0, -0.6], data["y"][::-1] - 0.7 * np.roll(data["y"], 1)[::-1]
    )
    assert is_dependent(bh.gls("y ~ x", data, order="t"))


def test_a_random_walk_gets_a_warning():
    data = panel(np.random.default_rng(0), 1, 2000, 1.0)
    with pytest.warns(bh.BetahatWarning, match=r"diff\(y\)"):
        bh.gls("y ~ x", data, order="t")

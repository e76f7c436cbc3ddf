import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.diagnostics.reference import reference_of
from betahat.diagnostics.scedasticity import VarianceColumns
from tests.support import SURVEY, D, close, reference

R = reference("diagnostics")
CARS = bh.dataset("mtcars").with_row_index("t")


def by_test(fit):
    return {row["test"]: row for row in fit.check().tidy().to_dicts()}


@pytest.mark.parametrize(
    ("name", "formula", "data"),
    [("survey", "y ~ x + z + g", SURVEY), ("mtcars", "mpg ~ wt + hp", CARS)],
)
def test_statistics_match_r(name, formula, data, supply):
    found = by_test(bh.ols(formula, supply(data), order="t", lags=3))
    for test, expected in R[name].items():
        close([found[test]["statistic"], found[test]["p_value"]], expected, 1e-6)


def test_weighted_and_binary_statistics():
    found = by_test(bh.ols("y ~ x + z + g", SURVEY, weights="w"))
    close([found[test]["statistic"] for test in R["weighted_tests"]], R["weighted_tests"], 1e-7)
    close(
        by_test(bh.logit("b ~ x + z + g", SURVEY))["link_test"]["statistic"], R["link_test"], 1e-5
    )
    close(bh.ols("y ~ x * g + k + poly(z, 2)", SURVEY, weights="w").check().vif()["gvif"], R["vif"])


def test_counts_equal_repeated_rows():
    counted = bh.ols("y ~ x + z", SURVEY, counts="c").check().tidy()
    repeated = bh.ols("y ~ x + z", SURVEY[np.arange(240).repeat(SURVEY["c"])]).check().tidy()
    close(counted["statistic"], repeated["statistic"])


@pytest.mark.usefixtures("client")
def test_per_row_measures(supply):
    data = supply(SURVEY)
    fits = {
        "plain": bh.ols("y ~ x * g + k", data),
        "weighted": bh.ols("y ~ x * g + k", data, weights="w"),
        "logit": bh.logit("b ~ x + z + g", data),
    }
    for name, fit in fits.items():
        rows = fit.augment().select(
            "fitted", "leverage", "std_residual", "student_residual", "cooks_d"
        )
        close(rows[:12].to_numpy(), R[name], 1e-6)
    close(
        bh.ols("y ~ x", D, weights="w").augment().select("leverage", "cooks_d").row(7),
        [0.681672, 1.430748],
        1e-6,
    )


def test_mtcars_fails_linearity_and_the_remedy_repairs_it():
    fit = bh.ols("mpg ~ wt", bh.dataset("mtcars"))
    check = fit.check()
    assert "Chrysler Imperial" in str(check)
    assert "durbin_watson" not in check.tidy()["test"]
    row = check.tidy().row(0, named=True)
    assert (row["verdict"], round(row["p_value"], 4)) == ("fail", 0.0126)
    assert by_test(eval(row["remedy"], {"fit": fit}))["reset"]["verdict"] == "pass"
    repaired = by_test(fit.update(". ~ . + wt^2"))
    assert (repaired["reset"]["verdict"], round(repaired["reset"]["p_value"], 2)) == ("pass", 0.71)
    assert repaired["vif"]["statistic"] > 10
    assert repaired["vif"]["verdict"] == "pass"


def sample(violation, rng, n=300, strength=1.0):
    x, z, e = rng.normal(size=(3, n))
    if violation == "constant variance":
        e *= np.exp(0.35 * strength * x)
    elif violation == "independence":
        e[1:] += 0.45 * strength * e[:-1]
    elif violation == "normality":
        e += 0.25 * strength * e**2
    elif violation == "collinearity":
        z = x + z / 6
    elif violation == "outliers and influence":
        x[0], e[0] = 7, -9
    y = 2 * x + z + e + (violation == "linearity") * 0.35 * strength * x**2
    return {"x": x, "z": z, "y": y, "t": np.arange(n)}


def alarms(data):
    table = bh.ols("y ~ x + z", data, order="t").check().tidy()
    return set(table.filter(pl.col("verdict").is_in(["fail", "warning"]))["assumption"])


ASSUMPTIONS = [
    "linearity",
    "constant variance",
    "independence",
    "normality",
    "collinearity",
    "outliers and influence",
]


@pytest.mark.parametrize("violation", ASSUMPTIONS)
def test_each_check_fires_on_its_own_violation(violation):
    rng = np.random.default_rng(1)
    assert sum(violation in alarms(sample(violation, rng)) for _ in range(40)) >= 36


def test_checks_keep_quiet_on_clean_data():
    rng = np.random.default_rng(2)
    found = [alarms(sample(None, rng)) for _ in range(200)]
    for assumption in ASSUMPTIONS:
        # A 5% rate, plus three standard errors.
        assert sum(assumption in each for each in found) <= 19, assumption


@pytest.mark.parametrize("violation", ASSUMPTIONS[:4])
def test_trivial_departures_are_no_alarm_in_large_data(violation):
    data = sample(violation, np.random.default_rng(3), 400_000, 0.05)
    table = bh.ols("y ~ x + z", data, order="t").check().tidy().filter(assumption=violation)
    assert table["p_value"].min() < 1e-4
    assert set(table["verdict"]) == {"pass"}


def test_feasible_weights_carry_into_the_checks():
    data = sample("constant variance", np.random.default_rng(4), 2000)
    assert by_test(bh.ols("y ~ x + z", data))["breusch_pagan"]["verdict"] == "fail"
    assert by_test(bh.fwls("y ~ x + z", data))["breusch_pagan"]["verdict"] == "pass"


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("violation", ASSUMPTIONS)
@pytest.mark.parametrize("model", [bh.ols, bh.fwls, bh.polynomial, bh.bayes, bh.lasso, bh.logit])
def test_every_remedy_runs(violation, model):
    data = sample(violation, np.random.default_rng(5))
    data["y"] = data["y"] > 0.5 if model is bh.logit else data["y"] + 50
    fit = model("y ~ x + z", data, **{} if model in (bh.bayes, bh.lasso) else {"order": "t"})
    for line in str(fit.check()).splitlines():
        if line.startswith(("    bh.", "    fit.")):
            assert eval(line, {"bh": bh, "data": data, "fit": fit}) is not None


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ g",
        "y ~ 0 + x",
        "x ~ I(2 * x)",
        "y ~ factor(x)",
        "y ~ x * z * h",
        "y ~ x + I(x == 8)",
    ],
)
def test_degenerate_fits_are_checked_explained_and_reported(formula, tmp_path):
    fit = bh.ols(formula, D, order="z")
    fit.report(tmp_path / "report.html")
    for text in (fit.check(), fit.explain(), fit.steps(), fit):
        assert "nan" not in str(text).split()


def test_simulation_agrees_with_theory():
    table = bh.simulate(n=60, draws=3000).tidy()

    def value(scenario, estimator, column):
        return table.filter(scenario=scenario, estimator=estimator)[column][0]

    x = np.linspace(0, 10, 60)
    close(value("classical", "OLS", "variance"), 9 / (60 * x.var()), 0.08)
    close(value("classical", "Two means (rival)", "variance"), 4 / 3 * 9 / (60 * x.var()), 0.08)
    close(value("classical", "OLS", "coverage"), 0.95, atol=0.012)
    close(value("omitted_variable", "OLS", "bias"), 0.3, atol=0.01)
    close(value("measurement_error", "OLS", "bias"), -2 / (x.var() + 1), atol=0.02)
    assert (
        value("heteroscedasticity", "OLS", "coverage")
        < 0.92
        < value("heteroscedasticity", "OLS, HC3 errors", "coverage")
    )
    assert (
        value("heteroscedasticity", "WLS, true weights", "variance")
        < value("heteroscedasticity", "OLS", "variance") / 2
    )
    assert value("autocorrelation", "OLS", "coverage") < value(
        "autocorrelation", "OLS, HAC errors", "coverage"
    )
    close(value("autocorrelation", "GLS, true correlation", "coverage"), 0.95, atol=0.012)


@pytest.mark.parametrize("unknown", [[], [3, 17]])
def test_a_new_border_gives_the_products_of_whites_columns_in_the_known_rows(unknown):
    rng = np.random.default_rng(0)
    x, z, y, sizes = rng.random((4, 60))
    counts, known = rng.integers(1, 4, 60), ~np.isin(np.arange(60), unknown) * 1.0
    result = bh.ols("y ~ x + z - 1", {"x": x, "z": z, "y": y, "n": counts}, counts="n")._result
    columns = VarianceColumns(reference_of(result, result.sample))
    earlier = columns.measured(result.sample, lambda _: (y, np.ones(60)))
    found = columns.measured(result.sample, lambda _: (sizes, known), earlier)
    expected = np.array([x, z, x**0, x * x, x * z, z * z, sizes])
    np.testing.assert_allclose(found, expected * counts * known @ expected.T, 1e-12)

"""Verdicts against a known truth."""

import pickle
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.random import default_rng
from scipy.special import expit

import betahat as bh
from benchmarks import verdicts
from betahat.diagnostics.checks import run_checks
from tests.support import SURVEY, close, reference

R = reference("diagnostics")
CARS = bh.dataset("mtcars")
E = {
    "x": np.arange(1.0, 17),
    "z": [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3],
    "y": [2, 3, 7, 4, 9, 14, 8, 12, 15, 11, 13, 21, 19, 17, 25, 18],
    "g": [*"abc" * 5, "a"],
}


def found(fit):
    return {each.test or each.assumption: each for each in run_checks(fit._result)}


def alarms(fit):
    return {each.assumption for each in run_checks(fit._result) if each.is_concern}


def normal(seed, count, n):
    return np.random.default_rng(seed).normal(size=(count, n))


@pytest.mark.parametrize(
    ("cell", "samples"),
    [
        (("ols", "clean", "none", 15), 30),
        (("ols", "heteroscedastic", "none", 200), 30),
        (("ols", "heteroscedastic/HC3", "curve", 200), 30),
        (("ols", "clustered/CR", "none", 200), 30),
        (("ols", "serial/HAC", "interaction", 200), 30),
        (("ols", "clean", "outlier", 50), 30),
        (("lasso", "clean", "curve", 200), 30),
        (("logit", "sampling weights", "none", 200), 30),
        (("logit", "clustered/CR", "none", 200), 30),
        (("poisson", "overdispersed", "none", 200), 30),
        (("ols", "proportional", "none", 15), 60),
        (("ols", "proportional", "none", 50), 60),
        (("ols", "bow tie", "none", 15), 60),
        (("ols", "clean", "remote outlier", 15), 60),
    ],
    ids=str,
)
def test_some_cells_of_the_benchmark(cell, samples):
    cell = verdicts.Cell(*cell)
    assert not verdicts.misses(cell, verdicts.run(cell, samples))


def test_added_terms_match_r():
    close(found(bh.ols("mpg ~ wt + qsec", CARS))["curvature"].statistic, R["curvature"])
    close(found(bh.ols("mpg ~ wt + hp", CARS))["interaction"].statistic, R["interaction"])


def test_dffits_match_r():
    fits = {
        "plain": bh.ols("y ~ x * g + k", SURVEY),
        "weighted": bh.ols("y ~ x * g + k", SURVEY, weights="w"),
        "logit": bh.logit("b ~ x + z + g", SURVEY),
    }
    for name, fit in fits.items():
        close(fit.augment()["dffits"][:12], R["dffits"][name], 1e-6)


def test_a_curve_is_named_and_nothing_else_is_blamed(supply):
    x, z, e = normal(0, 3, 200)
    data = pl.DataFrame({"x": x, "z": z, "y": 2 * x + z**2 + e, "c": np.arange(200) // 4})
    check = bh.ols("y ~ x + z", supply(data), cluster="c").check()
    concerns = check.tidy().filter(pl.col("verdict").is_in(["fail", "warning"]))
    assert set(concerns["assumption"]) == {"linearity"}
    assert concerns.filter(test="curvature")["terms"].to_list() == ["z"]
    assert "a curve in z" in " ".join(str(check).split())


@pytest.mark.parametrize("scale", [1e-50, 1, 1e50])
def test_a_curve_that_leaves_the_line_flat(scale):
    x = np.arange(-10.0, 11)
    fit = bh.ols("y ~ x", {"x": (x + 2000) * scale, "y": x * x * scale})
    assert alarms(fit) == {"linearity"}
    assert found(fit)["curvature"].details["terms"] == ["x"]


def test_a_log_curve_in_a_long_tailed_predictor():
    u, z, e = normal(1, 3, 300)
    fit = bh.ols("y ~ x + z", {"x": np.exp(1.5 * u), "z": z, "y": u + z + e}, vcov="HC3")
    assert found(fit)["curvature"].details["term"] == "log(x)"


def test_sizes_are_relative_to_the_base_rate():
    *x, z = normal(2, 8, 210_000)
    y = np.random.default_rng(2).random(len(z)) < expit(-6.6 + 0.5 * x[0] + 0.3 * z * z)
    data = {f"x{at}": each for at, each in enumerate(x)} | {"z": z, "y": y}
    assert y.mean() < 0.004
    curvature = found(bh.logit("y ~ .", data))["curvature"]
    assert (curvature.verdict, curvature.details["terms"]) == ("fail", ["z"])


def test_sizes_are_relative_to_the_group_affected():
    rng = np.random.default_rng(3)
    a, b = rng.random((2, 150_000)) < 0.12
    y = rng.random(len(a)) < expit(-1 + 0.4 * a + 0.4 * b + 0.7 * a * b)
    interaction = found(bh.logit("y ~ a + b", {"a": a, "b": b, "y": y}))["interaction"]
    assert interaction.size < 0.005
    assert (interaction.verdict, interaction.details["terms"]) == ("fail", ["a:b"])


def test_a_problem_that_the_errors_allow_for_is_only_a_warning():
    x, e = normal(4, 2, 400)
    data = {"x": x, "y": x + e * np.exp(x / 2)}
    for vcov, expected in (("classical", ("fail", False)), ("HC3", ("warning", True))):
        row = bh.ols("y ~ x", data, vcov=vcov).check().tidy().filter(test="breusch_pagan")
        assert row.select("verdict", "allowed_for", "terms").row(0) == (*expected, "x")


def test_the_scale_of_an_events_weights_changes_nothing():
    data = SURVEY.with_columns(big=pl.col("w") * 100)
    small, big = (found(bh.logit("b ~ x + z", data, weights=name)) for name in ("w", "big"))
    close([each.statistic for each in big.values()], [each.statistic for each in small.values()])


def test_a_subset_of_assumptions_gives_the_same_findings():
    result = bh.ols("mpg ~ wt + hp", CARS)._result
    for name in ("linearity", "constant variance", "normality", "outliers and influence"):
        whole = [each for each in run_checks(result) if each.assumption == name]
        part = run_checks(result, [name])
        assert [(f.test, f.verdict) for f in part] == [(f.test, f.verdict) for f in whole]


def test_collinearity_ignores_coding_and_centring():
    x, z, e = normal(5, 3, 200)
    for shift in (0, 2000):
        tied = {"x": x + shift, "z": x + z / 8 + shift, "y": e}
        free = {"x": x + shift, "z": z + shift, "y": e}
        for formula in ("y ~ x * z", "y ~ x + I(x^2) + z", "y ~ poly(x, 2) + z"):
            assert found(bh.ols(formula, tied))["vif"].verdict == "fail"
            assert found(bh.ols(formula, free))["vif"].verdict == "pass"
        expected = 1 / (1 - np.corrcoef(x, x + z / 8)[0, 1] ** 2)
        close(found(bh.ols("y ~ x * z", tied))["vif"].size, expected, 1e-6)
    for formula in ("y ~ 0 + g + x + z", "y ~ 0 + x + g + z", "y ~ g + x + z"):
        close(bh.ols(formula, E).check().vif().filter(term="z")["gvif"], [2.214868], 1e-6)


def test_shrinkage_is_not_taken_for_a_broken_assumption():
    *x, e = normal(6, 101, 50)
    wide = {f"x{at}": each for at, each in enumerate(x)} | {"y": x[0] + e}
    assert found(bh.ridge("y ~ .", wide, penalty=1.0))["residuals"].details["reason"] == "wide"
    x, z = normal(6, 2, 5000)
    y = np.random.default_rng(6).random(5000) < expit(2 * x + z)
    assert not alarms(
        bh.lasso("y ~ x + z", {"x": x, "z": z, "y": y}, family="binomial", rule="1se")
    )


@pytest.mark.parametrize(("model", "n", "size"), [(bh.ols, 800_000, 60), (bh.lasso, 500, 12)])
def test_a_gross_outlier_is_named(model, n, size):
    x, z, e = normal(7, 3, n)
    e[123] = size
    fit = model("y ~ x + z", {"x": x, "z": z, "y": x + e})
    assert [name for name, _ in found(fit)["outliers"].details["rows"]] == ["row 124"]


@pytest.mark.parametrize(
    "index", [None, np.arange(1000, 1300, 3), [f"id{at}" for at in range(100)]]
)
def test_rows_go_by_their_index_label(index):
    x, e = normal(8, 2, 100)
    x[40], e[40], x[3] = 0, 9, np.nan
    frame = pd.DataFrame({"x": x, "y": x + e}, index=index)
    fit, label = bh.ols("y ~ x", frame), frame.index[40]
    name = label if isinstance(label, str) else f"row {label}"
    assert fit.check().tidy().filter(test="outliers")["rows"][0] == name
    assert fit.augment()["row"].to_list() == frame.index.tolist()
    for kind in ("leverage", "residuals", "qq"):
        assert name in [text.get_text() for text in fit.plot(kind).axes[0].texts]


@pytest.mark.parametrize(("n", "power", "words"), [(62, 3, "may be too"), (1121, 1, "hardly")])
def test_words_on_normality_match_the_case(n, power, words):
    rng = np.random.default_rng(9)
    data = {"x": rng.random(n), "y": rng.exponential(size=n) ** power}
    assert words in " ".join(str(bh.ols("y ~ x", data).check()).split())


def test_problems_come_first_and_all_fits_one_screen():
    lines = str(bh.ols("mpg ~ wt + hp + disp", CARS).check()).splitlines()
    starts = [line.split(":")[0] for line in lines if line.startswith(("Linearity", "Pass"))]
    assert starts == ["Linearity", "Pass"]
    assert len(lines) <= 30


def test_many_lags_take_little_memory():
    x, e = normal(10, 2, 30_000)
    data = {"x": x, "y": x + e, "t": np.arange(30_000)}
    fit = bh.ols("y ~ x", data, order="t", vcov="HAC", lags=10_000)
    tracemalloc.start()
    findings = found(fit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert findings["breusch_godfrey"].df == 100


def test_a_pickled_check_holds_no_rows():
    x, e = normal(11, 2, 5000)
    check = bh.ols("y ~ x", {"x": x, "y": x * x + e}).check()
    saved = pickle.dumps(check)
    copy = pickle.loads(saved)
    assert len(saved) < 20_000
    assert (str(copy), copy.to_html()) == (str(check), check.to_html())
    assert copy.tidy().equals(check.tidy())
    assert copy.vif().equals(check.vif())


def panel(seed):
    x, z, e, q, u = normal(seed, 5, 600)
    unit = np.arange(600) // 6
    effect = u[unit]
    data = {"x": x, "z": z + effect, "id": unit, "year": np.arange(600) % 6, "q": q, "d": q + e + u}
    return data | {"y": x + 0.3 * data["z"] ** 2 + 2 * effect + e, "v": data["d"] + x + e}


def test_absorbed_effects_give_the_tests_of_dummies():
    data = panel(12)
    absorbed = found(bh.ols("y ~ x + z | id + year", data))
    dummies = found(bh.ols("y ~ x + z + factor(id) + factor(year)", data))
    close(absorbed["curvature"].statistic, dummies["curvature"].statistic, 1e-6)
    assert absorbed["curvature"].details["terms"] == ["z"]


def test_an_endogenous_term_is_not_taken_for_unequal_variance():
    fits = (bh.ols("v ~ x | d ~ q", panel(seed)) for seed in range(10))
    assert sum("constant variance" in alarms(fit) for fit in fits) <= 1


def test_weak_and_disagreeing_instruments_fail():
    data = panel(13)
    sound = bh.ols("v ~ x | d ~ q", data)
    assert not alarms(sound)
    assert found(sound)["endogeneity"].p_value < 1e-6
    close(
        found(sound)["weak_instruments"].statistic,
        bh.ols("d ~ x + q", data).tidy()["statistic"][-1] ** 2,
    )
    weak = bh.ols("v ~ x | d ~ year", data)
    assert found(weak)["weak_instruments"].verdict == "fail"
    assert "weak for d" in " ".join(str(weak.check()).split())
    invalid = bh.ols("v ~ x | d ~ q + bad", data | {"bad": data["v"] - data["d"] + data["z"]})
    assert found(invalid)["overidentification"].verdict == "fail"
    assert "disagree" in str(invalid.check())


def count_alarms(fit_of, runs=30):
    """How often each assumption is doubted, over seeded samples."""
    return Counter(name for seed in range(runs) for name in alarms(fit_of(default_rng(seed))))


@pytest.mark.parametrize(("power", "least", "most"), [(0.75, 21, 30), (1.0, 0, 3)])
def test_a_power_law_is_told_from_a_line_with_the_same_noise(power, least, most):
    def fit_of(random):
        x = random.lognormal(0, 2, 150)
        return bh.ols("y ~ x", {"x": x, "y": x**power * random.lognormal(0, 0.5, 150)})

    assert least <= count_alarms(fit_of)["linearity"] <= most


def test_a_curve_that_only_weights_reveal_is_found_on_any_source(supply):
    random = default_rng(3)
    x = random.lognormal(0, 2, 150)
    data = pl.DataFrame({"x": x, "y": x**0.75 * random.lognormal(0, 0.5, 150)})
    text = str(bh.ols("y ~ x", supply(data)).check())
    assert "Linearity: FAIL (weighted curvature" in text


def test_a_curve_in_a_few_dozen_events_is_found():
    curved, straight = (verdicts.Cell("logit", "rare events", d, 2_000) for d in ("curve", "none"))
    assert verdicts.run(curved, 30)["linearity"] >= 0.7
    assert verdicts.run(straight, 30)["linearity"] <= 0.1


def test_linearity_does_not_pass_where_one_row_decides_it():
    x, e = normal(0, 2, 40)
    fit = bh.ols("y ~ x", {"x": np.append(x, 10), "y": np.append(x + e / 3, 2)})
    assert found(fit)["reset"].verdict == "untestable"
    text = str(fit.check())
    assert "Linearity: unsettled" in text
    assert "Pass: linearity" not in text


def test_the_other_rows_decide_linearity_if_that_row_is_wild():
    x, e = normal(0, 2, 40)
    findings = found(bh.ols("y ~ x", {"x": np.append(x, 30), "y": np.append(x + e / 3, 5)}))
    assert (findings["wild_values"].verdict, findings["reset"].verdict) == ("warning", "pass")


def test_the_far_end_of_a_missed_curve_is_no_outlier():
    def fit_of(random):
        x = random.lognormal(size=150)
        return bh.ols("y ~ x", {"x": x, "y": 3 * np.log(x) + random.normal(size=150)})

    counts = count_alarms(fit_of)
    assert counts["linearity"] == 30
    assert counts["outliers and influence"] <= 3


def test_a_missed_term_in_counts_is_not_taken_for_outliers_or_zeros():
    def fit_of(random):
        x, z = random.uniform(-1.7, 1.7, (2, 100))
        return bh.poisson("y ~ x + z", {"x": x, "z": z, "y": random.poisson(np.exp(1 + x * z))})

    counts = count_alarms(fit_of)
    assert counts["linearity"] == 30
    assert max(counts["outliers and influence"], counts["zeros"]) <= 3


@pytest.mark.parametrize(("variance", "least", "most"), [(None, 0, 3), ("~ z", 24, 30)])
def test_estimated_weights_fail_only_if_their_model_is_wrong(variance, least, most):
    def fit_of(random):
        x, z, e = random.normal(size=(3, 200))
        data = {"x": x, "z": z, "y": x + z + e * np.exp(x / 2)}
        return bh.fwls("y ~ x + z", data, variance=variance)

    counts = count_alarms(fit_of)
    assert least <= counts["constant variance"] <= most
    assert counts["normality"] <= 3


def test_a_curve_in_fifteen_rows_is_not_blamed_on_rows():
    rates = verdicts.run(verdicts.Cell("ols", "heteroscedastic/HC3", "curve", 15), 20)
    assert rates["linearity"] >= 0.8
    assert rates["outliers and influence"] <= 0.1


def test_a_strong_interaction_in_few_counts_is_found():
    assert (
        verdicts.run(verdicts.Cell("poisson", "clean", "interaction", 50), 15)["linearity"] >= 0.8
    )


def test_remote_rows_that_agree_with_the_rest_are_no_problem():
    def fit_of(random):
        x = random.lognormal(0, 1.5, 60)
        return bh.ols("y ~ x", {"x": x, "y": x + random.normal(size=60)})

    assert count_alarms(fit_of)["outliers and influence"] <= 3


def test_a_remote_row_that_disagrees_is_named_and_sets_off_nothing():
    x, e = normal(14, 2, 25)
    x[0], e[0] = 8, -12
    fit = bh.ols("y ~ x", {"x": x, "y": x + e})
    assert alarms(fit) == {"outliers and influence"}
    assert found(fit)["cooks_distance"].details["rows"][0][0] == "row 1"


def test_a_power_law_over_six_decades_fails_linearity():
    random = default_rng(0)
    x = np.exp(random.normal(1.3, 3.1, 62))
    fit = bh.ols("y ~ x", {"x": x, "y": 8 * x**0.6 * random.lognormal(0, 0.5, 62)})
    assert found(fit)["curvature"].verdict == "fail"


def test_a_rate_near_its_bound_gets_more_samples():
    cell = verdicts.Cell("ols", "clean", "curve", 50)
    assert verdicts.is_in_doubt(cell, {"linearity": 0.75, "normality": 0.0}, 40)
    assert verdicts.is_in_doubt(cell, {"linearity": 1.0, "normality": 0.075}, 40)
    assert not verdicts.is_in_doubt(cell, {"linearity": 0.95, "normality": 0.025}, 40)
    assert not verdicts.is_in_doubt(cell, {"linearity": 0.3, "normality": 0.0}, 40)


@pytest.mark.parametrize(
    "cell",
    [
        ("ols", "sampling weights", "curve", 15),
        ("ols", "proportional", "interaction", 15),
        ("ols", "serial", "curve", 50),
        ("ols", "clustered/CR", "curve", 2_000),
    ],
    ids=str,
)
def test_a_departure_has_the_size_that_the_benchmark_states(cell):
    cell, random, ratios = verdicts.Cell(*cell), default_rng(0), []
    for _ in range(400):
        data = verdicts.draw(replace(cell, departure="none"), random)
        x, z = data["x"], data["z"]
        shape = z * z if cell.departure == "curve" else x * z
        roots = np.sqrt(data["w"]) if "weight" in cell.errors else 1.0
        columns = np.array([x**0, x, z, data["g"] == "b", shape]) * roots
        estimate = np.linalg.lstsq(columns.T, data["y"] * roots)[0][-1]
        ratios.append(estimate / verdicts.standard_error(cell, data, shape, None))
    assert np.std(ratios) == pytest.approx(1, abs=0.1)


def test_the_typical_miss_ignores_the_unit_of_the_weights():
    x, e = normal(15, 2, 50)
    for weight in (4.0, 4e6):
        fit = bh.ols("y ~ x", {"x": x, "y": x + e, "w": np.full(50, weight)}, weights="w")
        miss = " ".join(str(fit.explain()).split()).split("fitted value by ")[1].split()[0]
        close(float(miss), np.sqrt(np.polyfit(x, x + e, 1, full=True)[1][0] / 48), 0.01)


def test_a_count_that_bends_the_fit_is_no_curve():
    rates = verdicts.run(verdicts.Cell("poisson", "clean", "outlier", 50), 15)
    assert (rates["linearity"], rates["outliers and influence"]) == (0, 1)

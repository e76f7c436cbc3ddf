"""Effects, means and contrasts, against emmeans and against averages of `predict`."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy import stats

import betahat as bh
from betahat.inference.margins.multiplicity import studentised_range_tail
from tests.support import SURVEY, close, reference

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

R = reference("margins")
CARS = bh.dataset("mtcars")
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high"]
DATA = SURVEY.with_columns(d=pl.col("m") % 2, e=pl.col("t") % 2, f="firm")
E = pl.DataFrame(
    {
        "x": range(1, 17),
        "z": [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3],
        "y": [2, 3, 7, 4, 9, 14, 8, 12, 15, 11, 13, 21, 19, 17, 25, 18],
        "b": [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 1, 1],
    }
)


def average(fit, data, weights=None, **values):
    rows = data.with_columns(**{name: pl.lit(value) for name, value in values.items()})
    return np.average(fit.predict(rows)["prediction"], weights=weights and data[weights])


def check_contrasts(table, expected):
    close(table.select(*NUMBERS, "p_value").to_numpy(), expected, 1e-4, 1e-6)


def test_equal_means_agree_with_emmeans(supply):
    fit = bh.ols("y ~ g * h + k + x * b + log(z)", supply(SURVEY))
    table = fit.means("g", by="h", average="equal")
    assert table.columns == ["g", "h", *NUMBERS]
    close(table[NUMBERS].to_numpy(), R["equal"])
    close(fit.means("x", at={"x": [2, 5]}, average="equal")[NUMBERS].to_numpy(), R["equal_at"])
    for adjust in ("tukey", "holm", "none"):
        check_contrasts(fit.contrasts("k", adjust=adjust), R[adjust])
    control = fit.contrasts("g", by="h", against="b", average="equal")
    assert control["contrast"].to_list()[:2] == ["a - b", "c - b"]
    check_contrasts(control, R["control"])


def test_probabilities_agree_with_emmeans():
    fit = bh.logit("b ~ g * h + x", SURVEY)
    close(fit.means("g", average="equal")[NUMBERS].to_numpy(), R["logit"], 1e-6)
    check_contrasts(fit.contrasts("g", average="equal"), R["logit_pairs"])


def test_contrasts_with_an_empty_cell_agree_with_emmeans():
    fit = bh.ols("mpg ~ factor(cyl) * factor(gear)", CARS)
    check_contrasts(fit.contrasts(["cyl", "gear"]), R["empty_cell"])


def test_means_with_an_empty_cell():
    i = np.arange(1, 25)
    unit, x = (i + 3) // 4, i**2 % 7
    y = 2 * x + 5 * i % 11 + i**3 % 5 + 2 * (7 * i % 13) + unit + (i**2 + 3 * i) % 17
    data = pl.DataFrame({"y": y, "reg": (unit + 1) // 2, "b": (i - 1) % 4 > 1})
    data = data.filter(~np.isin(i, [1, 19, 20, 23, 24]))
    for rows in (data, data.cast({"b": pl.Int64})):
        crossed, additive = (bh.ols(f"y ~ factor(reg) {sign} b", rows) for sign in "*+")
        close(crossed.means("reg", average="equal")["estimate"], [29.75, 34.875, np.nan])
        means = additive.means("reg", average="equal")["estimate"]
        close(means, [29.39423077, 34.875, 33.74038462])
        first = additive.contrasts("reg").row(0, named=True)
        assert first["contrast"] == "2 - 1"
        close([first["std_error"], first["p_value"]], [3.791054039, 0.3437909165], 1e-7)


@pytest.mark.parametrize("df", [1, 3, 20, 500, np.inf])
def test_studentised_range(df):
    q = np.array([0.0, 0.5, 3, 6])
    for means in (3, 40):
        expected = stats.studentized_range.sf(q, means, df)
        close(studentised_range_tail(q, means, np.full(4, df)), expected, 1e-6, 1e-9)
    far = np.array([10.0, 30.0])
    close(studentised_range_tail(far, 2, np.full(2, df)), 2 * stats.t.sf(far / 2**0.5, df), 1e-6, 0)


@pytest.mark.parametrize("model", ["ols", "logit", "poisson"])
@pytest.mark.parametrize(
    "terms",
    [
        "x + d + e + g",
        "g * x + d * log(z) + I(d * e)",
        "factor(g, coding='sum') * d + poly(x, 2) + offset(d / 5)",
        "0 + g + g:x + I(g == 'a'):z + d",
        "g:h + x:g:h + I(d > 0):z + d:x",
    ],
)
def test_averages_are_those_of_predict(model, terms):
    response = {"ols": "y", "logit": "b", "poisson": "c"}[model]
    fit = getattr(bh, model)(f"{response} ~ {terms}", DATA, sampling_weights="w")
    close(fit.means("g")["estimate"], [average(fit, DATA, "w", g=level) for level in "abc"])
    effects = fit.effects(by="g", at={"x": 4})
    for (level,), rows in DATA.group_by("g"):
        own = dict(effects.filter(g=level).select("term", "estimate").iter_rows())
        close(own["d"], average(fit, rows, "w", x=4, d=1) - average(fit, rows, "w", x=4, d=0))
        rise = average(fit, rows, "w", x=4 + 1e-5) - average(fit, rows, "w", x=4 - 1e-5)
        close(own["x"], rise / 2e-5, 1e-5, 1e-8)


@pytest.mark.parametrize("model", ["ols", "logit", "poisson"])
def test_a_number_and_a_factor_give_the_same_change(model, supply):
    data, response = supply(DATA), "c" if model == "poisson" else "b"
    tables = [
        getattr(bh, model)(f"{response} ~ {d} + x + e", data).effects().drop("term").to_numpy()
        for d in ("d", "factor(d)", "I(2 * d)")
    ]
    close(tables[0], tables[1], 1e-6)
    close(tables[0], tables[2], 1e-6)


@pytest.mark.parametrize("model", ["ols", "poisson"])
@pytest.mark.parametrize("terms", ["factor(f) + x", "factor(f) + factor(f):x + h"])
def test_all_levels_at_once_equal_one_at_a_time(model, terms):
    data = DATA.with_columns(pl.col("f") % 11)
    fit = getattr(bh, model)(f"c ~ {terms}", data)
    singly = pl.concat([fit.means(at={"f": level}) for level in range(11)])
    close(fit.means("f").to_numpy(), singly.to_numpy(), 1e-8)


def test_a_change_in_probability_is_possible():
    close(bh.logit("vs ~ am + disp", CARS).effects()["estimate"][0], -0.325964, 1e-5)
    rates = {"d": [0] * 20 + [1] * 20, "b": [1] + [0] * 19 + [1] * 19 + [0]}
    fit = bh.logit("b ~ d", rates)
    close(fit.effects().select("estimate", "conf_high").row(0), [0.9, 1], 1e-7)
    assert fit.means("d")["conf_low"].min() > 0
    assert fit.means("d")["conf_high"].max() < 1


@pytest.mark.parametrize("model", [bh.ols, bh.logit, bh.poisson])
@pytest.mark.parametrize("terms", ["x + z + s + v", "s + v + z + x", "v + z + s + x + x^2"])
@pytest.mark.parametrize("origin", [0, 1e8])
def test_aliased_effects_are_null_in_any_order(model, terms, origin):
    data = DATA.with_columns(x=pl.col("t") + origin, z="m", v="x")
    effects = model(f"b ~ {terms}", data.with_columns(s=pl.col("x") + pl.col("z"))).effects()
    assert effects.drop_nulls("estimate")["term"].to_list() == ["v"]


@pytest.mark.parametrize("trait", ["trait", "factor(trait)", "log(trait + 1)"])
def test_a_constant_trait_is_named_and_has_no_effect(trait):
    data = DATA.with_columns(trait=pl.col("firm") % 3)
    with pytest.warns(bh.BetahatWarning, match=r"effect of \S*trait.* aliased with factor\(firm\)"):
        fit = bh.ols(f"y ~ {trait} + x + factor(firm)", data)
    assert fit.effects().filter(pl.col("term").str.contains("trait"))["estimate"].is_null().all()
    close(fit.effects().filter(term="x")["estimate"], fit.coef["x"])


@pytest.mark.parametrize("origin", [0, 2000, 1e8])
def test_standardised_interaction_ignores_the_origin(origin):
    fit = bh.ols("y ~ x * z", E.with_columns(pl.col("x") + origin))
    close(fit.standardized()["estimate"][2], 0.028457, 1e-4)


@pytest.mark.parametrize("terms", ["x * z", "I(x^2) + x + z", "g / x", "g * x * z + I(x^2)"])
def test_standardised_coefficients_are_the_refit(terms, supply):
    numbers = pl.col("x", "z", "y")
    scaled = SURVEY.with_columns((numbers - numbers.mean()) / numbers.std())
    expected = bh.ols(f"y ~ {terms}", scaled).tidy()[1:]
    found = bh.ols(f"y ~ {terms}", supply(SURVEY)).standardized()
    close(found["statistic"], expected["statistic"], 1e-7)
    spreads = [(SURVEY["g"] == t[2]).cast(int).std() if t[0] == "g" else 1 for t in found["term"]]
    close(found["estimate"], expected["estimate"] * np.array(spreads), 1e-7)


def test_a_turning_point_in_logs_has_its_interval_there():
    logged = bh.ols("mpg ~ log(disp) + log(disp)^2", CARS).turning_points()
    plain = bh.ols("mpg ~ u + u^2", CARS.with_columns(u=pl.col("disp").log())).turning_points()
    ends = ["estimate", "conf_low", "conf_high"]
    close(logged[ends].to_numpy(), np.exp(plain[ends].to_numpy()), 1e-7)


@pytest.mark.parametrize("terms", ["I(hp^2):factor(am)", "I((hp - 90)^2)", "I(log(hp)^2) + wt"])
def test_a_turning_point_that_the_formula_forces_is_no_finding(terms):
    assert bh.ols(f"mpg ~ {terms}", CARS).turning_points().is_empty()


def test_the_scale_of_weights_changes_no_standard_deviation():
    text = str(bh.ols("mpg ~ wt", CARS.with_columns(w=100), weights="w").steps())
    assert f"{CARS['wt'].std():.5f}"[:6] in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.means("x"), "say at which values"),
        (lambda fit: fit.means("gg"), "not a predictor"),
        (lambda fit: fit.means("g", by="g"), "cannot also be in by"),
        (lambda fit: fit.effects(at={"g": "q"}), "no level 'q'"),
        (lambda fit: fit.effects(at={"x": "big"}), "finite number"),
        (lambda fit: fit.contrasts("g", adjust="scheffe"), "tukey"),
        (lambda fit: fit.means("g", at={"z": -1}, average="equal"), "undefined"),
        (lambda fit: fit.means("g", at={"x": range(9999)}), "limit"),
    ],
)
def test_bad_requests_are_explained(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call(bh.ols("y ~ g + x + log(z)", SURVEY))


@pytest.mark.parametrize("formula", ["vs ~ am + disp", "carb ~ am * wt"])
def test_groups_coded_1_and_2_are_treated_as_those_coded_0_and_1(formula):
    cars, model = bh.dataset("mtcars"), bh.logit if formula.startswith("vs") else bh.poisson
    fit, recoded = model(formula, cars), model(formula, cars.with_columns(pl.col("am") + 1))
    for ask in (lambda f: f.effects(), lambda f: f.means("am"), lambda f: f.contrasts("am")):
        got, expected = (ask(each).select("estimate", "std_error") for each in (recoded, fit))
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_poisson_effects_beside_absorbed_clusters_equal_those_beside_dummies():
    rng = np.random.default_rng(0)
    g, x, d = np.repeat(np.arange(30), 8), rng.normal(3, 1, 240), rng.integers(0, 2, 240)
    data = {"g": g, "x": x, "d": d, "y": rng.poisson(np.exp(0.5 * x + 0.4 * d + g / 30))}
    ratios = []
    for formula in ("y ~ x + d | g", "y ~ x + d + factor(g)"):
        with warnings.catch_warnings(action="ignore"):
            fit = bh.poisson(formula, data, cluster="g")
        # The two count their coefficients differently in the small-sample factor.
        ratios.append(fit.effects()["std_error"][:2].to_numpy() / fit.se["x"])
    np.testing.assert_allclose(*ratios, rtol=1e-6)


@pytest.mark.parametrize(("model", "by"), [(bh.poisson, None), (bh.poisson, "am"), (bh.ols, "am")])
def test_a_new_exposure_is_no_extrapolation(model, by):
    fit = model("carb ~ wt + offset(log(hp))", bh.dataset("mtcars"), by=by)
    assert not fit.predict({"wt": 3, "hp": 1, "am": 0})["extrapolated"].any()


@pytest.mark.parametrize("response", ["log10(mpg)", "log(2 * mpg)", "I(-log(mpg))"])
def test_a_log_is_undone_as_in_emmeans(response):
    fit = bh.ols(f"{response} ~ factor(cyl) + wt", CARS)
    means = fit.means("cyl", scale="original")
    close(means.select(NUMBERS).to_numpy(), R["geometric"], 1e-6)
    ratios = fit.contrasts("cyl", against=4, adjust="none", scale="original")
    check_contrasts(ratios, R["ratios"])
    assert (ratios["contrast"][0], ratios["statistic"][0] < 0) == ("6 / 4", True)
    assert "geometric mean mpg" in str(means)


def test_other_transformations_give_differences_on_the_original_scale():
    fit = bh.ols("sqrt(mpg) ~ factor(cyl) + wt", CARS)
    check_contrasts(fit.contrasts("cyl", scale="original"), R["root_pairs"])


def test_dunnett_agrees_with_the_multivariate_t():
    fit = bh.ols("y ~ g * h + k + x * b + log(z)", SURVEY)
    table = fit.contrasts("k", against=SURVEY["k"].min(), adjust="dunnett")
    expected = np.array(R["dunnett"])
    # R's integral is itself random, with errors of about 0.001.
    assert table["p_value"].to_numpy() == pytest.approx(expected[:, 4], abs=0.002)
    widths = (table["conf_high"] - table["conf_low"]).to_numpy()
    assert widths == pytest.approx(expected[:, 3] - expected[:, 2], rel=0.005)
    with pytest.raises(bh.BetahatError, match="against="):
        fit.contrasts("k", adjust="dunnett")

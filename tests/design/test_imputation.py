"""`impute` and `rare` give the fit of a table that was filled and pooled beforehand."""

import json
import pickle
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from tests.cli.test_commands import run_here

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolation", "ignore:Levels that the fit never")
FILLED = {"impute": True, "rare": 8}
STATED, BY_HAND = "x + z + g", "x + z + g + x_gap"


def _messy():
    rng = np.random.default_rng(3)
    x, z, noise = rng.exponential(size=120), rng.normal(size=120), rng.normal(size=120)
    g = rng.permutation(np.repeat([*"abcdef", None], [45, 30, 9, 8, 7, 5, 16]))
    y = 1 + x - z + (g == "b") + noise
    x[rng.random(120) < 0.2] = np.nan
    columns = {"y": y, "x": x, "z": z, "g": g.tolist(), "fold": np.arange(120) % 3}
    others = {"b": y > 2, "n": rng.poisson(3, 120), "t": np.arange(120), "v": z + rng.random(120)}
    return pl.DataFrame(columns | others).fill_nan(None)


MESSY = _messy()


def by_hand(rows, training=MESSY, rare=8):
    """The rows as `training` would have them filled and pooled, with the levels in our order."""
    level = pl.col("g").fill_null("(missing)")
    sizes = dict(training.select(level).to_series().value_counts().iter_rows())
    kept = [each for each in [*"abcdef", "(missing)"] if sizes.get(each, 0) >= rare]
    has_pool = sum(size for each, size in sizes.items() if each not in kept) >= rare
    pooled = (
        pl.when(level.is_in(kept)).then(level).otherwise(pl.lit("(other)" if has_pool else "a"))
    )
    return rows.with_columns(
        x=pl.col("x").fill_null(training["x"].median()),
        x_gap=pl.col("x").is_null().cast(float),
        z=pl.col("z").fill_null(training["z"].median()),
        g=pooled.cast(pl.Enum([*kept, "(other)"] if has_pool else kept)),
    )


NEW = pl.DataFrame({"x": [None, 1, 2, 1], "z": [0, None, 1, 0], "g": ["a", None, "new", "f"]})
MODELS = [
    ("ols", "y", {"vcov": "HC3"}),
    ("fwls", "y", {}),
    ("gls", "y", {"order": "t"}),
    ("polynomial", "y", {"degree": 2}),
    ("select", "y", {}),
    ("logit", "b", {}),
    ("poisson", "n", {}),
    ("quantile", "y", {"tau": 0.43}),
    ("robust", "y", {}),
    ("lasso", "y", {"penalty": 0.02}),
    ("bayes", "y", {}),
]


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(("model", "response", "options"), MODELS, ids=[each[0] for each in MODELS])
def test_every_model_equals_its_fit_to_a_filled_table(model, response, options):
    fit = getattr(bh, model)(f"{response} ~ {STATED}", MESSY, **FILLED, **options)
    expected = getattr(bh, model)(f"{response} ~ {BY_HAND}", by_hand(MESSY), **options)
    assert fit.nobs == 120
    assert [name.replace("is.na(x)", "x_gap") for name in fit.coef] == [*expected.coef]
    assert_allclose([*fit.coef.values()], [*expected.coef.values()], rtol=1e-7)
    assert_allclose([*fit.se.values()], [*expected.se.values()], rtol=1e-7)
    wanted = expected.predict(by_hand(NEW))["prediction"]
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        assert_allclose(each.predict(NEW)["prediction"], wanted, rtol=1e-7)


def test_every_source_fills_alike(supply):
    fit = bh.ols("y ~ log(x) * z + g", supply(MESSY), **FILLED)
    expected = bh.ols("y ~ log(x) * z + g + x_gap", by_hand(MESSY))
    assert_allclose([*fit.coef.values()], [*expected.coef.values()])
    wanted = expected.predict(by_hand(NEW))["prediction"]
    assert_allclose(fit.predict(supply(NEW))["prediction"], wanted)
    assert f"x ({MESSY['x'].null_count()} rows)" in " ".join(str(fit).split())


def _folds():
    for fold in range(3):
        training, held = (MESSY.filter((pl.col("fold") == fold) == each) for each in (False, True))
        yield by_hand(training, training), by_hand(held, training)


def _held_out_error(fit_to):
    errors = [held["y"] - fit_to(rows).predict(held)["prediction"] for rows, held in _folds()]
    return (pl.concat(errors) ** 2).mean()


def test_compare_learns_inside_each_fold():
    fits = {
        "product": bh.ols("y ~ x * z + g", MESSY, **FILLED),
        "plain": bh.ols("y ~ z", MESSY),
        "chosen": bh.select("y ~ x + z + g + t", MESSY, **FILLED),
    }
    found = dict(bh.compare(fits, folds="fold").tidy().select("model", "cv_error").iter_rows())
    product = _held_out_error(lambda rows: bh.ols("y ~ x * z + g + x_gap", rows))
    chosen = _held_out_error(lambda rows: bh.select("y ~ x + z + g + t + x_gap", rows))
    assert_allclose([found["product"], found["chosen"]], [product, chosen])


def test_tuning_learns_inside_each_fold():
    def curve(model, **options):
        fit = model(f"y ~ {STATED}", MESSY, folds="fold", **FILLED, **options)
        return fit.cross_validation()["cv_error"].to_list()

    def refits(model, **options):
        return _held_out_error(lambda rows: model(f"y ~ {BY_HAND}", rows, **options))

    lassos = [refits(bh.lasso, penalty=each) for each in (0.1, 0.01)]
    assert_allclose(curve(bh.lasso, penalty=[0.1, 0.01]), lassos)
    assert_allclose(curve(bh.polynomial)[:2], [refits(bh.polynomial, degree=k) for k in (1, 2)])
    slope = _held_out_error(lambda rows: bh.ols("y ~ x + x_gap", rows))
    selected = bh.select("y ~ x", MESSY, criterion="cv", folds="fold", impute=True)
    assert_allclose(selected.cross_validation()["cv_error"][-1], slope)


def test_questions_are_answered_as_for_a_filled_table():
    fit, expected = (
        bh.ols(f"y ~ {STATED}", MESSY, **FILLED),
        bh.ols(f"y ~ {BY_HAND}", by_hand(MESSY)),
    )
    assert_allclose(fit.effects()["std_error"], expected.effects()["std_error"])
    assert_allclose(fit.means("g")["estimate"], expected.means("g")["estimate"])
    assert_allclose(*(each.check().tidy()["statistic"] for each in (fit, expected)))
    at_two = fit.predict(MESSY.with_columns(x=2.0))["prediction"].mean()
    assert_allclose(fit.means(at={"x": 2})["estimate"], at_two)
    assert "is.na(x)" not in fit.update(". ~ . - x").coef
    assert fit.score(MESSY)["nobs"][0] == 120
    assert bh.anova(bh.ols("y ~ z", MESSY), fit)["df"][-1] == len(fit.coef) - 2


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_repair_keeps_every_row():
    data = MESSY.with_columns(y=(pl.col("y") / 2).exp())
    repaired = bh.ols(f"y ~ {STATED}", data, **FILLED).repair()
    expected = bh.ols(f"y ~ {BY_HAND}", by_hand(data)).repair()
    assert repaired.formula.startswith("log(y)")
    assert_allclose(repaired.fitted, expected.fitted)


def test_each_group_learns_its_own():
    fits = bh.ols(f"y ~ {STATED}", MESSY, by="fold", impute=True, rare=4)
    alone = bh.ols(f"y ~ {STATED}", MESSY.filter(fold=1), impute=True, rare=4)
    found = pickle.loads(pickle.dumps(fits)).predict(NEW.with_columns(fold=1))
    assert_allclose(found["prediction"], alone.predict(NEW)["prediction"])


def test_only_predictors_are_filled():
    lacking = MESSY["x"].null_count()
    for formula, options in [
        ("x ~ z", {}),
        ("y ~ z + offset(x)", {}),
        ("y ~ x", {"weights": "x"}),
        ("y ~ x", {"where": "x > 0"}),
        ("y ~ 1 | z ~ v + x", {}),
    ]:
        assert bh.ols(formula, MESSY, impute=True, **options).nobs == 120 - lacking
    fit = bh.ols("y ~ x + g | z ~ v", MESSY, **FILLED)
    assert_allclose(fit.coef["z"], bh.ols("y ~ x + g + x_gap | z ~ v", by_hand(MESSY)).coef["z"])
    assert bh.ols("y ~ g", MESSY, rare=8).nobs == 104


def test_without_a_pool_the_commonest_level_stands_in_and_is_flagged():
    fit = bh.ols("y ~ g", MESSY.drop_nulls("g"), impute=True, rare=2)
    found = fit.predict({"g": ["a", "new", None]})
    assert_allclose(found["prediction"], MESSY.filter(g="a")["y"].mean())
    assert found["extrapolated"].to_list() == [False, True, True]
    with pytest.raises(bh.DataError, match=r"never saw.*rare="):
        bh.ols("y ~ g", MESSY, impute=True).predict({"g": ["new"]})


@pytest.mark.parametrize(
    "levels",
    [
        [1, 2, 30, 31],
        [0.1, 0.2, 0.3, 0.4],
        ["(other)", "(missing)", "c", "d"],
        [date(2020, 1, 1) + timedelta(day) for day in range(4)],
    ],
)
def test_levels_of_any_kind_are_pooled(levels):
    g = [levels[0]] * 3 + [levels[1]] * 3 + [levels[2], levels[3]] + [None] * 2
    data = pl.DataFrame({"y": np.arange(10.0), "g": g})
    fit = pickle.loads(pickle.dumps(bh.ols("y ~ factor(g)", data, impute=True, rare=2)))
    assert len(fit.coef) == 4
    assert "(missing)" in str(
        bh.ols("y ~ factor(g) + x", data.with_columns(x=MESSY["z"][:10]), impute=True).explain()
    )
    assert_allclose(fit.predict(data)["prediction"], np.repeat([1, 4, 6.5, 8.5], [3, 3, 2, 2]))


def test_counts_weigh_the_median_and_the_pools():
    repeated = MESSY[np.repeat(np.arange(120), MESSY["n"])]
    found = bh.ols("y ~ x * z + g", MESSY, counts="n", impute=True, rare=25)
    expected = bh.ols("y ~ x * z + g", repeated, impute=True, rare=25)
    assert dict(found.coef) == pytest.approx(dict(expected.coef))


def test_is_na_can_be_written():
    gap = MESSY["x"].is_null()
    difference = MESSY["y"].filter(gap).mean() - MESSY["y"].filter(~gap).mean()
    assert_allclose(bh.ols("y ~ is.na(x)", MESSY).coef["is.na(x)"], difference)
    assert bh.ols("y ~ z", MESSY, where="!is.na(g)").nobs == 104
    assert len(bh.ols("y ~ x + is.na(x)", MESSY, impute=True).coef) == 3
    assert bh.logit("is.na(x) ~ z", MESSY).score(MESSY)["nobs"][0] == 120


def test_only_a_file_that_fills_needs_a_newer_reader(tmp_path):
    for options, version in (({}, 2), ({"rare": 8}, 3), ({"impute": True, "by": "b"}, 3)):
        bh.ols("y ~ x", MESSY, **options).save(tmp_path / "model.json")
        assert json.loads((tmp_path / "model.json").read_text())["version"] == version


@pytest.mark.parametrize(
    "options", [{"rare": 0}, {"rare": 0.05}, {"rare": True}, {"impute": "mean"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(bh.OptionError, match=next(iter(options))):
        bh.ols("y ~ g", MESSY, **options)


def test_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MESSY.write_csv("messy.csv")
    assert run_here("betahat fit 'y ~ x + g' messy.csv --impute --rare 8 --save m.json")[0] == 0
    assert dict(bh.load("m.json").coef) == pytest.approx(
        dict(bh.ols("y ~ x + g", MESSY, **FILLED).coef)
    )


@pytest.mark.parametrize("options", [{}, {"by": "fold"}, {"by": "fold", "impute": True}])
def test_where_picks_new_rows(options):
    data = MESSY.with_columns(
        g=pl.when(pl.col("t") < 100).then("b").cast(pl.String).fill_null("new")
    )
    fit = bh.ols("y ~ z + g", data, where="t < 50", **options)
    wanted = data[50:100]
    found = fit.predict(data, where="t >= 50 & t < 100", keep="t")
    assert found.equals(fit.predict(wanted, keep="t"))
    if not options:
        assert fit.score(data, where="t >= 50 & t < 100").equals(fit.score(wanted))


@pytest.mark.parametrize("model", ["ols", "quantiles", "groups"])
def test_predict_says_why_rows_are_null(supply, model):
    complete = MESSY.filter(pl.col("g").is_in([*"ab"]))
    fit = {
        "ols": lambda: bh.ols("y ~ x + g", complete),
        "quantiles": lambda: bh.quantile("y ~ x + g", complete, [0.41, 0.61]),
        "groups": lambda: bh.poisson("n ~ x + g", complete, by="fold"),
    }[model]()
    new = pl.DataFrame({"x": [None, None, 1, 1, 1], "g": ["a", None, "new", "a", "b"], "fold": 1})
    with pytest.warns(bh.BetahatWarning) as caught:
        found = fit.predict(supply(new), unseen="null")
    assert str(caught[0].message) == (
        "No prediction for 3 of 5 rows: 'x' is missing in 2, 'g' is missing in 1 and 'g' has an "
        "unseen level ('new') in 1. In the fit, impute=True fills missing predictors and rare=10 "
        "pools rare levels with unseen ones."
    )
    assert caught[0].filename == __file__
    assert all(name.startswith(("prediction", "extrapolated")) for name in found.columns)


def test_describe_counts_the_gaps_of_a_matrix():
    found = bh.describe({"X": np.array([[1, np.nan], [2, 3], [np.nan, np.nan]])})
    assert found.tidy().select("count", "missing").row(0) == (1, 2)
    assert "No value is missing" not in str(found)


@pytest.mark.filterwarnings("ignore:No coefficient")
@pytest.mark.parametrize("g", [[*"aabbcc"], [1, 1, 2, 2, 3, 3], ["(missing)", *"ab", *[None] * 3]])
def test_a_loaded_model_predicts_when_every_level_was_pooled(g):
    data = {"y": [1, 2, 3, 5, 4, 7.0], "x": [1, 2, 3, 4, 5, 6.0], "g": g}
    fit = bh.ols("y ~ x + factor(g)", data, impute=True, rare=3)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(data)["prediction"], fit.fitted)


EVENTS = {"b": [0, 1, 1] * 10 + [1] * 3, "g": ["a"] * 18 + ["b"] * 12 + ["c", None, None]}


def test_a_pool_that_is_rare_itself_joins_the_commonest_level():
    fit = bh.logit("b ~ g", EVENTS, impute=True, rare=5)
    assert_allclose([*fit.coef.values()], np.log([15 / 6, 2 / (15 / 6)]))
    summary = " ".join(str(fit).split())
    assert "g[a] takes 1 level and 2 missing values" in summary
    assert "counts as a level" not in summary
    pooled = bh.ols("b ~ g", EVENTS, impute=True, rare=3)
    assert "(other) in g (1 level and 2 missing values)" in " ".join(str(pooled).split())


def test_separation_by_a_term_that_the_options_made_names_a_remedy_that_works():
    with pytest.raises(bh.FitError, match=r"rare=10 to merge g\[\(other\)\]"):
        bh.logit("b ~ g", EVENTS, impute=True, rare=3)
    assert bh.logit("b ~ g", EVENTS, impute=True, rare=10).nobs == 33
    data = EVENTS | {"x": [*range(31), None, None]}
    with pytest.raises(bh.FitError, match=r"where='!is.na\(x\)'"):
        bh.logit("b ~ x", data, impute=True)
    assert bh.logit("b ~ x", data, impute=True, where="!is.na(x)").nobs == 31


def test_spelling_is_vetted_only_among_the_levels_that_are_kept():
    data = {"y": np.arange(10.0), "g": ["a"] * 4 + ["b"] * 2 + ["B"] * 2 + ["A", "c"]}
    assert_allclose(bh.ols("y ~ g", data, rare=3).predict(data)["prediction"][4:], 6.5)
    with pytest.raises(bh.DataError, match="stop: 'B' and 'b'"):
        bh.ols("y ~ g", data, rare=2)


@pytest.mark.filterwarnings("ignore:.* groups")
@pytest.mark.parametrize("options", [{}, {"by": "fold"}])
@pytest.mark.parametrize(("slip", "said"), [("A", "'A'"), ("a ", "'a '"), (1, "a number")])
def test_a_misspelt_level_is_not_pooled(options, slip, said):
    fit = pickle.loads(pickle.dumps(bh.ols("y ~ x + g", MESSY, **FILLED, **options)))
    new = MESSY.with_columns(g=pl.lit(slip), x=None)
    for method in (fit.predict, fit.score):
        with pytest.raises(bh.DataError, match=f"{said}.*'a'"):
            method(new)
    with pytest.warns(bh.BetahatWarning, match="No prediction for 120") as caught:
        fit.predict(new, unseen="null")
    assert "rare=" not in str(caught[0].message)


def test_new_levels_are_counted_and_rare_ones_are_not(supply):
    fit = pickle.loads(pickle.dumps(bh.ols("y ~ g", MESSY, **FILLED)))
    new = supply(pl.DataFrame({"y": [1, 2, 3, 4, 5], "g": ["a", "f", "new", None, "new"]}))
    for method in (fit.predict, fit.score):
        with pytest.warns(bh.BetahatWarning, match=r"never saw .* 2 of 5 rows.*\('new'\) in 2"):
            method(new)


def test_advice_is_given_only_where_it_helps():
    data = MESSY.with_columns(b=pl.when("b").then(pl.lit("good")).otherwise(pl.lit("bad")))
    with pytest.raises(bh.DataError, match="'Bad'") as error:
        bh.logit("b ~ z", data).score(data.with_columns(b=pl.lit("Bad")))
    assert "unseen" not in str(error.value)
    for options in ({}, {"impute": True}):
        with pytest.warns(bh.BetahatWarning, match=r"'fold' is missing in 1\.$"):
            bh.ols("y ~ z", data, by="fold", **options).predict({"z": [0, 0], "fold": [1, None]})
    weighted = data.with_columns(w=pl.when(pl.col("t") > 2).then(1.0))
    with pytest.warns(bh.BetahatWarning, match="^Left out 3 rows whose weight"):
        bh.ols("y ~ z", weighted, sampling_weights="w").score(weighted)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(("model", "response"), [(bh.ols, "y"), (bh.logit, "b")])
def test_groups_score_as_their_fully_interacted_model(supply, model, response):
    new = supply(MESSY.with_columns(z=pl.col("z") / 2, fold=pl.when(pl.col("t") > 3).then("fold")))
    fits = model(f"{response} ~ z", MESSY, by="fold")
    expected = model(f"{response} ~ z * factor(fold)", MESSY).score(new).row(0)
    for each in (fits, pickle.loads(pickle.dumps(fits))):
        assert_allclose(each.score(new).row(0), expected, rtol=1e-6)


def test_a_note_on_one_group_names_it():
    summary = " ".join(str(bh.ols("y ~ x", MESSY, by="fold", impute=True)).split())
    assert summary.count("The median fills") == 1
    assert "For fold = 0: The median fills" in summary

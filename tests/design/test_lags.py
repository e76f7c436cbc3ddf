"""`lag`, `lead`, `diff` and `where=`."""

import pickle
import warnings
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, close, with_missing

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolation")
L = pl.DataFrame(
    {
        "id": list("aaaaabbbbb"),
        "t": [1, 2, 3, 5, 6, 2, 3, 4, 5, 6],
        "x": [3, 1, 4, 1, 5, 9, 2, 6, 5, 3],
        "y": [2, 7, 1, 8, 2, 8, 1, 8, 2, 9],
    }
)
SHUFFLED = L[[7, 2, 9, 0, 4, 5, 1, 8, 3, 6]]
TIME = {"order": "t", "panel": "id"}
PANEL = SURVEY.with_columns(id=(pl.col("t") - 1) // 20, t=(pl.col("t") - 1) % 20)


def shifted(expr, periods=1):
    return expr.shift(periods).over("id", order_by="t")


@pytest.mark.parametrize("data", [L, SHUFFLED])
def test_lags_across_a_gap_and_with_a_filter(data, supply):
    data = supply(data)
    close(bh.ols("y ~ lag(x)", data, **TIME).coef, [4.994594595, -0.1837837838])
    changes = bh.ols("diff(y) ~ 0 + diff(x)", data, **TIME)
    close([changes.coef["diff(x)"], changes.nobs], [0.1717171717, 7])
    filtered = bh.ols("y ~ lag(x)", data, where="t != 2", **TIME)
    close(filtered.coef, [4.371794872, -0.1346153846])


def test_every_form_equals_columns_made_by_hand(supply):
    x, z = pl.col("x"), pl.col("z")
    made = PANEL.with_columns(
        a=shifted(x),
        b2=shifted(x, 2),
        c2=shifted(z, -1),
        d=shifted(z.log() - shifted(z.log(), 2)),
        e=shifted(pl.col("g")),
        f=shifted(pl.col("y")),
    )
    formula = "y ~ lag(x, 0:2) + scale(lead(z)) + lag(diff(log(z), 2)) + lag(g) + lag(y)^2"
    fit = bh.ols(formula, supply(PANEL), **TIME)
    expected = bh.ols("y ~ x + a + b2 + scale(c2) + d + e + f^2", made)
    close(fit.coef, expected.coef)
    assert list(fit.coef)[1:4] == ["x", "lag(x, 1)", "lag(x, 2)"]
    close(fit.effects()["estimate"], expected.effects()["estimate"])


@pytest.mark.parametrize("model", ["ols", "fwls", "ridge", "bayes", "polynomial", "gls"])
def test_a_saved_model_lags_new_rows(model, supply):
    fit = getattr(bh, model)("y ~ lag(x) + lag(y)", PANEL, where="t > 3", **TIME)
    predicted = pickle.loads(pickle.dumps(fit)).predict(supply(PANEL))["prediction"]
    assert predicted.is_null().equals(PANEL["t"] == 0)
    close(predicted.filter(PANEL["t"] > 3), fit.fitted)


def test_new_rows_need_their_history_or_the_lags_themselves():
    fit = bh.ols("y ~ lag(x)", L, **TIME)
    close(fit.predict({"lag(x)": [2]})["prediction"], 4.994594595 - 2 * 0.1837837838)
    with pytest.raises(bh.DataError, match="no column 't'"):
        fit.predict({"x": [2]})


@pytest.mark.parametrize(
    ("model", "formula"),
    [(bh.ols, "y ~ {} | id"), (bh.ols, "y ~ 1 | id | z ~ {}"), (bh.poisson, "c ~ {} | id")],
)
def test_lags_beside_absorbed_effects_and_as_instruments(model, formula):
    made = PANEL.with_columns(a=shifted(pl.col("x")))
    with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
        fit = model(formula.format("lag(x)"), PANEL, where="t > 2", **TIME)
        expected = model(formula.format("a"), made.filter(pl.col("t") > 2))
    close(fit.se, expected.se)


def test_lags_stay_within_groups():
    fits = bh.ols("y ~ lag(y)", PANEL, order="t", by="id")
    alone = bh.ols("y ~ lag(y)", PANEL.filter(id=3), order="t")
    close(fits.tidy().filter(id=3)["estimate"], alone.coef)
    close(fits.predict(PANEL).filter(PANEL["id"] == 3)["prediction"].drop_nulls(), alone.fitted)


def test_models_with_different_lags_compare_on_the_same_rows():
    fits = [bh.ols(f"y ~ {x}", PANEL, where="t > 1", **TIME) for x in ("lag(x)", "lag(x, 1:2)")]
    close(bh.anova(*fits)["p_value"].drop_nulls(), fits[1].tidy()["p_value"][2])
    assert bh.compare(fits).tidy().height == 2


def test_one_of_several_lags_can_be_removed():
    fit = bh.ols("y ~ lag(x, 0:2)", PANEL, **TIME).update(". ~ . - lag(x, 2)")
    assert fit.formula == "y ~ x + lag(x, 1)"


def test_a_query_in_no_fixed_order():
    query = PANEL.lazy().unique()
    close(bh.gls("y ~ lag(x)", query, **TIME).coef, bh.gls("y ~ lag(x)", PANEL, **TIME).coef)


CALENDARS = {
    "days": lambda t: date(2024, 2, 26) + timedelta(t),
    "weeks": lambda t: date(2024, 2, 26) + timedelta(7 * t),
    "month ends": lambda t: date(2024, t + 1, 1) - timedelta(1),
    "quarters": lambda t: date(2024 + t // 4, 1 + t % 4 * 3, 1),
    "years": lambda t: datetime(2000 + t, 1, 1),
    "hours": lambda t: datetime(2024, 1, 1) + timedelta(hours=t),
    "durations": lambda t: timedelta(minutes=5 * t),
}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_dates_step_by_the_calendar(calendar):
    data = SHUFFLED.with_columns(t=pl.Series([*map(CALENDARS[calendar], SHUFFLED["t"])]))
    fit = bh.ols("y ~ lag(x)", data, **TIME)
    close(fit.coef, [4.994594595, -0.1837837838])
    # These two rows are two periods apart, and new rows keep the fit's step.
    assert fit.predict(data[[1, 3]])["prediction"].null_count() == 2


def test_days_keep_their_step_when_the_clocks_change():
    days = pl.Series([datetime(2024, 3, 28) + timedelta(t) for t in L["t"]])
    data = L.with_columns(t=days.dt.replace_time_zone("Europe/London"))
    close(bh.ols("y ~ lag(x)", data, **TIME).coef, [4.994594595, -0.1837837838])


@pytest.mark.parametrize(
    "times",
    [
        np.arange(20) / 4,
        np.arange(20) * 5,
        [202301 + t // 12 * 100 + t % 12 for t in range(20)],
        np.busday_offset("2024-01-01", np.arange(20)),
        np.datetime64("2024-01-01") + np.arange(20) ** 2,
    ],
)
def test_an_unclear_step_is_asked_for(times):
    with pytest.raises(bh.DataError, match="counts the periods"):
        bh.ols("y ~ lag(x)", SURVEY[:20].with_columns(t=pl.Series(times)), order="t")


def test_a_repeated_time_is_named(supply):
    data = supply(pl.concat([L, L[6]]))
    for call in (
        lambda: bh.ols("y ~ lag(x)", data, **TIME),
        lambda: bh.ols("y ~ x", data, vcov="HAC", lags=1, **TIME),
        lambda: bh.ols("y ~ x", data, vcov="DK", **TIME),
        lambda: bh.ols("y ~ x", data, **TIME).check(),
        lambda: bh.gls("y ~ x", data, **TIME),
    ):
        with pytest.raises(bh.DataError, match=r"t = 3 appears more than once for id = b, in .*7"):
            call()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "needs order="),
        ("y ~ lag(x)", {"order": "t"}, "name their column in panel="),
        ("y ~ x", {"panel": "id"}, "needs order="),
        ("y ~ lag(xx)", TIME, "no column 'xx'"),
        ("y ~ lag(x, -1)", TIME, "whole number from 0"),
        ("y ~ lag()", TIME, "takes a variable"),
        ("y ~ log(lag(x, 0:1))", TIME, "several terms"),
        ("y ~ lag(scale(x))", TIME, "scale.lag.x"),
        ("y ~ diff(id)", TIME, "'id'"),
        ("y ~ lag(log(x - 1))", TIME, "infinite in row 3"),
        ("y ~ x", {"where": "x + 1"}, "true or false"),
        ("y ~ x", {"where": "t = 1"}, "== to compare"),
        ("y ~ x", {"where": "q > 1"}, "no column 'q'"),
        ("y ~ x", {"where": "id == 'A'"}, "None of the 10 rows"),
        ("y ~ x", {"where": L["x"] > 1}, "as text"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(formula, L, **options)


GAPPY = with_missing(with_missing(with_missing(SURVEY, "z", 2), "z", 5), "x", 9)
Z = pl.col("z")


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("g != 'a' & z > 1", (pl.col("g") != "a") & (Z > 1)),
        ("z > 1 | t > 9", (Z > 1) | (pl.col("t") > 9)),
        ("!(z > 1 & t > 100)", ~((Z > 1) & (pl.col("t") > 100))),
        ("z > 1 & log(z - 1) < 1", (Z > 1) & (1 + np.e > Z)),
        ("z > mean(z)", Z.gt(Z.mean())),
        ("g %in% c('b', 'c')", pl.col("g") != "a"),
    ],
)
def test_where_equals_filtering_first(where, kept, supply):
    formula = "y ~ scale(x) + g + ns(t, 2)"
    fit, expected = bh.ols(formula, supply(GAPPY), where=where), bh.ols(formula, GAPPY.filter(kept))
    assert list(fit.coef) == list(expected.coef)
    close(fit.coef, expected.coef)
    assert f"{240 - GAPPY.filter(kept).height} rows left out" in " ".join(str(fit).split())
    assert fit.augment().height == 240


def test_where_hides_bad_values_and_applies_by_group():
    data = L.with_columns(x=pl.when(pl.col("t") == 2).then(np.inf).otherwise("x"))
    found = bh.ols("y ~ log(x)", data, where="T != 2", by="id").tidy()["estimate"]
    close(found, bh.ols("y ~ log(x)", L.filter(pl.col("t") != 2), by="id").tidy()["estimate"])

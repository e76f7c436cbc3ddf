"""Two-stage least squares. Fixed numbers are from R's AER, sandwich and clubSandwich."""

import math

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.panels.cases import P
from tests.support import SURVEY, close, reference, with_missing

R = reference("instruments")
ONE, TWO = "y ~ x | e ~ z1 + z2", "y ~ x + g | e + e2 ~ z + m + u.v"
DATA = SURVEY.with_columns(
    e=pl.col("x") + pl.col("z") + pl.col("m") / 10 + pl.col("y") / 4,
    e2=pl.col("u.v") / 3 - pl.col("z") + pl.col("y") / 5,
)


def measures(fit, *names):
    return fit.glance().select(names).row(0)


def test_estimates_and_diagnostics(supply):
    fit = bh.ols(ONE, supply(P))
    close(
        [fit.coef["e"], fit.se["e"], *measures(fit, "r_squared")],
        [0.5184348764, 0.5699228543, 0.5124670248],
    )
    close(
        measures(fit, "first_stage_f", "endogeneity", "overidentification"),
        [8.024663272, 2.359703359, 2.608703302],
    )
    close(
        fit.tidy(interval="anderson_rubin").select("conf_low", "conf_high").row(2),
        [-2.075649072, 1.461854983],
    )
    assert "-2.076 to 1.462" in str(fit).replace("\n ", "")
    assert str(fit).startswith("Two-stage least squares")


@pytest.mark.parametrize("added", [0, 100])
def test_robust_diagnostics(added, supply):
    fit = bh.ols(ONE, supply(P.with_columns(pl.col("z1") + added)), vcov="HC1")
    close(
        [fit.se["e"], *measures(fit, "first_stage_f", "overidentification")],
        [0.5122802786, 4.98014761, 2.110205925],
    )


def test_with_effects_or_weights():
    fit = bh.ols("y ~ x | id | e ~ z1 + z2", P)
    close([fit.coef["e"], fit.se["e"]], [0.3759905159, 0.5773740986])
    fit = bh.ols(ONE, P, weights="w")
    close([fit.coef["e"], *measures(fit, "overidentification")], [0.3649021535, 5.070111612])


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(
    "options",
    [
        *({"vcov": kind} for kind in ("classical", "HC1", "HC3")),
        {"vcov": "CR1", "cluster": "firm"},
        {"vcov": "CR2", "cluster": "k"},
        {"vcov": "HAC", "order": "t", "lags": 2},
    ],
)
def test_two_endogenous_terms(options):
    fit = bh.ols(TWO, DATA, **options)
    close(fit.coef, R["coef"])
    close(fit.se, R[options["vcov"]], 1e-7)
    assert "endogeneity" in str(fit)


def test_diagnostics_of_two_endogenous_terms():
    close(measures(bh.ols(TWO, DATA), "endogeneity", "overidentification"), R["diagnostics"], 1e-7)
    close(measures(bh.ols(TWO, DATA, vcov="HC1"), "endogeneity"), R["robust_hausman"], 1e-7)


def test_robust_errors_with_weights_or_effects():
    fit = bh.ols(TWO, DATA, weights="w", vcov="HC1")
    close([*fit.coef.values(), *fit.se.values()], R["weighted"]["coef"] + R["weighted"]["HC1"])
    close(bh.ols("y ~ x | k + g | e ~ z + m", DATA, vcov="HC1").se, R["dummies"]["HC1"])
    close(bh.ols("y ~ x | k + g | e ~ z + m", DATA, cluster="k").se, R["dummies"]["CR2"], 1e-7)


def test_units_and_offsets_change_nothing():
    moved = P.with_columns(
        pl.col("z1") * 1e-9, pl.col("z2") + 1e9, pl.col("e") * 1e12, pl.col("x") + 1e8
    )
    close(bh.ols(ONE, moved).tidy()["statistic"][1:], bh.ols(ONE, P).tidy()["statistic"][1:])


def test_first_stages_use_the_fits_rows():
    data = with_missing(P, "y", 3).with_columns(d=pl.col("e") > 12)
    stages = bh.ols("y ~ x | e + d ~ z1 + z2", data).first_stage()
    complete = data.drop_nulls().cast({"d": pl.Int8})
    close(stages["e"].se, bh.ols("e ~ x + z1 + z2", complete).se)
    close(stages["d[True]"].coef, bh.ols("d ~ x + z1 + z2", complete).coef)


def test_a_saved_fit_keeps_its_tests_and_predicts_without_instruments(tmp_path):
    fit = bh.ols(ONE, P, vcov="HC1")
    fit.save(tmp_path / "model.json")
    loaded = bh.load(tmp_path / "model.json")
    assert str(loaded.summary(0.9)) == str(fit.summary(0.9))
    close(loaded.predict(P.select("x", "e"))["prediction"], P["y"] - fit.residuals)


def test_the_anderson_rubin_set_covers_where_the_wald_interval_does_not():
    from betahat.inference.hypotheses.anderson_rubin import anderson_rubin_set

    rng, wald, robust, unbounded = np.random.default_rng(0), [], [], 0
    for _ in range(300):
        z1, z2, u, v = rng.normal(size=(4, 200))
        e = 0.05 * z1 + 0.95 * u + 0.3 * v
        fit = bh.ols("y ~ 1 | e ~ z1 + z2", {"y": e + u, "e": e, "z1": z1, "z2": z2}, vcov="HC1")
        wald.append(abs(fit.coef["e"] - 1) < 1.972 * fit.se["e"])
        intervals = anderson_rubin_set(fit._result, 0.95)
        robust.append(any(low <= 1 <= high for low, high in intervals))
        unbounded += any(math.isinf(high) for _, high in intervals)
    assert np.mean(wald) < 0.7
    assert np.mean(robust) > 0.92
    assert unbounded > 100


def test_an_unbounded_set_is_said_in_words():
    fit = bh.ols("y ~ x | e ~ w", P)
    assert "unbounded" in str(fit)
    with pytest.warns(bh.BetahatWarning, match="unbounded"):
        ends = fit.tidy(interval="anderson_rubin").select("conf_low", "conf_high").row(2)
    assert ends == (-math.inf, math.inf)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | e + n ~ z1", "2 endogenous columns"),
        ("y ~ x | e ~ x", "not identified"),
        ("y ~ x | e ~ I(2 * x)", r"determine I\(2 \* x\)"),
        ("y ~ x | id | e ~ reg", "determine reg"),
        ("y ~ x + e | x + z1 + z2", r"y ~ x \| e ~ z1 \+ z2"),
        ("y ~ x + e^2 | e ~ z1", "e is endogenous"),
        ("y ~ x | e ~ e + z1", "e is endogenous"),
        ("y ~ x ~ z1", "two for instruments"),
    ],
)
def test_a_model_that_is_not_identified_gets_no_number(formula, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(formula, P)


def test_an_instrument_that_predicts_nothing():
    data = {"y": [1, 3, 2, 5, 4, 4, 7, 1], "e": [1, 1, 2, 2] * 2, "z": [1, -1] * 4}
    with pytest.raises(bh.FitError, match="not identified"):
        bh.ols("y ~ 1 | e ~ z", data)

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit

import betahat as bh
from tests.support import SURVEY, D, close, reference

R = reference("models")
QUASI = {"x": [0] * 4 + [1] * 4, "b": [0, 1, 0, 1, 1, 1, 1, 1]}


@pytest.mark.parametrize("formula", R["logit"])
def test_against_glm(formula, supply):
    data, expected = supply(SURVEY), R["logit"][formula]
    fit = bh.logit(formula, data)
    close(fit.coef, expected["coef"])
    close(fit.se, expected["se"], 1e-7)
    close(fit.glance().select(list(expected["glance"])).row(0), expected["glance"])
    link, error = np.array(expected["link"]).T
    close(fit.predict(SURVEY[:3], "confidence")["upper"], expit(link + 1.959963985 * error), 1e-7)
    close(fit.fitted[:3], expit(link))
    close(bh.logit(formula, data, vcov="HC3").se, expected["hc3"], 1e-7)
    close(bh.logit(formula, data, cluster="firm").se, expected["cr1"], 1e-7)


@pytest.mark.parametrize("formula", R["logit"])
def test_likelihood_ratio_tables(formula):
    fit = bh.logit(formula, SURVEY)
    close(fit.anova(1)["statistic"][:-1], R["logit"][formula]["type1"], 1e-7)
    close(fit.anova(2)["statistic"][:-1], R["logit"][formula]["type2"], 1e-7)


def test_nested_fits():
    small, large = bh.logit("b ~ x", SURVEY), bh.logit("b ~ x + g", SURVEY)
    close(
        bh.anova(small, large)["statistic"], small.glance()["deviance"] - large.glance()["deviance"]
    )


def test_weights_profile_effects_and_odds_ratios():
    weighted = bh.logit("b ~ x + z", SURVEY, weights="w", vcov="HC2")
    close(weighted.coef, R["weighted_logit"]["coef"])
    close(weighted.se, R["weighted_logit"]["hc2"], 1e-7)
    fit = bh.logit("b ~ x + z", SURVEY)
    close(fit.tidy(interval="profile")[:, -2:].to_numpy(), R["profile"], 1e-7)
    close(fit.tidy(exponentiate=True)["conf_low"], fit.tidy()["conf_low"].exp())
    effects = bh.logit("b ~ x * g + log(z) + I(x^2) + w", SURVEY).effects()
    close(effects["estimate"], R["logit_effects"]["estimate"], 1e-6)
    close(effects["std_error"], R["logit_effects"]["se"], 1e-5)


@pytest.mark.parametrize(
    ("outcome", "event"),
    [
        (pl.col("b"), "1"),
        (pl.col("b") == 1, "True"),
        (pl.col("b").replace_strict({0: "no", 1: "yes"}), "yes"),
    ],
)
def test_the_event_is_printed_and_never_reversed(outcome, event):
    data = D.with_columns(b=outcome)
    fit = bh.logit("b ~ x", data)
    close(fit.coef, [-3.720942546, 0.826876121])
    assert f"Event: b = {event}" in str(fit)
    close(bh.logit("b ~ x", data, event=data["b"][0]).coef["x"], -0.826876121)


def test_robust_errors_differ():
    found = [bh.logit("b ~ x", D, vcov=kind).se["x"] for kind in ("HC0", "HC1", "HC3")]
    close(found, [0.400923, 0.462946, 0.546851], 1e-5)


@given(st.integers(-30, 30), st.integers(0, 10**12))
def test_units_and_offsets_do_not_matter(power, offset):
    fit = bh.logit("b ~ t", D.with_columns(t=(pl.col("x") + offset) * 2.0**power))
    close(fit.coef["t"] * 2.0**power, 0.826876121)


def test_separation_names_the_terms(supply):
    with pytest.raises(bh.FitError, match=r"Quasi-complete.* 4 rows.* by x,.*firth=True"):
        bh.logit("b ~ x", supply(pl.DataFrame(QUASI)))
    with pytest.raises(bh.FitError, match=r"Complete separation.* by x,"):
        bh.logit("I(x > 5) ~ x + z + g", supply(SURVEY))
    with pytest.raises(bh.FitError, match=r"by k\[D\],"):
        bh.logit("I(b == 1 | k == 'D') ~ x + k", supply(SURVEY))


def test_extreme_but_finite_fits_are_not_separation():
    outlier = pl.concat([D.select("x", "b"), pl.DataFrame({"x": [10**8], "b": [1]})])
    close(bh.logit("b ~ x", outlier).coef, [-3.720942546, 0.826876121], 1e-6)
    x = np.arange(2000.0)
    b = x > 1000
    b[[1000, 1001]] = True, False
    fit = bh.logit("b ~ x", {"x": x, "b": b})
    close(np.vstack([x**0, x - 1000]) @ fit.residuals, [0, 0], atol=1e-8)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("seed", range(60))
def test_separation_agrees_with_linear_programming(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(14), rng.integers(0, 3, (14, 2)), rng.normal(size=14).round(1)])
    b = np.append(rng.random(12) < expit(x[:12] @ [-2, 2, 0, 1]), [False, True])
    signed = x * (2 * b - 1)[:, None]
    separated = -linprog(-signed.sum(axis=0), -signed, np.zeros(14), bounds=(-1, 1)).fun > 1e-7
    data = {"b": b, "p": x[:, 1], "q": x[:, 2], "r": x[:, 3]}
    if separated:
        with pytest.raises(bh.FitError, match="omplete separation"):
            bh.logit("b ~ .", data)
        assert np.isfinite(list(bh.logit("b ~ .", data, firth=True).coef.values())).all()
    else:
        close(x.T @ bh.logit("b ~ .", data).residuals, np.zeros(4), atol=1e-9)


def test_firth(supply):
    for fit, expected in (
        (bh.logit("b ~ x + z + g", supply(SURVEY), firth=True), R["firth"]),
        (bh.logit("b ~ x", QUASI, firth=True), R["firth_separated"]),
    ):
        close(fit.coef, expected["coef"], 1e-7, 1e-7)
        close(fit.se, expected["se"], 1e-7)


@pytest.mark.parametrize(
    ("formula", "message"), [("g ~ x", "two values"), ("I(x > 0) ~ z", "only 'True'")]
)
def test_the_response_must_be_binary(formula, message):
    with pytest.raises(bh.DataError, match=message):
        bh.logit(formula, D)


@pytest.mark.parametrize("outlier", [999, 1e9, 1e12])
@pytest.mark.parametrize("n", [40, 2000])
@pytest.mark.filterwarnings("ignore:.*code for missing")
def test_an_outlier_that_agrees_with_the_fit_changes_nothing(outlier, n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    data = {"x": x, "b": rng.random(n) < expit(x)}
    extended = {"x": np.append(x, outlier), "b": np.append(data["b"], True)}
    close(bh.logit("b ~ x", extended).coef, bh.logit("b ~ x", data).coef, 1e-6)
    if n > 40:
        plain, robust = (bh.logit("b ~ x", each, firth=True) for each in (data, extended))
        close(robust.coef, plain.coef, 1e-6)


@pytest.mark.parametrize("seed", [1, 3, 6])
def test_firth_with_a_heavy_tailed_predictor(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 4, 2000)
    data = {"x": x, "b": rng.random(2000) < expit(x - 1), "u": rng.normal(size=2000)}
    slope = bh.logit("b ~ x + u", data, firth=True).tidy(interval="profile").row(1, named=True)
    close(slope["estimate"], bh.logit("b ~ x + u", data).coef["x"], 0.02)
    assert 0.6 < slope["conf_low"] < slope["estimate"] < slope["conf_high"] < 1.5


def test_an_odds_ratio_has_the_standard_error_of_the_delta_method():
    table = {"x": [0, 0, 1, 1], "b": [0, 1, 0, 1], "n": [20, 10, 5, 15]}
    found = bh.logit("b ~ x", table, counts="n").tidy(exponentiate=True).row(1, named=True)
    close(found["estimate"], 6)
    close(found["std_error"], 6 * (1 / 20 + 1 / 10 + 1 / 5 + 1 / 15) ** 0.5, 1e-7)

from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy import stats

import betahat as bh
from betahat.design.variables.keys import keys_of
from betahat.inference.resampling.bootstrap import _multiplicities
from tests.support import SURVEY, D, close, reference, with_missing

R = reference("inference")
FORMULA = "y ~ x * g + log(z) + I(x^2)"
WEIGHTS = {"plain": {}, "weighted": {"weights": "w"}}


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("g", ["g", 'factor(g, ref="c")', "C(g, sum)"])
def test_anova_does_not_depend_on_coding(weights, kind, g):
    table = bh.ols(f"y ~ {g} * h * x + k", SURVEY, **WEIGHTS[weights]).anova(type=kind)
    expected = R[weights]["anova"][kind - 1]
    for column, key in (("sum_sq", "ss"), ("df", "df"), ("p_value", "p")):
        close(table[column], expected[key], 1e-8)


def test_anova_small_cases():
    close(bh.ols("y ~ x + g", D).anova(1)["sum_sq"][:2], [51.48214, 2.28175], 1e-5)
    close(bh.ols("y ~ g * h", D).anova(3)["sum_sq"][:2], [41.78788, 3.2], 1e-6)


def test_anova_with_an_empty_cell():
    with pytest.warns(bh.BetahatWarning, match="aliased"):
        fit = bh.ols("y ~ g * h + x", SURVEY.filter((pl.col("g") != "c") | (pl.col("h") != "v")))
    close(fit.anova()["sum_sq"], R["empty_cell"]["ss"])
    close(fit.anova()["df"], R["empty_cell"]["df"])
    with pytest.raises(bh.OptionError, match="type=2"):
        fit.anova(3)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_nested_fits(weights, supply):
    data, options = supply(SURVEY), WEIGHTS[weights]
    small, large = bh.ols("y ~ x + g", data, **options), bh.ols(FORMULA, data, **options)
    close(bh.anova(small, large).row(0)[1:], R[weights]["nested"])
    robust = bh.ols(FORMULA, data, vcov="HC3", **options)
    close(bh.anova(robust, small)["statistic"], R[weights]["nested_hc3"])


def test_nesting_is_by_span_not_by_name():
    fits = [bh.ols(f, SURVEY) for f in ("y ~ offset(x)", "y ~ x", "y ~ poly(x, 3)")]
    rss = [fit.residuals @ fit.residuals for fit in fits]
    close(bh.anova(*fits)["sum_sq"], -np.diff(rss))


@pytest.mark.parametrize(
    ("small", "large", "message"),
    [
        (
            ("y ~ x", with_missing(D, "z", 7)),
            ("y ~ x + z", with_missing(D, "z", 7)),
            "different rows",
        ),
        (("y ~ x", D[:7]), ("y ~ x + z", D[1:]), "different rows"),
        (("log(y) ~ x", D), ("y ~ x + z", D), "responses"),
        (("y ~ w", D), ("y ~ x + z", D), "not a smaller case"),
    ],
)
def test_fits_that_are_not_nested(small, large, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.anova(bh.ols(*small), bh.ols(*large))


def test_one_slope_against_a_value():
    fit = bh.ols("y ~ x", D)
    t = (1.107142857 - 1) / 0.171279697
    close(fit.test("x = 1").row(0)[:3], [t * t, 1, 2 * stats.t.sf(t, 6)], 1e-7)
    close(fit.test("x > 1").row(0)[:3], [t, 1, stats.t.sf(t, 6)], 1e-7)
    close(fit.test("2 * x < 2")["p_value"], stats.t.cdf(t, 6), 1e-7)


def test_restrictions_on_the_intercept():
    fit, x = bh.ols("y ~ x", D), D["x"].to_numpy()
    rss, restricted = fit.residuals @ fit.residuals, ((D["y"].to_numpy() - 1 - x / 2) ** 2).sum()
    close(fit.test("(Intercept) = 1", "x = 1/2")["statistic"], (restricted - rss) / 2 / (rss / 6))


def test_awkward_names():
    fit = bh.ols("y ~ `a b` + `a-b` + I(x^2)", D.with_columns(**{"a b": "x", "a-b": "z"}))
    expected = fit.coef["a b"] - fit.coef["a-b"] - 2 * fit.coef["I(x^2)"]
    close(fit.test("`a b` - a-b = 2*I( x^2 )")["estimate"], expected)


@pytest.mark.parametrize(
    ("restrictions", "message"),
    [
        (["xx = 0"], "Did you mean 'x'"),
        (["log(-x^2) = 1"], "undefined at the estimates"),
        (["log(x2) = 1"], "not a term"),
        (["x = "], "not a restriction"),
        (["x = 0", "2*x = 1"], "follows from"),
        (["x > 0", "z = 0"], "one-sided"),
        ([], "at least one"),
    ],
)
def test_bad_restrictions(restrictions, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.ols("y ~ x + z", D).test(*restrictions)


def test_bootstrap_is_seeded_and_the_same_from_any_source(supply):
    expected = bh.ols("y ~ x + g", SURVEY).bootstrap(300, seed=4)
    fit = bh.ols("y ~ x + g", supply(SURVEY))
    close(fit.bootstrap(300, seed=4)[:, 1:].to_numpy(), expected[:, 1:].to_numpy())
    assert fit.bootstrap(300, seed=5)["conf_low"][0] != expected["conf_low"][0]


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (bh.ols, "y ~ x + g", {"vcov": "HC1", "weights": "w"}),
        (bh.ols, "y ~ x + g", {"vcov": "HC1", "counts": "c"}),
        (bh.ols, "y ~ x + g", {"cluster": "firm"}),
        (bh.logit, "b ~ x + g", {"vcov": "HC3"}),
    ],
)
def test_bootstrap_errors_are_near_the_sandwich(model, formula, options):
    fit = model(formula, SURVEY, **options)
    close(fit.bootstrap()["std_error"], fit.se, 0.1)


@pytest.mark.usefixtures("either_loops")
def test_each_resample_of_a_logit_is_the_refit_with_its_counts_while_others_separate():
    rng, rows, draws = np.random.default_rng(0), 300, 24
    x, rare = rng.normal(size=rows), np.arange(rows) < 8
    y = np.where(rare, np.arange(rows) < 2, rng.random(rows) < 1 / (1 + np.exp(-x)))
    data = {"y": y, "x": x, "rare": 1.0 * rare}
    counts = _multiplicities(np.arange(rows), None, np.arange(draws), 0).T
    sound = [own for own in counts if own[:2].any() and own[2:8].any()]
    assert 0 < draws - len(sound) < draws / 2
    refits = [bh.logit("y ~ x + rare", data | {"n": own}, counts="n") for own in sound]
    with pytest.warns(bh.BetahatWarning, match=f"{draws - len(sound)} of {draws} resamples"):
        found = bh.logit("y ~ x + rare", data).bootstrap(draws, seed=0)
    close(found["std_error"], np.std([each.tidy()["estimate"] for each in refits], 0, ddof=1), 1e-6)


@pytest.mark.parametrize("cluster", [None, "block"])
@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "logit"), ("binomial", "probit"), ("poisson", "log")]
)
def test_resamples_of_many_rows_are_the_refits_to_a_small_share_of_an_error(family, link, cluster):
    rng, rows, draws = np.random.default_rng(1), 20_000, 6
    x, rare, block = rng.normal(size=rows), np.arange(rows) % 499 == 0, np.arange(rows) // 200
    y = 1.0 * (x + rare + rng.normal(size=100)[block] + rng.logistic(size=rows) > 0)
    data = {"y": y, "x": x, "rare": 1.0 * rare, "block": block}
    fit = partial(bh.glm, "y ~ x + rare", family=family, link=link)
    keys = np.arange(rows) if cluster is None else keys_of(pl.Series(block))
    counts = _multiplicities(keys, None, np.arange(draws), 0).T
    refits = [fit(data | {"n": own}, counts="n").tidy()["estimate"] for own in counts]
    found = fit(data, cluster=cluster).bootstrap(draws, seed=0)
    close(found["std_error"], np.std(refits, 0, ddof=1), 1e-4)


def test_names_may_be_written_as_in_the_formula():
    fit = bh.ols("y ~ x * `sex & role`", SURVEY.rename({"g": "sex & role"}))
    assert fit.test("`sex & role`:x")["df"][0] == 2
    close(fit.test("x:`sex & role`[b] = 1")["estimate"], fit.coef["x:sex & role[b]"] - 1)


# From R: car::deltaMethod(lm(mpg ~ wt + hp + qsec, mtcars), expression, vcov. = hccm).
@pytest.mark.parametrize(
    ("expression", "estimate", "error"),
    [
        ("wt / hp", 244.570237545, 231.906271327),
        ("exp(wt * qsec)", 0.107892439765, 0.241066761152),
        ("sqrt(-hp) + qsec^2", 0.394451144096, 0.401627046407),
        ("log(qsec)", -0.671711193325, 0.848836625148),
    ],
)
def test_nonlinear_restrictions_follow_the_delta_method(expression, estimate, error):
    fit = bh.ols("mpg ~ wt + hp + qsec", bh.dataset("mtcars"), vcov="HC3")
    found = fit.test(f"{expression} = 1", level=0.9)
    expected = [estimate - 1, error, estimate - 1 + 1.701130934 * error]  # qt(0.95, 28)
    close(found.select("estimate", "std_error", "conf_high").row(0), expected, 1e-8)

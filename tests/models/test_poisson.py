import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, close, reference

R = reference("poisson")
COUNTS = SURVEY.sort("t").with_columns(n=(pl.col("y") / 3).floor())
SEPARATED = pl.DataFrame(
    {
        "y": [0, 0, 1, 3, 2, 5, 0, 4],
        "x": [1, 2, 1, 2, 3, 4, 2, 3],
        "d": [1, 1, 0, 0, 0, 0, 0, 0],
        "g": [1, 2, 1, 1, 2, 2, 1, 2],
    }
)


@pytest.mark.parametrize("formula", R["fits"])
def test_against_glm(formula, supply):
    expected, fit = R["fits"][formula], bh.poisson(formula, supply(COUNTS))
    close(fit.coef, expected["coef"])
    close(fit.se, expected["HC3"], 1e-7)
    close(fit.glance().select(list(expected["glance"])).row(0), expected["glance"])
    close(fit.augment()["cooks_d"][:5], expected["cooks_d"], 1e-6)


@pytest.mark.parametrize("formula", R["fits"])
def test_every_covariance_and_test(formula):
    expected = R["fits"][formula]
    for kind in ("classical", "HC0", "HC1"):
        close(bh.glm(formula, COUNTS, "poisson", vcov=kind).se, expected[kind], 1e-7)
    close(bh.poisson(formula, COUNTS, cluster="firm", vcov="CR1").se, expected["cr1"], 1e-7)
    close(bh.poisson(formula, COUNTS, vcov="HAC", order="t", lags=3).se, expected["hac"], 1e-7)
    fit = bh.poisson(formula, COUNTS, vcov="classical")
    close(fit.anova(2)["statistic"][:-1], expected["type2"], 1e-7)
    link, error = np.array(expected["link"]).T
    close(fit.predict(COUNTS[:3], "confidence")["upper"], np.exp(link + 1.959963985 * error), 1e-7)
    found = fit.check().tidy().filter(test="overdispersion")
    close(found["statistic"], expected["overdispersion"], 1e-7)


def test_weights_and_counts():
    fit = bh.poisson("n ~ x + z", COUNTS, weights="w")
    close(fit.coef, R["weighted"]["coef"])
    close(fit.se, R["weighted"]["HC3"], 1e-7)
    close(fit.glance()["log_lik"], R["weighted"]["log_lik"])
    repeated = COUNTS[np.arange(240).repeat(COUNTS["c"].to_numpy())]
    close(
        bh.poisson("n ~ x + g", COUNTS, counts="c").se, bh.poisson("n ~ x + g", repeated).se, 1e-7
    )


def test_a_rate_ratio_is_the_ratio_of_rates():
    totals = COUNTS.group_by("h").agg(rate=pl.col("n").sum() / pl.col("w").sum()).sort("h")
    fit = bh.poisson("n ~ h + offset(log(w))", COUNTS)
    close(fit.tidy(exponentiate=True)["estimate"][1], totals["rate"][1] / totals["rate"][0])
    assert "Rate ratio" in str(fit)


@pytest.mark.parametrize("scale", [1e-9, 0.37, 1e12])
def test_the_response_need_not_be_whole_and_its_units_move_only_the_intercept(scale):
    plain = bh.poisson("n ~ x + g", COUNTS)
    scaled = bh.poisson("n ~ x + g", COUNTS.with_columns(pl.col("n") * scale))
    close(scaled.coef, np.add([*plain.coef.values()], [np.log(scale), 0, 0, 0]), 1e-7)
    close(scaled.se, plain.se, 1e-6)


def test_the_average_slope_is_the_coefficient_times_the_mean():
    fit = bh.poisson("n ~ x + z", COUNTS)
    close(fit.effects()["estimate"][0], fit.coef["x"] * COUNTS["n"].mean())


def test_default_intervals_cover_overdispersed_counts():
    rng, covered = np.random.default_rng(1), []
    for _ in range(1000):
        x = rng.normal(size=100)
        data = {"x": x, "y": rng.poisson(np.exp(0.7 + 0.5 * x) * rng.gamma(1, 1, 100))}
        low, high = bh.poisson("y ~ x", data).tidy().select("conf_low", "conf_high").row(1)
        covered.append(low < 0.5 < high)
    assert np.mean(covered) > 0.91


def test_the_bootstrap_agrees_with_the_sandwich():
    fit = bh.poisson("n ~ x + g", COUNTS, vcov="HC0")
    close(fit.bootstrap(2000)["std_error"], fit.se, 0.08)


def test_separated_rows_are_named_and_left_out(supply):
    with pytest.warns(bh.BetahatWarning) as caught:
        fit = bh.poisson("y ~ x + d + factor(g)", supply(SEPARATED), vcov="classical")
    assert "in 2 rows" in str(caught[0].message)
    assert "row 2" in str(caught[0].message)
    close([fit.coef["x"], fit.se["x"]], [0.4884559437, 0.5391643086], 1e-7)
    assert np.isnan(fit.coef["d"])
    assert "2 rows left out as separated" in str(fit)
    with pytest.warns(bh.BetahatWarning, match="Extrapolation"):
        assert fit.predict(SEPARATED)["prediction"].is_null().arg_true().to_list() == [0, 1]


@pytest.mark.parametrize(
    ("y", "message"), [([1, 2, -1, 4], "y is -1 in row 3"), ([0, 0, 0, 0], "0 in every row")]
)
def test_a_response_that_does_not_suit(y, message):
    with pytest.raises(bh.DataError, match=message):
        bh.poisson("y ~ x", {"y": y, "x": [1, 2, 3, 5]})


def test_counts_are_never_treated_as_gaussian():
    fit = bh.poisson("n ~ x", COUNTS)
    assert not {"shapiro_wilk", "breusch_pagan"} & set(fit.check().tidy()["test"])
    assert not {"sigma", "r_squared"} & set(fit.glance().columns)
    for call in (fit.steps, lambda: bh.anova(fit, bh.ols("n ~ x + z", COUNTS))):
        with pytest.raises(bh.OptionError):
            call()


def test_glm_names_its_choices():
    close(bh.glm("b ~ x", SURVEY, "binomial").se, bh.logit("b ~ x", SURVEY).se)
    close(bh.glm("y ~ x", SURVEY, "gaussian").se, bh.ols("y ~ x", SURVEY).se)
    with pytest.raises(bh.OptionError, match="needs a family"):
        bh.glm("n ~ x", COUNTS)
    with pytest.raises(bh.OptionError, match="Choose one of 'log'"):
        bh.glm("n ~ x", COUNTS, "poisson", link="logit")

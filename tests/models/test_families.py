import math
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

import betahat as bh
from betahat.models.families.binomial import Binomial
from betahat.models.families.gamma import Gamma
from betahat.models.families.links import LOG
from betahat.models.families.negative_binomial import NegativeBinomial
from betahat.models.families.probability_links import CLOGLOG, PROBIT
from betahat.models.glm.likelihood import Likelihood
from tests.support import SURVEY, close, reference

R = reference("families")
_T, _Y = pl.col("t"), pl.col("y")
DATA = (
    SURVEY.sort("t")
    .with_columns(n=(_Y * (_T % 5) ** 2 / 12).floor(), m=3 + _T % 7)
    .with_columns(
        s=(pl.col("m") * _Y.rank() / (pl.len() + 1) * (1 + _T % 3) / 3.2).floor(),
        rare=((pl.col("b") == 1) & (_T % 2 == 0)).cast(pl.Int64),
    )
    .with_columns(share=pl.col("s") / pl.col("m"))
)
PAIR = "cbind(s, m - s)"
MODELS = {
    "probit": ("b ~ x + g + log(z)", "binomial", {"link": "probit"}),
    "cloglog": ("b ~ x + g + offset(log(w))", "binomial", {"link": "cloglog"}),
    "log": ("rare ~ z + g", "binomial", {"link": "log"}),
    "grouped_logit": (f"{PAIR} ~ x + g", "binomial", {}),
    "grouped_probit": (f"{PAIR} ~ x + g", "binomial", {"link": "probit"}),
    "grouped_cloglog": (f"{PAIR} ~ 0 + x + z", "binomial", {"link": "cloglog"}),
    "grouped_log": (f"{PAIR} ~ z + g", "binomial", {"link": "log"}),
    "gamma": ("y ~ x * g + log(z)", "gamma", {}),
    "weighted_gamma": ("y ~ x + z + offset(log(w))", "gamma", {"weights": "w"}),
    "negative_binomial": ("n ~ x + g + log(z)", "negative_binomial", {}),
    "weighted_negative_binomial": (
        "n ~ x + z + offset(log(w))",
        "negative_binomial",
        {"weights": "w"},
    ),
}
LINKS = ("logit", "probit", "cloglog", "log")


def fitted(name, data=DATA, **more):
    formula, family, options = MODELS[name]
    return bh.glm(formula, data, family, **options, **more)


@pytest.mark.parametrize("name", MODELS)
def test_against_r(name):
    expected, fit = R[name], fitted(name, vcov="classical")
    close(fit.coef, expected["coef"], 1e-8)
    close(fit.se, expected["classical"], 1e-8)
    close(fit.tidy()["p_value"], expected["p_value"], 1e-6)
    close(fit.glance().select(list(expected["glance"])).row(0), expected["glance"], 1e-8)
    if expected["theta_std_error"]:
        close(fit.glance()["theta_std_error"], expected["theta_std_error"], 1e-7)
    for kind, options in {
        "HC0": {"vcov": "HC0"},
        "HC3": {"vcov": "HC3"},
        "cr1": {"vcov": "CR1", "cluster": "firm"},
        "hac": {"vcov": "HAC", "lags": 3, "order": "t"},
    }.items():
        close(fitted(name, **options).se, expected[kind], 1e-7)
    close(fit.anova(type=2)["statistic"][:-1], expected["type2"], 1e-6)
    augmented = fit.augment()[:5]
    close(augmented["cooks_d"], expected["cooks_d"], 1e-6)
    close(augmented["std_residual"], expected["std_residual"], 1e-6)
    if not expected["theta_std_error"]:
        # R divides a negative binomial's by an estimated scale, though its dispersion is 1.
        close(augmented["student_residual"], expected["student_residual"], 1e-6)
    close(fit.predict(DATA[:3], scale="link")["prediction"], np.array(expected["link"])[:, 0], 1e-8)


@pytest.mark.parametrize("name", ["grouped_log", "gamma", "negative_binomial"])
def test_every_source_and_a_saved_copy(name, supply, tmp_path):
    close(fitted(name, supply(DATA), vcov="classical").se, R[name]["classical"], 1e-8)
    fit = fitted(name, supply(DATA))
    close(fit.se, fitted(name).se, 1e-7)
    fit.save(tmp_path / "fit.json")
    for copy in (bh.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.tidy().equals(fit.tidy())
        assert copy.glance().equals(fit.glance())
        assert copy.predict(DATA[:3], "confidence").equals(fit.predict(DATA[:3], "confidence"))


def test_nested_fits_and_profiles_allow_for_theta_and_dispersion():
    smaller = bh.glm("n ~ x + g", DATA, "negative_binomial")
    step = bh.anova(smaller, fitted("negative_binomial"))
    close(step["statistic"], R["nested"]["negative_binomial"], 1e-6)
    step = bh.anova(bh.glm("y ~ x", DATA, "gamma"), fitted("gamma", vcov="classical"))
    close(step.select("statistic", "p_value").row(0), R["nested"]["gamma"], 1e-6)
    for name, limits in R["profile"].items():
        # R interpolates its profile.
        close(
            fitted(name, vcov="classical")
            .tidy(interval="profile")[1, ["conf_low", "conf_high"]]
            .row(0),
            limits,
            2e-3,
        )


def test_small_cases():
    i = np.arange(1, 25)
    x = i**2 % 7
    e = 5 * i % 11 + i**3 % 5 + 7 * i % 13
    data = {"x": x, "y": 2 * x + e + (i + 3) // 4 + (i**2 + 3 * i) % 17 + 7 * i % 13}
    probit, gamma = bh.probit("I(y > 36) ~ x", data), bh.glm("y ~ x", data, "gamma")
    close([probit.coef["x"], probit.se["x"]], [0.6300073853, 0.2409519862], 1e-8)
    close([gamma.coef["x"], gamma.se["x"]], [0.09535787469, 0.02772963259], 1e-8)
    doses = {"x": [1, 2, 3, 4, 5], "s": [1, 3, 4, 7, 9]}
    close(bh.logit("cbind(s, 10 - s) ~ x", doses).coef, [-3.162876, 1.014868], 1e-6)


@pytest.mark.parametrize("link", LINKS)
def test_three_ways_to_write_grouped_data_agree(link):
    pair = bh.glm(f"{PAIR} ~ z + g", DATA, "binomial", link=link)
    for left in ("share", "I(s / m)"):
        share = bh.glm(f"{left} ~ z + g", DATA, "binomial", link=link, weights="m")
        close(share.se, pair.se)
        close(share.glance()["aic"], pair.glance()["aic"])
    outcomes = pl.concat(
        [DATA.with_columns(hit=1, k="s"), DATA.with_columns(hit=0, k=pl.col("m") - pl.col("s"))]
    )
    single = bh.glm("hit ~ z + g", outcomes, "binomial", link=link, counts="k")
    close(single.coef, pair.coef, 1e-8)
    close(single.se, pair.se, 1e-7)
    for grouped in (pair, share):
        for key in ("estimate", "std_error"):
            close(grouped.effects()[key], single.effects()[key], 1e-6)
            close(grouped.means("g")[key], single.means("g")[key], 1e-6)


def test_rows_without_trials_are_dropped_and_firth_takes_groups():
    doses = {"x": [1, 2, 3, 4, 9], "s": [0, 0, 4, 5, 0], "f": [5, 3, 0, 0, 0]}
    pair = bh.logit("cbind(s, f) ~ x", doses, firth=True)
    single = {"x": [1, 2, 3, 4], "hit": [0, 0, 1, 1], "k": [5, 3, 4, 5]}
    close(pair.coef, bh.logit("hit ~ x", single, counts="k", firth=True).coef, 1e-6)
    assert pair.glance()["nobs"][0] == 4


@pytest.mark.parametrize("name", ["gamma", "negative_binomial", "grouped_probit"])
def test_counts_are_repeated_rows(name):
    repeated = DATA[np.repeat(np.arange(len(DATA)), DATA["m"])]
    counted, written = fitted(name, counts="m"), fitted(name, repeated)
    close(counted.se, written.se, 1e-8)
    close(counted.glance()["bic"], written.glance()["bic"])


@pytest.mark.parametrize("scale", [1e-50, 1e50])
def test_gamma_in_any_units(scale):
    data = DATA.with_columns(_Y * scale)
    close(fitted("gamma", data, vcov="classical").se, R["gamma"]["classical"], 1e-7)
    close(fitted("gamma", data).se, fitted("gamma").se, 1e-7)


def test_theta_is_infinite_without_overdispersion():
    steady = DATA.with_columns(n=5 + _T % 3)
    with pytest.warns(bh.BetahatWarning, match="no overdispersion"):
        fit = bh.glm("n ~ x", steady, "negative_binomial")
    poisson = bh.poisson("n ~ x", steady, vcov="classical")
    assert fit.glance()["theta"][0] == math.inf
    close(fit.se, poisson.se, 1e-7)
    close(fit.glance()["log_lik"], poisson.glance()["log_lik"])


@pytest.mark.parametrize(("mean", "theta"), [(0.3, 0.05), (4, 2), (1e8, 3), (1e4, 1e5)])
def test_theta_maximises_the_likelihood(mean, theta):
    y = np.random.default_rng(1).negative_binomial(theta, theta / (theta + mean), 3000)
    found = bh.glm("y ~ 1", {"y": y}, "negative_binomial").glance()

    def loss(log_theta):
        return -stats.nbinom.logpmf(
            y, np.exp(log_theta), 1 / (1 + y.mean() / np.exp(log_theta))
        ).sum()

    best = optimize.minimize_scalar(loss, bounds=(-5, 14), options={"xatol": 1e-9})
    close(found["theta"], np.exp(best.x), 1e-3)
    close(found["log_lik"], -best.fun, 1e-7)


def test_a_large_count_that_is_fitted_exactly_does_not_hide_overdispersion():
    data = {"y": [0, 9, 0, 1, 14, 0, 2, 0, 100_000], "d": [0] * 8 + [1]}
    theta = bh.glm("y ~ d", data, "negative_binomial").glance()["theta"][0]
    assert 0.1 < theta < 1


@pytest.mark.parametrize(
    "family",
    [*(Binomial(link, True) for link in Binomial.links), Gamma(LOG), NegativeBinomial(LOG, 1.5)],
    ids=lambda family: family.wording.short_title,
)
def test_scores_and_curvatures_are_the_derivatives_of_the_deviance(family):
    y, linear, h = np.full(7, 0.3), np.linspace(-6, -0.2, 7), 1e-5
    _, scores, curvatures = family.assess_observed(y, linear)
    above, below = (family.assess_observed(y, linear + step) for step in (h, -h))
    close(scores, (below[0] - above[0]) / (4 * h), 1e-6)
    close(curvatures, (below[1] - above[1]) / (2 * h), 1e-5)


def test_both_tails_keep_their_digits():
    one, zero, far = np.ones(1), np.zeros(1), np.array([30.0])
    close(Binomial(PROBIT).assess(one, far)[0], 2 * stats.norm.sf(30), 1e-12, 0)
    close(Binomial(PROBIT).assess(zero, 10 * far)[0], -2 * stats.norm.logsf(300), 1e-14)
    close(Binomial(CLOGLOG).assess(one, -30 * far)[:2], [1800, 1], 1e-14)
    close(Binomial(CLOGLOG).assess(one, np.log(10 * far))[0], 2 * math.exp(-300), 1e-12, 0)
    close(Binomial(CLOGLOG).assess(zero, -far)[0], 2 * math.exp(-30), 1e-14, 0)


@pytest.mark.parametrize("name", ["probit", "cloglog", "grouped_log", "gamma"])
def test_newton_takes_few_passes(name, monkeypatch):
    widths, at = [], Likelihood.at
    monkeypatch.setattr(Likelihood, "at", lambda *args: widths.append(len(args[1])) or at(*args))
    fitted(name)
    assert sum(width > 1 for width in widths) <= 8


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("left", ["hit", "cbind(3 * hit, 3 - 3 * hit)"])
def test_separation_is_named_for_every_link(link, left):
    data = DATA.with_columns(hit=pl.col("rare") * (_T > 9), early=_T <= 9)
    with pytest.raises(bh.FitError, match=r"separation: in 9 rows.* by early"):
        bh.glm(f"{left} ~ z + early", data, "binomial", link=link)


@pytest.mark.parametrize("link", LINKS[:3])
def test_complete_separation_is_named(link):
    with pytest.raises(bh.FitError, match=r"Complete separation.* by x.*firth=True"):
        bh.glm("I(x > median(x)) ~ x + z", DATA, "binomial", link=link)


def test_the_log_link_predicts_no_probability_above_1():
    fit = bh.glm(f"{PAIR} ~ x", DATA.filter(pl.col("x") < 6), "binomial", link="log")
    with pytest.warns(bh.BetahatWarning, match="Extrapolation"):
        assert fit.predict({"x": [500]}, "confidence").row(0)[::2] == (1, 1)


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
def test_penalised_poisson_against_glmnet(ratio):
    formula, expected = "n ~ x + z + t + offset(log(w))", R["glmnet"][str(ratio)]
    options = {"family": "poisson", "l1_ratio": ratio, "penalty": [2, 0.5, 0.1], "folds": "fold"}
    fit = bh.elastic_net(formula, DATA, **options)
    close(fit.cross_validation()["cv_error"], expected["cv_error"], 1e-6)
    close(fit.coef, expected["coef"], 1e-5, 1e-8)


@pytest.mark.parametrize("model", [bh.lasso, bh.ridge])
@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_penalised_poisson_in_any_units(model, scale):
    plain, scaled = (
        model("n ~ x + z + g", DATA.with_columns(pl.col("n") * each), family="poisson")
        for each in (1, scale)
    )
    close(scaled.fitted, plain.fitted * scale, 1e-6, 0)


def test_penalised_poisson_from_every_source(supply):
    fit = bh.ridge("n ~ x + z + offset(log(w))", supply(DATA), family="poisson", penalty=0)
    close(fit.coef, bh.poisson("n ~ x + z + offset(log(w))", DATA).coef, 1e-6)


def test_penalised_poisson_with_more_columns_than_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 250))
    y = rng.poisson(np.exp(3 + x[:, 0]))
    data = {"y": y} | {f"x{at}": column for at, column in enumerate(x.T)}
    fit = bh.lasso("y ~ .", data, family="poisson", penalty=2.0, standardize=False)
    pulls, slopes = x.T @ (y - fit.fitted) / 40, np.array([*fit.coef.values()])[1:]
    close(pulls[slopes != 0], 2 * np.sign(slopes[slopes != 0]), 1e-6)
    assert np.abs(pulls).max() < 2 + 1e-6
    with pytest.raises(bh.DataError, match="zero or more"):
        bh.lasso("I(y - 9) ~ .", data, family="poisson")


def test_a_penalty_of_zero_on_grouped_data_is_the_plain_fit():
    fit = bh.ridge(f"{PAIR} ~ x + g", DATA, family="binomial", penalty=0)
    close(fit.coef, R["grouped_logit"]["coef"], 1e-6)


def held_out(formula, family, loss, **options):
    """The mean loss over the folds, from each fit's own predictions."""
    losses = []
    for fold in DATA["fold"].unique():
        fit = bh.glm(formula, DATA.filter(pl.col("fold") != fold), family, **options)
        test = DATA.filter(pl.col("fold") == fold)
        losses += [*loss(test, fit.predict(test)["prediction"].to_numpy(), fit)]
    return np.mean(losses)


def compared(*fits):
    table = bh.compare(dict(zip("ab", fits, strict=True)), folds="fold").tidy()
    return table.sort("model")


@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_compare_puts_families_of_one_response_on_one_loss():
    def count_loss(test, means, fit):
        theta, y = fit.glance()["theta"][0], test["n"].to_numpy()
        own = stats.nbinom.logpmf(y, theta, theta / (theta + means))
        return 2 * (stats.poisson.logpmf(y, y) - own)

    counts = compared(bh.poisson("n ~ x", DATA), bh.glm("n ~ x", DATA, "negative_binomial"))
    close(counts["cv_error"][1], held_out("n ~ x", "negative_binomial", count_loss))
    assert counts["verdict"].to_list() == ["worse", "best"]

    def log_loss(test, means, _):
        return -2 * stats.bernoulli.logpmf(test["b"].to_numpy(), means)

    events = compared(bh.logit("b ~ x", DATA), bh.probit("b ~ x", DATA))
    close(events["cv_error"][1], held_out("b ~ x", "binomial", log_loss, link="probit"))

    def squares(test, means, _):
        return np.square(test["y"].to_numpy() - means)

    gamma = bh.glm("y ~ x", DATA, "gamma")
    sizes = compared(bh.ols("log(y) ~ x", DATA), gamma)
    close(sizes["cv_error"][1], held_out("y ~ x", "gamma", squares))
    assert sizes["aic"].null_count() == 0
    assert compared(bh.poisson("y ~ x", DATA), gamma)["aic"].null_count() == 2


@pytest.mark.parametrize("name", ["negative_binomial", "grouped_probit", "gamma"])
def test_by_fits_each_group(name):
    groups = fitted(name, by="h").tidy().filter(pl.col("h") == "u")
    close(groups["std_error"], fitted(name, DATA.filter(pl.col("h") == "u")).se, 1e-7)


def test_a_group_whose_proportions_are_all_0_or_1_still_has_trials():
    data = DATA.with_columns(share=pl.when(pl.col("h") == "u").then("b").otherwise("share"))
    shares = bh.logit("share ~ x", data, weights="m", by="h").tidy()
    pairs = bh.logit("cbind(share * m, m - share * m) ~ x", data, by="h").tidy()
    close(shares["std_error"], pairs["std_error"], 1e-7)


def test_the_log_link_has_no_null_model_without_an_intercept():
    fit = bh.glm("rare ~ 0 + g", DATA, "binomial", link="log")
    assert fit.glance().select("null_deviance", "lr_p_value").row(0) == (None, None)
    assert "nan" not in f"{fit}{fit.explain()}"


def test_an_exact_gamma_fit_says_so():
    with pytest.warns(bh.BetahatWarning, match="determine y exactly"):
        bh.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 8, 16]}, "gamma")


def test_negative_binomial_sets_separated_rows_aside():
    data = DATA.with_columns(n=pl.col("n") * (_T > 4), early=_T <= 4)
    with pytest.warns(bh.BetahatWarning) as caught:
        fit = bh.glm("n ~ x + early", data, "negative_binomial")
    assert "Separation: in 4 rows" in str(caught[0].message)
    rest = bh.glm("n ~ x", data.filter(_T > 4), "negative_binomial")
    close(fit.glance()["theta"], rest.glance()["theta"], 1e-8)


@pytest.mark.parametrize("terms", ["x", "z + I(x > max(x) - 1)", "0 + x"])
def test_the_boundary_of_the_log_link_is_named(terms):
    data = {
        "x": np.arange(-4.0, 8),
        "z": np.arange(12) % 3,
        "y": [0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 1, 1],
    }
    with pytest.raises(bh.FitError, match=r"on its boundary.*poisson\(\)"):
        bh.glm(f"y ~ {terms}", data, "binomial", link="log")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.glm("n ~ x", DATA, "gamma"), r"n is 0 in row \d+.*above zero.*poisson"),
        (lambda: bh.glm("I(-y) ~ x", DATA, "negative_binomial"), "zero or more"),
        (lambda: bh.logit("share ~ x", DATA), "cbind.*weights="),
        (lambda: bh.logit("I(3 * share) ~ x", DATA, weights="m"), "proportions from 0 to 1"),
        (lambda: bh.logit("cbind(s, 2 - s) ~ x", DATA), r"2 - s is -\d in row \d+"),
        (lambda: bh.logit("cbind(0 * s, m) ~ x", DATA), "nothing to model"),
        (lambda: bh.logit(f"{PAIR} ~ x", DATA, weights="m"), "gives the trials already"),
        (lambda: bh.ridge(f"{PAIR} ~ x", DATA), "binomial model"),
        (lambda: bh.logit("cbind(s) ~ x", DATA), "successes, failures"),
        (lambda: fitted("probit", firth=True), "needs the logit link"),
        (lambda: fitted("probit").tidy(exponentiate=True), "no ratio"),
        (lambda: bh.glm("n ~ x", DATA, "negbin"), "negative_binomial"),
    ],
)
def test_what_does_not_suit_is_refused_with_the_remedy(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()

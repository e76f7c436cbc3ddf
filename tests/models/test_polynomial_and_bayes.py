import numpy as np
import polars as pl
import pytest
from scipy import stats

import betahat as bh
from tests.support import SURVEY, D, close, reference


def test_degree_errors_match_refitting_in_r(supply):
    fit = bh.polynomial("y ~ x + g", supply(SURVEY), folds="fold", rule="min")
    expected = reference("models")["degree_errors"]
    close(fit.cross_validation()["cv_error"], expected, 1e-7)
    assert fit.glance()["degree"][0] == np.argmin(expected) + 1


def test_cubic_in_years_is_found_and_shown_in_raw_powers():
    rng = np.random.default_rng(0)
    year = rng.uniform(1990, 2020, 300)
    data = {"year": year, "y": (year - 2005) ** 3 / 300 + rng.normal(size=300)}
    fit = bh.polynomial("y ~ year", data)
    assert list(fit.coef) == ["(Intercept)", "year", "I(year^2)", "I(year^3)"]
    close(fit.coef, np.polynomial.Polynomial.fit(year, data["y"], 3).convert().coef, 1e-8)
    assert bh.polynomial("y ~ year", data, degree=5).glance()["degree"][0] == 5


def test_degree_is_capped_by_the_data():
    assert bh.polynomial("y ~ c", D, folds=4).cross_validation().height <= 3


def test_flat_prior_gives_least_squares_intervals():
    flat, ols = (
        bh.bayes("y ~ x + g", SURVEY, prior="flat", weights="w"),
        bh.ols("y ~ x + g", SURVEY, weights="w"),
    )
    close(flat.tidy()["conf_low"], ols.tidy()["conf_low"])
    close(flat.tidy()["prob_positive"][1], 1 - ols.test("x > 0")["p_value"][0])
    close(flat.predict(SURVEY, "prediction")["upper"], ols.predict(SURVEY, "prediction")["upper"])


def test_posterior_against_the_textbook_formulas(supply):
    prior = {"(Intercept)": (10, 3), "x": (0, 0.2), "I(x^2)": (0.1, 0.01), "sigma": (2, 5)}
    fit = bh.bayes("y ~ x + I(x^2)", supply(SURVEY), prior=prior, weights="w")
    x, y, w = (
        np.vander(SURVEY["x"], 3, increasing=True),
        SURVEY["y"].to_numpy(),
        SURVEY["w"].to_numpy(),
    )
    means, sds = np.array(list(prior.values())[:3]).T
    precision = np.diag((2 / sds) ** 2)
    posterior = np.linalg.inv(x.T @ (x * w[:, None]) + precision)
    centre = posterior @ (x.T @ (w * y) + precision @ means)
    squares = 5 * 2**2 + w @ (y - x @ centre) ** 2 + (centre - means) @ precision @ (centre - means)
    scales = np.sqrt(squares / 245 * posterior.diagonal())
    close(fit.coef, centre)
    close(fit.tidy()["conf_high"], stats.t.ppf(0.975, 245, centre, scales))
    marginal = stats.multivariate_t(x @ means, 2**2 * np.diag(1 / w) + (x * sds**2) @ x.T, df=5)
    close(fit.glance()["log_marginal_likelihood"], marginal.logpdf(y))
    draws = fit.draws(20_000, seed=1)
    close(draws["x"].quantile(0.975), fit.tidy()["conf_high"][1], atol=0.08 * scales[1])
    close((draws["sigma"] ** 2).mean(), squares / 243, 0.005)
    assert draws.equals(fit.draws(20_000, seed=1))


def test_intervals_are_calibrated_when_the_prior_is_true():
    rng, x = np.random.default_rng(0), np.linspace(0, 3, 7)
    prior, inside = {"(Intercept)": (1, 2), "x": (-1, 0.5), "sigma": (1.5, 4)}, []
    for _ in range(600):
        sigma = 1.5 * np.sqrt(4 / rng.chisquare(4))
        a, b = rng.normal([1, -1], np.array([2, 0.5]) * sigma / 1.5)
        y = a + b * x + rng.normal(0, sigma, 7)
        fit = bh.bayes("y ~ x", {"x": np.delete(x, 3), "y": np.delete(y, 3)}, prior=prior)
        slope, new = fit.tidy(0.8).row(1, named=True), fit.predict({"x": x[3]}, "prediction", 0.8)
        inside.append(
            [slope["conf_low"] < b < slope["conf_high"], new["lower"][0] < y[3] < new["upper"][0]]
        )
    close(np.mean(inside, axis=0), [0.8, 0.8], atol=3 * (0.16 / 600) ** 0.5)


def test_default_prior_is_weak_printed_and_free_of_units():
    base = bh.bayes("y ~ x + z", SURVEY)
    moved = bh.bayes("y ~ x + z", SURVEY.with_columns(pl.col("z") * 1e6 + 1e9, pl.col("y") / 1e3))
    close(moved.fitted * 1e3, base.fitted)
    close(base.coef, bh.ols("y ~ x + z", SURVEY).coef, 0.01)
    years = SURVEY.with_columns(pl.col("x") + 2000)
    close(bh.bayes("y ~ x + x^2", years).fitted, bh.ols("y ~ x + x^2", years).fitted, 0.01)
    assert "Prior (default)" in str(base)


def test_bayes_factors():
    null, real, padded = (bh.bayes(f, SURVEY) for f in ("y ~ 1", "y ~ x", "y ~ x + firm"))
    assert bh.bayes_factor(real, null)["bayes_factor"][0] > 100
    assert bh.bayes_factor(padded, real)["bayes_factor"][0] < 1
    with pytest.raises(bh.OptionError, match="different"):
        bh.bayes_factor(bh.bayes("y ~ x", SURVEY[1:]), bh.bayes("y ~ 1", SURVEY[:-1]))


@pytest.mark.parametrize(
    "prior", ["vague", {"xx": (0, 1)}, {"x": 3}, {"x": (0, 0)}, {"sigma": (-1, 1)}]
)
def test_bad_priors(prior):
    with pytest.raises(bh.OptionError, match="prior"):
        bh.bayes("y ~ x", D, prior=prior)


@pytest.mark.parametrize(("n", "k"), [(6, 3), (20, 10), (40, 35)])
@pytest.mark.parametrize("is_stated", [False, True])
def test_a_wide_prior_leaves_sigma_and_coverage_as_least_squares_has_them(n, k, is_stated):
    rng = np.random.default_rng(n)
    data = {f"x{at}": rng.normal(size=n) for at in range(k)}
    prior = dict.fromkeys(data, (0, 1000)) if is_stated else None
    data["y"] = sum(data.values()) + rng.normal(size=n)
    fit, exact = bh.bayes("y ~ .", data, prior=prior), bh.ols("y ~ .", data)
    close(fit.glance()["sigma"], exact.glance()["sigma"], 0.04)
    # The chance that a least-squares t statistic falls inside the credible interval.
    table, own = fit.tidy(), exact.tidy()
    ends = [(table[end] - own["estimate"]) / own["std_error"] for end in ("conf_low", "conf_high")]
    close(np.diff(stats.t.cdf(ends, n - k - 1), axis=0), [0.95] * (k + 1), 0.01)


def test_default_bayes_factors_favour_the_true_model_with_few_rows():
    rng, logs = np.random.default_rng(0), []
    for _ in range(30):
        data = {f"x{at}": rng.normal(size=20) for at in range(10)}
        data["y"] = 2 * data["x0"] + rng.normal(size=20)
        true, *others = (bh.bayes(each, data) for each in ("y ~ x0", "y ~ 1", "y ~ ."))
        logs.append([bh.bayes_factor(true, other)["log_bayes_factor"][0] for other in others])
    assert (np.array(logs) > 0).all()


def test_draws_made_in_slices_are_the_same(monkeypatch):
    fit = bh.bayes("y ~ x", D)
    whole = fit.draws(50)
    monkeypatch.setattr("betahat.inference.posterior._DRAWN_AT_ONCE", 14)
    close(fit.draws(50).to_numpy(), whole.to_numpy())
    with pytest.raises(bh.OptionError, match="33,333,333"):
        fit.draws(10**8)

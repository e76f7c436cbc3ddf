"""`check` offers the model that made the data, as a call that runs, and no model that did not."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl
import pytest

import betahat as bh

N = 400


def offered(fit: bh.Fit) -> dict[str, bh.Fit]:
    calls = re.findall(r"fit\.update\(model=.*\)", str(fit.check()))
    return {call: eval(call, {"fit": fit}) for call in calls}


def drawn(kind: str) -> pl.DataFrame:
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 2, N)
    means = np.exp(0.8 * x)
    responses = {
        "poisson": rng.poisson(means),
        "negative_binomial": rng.poisson(means * rng.gamma(1.2, 1 / 1.2, N)),
        "gamma": means * rng.gamma(2, 0.5, N),
        "signed": x + (0.2 + x) * rng.normal(size=N),
        "rounded": np.round(50 + 3 * x + (1 + 2 * x) * rng.normal(size=N)),
    }
    return pl.DataFrame({"x": x, "y": responses[kind], "g": np.arange(N) % 50, "w": 1 + x})


def many_terms(rows: int, columns: int, is_count: bool = False) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, columns))
    y = rng.poisson(np.exp(0.6 * x[:, 0])) if is_count else 2 * x[:, 0] + rng.normal(size=rows)
    return {"y": y, **{f"x{at}": column for at, column in enumerate(x.T)}}


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"sampling_weights": "w"}])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
def test_least_squares_is_offered_the_true_family(family: str, options: dict[str, str]) -> None:
    fits = offered(bh.ols("y ~ x", drawn(family), **options))
    [call] = [call for call in fits if re.search("poisson|family", call)]
    assert family in call
    assert fits[call].tidy()["estimate"][1] == pytest.approx(0.8, abs=0.2)


@pytest.mark.parametrize("kind", ["signed", "rounded"])
def test_no_family_is_offered_for_normal_errors_of_unequal_spread(kind: str) -> None:
    assert not re.search("poisson|family", " ".join(offered(bh.ols("y ~ x", drawn(kind)))))


def test_overdispersed_poisson_is_offered_the_negative_binomial() -> None:
    [fit] = offered(bh.poisson("y ~ x", drawn("negative_binomial"))).values()
    assert fit.glance()["theta"][0] == pytest.approx(1.2, abs=0.4)


@pytest.mark.parametrize("columns", [15, 30])
def test_many_idle_terms_are_offered_selection_and_the_lasso(columns: int) -> None:
    fits = offered(bh.ols("y ~ .", many_terms(50, columns)))
    [chosen] = [fit for call, fit in fits.items() if "select" in call]
    assert "x0" in chosen.tidy()["term"]
    assert 'fit.update(model="lasso")' in fits


def test_many_terms_for_counts_are_offered_a_poisson_lasso() -> None:
    fits = offered(bh.poisson("y ~ .", many_terms(60, 15, is_count=True)))
    assert "poisson" in str(fits['fit.update(model="lasso")'])


def test_enough_rows_raise_no_doubt_about_many_terms() -> None:
    assert "sample size" not in bh.ols("y ~ .", many_terms(200, 10)).check().tidy()["assumption"]


def test_a_repaired_negative_binomial_shows_its_gain_whatever_theta_does() -> None:
    data = drawn("negative_binomial").with_columns(z=(4 * pl.col("x")).exp())
    first = bh.glm("y ~ z", data, "negative_binomial")
    repaired = first.repair()
    shown = [step["deviance"] for step in repaired.repair_record()["steps"]]
    assert shown[0] == pytest.approx(-2 * first.glance()["log_lik"][0])
    assert shown[-1] < shown[0]
    assert "-2 log-likelihood" in str(repaired)


def test_a_selected_fit_is_offered_a_family_for_its_chosen_terms() -> None:
    fits = offered(bh.select("y ~ x + g", drawn("gamma")))
    assert fits['fit.update(model="glm", family="gamma")'].formula == "y ~ x"


def test_heavy_tails_without_an_outlier_are_offered_a_robust_fit() -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=N)
    errors = np.where(np.arange(N) % 8 == 0, 5 * rng.choice([-1, 1], N), rng.normal(size=N) / 2)
    fit = bh.ols("y ~ x", {"x": x, "y": x + errors})
    assert fit.check().tidy().filter(test="outliers")["verdict"][0] == "pass"
    assert {'fit.update(model="robust")', 'fit.update(model="quantile")'} <= offered(fit).keys()


@pytest.mark.parametrize("model", [bh.quantile, bh.robust])
def test_a_resistant_fit_is_offered_every_curve_that_it_misses(
    model: Callable[..., bh.Fit],
) -> None:
    x, z, errors = np.random.default_rng(0).normal(size=(3, N))
    fit = model("y ~ x + z", {"x": x, "z": z, "y": x * x + z * z + errors})
    call = fit.check().tidy().filter(assumption="linearity")["remedy"].drop_nulls()[0]
    assert {"I(x^2)", "I(z^2)"} <= {*eval(call, {"fit": fit}).tidy()["term"]}


@pytest.mark.parametrize(("kind", "is_count"), [("poisson", True), ("rounded", False)])
def test_an_explanation_points_counts_to_their_families(kind: str, is_count: bool) -> None:
    assert ("Poisson" in str(bh.ols("y ~ x", drawn(kind)).explain())) == is_count

"""Feasible weights are mild, their errors robust, and their prediction intervals calibrated."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy import stats

import betahat as bh
from tests.support import SURVEY, close

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolation")


def unequal(rng, n, k, spread):
    x = rng.normal(size=(k, n))
    y = np.exp(spread * x[0]) * rng.normal(size=n)
    return pl.DataFrame({"y": y, **{f"x{at}": column for at, column in enumerate(x)}})


def weights_by_hand(x, y):
    hat, (n, k) = x @ np.linalg.pinv(x), x.shape
    squares, share = (y - hat @ y) ** 2 / (1 - hat.diagonal()), min(0.5, 50 * k / n)
    floors, logs = share * np.sum((y - hat @ y) ** 2) / (n - k), None
    for _ in range(3):
        z = np.log(np.maximum(squares, floors))
        fitted = hat @ z
        noise = (k - 1) * np.var(z - fitted) / (n - k)
        if logs is not None and np.var(fitted - logs) <= stats.f.ppf(0.95, k - 1, n - k) * noise:
            break
        logs = fitted * max(0, 1 - noise / fitted.var())
        floors = share * np.exp(logs) * np.mean(squares / np.exp(logs))
    return np.exp(-logs)


@pytest.mark.parametrize("spread", [0, 1])
def test_against_the_method_by_hand(spread, supply):
    data = unequal(np.random.default_rng(0), 200, 2, spread)
    x = np.column_stack([np.ones(200), data["x0"], data["x1"]])
    weighted = data.with_columns(w=weights_by_hand(x, data["y"].to_numpy()))
    fit = bh.fwls("y ~ x0 + x1", supply(data))
    expected = bh.ols("y ~ x0 + x1", weighted, weights="w", vcov="HC3")
    close(fit.coef, expected.coef, 1e-7)
    close(fit.se, expected.se, 1e-7)
    found = fit.predict(data[:3], "prediction")
    assert pickle.loads(pickle.dumps(fit)).predict(data[:3], "prediction").equals(found)


@pytest.mark.parametrize("spread", [0, 0.7])
def test_intervals_cover_slopes_and_noisy_rows(spread):
    rng, slopes, noisy = np.random.default_rng(1), [], []
    for _ in range(100):
        fit = bh.fwls("y ~ .", unequal(rng, 100, 5, spread))
        new = unequal(rng, 200, 5, spread).filter(pl.col("x0") > 1)
        found = fit.predict(new, "prediction")
        slopes += (fit.tidy()["p_value"][1:] > 0.05).to_list()
        noisy += new["y"].is_between(found["lower"], found["upper"]).to_list()
    assert 0.93 <= np.mean(slopes) <= 0.98
    assert 0.88 <= np.mean(noisy) <= 0.97


def test_a_residual_near_zero_does_not_take_over():
    rng = np.random.default_rng(2)
    x, y = np.append(rng.normal(size=59), 4.0), rng.normal(size=60)
    y[-1] = np.polyval(np.polyfit(x[:-1], y[:-1], 1), 4.0) + 1e-7
    plain, fit = (model("y ~ x", {"x": x, "y": y}).augment() for model in (bh.ols, bh.fwls))
    assert fit["leverage"][-1] < plain["leverage"][-1] + 0.25


def test_a_variance_formula_with_other_columns_can_be_compared():
    fits = [bh.ols("y ~ x", SURVEY), bh.fwls("log(y) ~ x", SURVEY, variance="z")]
    close(*bh.compare(fits, folds=3).tidy()["cv_error"], 0.05)

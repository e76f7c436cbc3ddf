"""Any monotone response is undone, and its mean is the smeared one."""

import pickle

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, close

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolation")
E = pl.DataFrame(
    {"x": range(1, 17), "y": [2, 3, 7, 4, 9, 14, 8, 12, 15, 11, 13, 21, 19, 17, 25, 18]}
)
_rng = np.random.default_rng(0)
_x = _rng.uniform(size=150)
DATA = pl.DataFrame({"x": _x, "y": 4 + 2 * _x + _rng.exponential(0.4, 150).clip(0, 1.5)})
Y = DATA["y"].to_numpy()
# Each response with its inverse.
RESPONSES = {
    "log(y + 1)": lambda t: np.exp(t) - 1,
    "log1p(y)": np.expm1,
    "log(2 * y - 3, 5)": lambda t: (5**t + 3) / 2,
    "I(100 * log10(y))": lambda t: 10 ** (t / 100),
    "log(20 - y)": lambda t: 20 - np.exp(t),
    "sqrt(y)": np.square,
    "I(y^(1/3))": lambda t: t**3,
    "I(y^2)": np.sqrt,
    "I((y - 20)^2)": lambda t: 20 - np.sqrt(t),
    "I((y^0.3 - 1) / 0.3)": lambda t: (1 + 0.3 * t) ** (1 / 0.3),
    "I(1 / y)": lambda t: 1 / t,
    "I(3 / (y - 20))": lambda t: 3 / t + 20,
    "I(-1 / sqrt(y))": lambda t: t**-2.0,
    "I(y / mean(y))": lambda t: t * Y.mean(),
    "scale(log(y))": lambda t: np.exp(t * np.log(Y).std(ddof=1) + np.log(Y).mean()),
    "asinh(y)": np.sinh,
    "I(1.2^y)": lambda t: np.log(t) / np.log(1.2),
    "log(log(y))": lambda t: np.exp(np.exp(t)),
    "log(y / (10 - y))": lambda t: 10 / (1 + np.exp(-t)),
    "log(y + sqrt(y^2 + 1))": np.sinh,
}
NEW = {"x": [0.2, 0.9]}


def test_a_shifted_log_gives_the_response_itself():
    found = bh.ols("log(y + 1) ~ x", E).predict({"x": [5]}, scale="original")
    close(found["prediction"], 6.605705, 1e-7)


@pytest.mark.parametrize("response", RESPONSES)
def test_median_mean_and_limits(response):
    fit, undo = bh.ols(f"{response} ~ x", DATA), RESPONSES[response]
    plain = fit.predict(NEW, "prediction")
    found, centres = (
        fit.predict(NEW, "prediction", scale="original"),
        plain["prediction"].to_numpy(),
    )
    close(found["prediction"], undo(centres))
    close(found["mean"], undo(centres[:, None] + fit.residuals).mean(axis=1))
    close(found["lower", "upper"].to_numpy(), np.sort(undo(plain["lower", "upper"].to_numpy())))
    about = fit.predict(NEW, "confidence", scale="original")
    assert ((about["lower"] < about["mean"]) & (about["mean"] < about["upper"])).all()
    assert (
        pickle.loads(pickle.dumps(fit)).predict(NEW, "confidence", scale="original").equals(about)
    )


@pytest.mark.parametrize("response", RESPONSES)
def test_criteria_take_the_jacobian(response):
    fit, undo = bh.ols(f"{response} ~ x", DATA), RESPONSES[response]
    values = fit.fitted + fit.residuals
    slopes = (undo(values * (1 + 1e-6)) - undo(values * (1 - 1e-6))) / (2e-6 * values)
    table = bh.compare({"own": fit, "plain": bh.ols("y ~ x", DATA)}, folds=3).tidy().sort("model")
    close(table["aic"][0], fit.glance()["aic"][0] + 2 * np.log(np.abs(slopes)).sum(), 1e-5)
    close(table["cv_error"][0], table["cv_error"][1], 0.1)


@pytest.mark.parametrize("option", ["weights", "counts", "sampling_weights"])
def test_smearing_follows_the_weights(option, supply):
    fit, m = bh.ols("sqrt(y) ~ x", supply(SURVEY), **{option: "m"}), SURVEY["m"].to_numpy()
    new = {"x": [5.0], "m": [4]}
    errors = np.sqrt(m) * fit.residuals / 2 if option == "weights" else fit.residuals
    centre = fit.predict(new)["prediction"][0]
    expected = np.average((centre + errors) ** 2, weights=None if option == "weights" else m)
    close(fit.predict(new, scale="original")["mean"], expected, 1e-6)


def test_a_saved_model_keeps_fewer_numbers_than_residuals():
    fit = bh.ols("sqrt(y) ~ x", E)
    errors, _ = pickle.loads(pickle.dumps(fit))._result.remembered["error distribution"]
    assert 2 * len(errors) < E.height
    assert np.abs(errors[:, None] - fit.residuals).min() > 1e-4


def test_what_cannot_be_undone_is_the_original():
    fit = bh.ols("log(y / x) ~ x", E)
    close(fit.predict(E, scale="original")["prediction"], np.exp(fit.fitted))
    for response in ("y", "I((y - 10)^2)", "sin(y)", "I(y > 4)", "pmin(y, 9)"):
        with pytest.raises(bh.OptionError, match="monotone"):
            bh.ols(f"{response} ~ x", E).predict(E, scale="original")


def test_a_mean_past_a_pole_is_null():
    found = bh.ols("I(1 / y) ~ x", E).predict({"x": [5, 15, 40]}, scale="original")
    assert found["mean"].is_null().to_list() == [False, True, True]
    assert found["prediction"][2] is None


def test_the_interval_covers_the_mean_of_a_lognormal():
    rng, covered = np.random.default_rng(1), 0
    for _ in range(300):
        x = rng.normal(size=200)
        fit = bh.ols("log(y) ~ x", {"x": x, "y": np.exp(x + rng.normal(size=200))})
        found = fit.predict({"x": [0.0]}, "confidence", scale="original")
        covered += found["lower"][0] < np.exp(0.5) < found["upper"][0]
    assert 0.91 < covered / 300 < 0.98


@pytest.mark.parametrize(("log", "base"), [("log", np.e), ("log10", 10.0)])
def test_the_mean_of_a_weighted_log_follows_each_row_s_weight(log, base):
    fit, new = bh.ols(f"{log}(y) ~ x", SURVEY, weights="w"), {"x": [5.0, 5.0], "w": [0.2, 3.0]}
    errors = fit.residuals * np.sqrt(SURVEY["w"].to_numpy() / np.array(new["w"])[:, None])
    centre = fit.predict(new)["prediction"][0]
    close(fit.predict(new, scale="original")["mean"], (base ** (centre + errors)).mean(axis=1))


def test_without_residuals_a_weighted_log_has_the_lognormal_mean():
    fit = pickle.loads(pickle.dumps(bh.ols("log10(y) ~ x", SURVEY, weights="w")))
    fit._result.remembered.clear()
    found = fit.predict({"x": [5.0], "w": [0.5]}, scale="original")
    variance = (fit.glance()["sigma"][0] * np.log(10)) ** 2 / 0.5
    close(found["mean"], found["prediction"] * np.exp(variance / 2))

"""The default errors for time series."""

import sys

import numpy as np
import polars as pl
import pytest
from scipy import signal, stats

import betahat as bh
from betahat.diagnostics.simulation import _draw, simulate
from tests.support import close

HAC = {"vcov": "HAC", "order": "t"}


def series(rng, n, k, rho, trend=False):
    """y is noise, so every true slope is zero."""
    y, *x = signal.lfilter([1], [1, -rho], rng.normal(size=(k + 1, n + 100)))[:, 100:]
    columns = {f"x{at}": values for at, values in enumerate(x)} | {"y": y, "t": np.arange(n)}
    return columns | {"x0": np.arange(n) / n} if trend else columns


def coverage(n, k, rho, trend, samples):
    """Of the first slope's 95% interval, and of the overall test."""
    rng, hits = np.random.default_rng(n + k), []
    formula = "y ~ " + " + ".join(f"x{at}" for at in range(k))
    for _ in range(samples):
        fit = bh.ols(formula, series(rng, n, k, rho, trend), **HAC)
        hits.append([fit.tidy()["p_value"][1], fit.glance()["f_p_value"][0]])
    p_values = np.array(hits, dtype=float)
    return np.where(np.isnan(p_values), np.nan, p_values > 0.05).mean(axis=0)


@pytest.mark.parametrize(("n", "k", "trend"), [(200, 1, False), (100, 3, True)])
def test_intervals_and_joint_tests_cover_under_strong_autocorrelation(n, k, trend):
    assert all(0.9 <= share <= 0.985 for share in coverage(n, k, 0.8, trend, 300))


def cosine_errors(x, residuals, count):
    n = len(x)
    waves = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(1, count + 1), np.arange(n) + 0.5) / n)
    effects = waves @ (np.linalg.pinv(x).T * residuals[:, None])
    return effects.T @ effects / count * n / (n - x.shape[1])


def test_a_long_series_follows_the_formula_with_hotellings_test(supply):
    data = pl.DataFrame(series(np.random.default_rng(1), 2100, 2, 0.5))
    fit = bh.ols("y ~ x0 + x1", supply(data.sample(fraction=1, shuffle=True, seed=1)), **HAC)
    x = np.column_stack([np.ones(2100), data["x0"], data["x1"]])
    coef = np.linalg.lstsq(x, data["y"])[0]
    expected = cosine_errors(x, data["y"].to_numpy() - x @ coef, 65)
    close(fit.vcov(), expected)
    wald = coef[1:] @ np.linalg.solve(expected[1:, 1:], coef[1:])
    close(fit.glance()["f_p_value"], stats.f.sf(wald / 2 * 63 / 64, 2, 63))


@pytest.mark.parametrize("gaps", [False, True])
def test_spans_of_time_change_little_and_follow_no_stored_order(gaps, small_batches, monkeypatch):
    monkeypatch.setattr("betahat.inference.covariance.autocorrelation._FEWEST_SPANS", 1)
    monkeypatch.setattr("betahat.inference.covariance.serial.MOST_HELD", 900)
    data = pl.DataFrame(series(np.random.default_rng(2), 3000, 1, 0.3))
    if gaps:
        data = data.with_columns(y=pl.when(pl.col("t") % 7 != 0).then("y"))
    fit, kept = bh.ols("y ~ x0", data, **HAC), data.drop_nulls()
    x = np.column_stack([np.ones(kept.height), kept["x0"]])
    residuals = kept["y"].to_numpy() - x @ np.linalg.lstsq(x, kept["y"])[0]
    expected = cosine_errors(x, residuals, int(0.4 * kept.height ** (2 / 3)))
    close(fit.se, np.sqrt(expected.diagonal()), 0.03)
    small_batches(170)
    for stored in (data, data.reverse(), data.sample(fraction=1, shuffle=True, seed=1)):
        close(bh.ols("y ~ x0", stored, **HAC).se, fit.se)


def test_a_short_series_does_not_depend_on_the_coding_or_the_source(supply):
    data = pl.DataFrame(series(np.random.default_rng(3), 80, 2, 0.7))
    recoded = bh.ols("y ~ I(x0 + 50) + I(1000 * x1 + x0)", supply(data.reverse()), **HAC)
    close([*recoded.se.values()][2] * 1000, bh.ols("y ~ x0 + x1", data, **HAC).se["x1"])


@pytest.mark.parametrize("model", [bh.logit, bh.poisson])
def test_every_family_gets_cosines(model, tmp_path):
    data = pl.DataFrame(series(np.random.default_rng(4), 200, 2, 0.7))
    fit = model("b ~ x0 + x1", data.with_columns(b=(pl.col("y") > 0).cast(int)), **HAC)
    assert "13 cosines" in str(fit)
    fit.save(tmp_path / "fit.json")
    assert bh.load(tmp_path / "fit.json").test("x0", "x1")["df_residual"][0] == 11


@pytest.mark.parametrize("n", [40, 2100])
def test_the_simulation_uses_the_errors_of_a_fit(n):
    (sampled,) = (each for each in simulate("autocorrelation", n, 10, 0) if "HAC" in each.estimator)
    x, y, _ = _draw("autocorrelation", n, 10, np.random.default_rng(0))
    fit = bh.ols("y ~ x", {"x": x[3], "y": y[3], "t": np.arange(n)}, **HAC)
    close(sampled.errors[3], fit.se["x"])


if __name__ == "__main__":
    for n in [int(word) for word in sys.argv[1:]] or (50, 200, 2100):
        for k in (1, 5):
            for trend in (False, True):
                shares = (coverage(n, k, rho, trend, 1000) for rho in (0, 0.5, 0.8, 0.9))
                print(
                    n, k, trend, *(f"{a:.0%} ({b:.0%})" for a, b in shares), sep=" | ", flush=True
                )

"""A large fit starts from a fit to a few rows, which must change only its speed."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.pilot import Pilot
from tests.support import close

ROWS = 160_000


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, w = rng.normal(size=ROWS), rng.exponential(size=ROWS), rng.uniform(1, 3, ROWS)
    linear = 0.5 * x - 0.3 * z
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "w": w,
            "g": rng.integers(0, 12, ROWS),
            "n": rng.poisson(w * np.exp(linear)),
            "b": rng.logistic(size=ROWS) < linear,
            "size": rng.gamma(2, np.exp(linear)),
            "rare": np.arange(ROWS) % 9_000 == 31,
        }
    )


def same_without_the_pilot(monkeypatch, fit):
    passes, at = [], Likelihood.at
    monkeypatch.setattr(Likelihood, "at", lambda *args: passes.append(len(args[1])) or at(*args))
    quick, taken = fit(), sum(width > 1 for width in passes)
    monkeypatch.setattr(Pilot, "start", lambda *_: None)
    slow = fit()
    close(quick.coef, slow.coef, 1e-10)
    close(quick.se, slow.se, 1e-7)
    return taken


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("n ~ x + z + offset(log(w))", "poisson", {}),
        ("b ~ x + z + factor(g)", "binomial", {}),
        ("size ~ x + z + I(2 * x - z)", "gamma", {"weights": "w"}),
    ],
)
@pytest.mark.filterwarnings("ignore:No coefficient")
def test_three_passes_reach_the_same_fit(data, monkeypatch, formula, family, options):
    assert (
        same_without_the_pilot(monkeypatch, lambda: bh.glm(formula, data, family, **options)) <= 3
    )


def test_what_the_pilot_misses_does_no_harm(data, monkeypatch):
    odd = data.clone()
    odd[5, "x"] = 300.0
    same_without_the_pilot(monkeypatch, lambda: bh.poisson("n ~ x + z + rare", odd))


def test_separation_outside_the_pilot_is_found(data):
    with pytest.raises(bh.FitError, match=r"separation: in 18 rows.*rare"):
        bh.logit("I(b | rare) ~ x + rare", data)


def test_the_null_deviance_adds_up_over_batches(data):
    y = np.sort(data["n"].to_numpy())
    fit = bh.poisson("y ~ x", {"y": y, "x": data["x"]})
    positive = y[y > 0]
    close(fit.glance()["null_deviance"], 2 * positive @ np.log(positive / y.mean()), 1e-12)


@pytest.mark.parametrize("wild", [300, 2_011, 9_021, 29_350])
def test_robust_errors_keep_their_digits_beside_a_row_of_high_leverage(data, wild):
    x, y = np.c_[np.ones(ROWS), data["x"], data["z"]], data["n"].to_numpy().copy()
    x[1_001, 1], y[1_001] = wild, 0
    fit = bh.poisson("y ~ x + z", {"y": y, "x": x[:, 1], "z": x[:, 2]})
    means = np.exp(x @ [*fit.coef.values()])
    q, r = np.linalg.qr(x * np.sqrt(means)[:, None])
    scaled = (y - means) / np.sqrt(means) / (1 - np.square(q).sum(axis=1))
    close(fit.se, np.linalg.norm(np.linalg.solve(r, q.T * scaled), axis=1), 1e-6)

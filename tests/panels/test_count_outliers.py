"""Poisson fits with absorbed effects, beside one extreme value of a predictor."""

import numpy as np
import pytest
from scipy import optimize, special

import betahat as bh
from betahat.errors import FitError, OptionError
from betahat.models.absorbed import generalised

ROWS_IN_A_LEVEL = 80


def counts(rows):
    rng = np.random.default_rng(0)
    a = rng.normal(size=rows)
    return {"a": a, "c": rng.poisson(np.exp(0.3 * a)), "i": np.arange(rows) // ROWS_IN_A_LEVEL}


def concentrated_slope(data):
    a, c = (data[name].reshape(-1, ROWS_IN_A_LEVEL) for name in "ac")

    def score(slope):
        return (a * (c - c.sum(axis=1, keepdims=True) * special.softmax(slope * a, axis=1))).sum()

    return optimize.brentq(score, -2, 2, xtol=1e-20)


@pytest.mark.filterwarnings("ignore::betahat.errors.BetahatWarning")
@pytest.mark.parametrize(
    ("rows", "value", "count"), [(200_000, 999, 0), (200_000, 400, 1), (8_000, 1e9, 0)]
)
def test_an_outlier_is_neither_fatal_nor_separated(rows, value, count):
    data = counts(rows)
    data["a"][0], data["c"][0] = value, count
    fit = bh.poisson("c ~ a | i", data)
    assert fit.nobs == rows
    assert fit.coef["a"] == pytest.approx(concentrated_slope(data), rel=1e-6)


def test_a_step_that_is_not_finite_is_a_failure_to_converge(monkeypatch):
    monkeypatch.setattr(generalised._AbsorbedPoint, "step", lambda self, _: np.nan * self.coef)
    with pytest.raises(FitError, match="did not converge"):
        bh.poisson("c ~ a | i", counts(800))


@pytest.mark.parametrize("options", [{}, {"cluster": "i"}, {"cluster": "s"}])
def test_the_bootstrap_names_absorbed_effects_as_the_obstacle(options):
    fit = bh.poisson("c ~ a | i", counts(4800) | {"s": np.arange(4800) % 60}, **options)
    with pytest.raises(OptionError, match=r"with absorbed effects.*factor\(\)"):
        fit.bootstrap(draws=50)

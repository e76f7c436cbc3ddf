"""HCJ, and the defaults that give way to it when the spread is not what the model takes it for."""

import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import betahat as bh

SLOPE = 0.1


def noisy_at_the_far_end(kind, rng, rows=100, growth=0.6):
    x, z = rng.exponential(size=rows), rng.normal(size=rows)
    linear, spread = 1 + SLOPE * x, np.exp(growth * x)
    y = np.maximum(rng.gamma(1 / (0.3 * spread), np.exp(linear) * 0.3 * spread), 1e-50)
    if kind == "negative_binomial":
        y = rng.poisson(y)
    elif kind == "robust":
        y = linear + spread * rng.normal(size=rows)
    return pl.DataFrame({"y": y, "x": x, "z": z})


def fitted(kind, data, formula="y ~ x + z", **options):
    if kind == "robust":
        return bh.robust(formula, data, **options)
    return bh.glm(formula, data, kind, **options)


def errors_of(fit):
    return fit.glance()["vcov"][0]


def test_gamma_intervals_cover_where_classical_ones_do_not():
    rng, hits = np.random.default_rng(0), {None: 0, "classical": 0}
    for _ in range(150):
        data = noisy_at_the_far_end("gamma", rng)
        for vcov in hits:
            low, high = fitted("gamma", data, vcov=vcov).tidy()["conf_low", "conf_high"].row(1)
            hits[vcov] += low <= SLOPE <= high
    assert hits[None] >= 0.9 * 150
    assert hits["classical"] <= 0.8 * 150


@pytest.mark.parametrize("kind", ["gamma", "negative_binomial"])
def test_it_is_near_the_jackknife_of_refits(kind):
    data = noisy_at_the_far_end(kind, np.random.default_rng(1), 120, 0.2)
    fit = fitted(kind, data, vcov="HCJ")
    without = [data.filter(np.arange(120) != row) for row in range(120)]
    slopes = np.array([fitted(kind, each, vcov="classical").coef["x"] for each in without])
    assert fit.se["x"] == pytest.approx(np.linalg.norm(slopes - fit.coef["x"]), rel=0.06)


def test_for_least_squares_it_is_hc3_with_fewer_degrees_of_freedom():
    data = noisy_at_the_far_end("robust", np.random.default_rng(0))
    jackknife, hc3 = (bh.ols("y ~ x + z", data, vcov=kind).tidy() for kind in ("HCJ", "HC3"))
    assert jackknife["std_error"].to_numpy() == pytest.approx(hc3["std_error"].to_numpy())
    assert jackknife["conf_high"][1] > hc3["conf_high"][1]
    with pytest.raises(bh.OptionError, match="HCJ does not suit absorbed"):
        bh.ols("y ~ x | g", data.with_columns(g=np.arange(100) % 5), vcov="HCJ")


@pytest.mark.parametrize("kind", ["gamma", "negative_binomial", "robust"])
def test_a_sound_model_keeps_its_own_errors(kind):
    data = noisy_at_the_far_end(kind, np.random.default_rng(0), 2_000, 0.0)
    assert_frame_equal(fitted(kind, data).tidy(), fitted(kind, data, vcov="classical").tidy())


@pytest.mark.parametrize("kind", ["gamma", "negative_binomial"])
def test_the_choice_survives_recoding_sources_and_saving(kind, supply):
    data = noisy_at_the_far_end(kind, np.random.default_rng(0), 400)
    fit = fitted(kind, supply(data))
    assert errors_of(fit) == "HCJ"
    assert "classical errors are too small" in str(fit)
    recoded = fitted(kind, data, "y ~ I(1000 + x / 8) + I(x + z)")
    assert recoded.tidy()["std_error"][2] == pytest.approx(fit.se["z"], rel=1e-6)
    copy = pickle.loads(pickle.dumps(fit))
    assert_frame_equal(copy.tidy(), fit.tidy())
    assert_frame_equal(copy.predict(data[:3], "confidence"), fit.predict(data[:3], "confidence"))


@pytest.mark.parametrize("kind", ["gamma", "negative_binomial", "robust"])
def test_counts_are_repeated_rows(kind):
    data = noisy_at_the_far_end(kind, np.random.default_rng(2))
    counts = 1 + np.arange(100) % 3
    counted = fitted(kind, data.with_columns(k=counts), counts="k", vcov="HCJ")
    repeated = fitted(kind, data[np.arange(100).repeat(counts)], vcov="HCJ")
    assert_frame_equal(counted.tidy(), repeated.tidy(), rel_tol=1e-4)


def test_a_level_of_one_row_has_no_error():
    data = noisy_at_the_far_end("gamma", np.random.default_rng(0))
    with pytest.warns(bh.BetahatWarning, match="Leverage is 1"):
        fit = fitted("gamma", data.with_columns(z=1.0 * (np.arange(100) == 7)), vcov="HCJ")
    assert fit.tidy()["std_error"].is_null().to_list() == [False, False, True]

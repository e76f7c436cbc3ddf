"""One wild predictor value, beside a mean that is wrong in a known way."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.diagnostics.checks import run_checks


def findings_of(fit, assumption):
    return [each for each in run_checks(fit._result, [assumption]) if each.is_concern]


def mistyped(model, mean):
    rng = np.random.default_rng(0)
    x, z, w = rng.normal(size=(3, 1_500))
    linear = 0.5 * x + 0.3 * z + mean(x, z, w)
    y = rng.normal(linear) if model == "ols" else rng.poisson(np.exp(linear))
    x[7], y[7] = 8_765, 1
    return pl.DataFrame({"y": y, "x": x, "z": z, "w": w})


@pytest.mark.parametrize("model", ["ols", "poisson"])
def test_a_missed_interaction_neither_excuses_the_row_nor_blames_its_predictor(supply, model):
    fit = getattr(bh, model)("y ~ x + z + w", supply(mistyped(model, lambda x, z, w: 0.3 * z * w)))
    (cooks,) = (f for f in findings_of(fit, "outliers and influence") if f.test == "cooks_distance")
    assert len(cooks.details["rows"]) == 1
    assert cooks.details["largest"] == 7
    blamed = {term for each in findings_of(fit, "linearity") for term in each.details["terms"]}
    assert "z:w" in blamed
    assert "x" not in blamed


def test_a_true_curve_is_found_beside_the_row():
    fit = bh.ols("y ~ x + z + w", mistyped("ols", lambda x, z, w: 0.3 * x * x))
    text = " ".join(str(fit.check()).split())
    assert "misses a curve in x" in text
    assert "Steering the fit: row 8 " in text

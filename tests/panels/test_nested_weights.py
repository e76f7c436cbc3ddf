"""Weighted CR2 with nested absorbed effects equals the fit with dummies."""

import numpy as np
import polars as pl
import pytest

import betahat as bh


def panel(levels, clusters, rows=2000):
    rng = np.random.default_rng(0)
    data = {"j": rng.integers(0, levels, rows), "t": rng.integers(0, 5, rows)}
    data |= {"x": rng.normal(size=rows), "y": rng.normal(size=rows), "w": rng.uniform(1, 3, rows)}
    return data | {"s": data["j"] % clusters, "c": 1 + rng.poisson(2, rows)}


def test_many_nested_levels_match_club_sandwich(supply):
    fit = bh.ols("y ~ x | j + t", supply(pl.DataFrame(panel(200, 40))), cluster="s", weights="w")
    assert fit.se["x"] == pytest.approx(0.02365573, abs=5e-9)


@pytest.mark.filterwarnings("ignore:No coefficient can be estimated", "ignore:The estimate of")
@pytest.mark.parametrize(
    ("model", "formula", "effects", "levels"),
    [
        (bh.ols, "y ~ x", ["j"], 210),
        (bh.ols, "y ~ x + I(x * (s == 0))", ["j", "t"], 40),
        (bh.ols, "y ~ x", ["j", "st"], 40),
        (bh.poisson, "c ~ x", ["j", "t"], 40),
    ],
)
def test_errors_and_p_values_equal_those_with_dummies(model, formula, effects, levels):
    data = panel(levels, 3, rows=3000)
    data["st"] = data["s"] * 5 + data["t"]
    data["w"][data["j"] % 7 == 0] = 2
    dummies = "".join(f" + factor({name})" for name in effects)
    absorbed, written = (
        model(each, data, cluster="s", weights="w").tidy().filter(term="x")
        for each in (f"{formula} | {' + '.join(effects)}", formula + dummies)
    )
    for column in ("std_error", "p_value"):
        assert absorbed[column][0] == pytest.approx(written[column][0], rel=1e-9)

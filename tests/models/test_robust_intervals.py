"""A robust fit's intervals allow for how few rows, or clusters, an estimate rests on."""

from pathlib import Path

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import betahat as bh

N = 100


def skewed(rng: np.random.Generator) -> dict[str, np.ndarray]:
    x = rng.lognormal(size=N)
    return {"y": x + rng.normal(size=N), "x": x, "z": rng.normal(size=N), "g": np.arange(N) // 5}


def test_intervals_cover_with_a_skewed_predictor() -> None:
    rng = np.random.default_rng(2)
    tables = [bh.robust("y ~ x + z", skewed(rng)).tidy() for _ in range(250)]
    assert np.mean([each["conf_low"][1] <= 1 <= each["conf_high"][1] for each in tables]) >= 0.92


def test_degrees_of_freedom_are_near_satterthwaites() -> None:
    data = skewed(np.random.default_rng(0))
    # Bounded errors keep every weight near 1, so that the bread adds little uncertainty.
    data["y"] = data["x"] + np.random.default_rng(0).uniform(-1, 1, N)
    fit = bh.robust("y ~ x + z", data)
    roots = np.sqrt(fit.augment()["robustness_weight"].to_numpy())
    pulls = np.linalg.pinv(np.column_stack([np.ones(N), data["x"], data["z"]]) * roots[:, None])
    exact = (pulls**2).sum(axis=1) ** 2 / (pulls**4).sum(axis=1)
    table = fit.tidy()
    multiples = ((table["conf_high"] - table["estimate"]) / table["std_error"]).to_numpy()
    assert multiples == pytest.approx(stats.t.ppf(0.975, exact), rel=0.03)
    assert fit.test("x = 0")["p_value"][0] == pytest.approx(table["p_value"][1])


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}])
def test_a_saved_fit_keeps_its_intervals(tmp_path: Path, options: dict[str, str]) -> None:
    data = skewed(np.random.default_rng(1))
    data["y"][:5] += 50
    fit = bh.robust("y ~ x + z", data, **options)
    fit.save(tmp_path / "fit.json")
    assert fit.tidy()["conf_low"].is_finite().all()
    assert_frame_equal(bh.load(tmp_path / "fit.json").tidy(), fit.tidy())


def test_few_clusters_get_cr2_in_any_units_of_precision() -> None:
    data = skewed(np.random.default_rng(1))
    plain = bh.robust("y ~ x + z", data, cluster="g")
    weighted = bh.robust("y ~ x + z", {**data, "w": np.full(N, 9.0)}, cluster="g", weights="w")
    assert "CR2" in str(plain)
    assert_frame_equal(weighted.tidy(), plain.tidy(), rel_tol=1e-4)

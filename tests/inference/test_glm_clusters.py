"""CR2 for generalised linear models."""

import warnings

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, close

pytestmark = pytest.mark.filterwarnings("ignore:The estimate of")
DATA = SURVEY.with_columns(n=(pl.col("y") / 3).floor())


@pytest.mark.parametrize(("family", "response"), [("poisson", "n"), ("binomial", "b")])
def test_cr2_equals_its_definition(family, response, supply, tmp_path):
    data = DATA.drop_nulls(["x", "z", "k", response])
    fit = bh.glm(f"{response} ~ x + z", supply(data), family=family, cluster="k")
    mean, y = np.asarray(fit.fitted), data[response].cast(pl.Float64).to_numpy()
    root = np.sqrt(mean if family == "poisson" else mean * (1 - mean))
    x = np.column_stack([np.ones(len(y)), data["x"], data["z"]]) * root[:, None]
    bread, scores = np.linalg.inv(x.T @ x), []
    for inside in (data["k"].to_numpy() == k for k in data["k"].unique()):
        values, vectors = np.linalg.eigh(np.eye(inside.sum()) - x[inside] @ bread @ x[inside].T)
        scores.append(
            x[inside].T @ (vectors / np.sqrt(values)) @ vectors.T @ ((y - mean) / root)[inside]
        )
    close(fit.vcov(), bread @ np.transpose(scores) @ scores @ bread, 1e-6)
    fit.save(path := tmp_path / "fit.json")
    close(bh.load(path).tidy()["p_value"], fit.tidy()["p_value"])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("effects", "dummies"), [("k", "factor(k)"), ("g", "g"), ("k + g", "factor(k) + g")]
)
def test_absorbed_effects_have_the_cr2_of_their_dummies(effects, dummies, weights):
    absorbed = bh.poisson(f"n ~ x + z | {effects}", DATA, cluster="k", weights=weights)
    with warnings.catch_warnings(action="ignore"):
        written = bh.poisson(f"n ~ x + z + {dummies}", DATA, cluster="k", weights=weights)
    for column in ("std_error", "p_value"):
        close(absorbed.tidy()[column], written.tidy()[column][1:3], 1e-6)


def test_few_clusters_of_counts_are_covered_and_the_overall_test_holds_its_level():
    random, covered, rejected = np.random.default_rng(0), [], []
    for _ in range(200):
        g = np.repeat(np.arange(12), random.integers(5, 30, 12))
        z, shock = random.normal(size=(2, 12))[:, g]
        data = {"y": random.poisson(np.exp(0.5 + 0.5 * shock)), "z": z, "g": g}
        covered.append(bh.poisson("y ~ z", data, cluster="g").tidy()["p_value"][1] > 0.05)
        noisy = {"y": random.negative_binomial(1, 0.2, 150), "z": random.normal(size=150)}
        rejected.append(bh.poisson("y ~ z", noisy).glance()["lr_p_value"][0] < 0.05)
    assert np.mean(covered) > 0.91
    assert np.mean(rejected) < 0.1

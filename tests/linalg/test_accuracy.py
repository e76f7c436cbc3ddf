"""Correct digits against NIST's certified values and against exact rational arithmetic."""

import json
import math

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import digits, exact, exact_fit, exact_product, third_party

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
REGRESSIONS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
REGRESSIONS += [f"Wampler{index}" for index in range(1, 6)]
ANOVAS = ["SiRstv", "AtmWtAg", *(f"SmLs0{index}" for index in range(1, 10))]


def nist(name, supply):
    certified = json.loads(third_party("nist/certified.json").read_text())[name]
    data = pl.read_csv(third_party(f"nist/{name}.csv"), infer_schema_length=None)
    return bh.ols(certified["formula"], supply(data)), certified


@pytest.mark.parametrize("name", REGRESSIONS)
def test_nist_regression(name, supply):
    fit, certified = nist(name, supply)
    assert digits(list(fit.coef.values()), certified["coef"]) >= 13
    assert digits(list(fit.se.values()), certified["se"]) >= 13


@pytest.mark.parametrize("name", ANOVAS)
def test_nist_anova(name, supply):
    fit, certified = nist(name, supply)
    ceiling = json.loads(third_party("nist/ceilings.json").read_text())[name]["f"]
    assert digits(fit.glance()["f_statistic"][0], certified["f"]) >= min(13, ceiling - 0.5)


def problems(rng, n):
    """Each is a formula, its data, and its columns after the intercept, as exact products."""
    a, b, e = rng.normal(size=(3, n))
    year = rng.integers(1990, 2021, n).astype(float)
    when = np.sort(year + rng.random(n))
    stamp = 1.7e9 + rng.integers(0, 3600, n)
    group = rng.integers(0, 12, n)
    dummies = [[group == level] for level in range(1, 12)]
    trend = ((year - 2005) / 10) ** 3
    powers = {f"p{k}": year**k for k in range(1, 5)}
    return {
        "cubic": (
            "poly(t, 3, raw=TRUE)",
            {"t": year, "y": trend + e},
            [[year] * k for k in (1, 2, 3)],
        ),
        "sorted degree 7": (
            "poly(t, 7, raw=TRUE)",
            {"t": when, "y": np.sin(when / 3) + e},
            [[when] * k for k in range(1, 8)],
        ),
        "powers in reverse": (
            "I(t^4) + I(t^3) + I(t^2) + t",
            {"t": when, "y": e},
            [[when] * k for k in (4, 3, 2, 1)],
        ),
        "stored cubic": (
            "p1 + p2 + p3 + a",
            {**powers, "a": a, "y": trend + e},
            [[year], [year**2], [year**3], [a]],
        ),
        "stored quartic": (
            "p1 + p2 + p3 + p4",
            {**powers, "y": np.cos(year) + e / 100},
            [[column] for column in powers.values()],
        ),
        "timestamps": (
            "t * a + I(t^2)",
            {"t": stamp, "a": a, "y": stamp / 1e3 + e},
            [[stamp], [a], [stamp, stamp], [stamp, a]],
        ),
        "scales": (
            "a + b",
            {"a": a * 1e-6, "b": b * 1e6, "y": a + b + e},
            [[a * 1e-6], [b * 1e6]],
        ),
        "near-perfect": ("a + b", {"a": a, "b": b, "y": 3 + a + e * 1e-7}, [[a], [b]]),
        "perfect but for rounding": ("a + b", {"a": a, "b": b, "y": 0.1 + a / 3 + b}, [[a], [b]]),
        "near-collinear": (
            "a + b",
            {"a": a, "b": a + b * 1e-12, "y": a + e},
            [[a], [a + b * 1e-12]],
        ),
        "factor, near-perfect": (
            "factor(g) + a",
            {"g": group, "a": a, "y": group / 7 + a + e * 1e-11},
            [*dummies, [a]],
        ),
        "slopes on timestamps": (
            "factor(g) + factor(g):t",
            {"g": group, "t": stamp, "y": group + stamp / 1e3 + e},
            [*dummies, *([group == level, stamp] for level in range(12))],
        ),
    }


@pytest.mark.parametrize("name", problems(np.random.default_rng(0), 2))
@pytest.mark.parametrize(("n", "repeats"), [(100, 1), (3000, 1), (2000, 500)])
def test_nine_digits_against_exact_arithmetic(name, n, repeats, monkeypatch):
    terms, data, columns = problems(np.random.default_rng(n), n)[name]
    design = [exact(np.ones(n)), *(exact_product(*factors) for factors in columns)]
    coef, errors = exact_fit(design, exact(data["y"]), repeats)
    data = {key: np.tile(values, repeats) for key, values in data.items()}
    for compiled_from in (np.inf, 0):
        monkeypatch.setattr("betahat.linalg.kernels.loops.COMPILED_FROM_CELLS", compiled_from)
        fit = bh.ols(f"y ~ {terms}", data)
        assert digits(list(fit.coef.values()), coef) >= 9
        assert digits(list(fit.se.values()), errors) >= 9


@pytest.mark.parametrize("n", [12, 500, 200_000])
@pytest.mark.parametrize("storage", ["float64", "15 digits", "float32"])
def test_rounded_collinearity_is_aliased(n, storage):
    rng = np.random.default_rng(n)
    shares = rng.dirichlet([2, 3, 4], n).T
    if storage == "15 digits":
        shares = pl.DataFrame(shares.T).select(pl.all().round_sig_figs(15)).to_numpy().T
    shares = shares.astype(np.float32 if storage == "float32" else float)
    x = rng.normal(size=n)
    data = dict(zip("abc", shares, strict=True)) | {
        "total": shares.sum(axis=0) if storage != "15 digits" else np.ones(n),
        "far": x + 1e9,
        "x": x,
        "z": rng.normal(size=n),
        "y": rng.normal(size=n),
    }
    fit = bh.ols("y ~ a + b + c + total + far + x + z", data)
    assert [term for term, value in fit.coef.items() if math.isnan(value)] == ["c", "total", "x"]
    reduced = bh.ols("y ~ a + b + far + z", data)
    assert digits([fit.coef[term] for term in reduced.coef], list(reduced.coef.values())) >= 9


def test_exact_fit_has_exact_zeros():
    x = np.arange(50_000.0)
    fit = bh.ols("y ~ x + z", {"x": x, "z": x % 7, "y": 2 * x})
    assert list(fit.coef.values()) == [0, 2, 0]
    assert fit.glance()["sigma"][0] == 0


@pytest.mark.parametrize("size", [1e-160, 1e200])
def test_magnitudes_past_float64_squares_are_refused(size):
    with pytest.raises(bh.DataError, match=r"x .*units"):
        bh.ols("y ~ x", {"x": np.array([1, 2, 4]) * size, "y": [1, 3, 2]})

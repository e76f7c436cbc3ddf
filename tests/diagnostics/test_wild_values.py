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
    assert "x is 8765 in row 8," in text


def ages(model, slip, curve=0.0, size=2_000, seed=0):
    """The eighth age is mistyped, and its response is that of an ordinary age."""
    rng = np.random.default_rng(seed)
    age, z = rng.uniform(18, 65, size).round(), rng.normal(size=size)
    standard = (age - 41.5) / 13.6
    linear = 0.4 * standard + 0.3 * z - curve * (standard**2 - 1)
    if model == "logit":
        y = (rng.logistic(size=size) < linear) * 1
        y[7] = 0
    elif model == "poisson":
        y = rng.poisson(np.exp(linear))
        y[7] = 1
    else:
        y = rng.normal(linear)
    age[7] = slip
    return pl.DataFrame({"y": y, "age": age, "z": z})


def wild_rows(fit):
    concerns = findings_of(fit, "outliers and influence")
    return [row for each in concerns if each.test == "wild_values" for row in each.details["rows"]]


@pytest.mark.parametrize("slip", [150, 350, -432])
@pytest.mark.parametrize("model", ["ols", "poisson", "logit"])
def test_a_true_curve_does_not_excuse_a_slip(model, slip):
    fit = getattr(bh, model)("y ~ age + z", ages(model, slip, curve=0.6))
    assert wild_rows(fit) == [("row 8", slip)]
    assert any("age" in each.details["terms"] for each in findings_of(fit, "linearity"))


@pytest.mark.parametrize("model", ["ols", "poisson", "logit", "quantile"])
def test_a_slip_makes_no_curve(supply, model):
    fit = getattr(bh, model)("y ~ age + z", supply(ages(model, 8_765)))
    assert [value for _, value in wild_rows(fit)] == [8_765]
    assert not findings_of(fit, "linearity")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("curve", [0.0, 0.6])
def test_repair_does_not_hide_a_slip_in_a_reciprocal(curve, seed):
    repaired = bh.ols("y ~ age + z", ages("ols", 8_765, curve, 100, seed)).repair()
    assert repaired.formula == "y ~ age + z"
    assert "age = 8765 (row 8)" in " ".join(str(repaired).split())


def test_repair_takes_the_log_that_the_other_rows_ask_for():
    rng = np.random.default_rng(0)
    size = np.append(rng.uniform(1, 100, 299), 9_000)
    fit = bh.ols("y ~ size", {"size": size, "y": rng.normal(np.log(size), 0.2)})
    assert wild_rows(fit) == [("row 300", 9_000)]
    assert fit.repair().formula == "y ~ log(size)"


@pytest.mark.parametrize(
    ("slip", "where", "advised"),
    [(350, None, "age < 70"), (-432, None, "age > 10"), (350, "z > -2", "(z > -2) & age < 70")],
)
def test_the_remedy_loses_that_row_alone(slip, where, advised):
    fit = bh.ols("y ~ age + z", ages("ols", slip), where=where)
    assert f'fit.update(where="{advised}")' in str(fit.check())
    assert fit.update(where=advised).nobs == fit.nobs - 1


def test_a_count_where_the_curve_expects_none_is_checked():
    # Its fitted mean is about 1e-110.
    fit = bh.poisson("y ~ age + z + age^2", ages("poisson", 350, 0.6, 5_000))
    assert wild_rows(fit) == [("row 8", 350)]


@pytest.mark.parametrize("size", [40, 1_000])
def test_the_top_of_a_skewed_predictor_is_seldom_wild(size):
    rng = np.random.default_rng(0)
    samples = ({"x": x, "y": rng.normal(x)} for x in rng.lognormal(size=(60, size)))
    assert sum(bool(wild_rows(bh.ols("y ~ x", each))) for each in samples) <= 3


def test_a_dozen_slips_are_all_named_and_bend_nothing():
    data = ages("ols", 40).with_row_index()
    data = data.with_columns(pl.col.age * pl.when(pl.col.index < 12).then(10).otherwise(1))
    fit = bh.ols("y ~ age + z", data)
    assert {row for row, _ in wild_rows(fit)} == {f"row {at + 1}" for at in range(12)}
    assert fit.repair().formula == "y ~ age + z"


def test_a_slip_in_an_instrument_is_named():
    z, shared, own = np.random.default_rng(0).normal(size=(3, 400))
    x = z + shared
    z[7] = 500
    fit = bh.ols("y ~ 1 | x ~ z", {"x": x, "y": x + shared + own, "z": z})
    assert wild_rows(fit) == [("row 8", 500)]


def test_no_model_is_offered_that_the_slip_would_steer():
    tails = np.random.default_rng(1).standard_t(2, 2_000)
    data = ages("ols", 8_765).with_columns(pl.col.y + tails)
    assert 'model="quantile"' not in str(bh.ols("y ~ age + z", data).check())
    assert 'model="quantile"' in str(bh.ols("y ~ age + z", data, where="age < 70").check())


@pytest.mark.filterwarnings("ignore:.*code for missing")
@pytest.mark.parametrize("codes", [[-999], [-9, -8], [9999]])
def test_codes_for_missing_make_no_curve_however_many_rows_have_them(codes, supply):
    rng = np.random.default_rng(0)
    age = rng.integers(21, 60, 900)
    y = rng.normal(0.2 * age)
    age[::15] = codes * (60 // len(codes))
    fit = bh.ols("y ~ age", supply(pl.DataFrame({"y": y, "age": age})))
    text = " ".join(str(fit.check()).split())
    assert f"age is {codes[0]} in {60 // len(codes)} rows" in text
    assert "fit.update(where=" in text
    assert not findings_of(fit, "linearity")
    assert fit.repair().formula == "y ~ age"

"""MM regression, against robustbase and known truths."""

import pickle

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.models.resistant import descent, mm
from tests.support import SURVEY, close, reference

R = reference("resistant")
FORMULA = "y ~ x + z + g"
ROW = np.arange(1, SURVEY.height + 1)
SPOILT = SURVEY.with_columns(pl.col("y") + 40 * (ROW % 6 == 0), pl.col("x") - 30 * (ROW % 12 == 0))
LEVERED = {"x": [*range(1, 11), 30, 31], "y": [3, 6, 6, 9, 12, 12, 15, 18, 18, 21, 2, 1]}


def assert_as_lmrob(fit, expected):
    close(fit.coef, expected["coef"], 1e-7)
    close(fit.se, expected["se"], 1e-6)
    close(fit.glance()["scale"], expected["scale"], 1e-8)
    close(fit.augment()["robustness_weight"], expected["weights"], atol=1e-7)


def test_against_lmrob(supply):
    fit = bh.robust(FORMULA, supply(SPOILT))
    assert_as_lmrob(fit, R["robust"])
    close(fit.glance()["robust_r_squared"], R["robust"]["r_squared"], 1e-6)


def test_weights_and_small_samples_against_lmrob():
    assert_as_lmrob(bh.robust(FORMULA, SPOILT, weights="w"), R["robust weighted"])
    assert_as_lmrob(bh.robust("mpg ~ wt + hp", bh.dataset("mtcars")), R["robust mtcars"])


def test_outliers_with_leverage_are_named():
    fit = bh.robust("y ~ x", LEVERED)
    close(fit.coef, [1.20291, 1.96311], 5e-6)
    close(fit.glance()["scale"], 1.40762, 5e-6)
    assert "Discounted 2 of 12 observations: row 12 and row 11" in str(fit)
    assert fit.check().tidy().filter(test="discounted")["rows"][0] == "row 12, row 11"
    saved = str(pickle.loads(pickle.dumps(fit)))
    assert "Discounted 2 of 12 observations\n" in saved


@pytest.mark.parametrize("options", [{}, {"vcov": "HC3"}])
@pytest.mark.parametrize("unit", [1, 0.1, 1e-20, 1e20])
def test_an_exact_fit_says_so(unit, options):
    y = np.array([3, 5, 7, 9, 11, 13, 15, 17, 90]) * unit
    with pytest.warns(bh.BetahatWarning, match="exact.* 8 of 9"):
        fit = bh.robust("y ~ x", {"x": np.arange(1, 10), "y": y}, **options)
    close(fit.coef, [unit, 2 * unit], 1e-12, 0)
    assert fit.glance()["scale"][0] == 0
    assert fit.tidy()["std_error"].null_count() == 2
    assert fit.augment()["robustness_weight"].to_list() == [1] * 8 + [0]
    assert "exact" in str(fit.check())


@pytest.mark.parametrize(
    ("rows", "width", "levels"),
    [(100, 3, 1), (400, 10, 1), (800, 25, 1), (1_500, 2, 30), (20_000, 5, 3)],
)
@pytest.mark.parametrize("leverage", [0, 10, 1e8])
def test_two_fifths_of_the_rows_may_be_bad(rows, width, levels, leverage):
    random = np.random.default_rng(rows)
    x, g = random.normal(size=(width, rows)), np.arange(rows) // 5 % levels
    y, bad = x.sum(axis=0) + g + random.normal(size=rows) / 10, np.arange(rows) % 5 < 2
    x[0, bad] += leverage
    y[bad] = random.normal(-50, 1, bad.sum())
    data = {f"x{at}": column for at, column in enumerate(x)}
    formula = "y ~ " + " + ".join([*data, *(["factor(g)"] if levels > 1 else [])])
    fit = bh.robust(formula, data | {"y": y, "g": g})
    close([fit.coef[name] for name in data], np.ones(width), 0.05)
    assert (fit.augment()["robustness_weight"].to_numpy() < 0.1).tolist() == bad.tolist()


def test_a_pilot_sample_leads_to_the_fit_of_all_rows(supply, monkeypatch):
    random = np.random.default_rng(0)
    x, g = random.normal(size=9_000), np.minimum(random.geometric(0.5, 9_000), 10)
    y = x + g + random.normal(size=9_000) + 20 * (np.arange(9_000) < 1_500)
    data = pl.DataFrame({"x": x, "g": g, "y": y})
    piloted = bh.robust("y ~ x + factor(g)", supply(data))
    monkeypatch.setattr(mm, "_PILOT_ROWS", 10**6)
    whole = bh.robust("y ~ x + factor(g)", data)
    close(piloted.coef, whole.coef, 1e-7)
    close(piloted.se, whole.se, 1e-5)


def test_counts_are_repeated_rows():
    repeated = SPOILT[np.repeat(np.arange(SPOILT.height), SPOILT["c"])]
    counted, plain = bh.robust(FORMULA, SPOILT, counts="c"), bh.robust(FORMULA, repeated)
    close(counted.coef, plain.coef, 1e-7)
    close(counted.se, plain.se, 1e-6)


@pytest.mark.parametrize("option", ["weights", "sampling_weights"])
def test_the_scale_of_weights_changes_nothing(option):
    scaled = SPOILT.with_columns(pl.col("w") * 1e6)
    first, second = (bh.robust(FORMULA, each, **{option: "w"}) for each in (SPOILT, scaled))
    close(first.coef, second.coef, 1e-7)
    close(first.se, second.se, 1e-6)


def test_the_seed_sets_every_bit_and_hardly_matters():
    first, again, other = (bh.robust(FORMULA, SPOILT, seed=seed) for seed in (1, 1, 2))
    assert first.coef == again.coef
    close(first.coef, other.coef, 1e-7)


def test_the_bootstrap_is_near_the_sandwich():
    fit = bh.robust(FORMULA, SPOILT)
    close(fit.bootstrap()["std_error"], R["robust"]["se"], 0.1)


def test_failures_name_the_cause(monkeypatch):
    with pytest.raises(bh.FitError, match="more rows or fewer terms"):
        bh.robust("y ~ x + z", SURVEY[:4])
    monkeypatch.setattr(descent, "_MOST_STEPS", 1)
    with pytest.raises(bh.FitError, match=r"did not converge.*quantile"):
        bh.robust(FORMULA, SPOILT)


def test_checks_see_past_the_bad_rows():
    random = np.random.default_rng(1)
    x, bad = random.uniform(-2, 2, 500), np.arange(500) < 100
    line = np.where(bad, -30, x + random.normal(size=500))
    data = {"x": x + 20 * bad, "line": line, "curve": line + x * x}
    assert bh.robust("line ~ x", data).check().tidy().filter(verdict="fail").is_empty()
    failed = bh.robust("curve ~ x", data).check().tidy().filter(verdict="fail")
    assert failed["assumption"].unique().to_list() == ["linearity"]


def test_compare_uses_absolute_errors():
    data = SPOILT.with_columns(x=SURVEY["x"])
    comparison = bh.compare({"ols": bh.ols(FORMULA, data), "robust": bh.robust(FORMULA, data)})
    assert "mean absolute error" in " ".join(str(comparison).split())
    assert comparison.tidy()["model"][0] == "robust"


@pytest.mark.parametrize(("gap", "is_captured"), [(15, True), (30, False)])
def test_a_tight_cluster_captures_the_fit_only_where_it_has_the_least_scale(gap, is_captured):
    random = np.random.default_rng(0)
    x = np.append(3 + random.normal(0, 0.1, 80), random.normal(size=120))
    errors = np.append(random.normal(-gap, 0.1, 80), random.normal(size=120))
    fit = bh.robust("y ~ x", {"x": x, "y": x + errors})
    assert (abs(fit.coef["x"] - 1) > 0.5) == is_captured
    # The true line's own scale is larger, since its losses at this one pass their target.
    sizes = np.minimum(np.abs(errors) / (1.54764 * fit.glance()["scale"][0]), 1)
    assert (1 - (1 - sizes**2) ** 3).sum() > (200 - 2) / 2

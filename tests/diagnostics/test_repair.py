"""`repair` against simulated truths, and its steps against `predict`."""

import json
import pickle

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.cli.test_commands import run_here
from tests.diagnostics.repair_cases import BROKEN, SOUND, is_left_alone, predicted_means, table

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def frame(n, response, seed=0):
    random = np.random.default_rng(seed)
    data = table(random, n)
    return pl.DataFrame(data | {"y": response(e=random.standard_normal(n), r=random, **data)})


def power_law(n, seed=0):
    return frame(n, lambda e, x, z, **_: x**1.5 * z * np.exp(0.3 * e), seed)


@pytest.mark.parametrize("name", BROKEN)
def test_the_true_formula_is_found(name):
    fit, right = BROKEN[name](np.random.default_rng(1), 600)
    repaired = fit.repair()
    assert repaired.formula == right
    assert repaired.nobs == fit.nobs
    checks = repaired.check().tidy()
    assert "fail" not in checks.filter(assumption="linearity")["verdict"]


def test_sound_fits_are_left_alone():
    alone = [
        is_left_alone(case(np.random.default_rng([2, at, seed]), 100))
        for at, case in enumerate(SOUND.values())
        for seed in range(6)
    ]
    assert np.mean(alone) >= 0.9


def test_every_source_gives_the_same_repair(supply):
    data = power_law(200)
    repaired = bh.ols("y ~ x + z", supply(data), cluster="unit").repair()
    direct = bh.ols("log(y) ~ log(x) + log(z)", data, cluster="unit")
    assert dict(repaired.se) == pytest.approx(dict(direct.se), rel=1e-9)


def test_large_data_is_searched_on_a_sample_and_fitted_whole(supply, monkeypatch):
    monkeypatch.setattr("betahat.diagnostics.repair.subsample.MOST_ROWS", 300)
    data = power_law(1500)
    repaired = bh.ols("y ~ x + z", supply(data)).repair()
    assert dict(repaired.coef) == pytest.approx(dict(bh.ols("log(y) ~ log(x) + log(z)", data).coef))


def test_rare_events_survive_the_sampling(monkeypatch):
    monkeypatch.setattr("betahat.diagnostics.repair.subsample.MOST_ROWS", 1500)
    data = frame(40_000, lambda r, x, **_: r.logistic(size=len(x)) < -4.5 - (x - 5) ** 2 / 8)
    assert bh.logit("y ~ x + z", data).repair().formula == "y ~ x + z + I(x^2)"


def test_each_gain_is_that_of_the_predictions():
    data = frame(300, lambda e, x, z, **_: z * np.exp(3 - (x - 4) ** 2 / 10 + 0.1 * e))
    repaired = bh.ols("y ~ x + z", data).repair()
    formulas = ["y ~ x + z", "log(y) ~ x + log(z)", "log(y) ~ x + log(z) + I(x^2)"]
    assert repaired.formula == formulas[-1]
    for step, formula in zip(repaired.repair_record()["steps"], formulas, strict=True):
        errors = data["y"] - predicted_means(bh.ols(formula, data), data)
        assert step["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
        assert step["median_error"] == pytest.approx(errors.abs().sort()[149])


def test_the_steps_are_in_the_summary_and_survive_saving(tmp_path):
    repaired = bh.ols("y ~ x + z", power_law(100)).repair()
    repaired.save(tmp_path / "model.json")
    text = str(repaired)
    assert "Use log(y), log(x), log(z)" in text
    assert "p-values ignore the search" in " ".join(text.split())
    assert (
        str(bh.load(tmp_path / "model.json")) == str(pickle.loads(pickle.dumps(repaired))) == text
    )
    with pytest.raises(bh.DataError, match="saved model"):
        bh.load(tmp_path / "model.json").repair()


def test_an_outlier_is_reported_and_neither_deleted_nor_chased():
    data = frame(60, lambda e, x, t, **_: 10 + x + e + 40 * (t == x.argmax()))
    repaired = bh.ols("y ~ x", data).repair()
    assert len(repaired.coef) == 2
    assert repaired.nobs == 60
    assert "Not mended: outliers and influence" in str(repaired)


def test_zeros_and_negative_values_keep_their_rows():
    counts = frame(400, lambda r, x, **_: r.poisson((x / 2) ** 2))
    assert counts["y"].min() == 0
    assert bh.ols("y ~ x", counts).repair().formula == "sqrt(y) ~ x"
    shifted = frame(400, lambda e, x, **_: np.exp(x / 2 + 0.3 * e) - 20)
    fit = bh.ols("y ~ x", shifted)
    repaired = fit.repair()
    assert repaired.formula.startswith("log(y + ")
    assert repaired.nobs == 400
    losses = power_law(100).with_columns(-pl.col("y"))
    assert bh.ols("y ~ x + z", losses).repair().formula == "log(-y) ~ log(x) + log(z)"


def test_unequal_spread_alone_changes_only_the_errors():
    fit = bh.ols("y ~ x", frame(300, lambda e, x, **_: x + x * e))
    repaired = fit.repair()
    assert repaired.coef == fit.coef
    assert repaired.se == fit.update(vcov="HC3").se
    assert "constant variance" in repaired.repair_record()["allowed_for"]


def test_serial_errors_and_overdispersion_change_the_errors():
    series = frame(300, lambda e, x, **_: x + np.convolve(e, np.ones(5), "same"))
    fit = bh.ols("y ~ x", series, order="t")
    assert fit.repair().se == fit.update(vcov="HAC").se
    visits = frame(300, lambda e, r, x, **_: r.poisson(np.exp(x / 4 + 0.6 * e)))
    assert (
        bh.poisson("y ~ x", visits, vcov="classical").repair().se == bh.poisson("y ~ x", visits).se
    )


def test_counts_are_repeated_rows():
    data = power_law(80).with_columns(k=1 + pl.col("t") % 3)
    repeated = data[np.repeat(np.arange(80), data["k"])]
    counted, whole = (
        bh.ols("y ~ x + z", data, counts="k").repair(),
        bh.ols("y ~ x + z", repeated).repair(),
    )
    assert dict(counted.coef) == pytest.approx(dict(whole.coef))


def test_a_wave_needs_a_spline_and_a_line_through_zero_an_intercept():
    wave = frame(300, lambda e, x, **_: np.sin(x) + 0.2 * e)
    assert bh.ols("y ~ x + g", wave).repair().formula.startswith("y ~ ns(x, ")
    assert bh.ols("y ~ 0 + x", frame(100, lambda e, x, **_: 20 + x + e)).repair().formula == "y ~ x"


def test_offsets_interactions_and_the_dot_are_carried_along():
    data = frame(500, lambda r, x, g, w, **_: r.poisson(5 * w * x ** (1 + (g == "b"))))
    repaired = bh.poisson("y ~ x * g + offset(log(w))", data).repair()
    assert repaired.formula == "y ~ log(x) * g + offset(log(w))"
    dotted = bh.ols("y ~ .", power_law(200).select("y", "x", "z", "w"), sampling_weights="w")
    assert dotted.repair().formula == "log(y) ~ log(x) + log(z)"


@pytest.mark.parametrize("seed", range(8))
def test_no_prediction_between_the_rows_is_absurd(seed):
    random = np.random.default_rng(seed)
    x = np.exp(3 * random.standard_normal(40))
    y = np.sqrt(x) / (1 + np.sqrt(x) / 10) * np.exp(0.4 * random.standard_normal(40))
    repaired = bh.ols("y ~ x", {"x": x, "y": y}).repair()
    predicted = predicted_means(repaired, {"x": np.linspace(x.min(), x.max(), 500)})
    assert -0.2 * y.max() < predicted.min() <= predicted.max() < 3 * y.max()


@pytest.mark.parametrize("model", ["fwls", "ridge", "lasso", "bayes"])
def test_other_models_stay_what_they_are(model):
    fit = getattr(bh, model)("y ~ x + z", frame(300, lambda e, x, z, **_: z - (x - 5) ** 2 + e))
    assert dict(fit.repair().coef) == dict(fit.update(". ~ . + I(x^2)").coef)


@pytest.mark.parametrize(
    ("formula", "rows"), [("y ~ 1", 50), ("y ~ g", 50), ("y ~ x + z", 4), ("I(2 * x) ~ x", 50)]
)
def test_fits_with_little_to_search(formula, rows):
    fit = bh.ols(formula, frame(rows, lambda e, **_: e))
    assert fit.repair().coef == fit.coef


def test_the_command_prints_and_saves_the_repair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    power_law(100).write_csv("data.csv")
    status, out, _ = run_here("betahat repair 'y ~ x + z' data.csv --format json --save m.json")
    printed = json.loads(out)
    assert status == 0
    assert printed["formula"] == bh.load("m.json").formula == "log(y) ~ log(x) + log(z)"
    assert [step["kind"] for step in printed["repair"]["steps"]] == ["start", "powers"]


@pytest.mark.parametrize("most_rows", [20_000, 250])
def test_absorbed_effects_are_kept_and_allowed_for(most_rows, monkeypatch):
    monkeypatch.setattr("betahat.diagnostics.repair.subsample.MOST_ROWS", most_rows)
    # Units differ in x, and their effects follow its square: pooled rows would show a curve.
    data = frame(600, lambda e, **_: e).with_columns(x=pl.col("x") + pl.col("unit") / 5)
    effects, e, x, z = (pl.col("unit") / 5 - 6) ** 2, pl.col("y"), pl.col("x"), pl.col("z")
    for model, y, right in [
        (bh.ols, 9 + effects + x + z + e, "y ~ x + z"),
        (bh.ols, 9 + effects + x + 5 * z.log() + e, "y ~ x + log(z)"),
        (bh.ols, (effects / 9 + x / 5 + z.log() + e / 5).exp(), "log(y) ~ x + log(z)"),
        (bh.poisson, (effects / 9 + x / 5 + 2 * z.log() + e / 5).exp().round(), "y ~ x + log(z)"),
    ]:
        repaired = model("y ~ x + z | unit + g", data.with_columns(y=y)).repair()
        assert repaired.formula == f"{right} | unit + g"


def test_instruments_are_kept_and_endogenous_terms_left_as_they_are():
    data = frame(800, lambda e, **_: e).with_columns(
        d=pl.col("w") + pl.col("y") + pl.col("x") ** 2 / 9
    )
    y = 2 * pl.col("d") + pl.col("x") + pl.col("y")
    sound = bh.ols("y ~ x + z | d ~ w", data.with_columns(y=y))
    assert sound.repair().formula == sound.formula
    curved = bh.ols("y ~ x + z | d ~ w", data.with_columns(y=y + 6 * pl.col("z").log()))
    assert curved.repair().formula == "y ~ x + log(z) | d ~ w"


def test_a_curve_is_found_among_many_predictors_though_its_slope_is_zero():
    random = np.random.default_rng(0)
    x = random.standard_normal((50, 400))
    y = x[:45].sum(axis=0) + x[47] ** 2 + random.standard_normal(400)
    repaired = bh.ols("y ~ .", {f"x{at}": own for at, own in enumerate(x)} | {"y": y}).repair()
    assert repaired.formula.endswith("x49 + I(x47^2)")


def test_a_panel_gets_clustered_errors_and_keeps_its_condition():
    data = frame(400, lambda e, x, **_: 5 * np.log(x) + np.convolve(e, np.ones(4), "same"))
    data = data.with_columns(unit=pl.col("t") // 10, t=pl.col("t") % 10)
    options = {"order": "t", "panel": "unit", "where": "unit > 3"}
    direct = bh.ols("y ~ log(x)", data, cluster="unit", **options)
    assert bh.ols("y ~ x", data, **options).repair().se == direct.se


@pytest.mark.parametrize("seed", range(3))
def test_a_response_of_both_signs_is_not_rescaled_at_the_cost_of_its_mean(seed):
    random = np.random.default_rng(seed)
    income, age = random.lognormal(3, 0.6, 1000), random.uniform(25, 65, 1000)
    saved = 3 * income * (age - 25) / 40 * (random.lognormal(0, 1, 1000) - 0.5)
    data = {"income": income, "age": age, "y": saved + 2 * random.normal(size=1000)}
    steps = bh.ols("y ~ income + age", data).repair()._result.repair.steps
    assert steps[-1].rmse <= 1.1 * steps[0].rmse


@pytest.mark.parametrize("seed", [12, 25])
def test_a_power_law_is_repaired_though_its_largest_rows_look_like_a_masked_group(seed):
    random = np.random.default_rng(seed)
    x = random.lognormal(0, 2, 25)
    fit = bh.ols("y ~ x", {"x": x, "y": x**0.3 * random.lognormal(0, 0.15, 25)})
    assert "mask each other" in " ".join(str(fit.check()).split())
    assert fit.repair().formula == "log(y) ~ log(x)"


def test_the_caveat_outlives_an_update_to_the_same_data(tmp_path):
    cars = bh.dataset("mtcars")
    repaired = bh.ols("mpg ~ wt", cars).repair()
    changed = repaired.update(vcov="HC3").update(". ~ . + qsec")
    changed.save(tmp_path / "changed.json")
    for fit in (changed, bh.load(tmp_path / "changed.json"), repaired.repair()):
        assert "ignore the search" in " ".join(str(fit).split())
    assert "search" not in str(repaired.update(data=cars.head(20)))


def test_a_symmetric_predictor_gets_no_shifted_log():
    for seed in range(5):
        x, e = np.random.default_rng(seed).normal(size=(2, 150))
        fit = bh.ols("y ~ x", {"x": x, "y": x - 0.15 * x * x + e / 4})
        assert fit.repair().formula == "y ~ x + I(x^2)"


@pytest.mark.parametrize("seed", range(5))
def test_a_line_is_not_bent_to_one_mistyped_predictor(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(65, 12, 100)
    y = x + rng.normal(0, 2.5, 100)
    x[0] *= 2.5
    repaired = bh.ols("y ~ x", {"x": x, "y": y}).repair()
    assert repaired.formula == "y ~ x"
    assert "outliers and influence" in repaired.repair_record()["unmended"]

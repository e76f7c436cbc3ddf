"""Quantile regression, against quantreg, a linear programme and known truths."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog
from scipy.special import ndtri

import betahat as bh
from betahat.diagnostics.checks import run_checks
from betahat.linalg import simplex
from betahat.models.resistant import narrowing
from tests.models.resistant_cases import coverage
from tests.support import SURVEY, close, reference

R = reference("resistant")
FORMULA = "y ~ x + z + g"
quiet = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def loss(residuals, tau, weights=1.0):
    return float(np.sum(weights * residuals * (tau - (residuals < 0))))


def least_loss(columns, y, tau, weights):
    """By duality, from another solver."""
    bounds = np.column_stack([(tau - 1) * weights, tau * weights])
    return -linprog(-y, A_eq=columns, b_eq=np.zeros(len(columns)), bounds=bounds).fun


def responses(random, x, g):
    n = len(x)
    return {
        "heavy tails": x + random.standard_cauchy(n),
        "counts": random.poisson(1, n) * 1.0,
        "coin": (random.random(n) < 0.5) * 0.1,
        "mostly exact": np.where(random.random(n) < 0.7, 1 + 2 * x, random.normal(size=n)),
        "one wild level": random.normal(size=n) * np.where(g == 2, 1e4, 1),
        "one constant level": np.where(g == 1, 0, random.normal(size=n)),
    }


@pytest.mark.parametrize("tau", [0.1, 0.5, 0.83])
@pytest.mark.parametrize("kind", ["plain", "weighted"])
def test_against_quantreg(tau, kind):
    fit = bh.quantile(FORMULA, SURVEY, tau, weights="w" if kind == "weighted" else None)
    expected = R[f"quantile {tau} {kind}"]
    close(fit.glance()["check_loss"], expected["loss"], 1e-12)
    close(fit.glance()["pseudo_r_squared"], expected["pseudo_r_squared"])
    if "may have the same loss" not in str(fit):
        close(fit.coef, expected["coef"])


def test_every_source_gives_the_same_fit(supply):
    fit = bh.quantile(FORMULA, supply(SURVEY), 0.83, cluster="firm")
    close(fit.coef, R["quantile 0.83 plain"]["coef"])
    close(fit.se, bh.quantile(FORMULA, SURVEY, 0.83, cluster="firm").se)


@quiet
@pytest.mark.parametrize(("tau", "unit"), [(0.5, 1.0), (0.25, 1e-12), (0.9, 1e12), (0.001, 1.0)])
def test_the_minimum_is_exact_with_ties_factors_and_weights(tau, unit):
    random = np.random.default_rng(0)
    x, g, w = random.integers(0, 4, 150) * 1.0, random.integers(0, 12, 150), random.random(150)
    for y in responses(random, x, g).values():
        data = {"y": y * unit, "x": x / unit, "g": g, "w": w}
        fit = bh.quantile("y ~ x + factor(g)", data, tau, weights="w")
        columns = np.vstack([x, np.eye(12)[g].T])
        close(loss(fit.residuals / unit, tau, w), least_loss(columns, y, tau, w), 1e-8)


@quiet
@pytest.mark.parametrize("tau", [0.5, 0.97])
def test_a_band_of_rows_gives_the_fit_of_all(tau, monkeypatch):
    random = np.random.default_rng(1)
    x, g = random.normal(size=15_000), np.minimum(random.geometric(0.5, 15_000), 11)
    for y in responses(random, x, g).values():
        data = {"y": y, "x": x, "g": g}
        banded = bh.quantile("y ~ x + factor(g)", data, tau)
        with monkeypatch.context() as patch:
            patch.setattr(narrowing, "_FEWEST_TO_THIN", 10**9)
            whole = bh.quantile("y ~ x + factor(g)", data, tau)
        close(loss(banded.residuals, tau), loss(whole.residuals, tau), 1e-12)


def test_few_rows_are_held_however_long_the_source(supply, monkeypatch):
    random = np.random.default_rng(2)
    x = np.sort(random.normal(size=60_000))
    data = pl.DataFrame({"x": x, "y": x + random.standard_t(2, len(x)) * np.exp(x / 2)})
    sizes, solve = [], narrowing.lowest_vertex
    monkeypatch.setattr(narrowing, "_HELD_ENTRIES", 12_000)
    monkeypatch.setattr(
        narrowing,
        "lowest_vertex",
        lambda rows, *rest: sizes.append(len(rows)) or solve(rows, *rest),
    )
    residuals = bh.quantile("y ~ x", supply(data), 0.3).residuals
    assert max(sizes) < 3_000
    # At the minimum, pulls from -0.7 to 0.3 on the two rows on the fit balance all others.
    on, columns = np.abs(residuals) < 1e-11, np.array([np.ones(len(x)), x])
    pulls = np.linalg.solve(columns[:, on], -columns[:, ~on] @ (0.3 - (residuals[~on] < 0)))
    assert ((pulls >= -0.7) & (pulls <= 0.3)).all()


@pytest.mark.parametrize("kind", ["plain", "ties", "weights", "wild"])
@quiet
def test_a_wide_fit_is_the_exact_minimum_after_few_steps_over_all_rows(kind, monkeypatch):
    random, size, tau = np.random.default_rng(5), 3_000, 0.3
    g, x = np.minimum(random.zipf(1.3, size), 60), random.normal(size=size)
    y, weights = np.sin(g) + random.standard_t(2, size), np.ones(size)
    if kind == "ties":
        y = np.round(y)
    elif kind == "weights":
        weights = np.exp(2 * random.normal(size=size))
    elif kind == "wild":
        y[:5], x[5:10] = 1e6, 1e4
    steps, stopping_row = [], simplex._stopping_row
    monkeypatch.setattr(
        simplex, "_stopping_row", lambda *args: steps.append(len(args[0])) or stopping_row(*args)
    )
    data = {"y": y, "x": x, "g": g, "w": weights}
    residuals = np.asarray(bh.quantile("y ~ x + factor(g)", data, tau, weights="w").residuals)
    assert steps.count(size) < 60
    # The dual linear programme, by HiGHS.
    columns = np.vstack([x, g == np.unique(g)[:, None]])
    bounds = np.outer(weights, [tau - 1, tau])
    best = -linprog(-y, A_eq=columns, b_eq=np.zeros(len(columns)), bounds=bounds).fun
    close(weights @ (residuals * (tau - (residuals < 0))), best, 1e-10)


def test_a_band_that_cannot_be_held_is_an_error(monkeypatch):
    monkeypatch.setattr(narrowing, "MOST_ENTRIES", 100)
    with pytest.raises(bh.FitError, match=r"did not converge.*Move tau"):
        bh.quantile("y ~ 1", {"y": np.arange(20_000) % 2})


def test_counts_are_repeated_rows():
    repeated = SURVEY[np.repeat(np.arange(SURVEY.height), SURVEY["c"])]
    counted, plain = (
        bh.quantile(FORMULA, SURVEY, 0.3, counts="c"),
        bh.quantile(FORMULA, repeated, 0.3),
    )
    close(counted.coef, plain.coef)
    close(counted.se, plain.se, 1e-7)


@pytest.mark.parametrize("option", ["weights", "sampling_weights"])
def test_the_scale_of_weights_changes_nothing(option):
    scaled = SURVEY.with_columns(pl.col("w") * 1e6)
    first, second = (bh.quantile(FORMULA, each, **{option: "w"}) for each in (SURVEY, scaled))
    close(first.coef, second.coef)
    close(first.se, second.se, 1e-7)


def test_how_far_a_response_lies_does_not_matter():
    fit = bh.quantile(FORMULA, SURVEY, 0.83)
    moved = SURVEY.with_columns(y=np.where(fit.residuals > 1e-9, 1e18, SURVEY["y"]))
    close(bh.quantile(FORMULA, moved, 0.83).coef, fit.coef)


@quiet
def test_of_equally_good_fits_the_lowest_is_given():
    fit = bh.quantile("y ~ 0 + g", {"y": [4, 1, 3, 2, 20, 10], "g": list("aaaabb")})
    close(fit.coef, [2, 10])
    assert "may have the same loss" in str(fit)


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": "id"}])
def test_an_extreme_quantile_has_no_errors(options):
    i = np.arange(1, 25)
    x, e, unit = i**2 % 7, 5 * i % 11 + i**3 % 5 + 7 * i % 13, (i + 3) // 4
    data = {"x": x, "e": e, "id": unit, "y": 2 * x + e + unit + (i**2 + 3 * i) % 17 + 7 * i % 13}
    with pytest.warns(bh.BetahatWarning, match="extreme quantile"):
        fit = bh.quantile("y ~ x + e", data, tau=0.02, **options)
    close(fit.coef, [-10, 4, 2])
    assert fit.tidy()["std_error"].null_count() == 3
    assert "extreme quantile" in str(pickle.loads(pickle.dumps(fit)))
    assert fit.predict(data, "confidence")["lower"].null_count() == 24
    with pytest.raises(bh.OptionError, match="extreme quantile"):
        fit.bootstrap()


@pytest.mark.parametrize("rows", [8_000, 80_000])
def test_errors_are_those_of_theory_under_unequal_spread(rows):
    random = np.random.default_rng(3)
    x = random.normal(size=rows)
    spread, columns = 0.5 + np.abs(x), np.array([np.ones(rows), x])
    fit = bh.quantile(
        "y ~ x", {"x": x, "y": spread * (random.normal(size=rows) - ndtri(0.75))}, 0.75
    )
    densities = np.exp(-(ndtri(0.75) ** 2) / 2) / np.sqrt(2 * np.pi) / spread
    bread = np.linalg.inv(columns * densities @ columns.T)
    close(fit.se, np.sqrt(np.diag(0.75 * 0.25 * bread @ columns @ columns.T @ bread)), 0.1)


def test_the_bootstrap_is_near_the_sandwich_and_follows_clusters():
    random = np.random.default_rng(4)
    g = np.arange(3_000) // 30
    x = random.normal(size=100)[g]
    data = {"x": x, "g": g, "y": x + random.normal(size=100)[g] + random.normal(size=3_000)}
    plain, clustered = bh.quantile("y ~ x", data), bh.quantile("y ~ x", data, cluster="g")
    assert clustered.se["x"] > 2 * plain.se["x"]
    for fit in (plain, clustered):
        close(fit.bootstrap(200)["std_error"], fit.se, 0.3)


@pytest.mark.parametrize(
    ("errors", "tau"),
    [("t, 3 df, spread 0.2 + abs(x)", 0.25), ("clustered", 0.9), ("t, 2 df", 0.1)],
)
def test_intervals_cover_from_a_hundred_rows(errors, tau):
    assert coverage(errors, tau, 100, 120).mean() >= 0.92


def test_several_quantiles(tmp_path):
    fits = bh.quantile(FORMULA, SURVEY, np.array([0.1, 0.5, 0.83]))
    assert list(fits) == [0.1, 0.5, 0.83]
    assert fits[0.83] is fits[-1]
    close(fits[0.83].coef, R["quantile 0.83 plain"]["coef"])
    assert fits.tidy().columns[:2] == ["tau", "term"]
    assert fits.glance()["tau"].to_list() == list(fits)
    assert "tau 0.83" in str(fits)
    assert "tau 0.1" in str(bh.table(fits))
    assert "Median" in str(bh.table([bh.ols(FORMULA, SURVEY), fits]))
    close(fits.predict(SURVEY, keep="g")["prediction_0.1"], fits[0.1].fitted)
    line = fits.plot(variable="x").axes[0].lines[0]
    close(line.get_ydata(), [fit.coef["x"] for fit in fits.values()])
    fits.save(tmp_path / "fits.json")
    for again in (bh.load(tmp_path / "fits.json"), pickle.loads(pickle.dumps(fits))):
        assert str(again) == str(fits)
    with pytest.raises(KeyError, match=r"only at 0\.1"):
        fits[0.2]
    with pytest.raises(bh.OptionError, match=r"fits\[0.1\].repair"):
        fits.repair()


@pytest.mark.parametrize("tau", [0, 1, 50, -0.1, np.nan, "0.5", True, [], [0.5, 2]])
def test_bad_quantiles_are_refused(tau):
    with pytest.raises(bh.OptionError, match="tau"):
        bh.quantile(FORMULA, SURVEY, tau)


def test_nothing_is_taken_for_a_mean():
    fit = bh.quantile("log(y) ~ x + g", SURVEY.filter(pl.col("y") > 0), 0.8)
    text = " ".join(str(fit.explain()).split())
    assert "an 80th percentile y that is" in text
    assert not any(word in text for word in ("a mean", "sigma", "AIC", "geometric"))
    assert not {"sigma", "aic", "r_squared"} & {*fit.glance().columns}
    original = fit.predict(SURVEY[:5], "confidence", scale="original")
    logs = fit.predict(SURVEY[:5], "confidence")
    assert original.columns == logs.columns
    close(original[:, :3].to_numpy(), np.exp(logs[:, :3].to_numpy()))
    with pytest.raises(bh.OptionError, match=r"tau=\[0.05, 0.95\]"):
        fit.predict(SURVEY, "prediction", 0.9)


def test_compare_uses_the_check_loss():
    fits = [bh.quantile(formula, SURVEY, 0.8) for formula in ("y ~ x + z", "y ~ 1")]
    held_out = 0.0
    for fold in SURVEY["fold"].unique():
        inside, others = (SURVEY.filter((pl.col("fold") == fold) == keep) for keep in (True, False))
        guess = np.quantile(others["y"], 0.8, method="inverted_cdf")
        held_out += loss(inside["y"].to_numpy() - guess, 0.8)
    close(bh.compare(fits, folds="fold").tidy()["cv_error"][1], held_out / SURVEY.height)
    with pytest.raises(bh.OptionError, match="predict different things"):
        bh.compare([fits[0], bh.ols("y ~ x", SURVEY)])
    with pytest.raises(bh.OptionError, match="quantiles"):
        bh.anova(fits[0], bh.quantile("y ~ x", SURVEY, 0.5))


def test_checks_judge_the_quantile_and_not_the_mean():
    random, alarms = np.random.default_rng(5), 0
    for _ in range(20):
        x = random.uniform(-2, 2, 2_000)
        data = {"x": x, "y": x + (0.3 + x * x) * random.standard_t(2, 2_000)}
        median = bh.quantile("y ~ x", data)
        alarms += any(each.is_concern for each in run_checks(median._result))
    assert alarms <= 2
    upper = median.update(tau=0.85)
    failed = upper.check().tidy().filter(verdict="fail")
    assert failed["assumption"].unique().to_list() == ["linearity"]
    assert "x^2" in upper.repair().formula

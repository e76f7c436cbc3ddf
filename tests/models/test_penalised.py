import numpy as np
import polars as pl
import pytest
from scipy.special import xlogy

import betahat as bh
from tests.support import SURVEY, close, reference

R = reference("models")
TERMS = "x * g + z + I(x^2) + k"
PENALTIES = [0.3, 0.1, 0.03, 0.01, 0.003]


def against_glmnet(case, data):
    family, ratio, weighted = case.split()
    options = {"weights": "w", "standardize": False} if weighted == "TRUE" else {}
    formula = f"{'y' if family == 'gaussian' else 'b'} ~ {TERMS}"
    fit = bh.elastic_net(
        formula,
        data,
        penalty=PENALTIES,
        l1_ratio=float(ratio),
        family=family,
        folds="fold",
        **options,
    )
    expected = R["penalised"][case]
    close(fit.path()["estimate"], expected["path"], 1e-5, 1e-6)
    if "cv_error" in expected:
        close(fit.cross_validation()["cv_error"], expected["cv_error"], 1e-6)
        close(fit.cross_validation()["std_error"], expected["std_error"], 1e-5)
        close(
            fit.glance().select("penalty", "penalty_1se").row(0),
            [expected["best"], expected["simplest"]],
        )


@pytest.mark.parametrize("case", R["penalised"])
def test_against_glmnet(case):
    against_glmnet(case, SURVEY)


@pytest.mark.parametrize("case", R["penalised"])
def test_the_solver_for_wide_data_against_glmnet(case, monkeypatch):
    monkeypatch.setattr("betahat.models.penalised.elastic_net._is_wide", lambda _: True)
    against_glmnet(case, SURVEY)


@pytest.mark.parametrize("case", ["gaussian 1 TRUE", "binomial 0.4 FALSE"])
def test_from_any_source(case, supply):
    against_glmnet(case, supply(SURVEY))


def test_default_path_and_seeded_folds(supply):
    expected, fit = (
        bh.lasso(f"y ~ {TERMS}", data, seed=3, rule="1se") for data in (SURVEY, supply(SURVEY))
    )
    close(fit.cross_validation()["penalty"][0], R["lambda_max"], 1e-8)
    close(fit.cross_validation()["cv_error"], expected.cross_validation()["cv_error"])
    assert fit.glance()["penalty"][0] > fit.glance()["penalty_min"][0]
    assert (
        fit.glance()["cv_error"][0]
        != bh.lasso(f"y ~ {TERMS}", SURVEY, rule="1se").glance()["cv_error"][0]
    )


@pytest.mark.parametrize(("n", "p"), [(60, 25), (40, 90), (50, 600)])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("ratio", [0, 0.03, 1])
@pytest.mark.parametrize("intercept", [True, False])
def test_optimality_conditions(n, p, family, ratio, intercept):
    rng = np.random.default_rng(p)
    x = (rng.normal(size=(p, n)) + 2 * rng.normal(size=n)) * rng.lognormal(0, 3, (p, 1))
    x[1], x[2] = x[0], 7.0
    y = x[0] / x[0].std() + x[3] / x[3].std() + rng.normal(size=n)
    data = {"y": y if family == "gaussian" else y > 0} | {f"x{j}": x[j] for j in range(p)}
    formula = "y ~ ." if intercept else "y ~ 0 + ."
    fit = bh.elastic_net(formula, data, penalty=0.02, l1_ratio=ratio, family=family)
    slopes = np.array(list(fit.coef.values()))[int(intercept) :]
    assert slopes[2] == 0
    x, slopes = np.delete(x, 2, axis=0), np.delete(slopes, 2)
    scaled = slopes * x.std(axis=1)
    pull = x @ fit.residuals / n / x.std(axis=1) - 0.02 * (1 - ratio) * scaled
    close(pull[scaled != 0], 0.02 * ratio * np.sign(scaled[scaled != 0]), atol=1e-8)
    assert (np.abs(pull[scaled == 0]) <= 0.02 * ratio + 1e-8).all()
    assert not intercept or abs(fit.residuals.mean()) < 1e-8
    link = fit.predict(data, scale="link")["prediction"]
    close(link, fit.coef.get("(Intercept)", 0) + slopes @ x, atol=1e-9)


def test_solver_does_not_stop_short():
    data = {"a": [1, 2, 3, 4], "b": [4, 1, 3, 2], "y": [0, 0, 1, 1]}
    fit = bh.lasso("y ~ a + b", data, penalty=0.1, family="binomial", standardize=False)
    close(fit.coef, [-5.226119, 2.024222, 0.075293], atol=1e-6)


@pytest.mark.parametrize("model", [bh.ridge, bh.lasso])
def test_units_offsets_and_no_penalty(model):
    moved = SURVEY.with_columns(pl.col("z") * 1e9, pl.col("t") + 1.7e9)
    base, fit = (model("y ~ x + z + t", data) for data in (SURVEY, moved))
    close(fit.fitted, base.fitted)
    close(
        model("y ~ x + z + t", moved, penalty=0).coef, bh.ols("y ~ x + z + t", moved).coef, 1e-8, 0
    )


def test_no_inference_and_why():
    fit = bh.lasso("y ~ x + z", SURVEY)
    assert fit.tidy()["p_value"].null_count() == 3
    for call in (fit.anova, lambda: fit.test("x = 0"), lambda: fit.predict(SURVEY, "confidence")):
        with pytest.raises(bh.OptionError, match="shrinks"):
            call()


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": -1},
        {"penalty": "a"},
        {"l1_ratio": 2},
        {"folds": 1},
        {"rule": "best"},
        {"family": "gamma"},
        {"seed": -1},
    ],
)
def test_bad_options(options):
    with pytest.raises(bh.OptionError, match=next(iter(options))):
        bh.elastic_net("y ~ x + z", SURVEY, **options)


@pytest.mark.parametrize("terms", ["g", "g + x:g", "0 + g + x:g", "0 + x + I(x^2)", "x * z"])
@pytest.mark.parametrize("wide", [False, True])
def test_no_penalty_is_the_plain_fit_however_columns_are_shifted(terms, wide, monkeypatch):
    monkeypatch.setattr("betahat.models.penalised.elastic_net._is_wide", lambda _: wide)
    for response, family, plain in (("y", "gaussian", bh.ols), ("b", "binomial", bh.logit)):
        formula = f"{response} ~ {terms}"
        for model in (bh.ridge, bh.lasso):
            fit = model(formula, SURVEY, penalty=0, family=family)
            close(fit.coef, plain(formula, SURVEY).coef, 1e-6)


def test_a_fold_with_no_usable_rows_does_not_count():
    gone = pl.col("fold") == SURVEY["fold"][0]
    gapped = SURVEY.with_columns(x=pl.when(~gone).then("x"))
    found, expected = (
        bh.lasso("y ~ x + z", data, folds="fold") for data in (gapped, SURVEY.filter(~gone))
    )
    assert found.nobs == expected.nobs
    close(found.cross_validation()["std_error"], expected.cross_validation()["std_error"])


def test_one_column_in_two_units_keeps_both_and_their_sum(supply):
    data = SURVEY.with_columns(inches=pl.col("x") / 2.54)
    fit, single = (bh.lasso(f"y ~ z + {terms}", supply(data)) for terms in ("x + inches", "x"))
    assert fit.coef["x"] * fit.coef["inches"] > 0
    close(fit.coef["x"] + fit.coef["inches"] / 2.54, single.coef["x"], 1e-8)


def test_the_fold_column_may_also_be_the_only_factor():
    data = SURVEY.with_columns(copy="g")
    found, expected = (bh.lasso("y ~ x + g", data, folds=name) for name in ("g", "copy"))
    close(found.cross_validation()["cv_error"], expected.cross_validation()["cv_error"])


@pytest.mark.filterwarnings("ignore:Extrapolation")
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_long_path_scores_folds_as_their_own_fits_do(family):
    """With this many rows, the folds' fits are predicted at most penalties."""
    random, rows = np.random.default_rng(0), 24_000
    x, level = random.normal(size=rows), np.minimum(random.geometric(0.5, rows), 11)
    linear = 0.8 * x + 0.2 * (level % 3)
    y = random.poisson(np.exp(linear)) if family == "poisson" else random.logistic(linear) > 0
    data = pl.DataFrame({"y": 1.0 * y, "x": x, "g": level, "fold": np.arange(rows) % 3})
    data = data.with_columns(h=random.integers(10, size=rows))
    formula = "y ~ x + factor(g) + factor(h)"
    fit = bh.lasso(formula, data, family=family, folds="fold")
    chosen = bh.lasso(formula, data, family=family, penalty=fit.glance()["penalty"][0])
    assert fit.coef == pytest.approx(chosen.coef, abs=1e-6)
    curve = fit._result.validation
    for at in (22, 47, 74):
        deviance = 0.0
        for fold in range(3):
            others, own = data.filter(pl.col("fold") != fold), data.filter(fold=fold)
            alone = bh.lasso(formula, others, family=family, penalty=curve.candidates[at])
            means, seen = alone.predict(own)["prediction"].to_numpy(), own["y"].to_numpy()
            rest = (
                means - seen if family == "poisson" else xlogy(1 - seen, (1 - seen) / (1 - means))
            )
            deviance += 2 * (xlogy(seen, seen / means) + rest).sum()
        assert curve.errors[at] == pytest.approx(deviance / rows, rel=1e-5)

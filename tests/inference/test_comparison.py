import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, close

FITTERS = {
    "line": lambda data: bh.ols("y ~ x", data),
    "full": lambda data: bh.ols("y ~ x + z * g", data, cluster="k"),
    "fwls": lambda data: bh.fwls("y ~ x + z * g", data),
    "lasso": lambda data: bh.lasso("y ~ x + z * g + k", data, folds="c"),
    "curve": lambda data: bh.polynomial("y ~ x", data, folds="c", rule="min"),
    "bayes": lambda data: bh.bayes("y ~ x + z * g", data),
}


@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_against_refitting_and_retuning_by_hand():
    errors = {name: np.zeros(240) for name in FITTERS}
    for fold in range(1, 6):
        held = (SURVEY["fold"] == fold).to_numpy()
        for name, fitter in FITTERS.items():
            predicted = fitter(SURVEY.filter(~held)).predict(SURVEY.filter(held))["prediction"]
            errors[name][held] = (SURVEY.filter(held)["y"] - predicted) ** 2
    table = bh.compare(
        {name: fitter(SURVEY) for name, fitter in FITTERS.items()}, folds="fold"
    ).tidy()
    best = errors[table["model"][0]]
    close(table["cv_error"], [errors[name].mean() for name in table["model"]], 1e-7)
    # One of the fits is clustered, and so are the paired errors.
    gaps = np.array([errors[name] - best for name in table["model"]])
    members = SURVEY["k"].to_dummies().to_numpy()
    sums, count = (gaps - gaps.mean(axis=1, keepdims=True)) @ members, members.shape[1]
    close(table["difference_se"], np.sqrt((sums**2).sum(axis=1) * count / (count - 1)) / 240, 1e-6)
    verdicts = dict(table.select("model", "verdict").iter_rows())
    assert verdicts["line"] == "worse"
    assert "worse" not in (verdicts["full"], verdicts["bayes"])
    assert table["aic"].null_count() == 3


def test_seeded_folds_do_not_depend_on_the_source(supply):
    tables = [
        bh.compare([bh.ols("y ~ x", data), bh.ridge("y ~ x + z", data)], folds=3).tidy()
        for data in (SURVEY, supply(SURVEY))
    ]
    close(*(table["cv_error"] for table in tables))


def test_a_log_response_is_compared_on_the_original_scale():
    plain, logged = bh.ols("y ~ x", SURVEY), bh.ols("log(y) ~ x", SURVEY)
    table = bh.compare({"plain": plain, "logged": logged}).tidy().sort("model")
    close(table["aic"][0], logged.glance()["aic"][0] + 2 * SURVEY["y"].log().sum())
    close(table["cv_error"][0], table["cv_error"][1], 0.05)


def test_binary_fits_use_deviance():
    fits = [
        bh.logit("b ~ x + z", SURVEY),
        bh.lasso("b ~ x + z", SURVEY, family="binomial", penalty=0),
    ]
    comparison = bh.compare(fits, folds=4)
    close(*comparison.tidy()["cv_error"], 1e-7)
    assert "deviance" in str(comparison)


@pytest.mark.parametrize(
    "other",
    [
        ("z ~ x", SURVEY),
        ("y ~ x", SURVEY[1:]),
        ("y ~ x", SURVEY.with_columns(pl.col("y").reverse())),
    ],
)
def test_fits_must_share_their_data(other):
    with pytest.raises(bh.OptionError, match="different"):
        bh.compare([bh.ols("y ~ x", SURVEY), bh.ols(*other)])

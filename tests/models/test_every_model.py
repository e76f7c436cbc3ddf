"""Faults that other tools have, checked for each model alike."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, close, with_missing

MODELS = {
    "ols": (bh.ols, "y"),
    "fwls": (bh.fwls, "y"),
    "polynomial": (partial(bh.polynomial, degree=2), "y"),
    "logit": (bh.logit, "b"),
    "ridge": (partial(bh.ridge, penalty=0.1), "y"),
    "lasso": (partial(bh.lasso, penalty=0.01, family="binomial"), "b"),
    "elastic_net": (partial(bh.elastic_net, penalty=0.01), "y"),
    "bayes": (bh.bayes, "y"),
}


@pytest.fixture(params=MODELS)
def fit(request):
    model, response = MODELS[request.param]
    return lambda terms, data, **options: model(f"{response} ~ {terms}", data, **options)


def test_units_and_offsets(fit):
    moved = SURVEY.with_columns(pl.col("z") * 1e12, pl.col("t") + 1.7e9)
    close(fit("x + z + t", moved).fitted, fit("x + z + t", SURVEY).fitted, 1e-7)


def test_missing_rows_are_dropped_before_anything_is_learnt(fit, supply):
    gappy = fit("scale(x) + g + poly(z, 2)", supply(with_missing(SURVEY, "g", 3)))
    close(
        gappy.coef, fit("scale(x) + g + poly(z, 2)", pl.concat([SURVEY[:2], SURVEY[3:]])).coef, 1e-7
    )
    assert gappy.augment()["fitted"].is_null().arg_true().to_list() == [2]


def test_prediction_reuses_what_was_learnt(fit):
    model = fit("scale(x) + g", SURVEY.cast({"g": pl.Enum(["0", "a", "b", "c"])}))
    close(model.predict(SURVEY[5].select("g", "x"))["prediction"], model.fitted[5])
    assert model.predict(with_missing(SURVEY[:8], "x", 3))["prediction"].null_count() == 1
    with pytest.raises(bh.DataError, match="g is 'q'"):
        model.predict({"x": [5], "g": ["q"]})


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_constant_columns_change_nothing(fit):
    close(fit("x + one", SURVEY.with_columns(one=0.3)).fitted, fit("x", SURVEY).fitted, 1e-7)


def test_pandas_objects(fit):
    pandas = SURVEY.to_pandas().astype({"x": object, "g": "string"}).set_axis(np.zeros(240))
    close(fit("x + g", pandas).coef, fit("x + g", SURVEY).coef)


def test_refusals(fit):
    with pytest.raises(bh.OptionError, match="no option 'covtype'"):
        fit("x", SURVEY, covtype="HC3")
    with pytest.raises(bh.FormulaError, match="not a function"):
        fit("print(x)", SURVEY)
    with pytest.raises(bh.DataError, match="no usable rows"):
        fit("x", SURVEY.with_columns(x=None))


def test_everything_that_a_fit_offers(fit, tmp_path):
    model = fit("x + g + log(z)", SURVEY)
    assert model.tidy().columns[:7] == [
        "term",
        "estimate",
        "std_error",
        "statistic",
        "p_value",
        "conf_low",
        "conf_high",
    ]
    assert model.glance()["nobs"][0] == 240
    assert "g = b rather than a" in str(model.explain()).replace("\n", " ")
    assert model.check().tidy()["verdict"][-1] == "untestable"
    assert model.effects()["term"].to_list() == ["x", "g[b]", "g[c]", "z"]
    assert "log(z)" in str(bh.table([model]))
    assert "<table" in model._repr_html_()
    model.report(tmp_path / "report.html")
    assert "<img" in (tmp_path / "report.html").read_text()

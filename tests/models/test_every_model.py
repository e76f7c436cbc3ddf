"""Faults that other tools have, checked for each model alike."""

import inspect

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.models.registry import MODELS
from tests.support import SURVEY, close, with_missing

# Options for the models that take them: required ones, and those that spare a search.
FIXED = {"degree": 2, "penalty": 0.01, "family": "binomial"}


@pytest.fixture(params=MODELS)
def fit(request):
    model = MODELS[request.param]
    fixed = {name: value for name, value in FIXED.items() if name in model.named_options}
    if model.name in ("ridge", "elastic_net"):
        del fixed["family"]
    if model.name == "gls":
        fixed["order"] = "t"
    response = "b" if "family" in fixed or model.families[0].coding == "event" else "y"
    function = getattr(bh, model.name)
    return lambda terms, data, **options: function(
        f"{response} ~ {terms}", data, **fixed, **options
    )


@pytest.mark.parametrize("name", MODELS)
def test_the_signature_is_the_registration(name):
    parameters = set(inspect.signature(getattr(bh, name)).parameters)
    assert parameters - {"formula", "data", "threads", "scheduler"} == {*MODELS[name].named_options}


def test_what_a_fit_cannot_do_is_refused_with_the_reason(fit):
    model, refusals = fit("x + g", SURVEY), []
    for call in (model.steps, model.draws, model.path, model.anova, model.vcov):
        try:
            call()
        except bh.OptionError as error:
            refusals.append(str(error))
    assert refusals
    assert all("which this fit does not have" in message for message in refusals)


def test_units_and_offsets(fit):
    moved = SURVEY.with_columns(pl.col("z") * 1e12, pl.col("t") + 1.7e9)
    close(fit("x + z + t", moved).fitted, fit("x + z + t", SURVEY).fitted, 1e-7)


@pytest.mark.usefixtures("client")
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
    # A search may leave the last term out.
    last = ["z"] if "log(z)" in model.coef else []
    assert model.effects()["term"].to_list() == ["x", "g[b]", "g[c]", *last]
    assert list(model.coef)[-1] in str(bh.table([model]))
    assert "<table" in model._repr_html_()
    model.report(tmp_path / "report.html")
    assert "<img" in (tmp_path / "report.html").read_text()

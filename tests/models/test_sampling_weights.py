"""Sampling weights: robust errors and weighted averages, whatever their scale."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy import stats

import betahat as bh
from betahat.sklearn import LogisticRegression, PenalizedLogisticRegression
from tests.support import SURVEY, close

SCALED = SURVEY.with_columns(pl.col("w") * 5000)
MODELS = {
    "logit": partial(bh.logit, "b ~ x + g", weights="w"),
    "classical": partial(bh.logit, "b ~ x + g", weights="w", vcov="classical"),
    "firth": partial(bh.logit, "b ~ x + g", weights="w", firth=True),
    "glm": partial(bh.glm, "b ~ x + g", family="binomial", weights="w", cluster="k"),
    "lasso": partial(bh.lasso, "b ~ x + g", family="binomial", weights="w", penalty=[0.1, 0.01]),
    "ols": partial(bh.ols, "y ~ x * g", sampling_weights="w"),
    "clustered": partial(bh.ols, "y ~ x + g", sampling_weights="w", cluster="k"),
    "fwls": partial(bh.fwls, "y ~ x + g", sampling_weights="w"),
    "polynomial": partial(bh.polynomial, "y ~ x", sampling_weights="w"),
    "poisson": partial(bh.poisson, "m ~ x + g", sampling_weights="w"),
}


def numbers(table):
    return table.select(pl.selectors.numeric().cast(pl.Float64)).to_numpy()


@pytest.mark.parametrize("name", MODELS)
def test_the_scale_changes_nothing(name):
    plain, scaled = MODELS[name](SURVEY), MODELS[name](SCALED)
    for method in ("tidy", "glance", "effects", "augment"):
        close(numbers(getattr(scaled, method)()), numbers(getattr(plain, method)()), 1e-6, 1e-9)


def test_the_scale_changes_no_test_or_resample():
    plain, scaled = (MODELS["classical"](data) for data in (SURVEY, SCALED))
    for table in (
        lambda fit: fit.tidy(interval="profile"),
        lambda fit: fit.anova(),
        lambda fit: fit.bootstrap(50),
        lambda fit: bh.compare({"a": fit, "b": fit}, folds=3).tidy(),
    ):
        close(numbers(table(scaled)), numbers(table(plain)), 1e-6)


def test_errors_are_robust_and_effects_are_weighted_averages(supply):
    fit = bh.logit("b ~ x", supply(SCALED), weights="w")
    x, w = np.column_stack([np.ones(240), SURVEY["x"]]), SURVEY["w"].to_numpy()
    p = 1 / (1 + np.exp(-x @ [*fit.coef.values()]))
    scores, information = w * (SURVEY["b"].to_numpy() - p), w * p * (1 - p)
    close(x.T @ scores, [0, 0], atol=1e-7)
    bread = np.linalg.inv(x.T * information @ x)
    leverages = (x @ bread * x).sum(axis=1) * information
    close(fit.vcov(), bread @ (x.T * (scores / (1 - leverages)) ** 2 @ x) @ bread, 1e-6)
    close(fit.effects()["estimate"], np.average(p * (1 - p), weights=w) * fit.coef["x"], 1e-7)


def test_averages_are_those_of_the_population_represented():
    sampled = bh.ols("y ~ x * z", SURVEY, sampling_weights="m")
    repeated = bh.ols("y ~ x * z", SURVEY, counts="m")
    close(sampled.effects()["estimate"], repeated.effects()["estimate"])
    close(sampled.se, bh.ols("y ~ x * z", SURVEY, weights="m", vcov="HC3").se)
    assert "Sampling weights: m" in str(sampled)


def test_the_likelihood_ratio_allows_for_the_design_effect():
    robust, naive = (bh.logit("b ~ x", SURVEY, weights="w", vcov=v) for v in (None, "classical"))
    statistic = naive.glance()["lr_statistic"][0] * (naive.se["x"] / robust.se["x"]) ** 2
    close(robust.glance()["lr_p_value"], stats.chi2.sf(statistic, 1))


def test_an_event_takes_one_kind_of_weight():
    with pytest.raises(bh.OptionError, match="only one"):
        bh.logit("b ~ x", SURVEY, weights="w", sampling_weights="w")


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(), LogisticRegression(firth=True), PenalizedLogisticRegression(0.01)],
)
@pytest.mark.parametrize("column", ["w", "m"])
def test_the_scale_of_sample_weight_changes_nothing(model, column):
    x, y, weights = SURVEY.select("x", "z").to_numpy(), SURVEY["b"], SURVEY[column].to_numpy()
    plain = model.fit(x, y, weights).fit_
    close(numbers(model.fit(x, y, weights * 5000.5).fit_.tidy()), numbers(plain.tidy()), 1e-6)


@pytest.mark.parametrize(("other", "event"), [("no", "Yes"), ("No", "yes"), ("false", "TRUE ")])
def test_the_event_is_the_later_word_whatever_its_case(other, event):
    data = SURVEY.with_columns(said=pl.col("b").replace_strict({0: other, 1: event}))
    close(bh.logit("said ~ x", data).coef, bh.logit("b ~ x", data).coef)
    declared = data.cast({"said": pl.Enum([event, other])})
    close(bh.logit("said ~ x", declared).coef, bh.logit("b ~ x", data, event=0).coef)

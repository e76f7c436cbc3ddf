"""`compare` by a chosen metric, against refits by hand and scikit-learn's measures."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import betahat as bh
from tests.support import SURVEY, close

DATA = SURVEY.with_columns(fold=pl.int_range(pl.len()) % 3, near=pl.col("z").round())
FOLDS = [DATA.filter(fold=fold) for fold in range(3)]
pytestmark = pytest.mark.filterwarnings("ignore:Extrapolation")


def held_out(model, formula, **options):
    fits = [model(formula, DATA.filter(pl.col("fold") != at), **options) for at in range(3)]
    return [fit.predict(own)["prediction"].to_numpy() for fit, own in zip(fits, FOLDS, strict=True)]


def row_of(fits, metric):
    table = bh.compare(dict(zip("AB", fits, strict=True)), folds="fold", metric=metric).tidy()
    return table.row(by_predicate=pl.col("model") == "A", named=True)


@pytest.mark.parametrize(
    ("metric", "measure"),
    [
        ("log_loss", metrics.log_loss),
        ("brier", metrics.brier_score_loss),
        ("accuracy", lambda b, p, **weights: 1 - metrics.accuracy_score(b, p >= 0.5, **weights)),
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
    ],
)
def test_metrics_with_weights(metric, measure):
    fits = [bh.logit(formula, DATA, sampling_weights="w") for formula in ("b ~ x + g", "b ~ z")]
    rows, chances = pl.concat(FOLDS), held_out(bh.logit, "b ~ x + g", sampling_weights="w")
    expected = measure(rows["b"], np.concatenate(chances), sample_weight=rows["w"])
    close(row_of(fits, metric)["cv_error"], expected, rtol=1e-7)


def test_auc_ranks_within_folds_and_has_delongs_error(supply):
    data, areas, variances = supply(DATA), [], []
    row = row_of([bh.logit("b ~ g + h", data), bh.ols("b ~ x", data)], "auc")
    for own, chances in zip(FOLDS, held_out(bh.logit, "b ~ g + h"), strict=True):
        is_event = own["b"].to_numpy() == 1
        wins = (1 + np.sign((chances[is_event, None] - chances[~is_event]).round(10))) / 2
        areas.append(wins.mean())
        variances.append(sum(wins.mean(axis).var() / wins.shape[1 - axis] for axis in (0, 1)))
    close([row["auc"], 1 - row["cv_error"]], [np.mean(areas)] * 2)
    # The folds' own differences count too, and the variance has the divisor n - 1.
    close(row["std_error"] ** 2, (sum(variances) / 9 + np.var(areas) / 240) * 240 / 239)


@pytest.mark.parametrize("metric", ["auc", "log_loss", "brier", "accuracy"])
def test_trials_count_as_their_rows(metric):
    grouped = DATA.group_by("g", "h", "fold").agg(s=pl.col("b").sum(), f=(1 - pl.col("b")).sum())
    rows = row_of([bh.logit(f"b ~ {each}", DATA) for each in ("g + h", "h")], metric)
    trials = row_of([bh.logit(f"cbind(s, f) ~ {each}", grouped) for each in ("g + h", "h")], metric)
    close(trials["cv_error"], rows["cv_error"], rtol=1e-7)


def test_errors_are_on_the_original_scale_and_roots_keep_the_verdict():
    fits = [bh.ols("log(z) ~ 1", DATA), bh.ols("z ~ near", DATA)]
    medians = np.exp(np.concatenate(held_out(bh.ols, "log(z) ~ 1")))
    close(row_of(fits, "mae")["cv_error"], np.abs(pl.concat(FOLDS)["z"] - medians).mean())
    square, root = row_of(fits, "mse"), row_of(fits, "rmse")
    assert square == row_of(fits, None)
    close(root["std_error"], square["std_error"] / (2 * root["cv_error"]))
    close(*(each["difference"] / each["difference_se"] for each in (root, square)))


def test_a_metric_that_does_not_suit_is_refused():
    events = [bh.logit("b ~ x", DATA.head(30)), bh.ols("b ~ x", DATA.head(30))]
    with pytest.raises(bh.OptionError, match="needs probabilities"):
        bh.compare(events, metric="log_loss")
    with pytest.raises(bh.OptionError, match="both outcomes in every fold"):
        bh.compare(events, folds=30, metric="auc")
    with pytest.raises(bh.OptionError, match="two values"):
        bh.compare([bh.ols("y ~ x", DATA), bh.ols("y ~ z", DATA)], metric="auc")
    with pytest.raises(bh.OptionError, match="not known"):
        bh.compare(events, metric="f1")

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import betahat as bh
from tests.cli.test_commands import run_here
from tests.support import SURVEY, close

DATA = SURVEY.drop_nulls().with_columns(
    word=pl.col("b").cast(int).replace_strict({0: "no", 1: "Yes"})
)
TRAIN, TEST = DATA[::2], DATA[1::2]


def measures_of_error(y, predicted, weights=None):
    functions = (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    return [each(y, predicted, sample_weight=weights) for each in functions]


def measures_of_ranking(y, p, weights=None):
    functions = (metrics.roc_auc_score, metrics.log_loss, metrics.brier_score_loss)
    found = [each(y, p, sample_weight=weights) for each in functions]
    return [*found, metrics.accuracy_score(y, p >= 0.5, sample_weight=weights)]


def test_errors_equal_those_of_scikit_learn(supply):
    fit = bh.ols("log(y) ~ x + g", TRAIN)
    with pytest.warns(bh.BetahatWarning, match="Extrapolation"):
        predicted = fit.predict(TEST, scale="original")
    on_logs = measures_of_error(TEST["y"].log(), predicted["prediction"].log())
    close(fit.score(supply(TEST)).row(0), [TEST.height, *on_logs])
    original = measures_of_error(TEST["y"], predicted["mean"])
    close(fit.score(supply(TEST), scale="original").row(0)[1:], original)


@pytest.mark.filterwarnings("ignore:Extrapolation")
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"counts": "m"}])
def test_a_saved_classifier_is_scored_and_counted(options, supply, tmp_path):
    bh.logit("word ~ x + g", TRAIN, **options).save(tmp_path / "fit.json")
    fit, weights = (
        bh.load(tmp_path / "fit.json"),
        TEST.get_column(*options.values()) if options else None,
    )
    y, p = (TEST["word"] == "Yes").to_numpy(), fit.predict(TEST)["prediction"].to_numpy()
    close(fit.score(supply(TEST)).row(0)[1:], measures_of_ranking(y, p, weights))
    table = fit.confusion(supply(TEST), 0.4)
    assert table["observed"].to_list() == ["no", "no", "Yes", "Yes"]
    close(table["count"], metrics.confusion_matrix(y, p >= 0.4, sample_weight=weights).ravel())


def test_trials_count_as_rows():
    groups = DATA.group_by("g", "k").agg(s=pl.col("b").sum(), n=pl.len()).sort("g", "k")
    one_each = bh.logit("b ~ g + k", DATA)
    shares = groups.with_columns(share=pl.col("s") / pl.col("n"))
    for fit in (
        bh.logit("cbind(s, n - s) ~ g + k", shares),
        bh.logit("share ~ g + k", shares, weights="n"),
    ):
        close(fit.score(shares).row(0)[1:], one_each.score(DATA).row(0)[1:], 1e-7)
        assert fit.confusion(shares)["count"].equals(one_each.confusion(DATA)["count"])


def test_many_rows_keep_the_area_to_six_digits():
    random = np.random.default_rng(0)
    x = random.normal(size=150_000)
    data = {"x": x, "y": x + random.logistic(size=len(x)) > 0}
    close(bh.logit("y ~ x", data).score(data)["auc"], [metrics.roc_auc_score(data["y"], x)], 1e-6)


def test_a_differenced_response_and_missing_rows():
    data = DATA.with_columns(t=pl.int_range(pl.len()))
    fit = bh.ols("diff(y) ~ x", data, order="t")
    with pytest.warns(bh.BetahatWarning, match="Left out 1 row"):
        found = fit.score(data.reverse())
    close(found.select("nobs", "r_squared").row(0), fit.glance().select("nobs", "r_squared").row(0))


def test_what_cannot_be_scored_is_named():
    fit, classifier = bh.ols("y ~ x", TRAIN), bh.logit("word ~ x", TRAIN)
    with pytest.raises(bh.DataError, match="no column 'y'"):
        fit.score(TEST.drop("y"))
    with pytest.raises(bh.DataError, match="No row"):
        fit.score(TEST.with_columns(y=pl.lit(None, float)))
    with pytest.raises(bh.DataError, match="maybe"):
        classifier.score(TEST.with_columns(word=pl.lit("maybe")))
    with pytest.raises(bh.OptionError, match="two values"):
        fit.confusion(TEST)
    with pytest.raises(bh.OptionError, match="between 0 and 1"):
        classifier.confusion(TEST, 50)


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bh.logit("am ~ wt", bh.dataset("mtcars")).save("fit.json")
    # R: table(mtcars$am, fitted(glm(am ~ wt, binomial, mtcars)) > 0.5)
    printed = run_here("betahat confusion fit.json example:mtcars --format csv")[1]
    assert printed.split()[1:] == ["0,0,18", "0,1,1", "1,0,2", "1,1,11"]
    assert str(29 / 32) in run_here("betahat score fit.json example:mtcars --format csv")[1]

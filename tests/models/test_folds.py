"""Folds keep clusters together, follow time, and spread a rare outcome."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import betahat as bh
from tests.support import SURVEY, close

E = pl.DataFrame(
    {
        "x": range(1, 17),
        "z": [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3],
        "y": [2, 3, 7, 4, 9, 14, 8, 12, 15, 11, 13, 21, 19, 17, 25, 18],
        "f": [1, 2, 3, 4] * 4,
        "rare": [1, 0, 0, 0, 1] + [0] * 11,
    }
)
TUNED = [bh.polynomial, bh.lasso, bh.ridge]
JUNK = " + ".join(f"j{at}" for at in range(12))


def dependent(rng, kind):
    noise, t = rng.normal(size=(13, 200)), np.arange(200)
    noise = noise[:, t // 10] if kind == "cluster" else lfilter([0.6], [1, -0.8], noise)
    x, errors = rng.normal(size=200), noise[0] + 0.3 * rng.normal(size=200)
    columns = {"cluster": t // 10, "order": t, "t": t, "x": x, "y": x + errors}
    columns |= {"trend": t / 60 + errors, "both": errors + noise[1] + noise[2]}
    return columns | {f"j{at}": column for at, column in enumerate(noise[1:])}


@pytest.mark.parametrize("model", TUNED)
def test_tuning_holds_out_whole_clusters_or_blocks(model, supply):
    shuffled = SURVEY.with_columns(when=pl.int_range(240) ** 2).sample(240, shuffle=True, seed=1)
    data = supply(shuffled.with_columns(block=pl.col("when").sqrt() // 48))
    for options, column in (({"cluster": "g"}, "g"), ({"order": "when", "folds": 5}, "block")):
        fit = model("y ~ x + z", data, **options)
        expected = model("y ~ x + z", data, folds=column).cross_validation()
        close(fit.cross_validation()["cv_error"], expected["cv_error"], 1e-7)
    assert "blocks of when" in " ".join(str(fit).split())


@pytest.mark.parametrize("kind", ["cluster", "order"])
def test_dependence_does_not_pass_for_signal(kind):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(12):
        data = dependent(rng, kind)
        junk, equal = (
            bh.compare([bh.ols(each, data, **{kind: kind}) for each in pair]).tidy()
            for pair in (("y ~ x", f"y ~ x + {JUNK}"), ("both ~ j0", "both ~ j1"))
        )
        curve = bh.polynomial("trend ~ t", data, **{kind: kind})
        outcomes.append(
            ["j0" in junk["model"][0], "worse" in equal["verdict"], len(curve.coef) > 2]
        )
    assert (np.sum(outcomes, axis=0) <= 2).all()


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_effects_for_each_cluster_are_tuned_within_clusters():
    rng, firm = np.random.default_rng(0), np.arange(300) // 10
    x = rng.normal(size=300)
    data = {"x": x, "firm": firm, "y": x**2 + 10 * rng.normal(size=30)[firm] + rng.normal(size=300)}
    assert "I(x^2)" in bh.polynomial("y ~ x + factor(firm)", data, cluster="firm").coef


def test_a_rare_outcome_is_spread_over_the_folds(supply):
    data = supply(E)
    for seed in range(5):
        fit = bh.lasso("rare ~ x + z", data, family="binomial", folds=2, seed=seed, penalty=[9, 8])
        # Only with an event in each half is the null model as good on held-out rows.
        close(fit.glance()["cv_error"], fit.glance()["deviance"] / 16, 0.1)


def test_a_fold_that_leaves_one_class_is_refused():
    with pytest.raises(bh.DataError, match=r"rare is 1 lies in fold 1.*one class"):
        bh.lasso("rare ~ x + z", E, family="binomial", folds="f")
    with pytest.raises(bh.DataError, match="one class"):
        bh.compare([bh.logit("rare ~ x", E), bh.logit("rare ~ z", E)], folds="f")


@pytest.mark.parametrize(
    ("options", "folds"), [({}, 4), ({}, "f"), ({"cluster": "f"}, 4), ({"order": "x"}, 4)]
)
def test_a_fit_on_a_table_with_more_columns_compares_in_either_order(options, folds):
    small, large = bh.ols("y ~ x", E.select("x", "y")), bh.ols("y ~ x + z", E, **options)
    expected = bh.compare([bh.ols("y ~ x", E), large], folds=folds).tidy()
    for fits in ([small, large], [large, small]):
        found = bh.compare(fits, folds=folds).tidy()
        assert found["model", "verdict"].equals(expected["model", "verdict"])
        close(found[:, 1:5].to_numpy(), expected[:, 1:5].to_numpy())


def test_bayes_factors_on_a_table_with_more_columns():
    small, large = bh.bayes("y ~ x", E.select("x", "y")), bh.bayes("y ~ x + z", E)
    close(bh.bayes_factor(small, large)[0, 1], -bh.bayes_factor(large, small)[0, 1])


def test_rows_in_another_order_would_leak_and_are_refused():
    with pytest.raises(bh.OptionError, match="same order"):
        bh.compare([bh.ols("y ~ x", E), bh.ols("y ~ z", E.reverse())], folds=3)


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: bh.lasso("y ~ x * z + g", data, folds=7),
        lambda data: bh.lasso("b ~ x + z", data, family="binomial", folds=3, penalty=[0.1, 0.01]),
        lambda data: bh.polynomial("y ~ x + g", data, folds=7, weights="w"),
    ],
)
def test_folds_taken_a_few_at_a_time_give_the_same_curve(fit, supply, monkeypatch):
    expected = fit(SURVEY).cross_validation()
    for name in ("tuning.moments.ENTRIES_AT_ONCE", "penalised.tall_paths.ENTRIES_AT_ONCE"):
        monkeypatch.setattr(f"betahat.models.{name}", 40)
    monkeypatch.setattr("betahat.models.penalised.tall_paths._ENTRIES_TOGETHER", 150)
    close(fit(supply(SURVEY)).cross_validation().to_numpy(), expected.to_numpy(), 1e-6)

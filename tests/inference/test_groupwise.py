import copy
import datetime
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.sources.tables.memory import MemorySource
from betahat.storage.values import decoded
from tests.support import SURVEY, close


def numbers(table):
    return table.select(pl.selectors.float()).to_numpy()


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "vcov": "HC3"}, {"counts": "c", "vcov": "HC1"}]
)
@pytest.mark.parametrize("formula", ["y ~ x * h + I(x^2) + offset(z)", "y ~ 0 + x + k"])
def test_each_group_equals_its_own_fit(formula, options, supply):
    data = pl.concat([SURVEY, SURVEY.with_columns(pl.col("x") + 1, pl.col("y").reverse())])
    fits = bh.ols(formula, supply(data), by="g", **options)
    assert fits.tidy().columns[:2] == ["g", "term"]
    for (level,), part in data.group_by("g"):
        alone = bh.ols(formula, part, **options)
        close(numbers(fits.tidy().filter(g=level)), numbers(alone.tidy()), 1e-8)
        close(numbers(fits.glance().filter(g=level)), numbers(alone.glance()), 1e-8)
        close(numbers(fits.predict(part, "prediction")), numbers(alone.predict(part, "prediction")))


def test_groups_far_from_each_other_keep_their_digits():
    rng = np.random.default_rng(0)
    day = np.arange(300).repeat(30)
    data = pl.DataFrame({"day": day, "t": 1.7e9 + 86_400 * day + rng.integers(0, 600, len(day))})
    data = data.with_columns(y=1e6 * day + rng.normal(size=len(day)))
    fits = bh.ols("y ~ t", data, by="day")
    for which in (0, 150, 299):
        alone = bh.ols("y ~ t", data.filter(day=which))
        close(numbers(fits.tidy().filter(day=which)), numbers(alone.tidy()), 1e-6, 0)
        close(numbers(fits.glance().filter(day=which)), numbers(alone.glance()), 1e-6, 0)


def test_degenerate_groups_get_nulls_and_reasons():
    data = {
        "g": ["fine"] * 3 + ["flat"] * 3 + ["lone"] + ["pair"] * 2,
        "x": [1, 2, 3, 0.7, 0.7, 0.7, 1, 1, 2],
        "y": [1, 3, 2, 1, 2, 3, 5, 1, 4],
    }
    with pytest.warns(bh.BetahatWarning, match="3 of 4 groups"):
        fits = bh.ols("y ~ x", data, by="g")
    slopes = fits.tidy().filter(term="x")
    close(slopes["estimate"], [0.5, None, None, 3])
    close(slopes["std_error"], [0.75**0.5, None, None, None])
    assert slopes["reason"][0] is None
    assert "constant" in slopes["reason"][1]
    assert "1 observation" in fits.glance()["reason"][2]
    assert "lone" in str(fits)
    with pytest.raises(bh.OptionError, match="no check"):
        fits.check()


def stores(size=360, seed=0):
    """Three interleaved stores, of which the last has no rows of the reference level."""
    rng = np.random.default_rng(seed)
    store, h = rng.choice(["n", "s", "w"], size), rng.choice(["a", "b", "c"], size)
    x = rng.normal(size=size) + (store == "s")
    return pl.DataFrame(
        {
            "store": store,
            "h": np.where((store == "w") & (h == "a"), "b", h),
            "x": x,
            "y": np.exp(0.5 * x + rng.normal(size=size) / 2),
            "b": (rng.logistic(size=size) < x).astype(int),
            "n": rng.poisson(np.exp(x / 2)),
            "w": rng.uniform(0.5, 2, size),
            "firm": rng.integers(0, 12, size),
            "t": rng.permutation(size),
        }
    )


STORES = stores()
CALLS = [
    ("ols", "log(y) ~ x * h", {"vcov": "HC3"}),
    ("ols", "sqrt(y) ~ x + h", {"weights": "w"}),
    ("ols", "y ~ x + C(h, sum)", {}),
    ("ols", "log(y) ~ x + h", {"cluster": "firm"}),
    ("ols", "y ~ x", {"vcov": "HAC", "order": "t"}),
    ("ols", "y ~ x", {"sampling_weights": "w"}),
    ("ols", "y ~ x | firm", {}),
    ("ols", "y ~ h | x ~ n", {"where": "w > 0.6"}),
    ("fwls", "y ~ x + h", {"variance": "~ w"}),
    ("polynomial", "y ~ x", {"seed": 3}),
    ("logit", "b ~ x + h", {}),
    ("poisson", "n ~ x + h", {"cluster": "firm"}),
    ("glm", "n ~ x", {"family": "poisson", "vcov": "classical"}),
    ("lasso", "y ~ x + h + w", {"folds": 4}),
    ("ridge", "y ~ x + h", {"folds": "firm", "penalty": [1, 0.1]}),
    ("bayes", "y ~ x + h", {}),
]
quietly = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def same_tables(ours, expected):
    for name in expected.columns:
        if expected[name].dtype.is_numeric():
            close(ours[name], expected[name], 1e-7)
        else:
            assert ours[name].to_list() == expected[name].to_list()


def same_predictions(ours, alone, rows, own=True):
    """`own` marks the rows that belong to the fit made alone."""
    for how in ({}, {"interval": "prediction"}, {"scale": "link"}, {"scale": "original"}):
        try:
            expected = alone.predict(rows.filter(own), keep="t", **how)
        except bh.OptionError:
            with pytest.raises(bh.OptionError):
                ours.predict(rows, **how)
        else:
            found = ours.predict(rows, keep="t", **how)
            same_tables(found.filter(rows.with_columns(own=own)["own"]), expected)


@quietly
@pytest.mark.parametrize(("name", "formula", "options"), CALLS)
def test_every_model_gives_what_each_group_gives_alone(name, formula, options):
    function, new = getattr(bh, name), stores(40, 1).with_columns(pl.col("x") * 2)
    fits = function(formula, STORES, by="store", **options)
    for level in ("n", "w"):
        alone = function(formula, STORES.filter(store=level), **options)
        for each in (fits, pickle.loads(pickle.dumps(fits))):
            terms = each.tidy().filter(pl.col("term").is_in(list(alone.coef)), store=level)
            same_tables(terms, alone.tidy())
            same_tables(each.glance().filter(store=level), alone.glance())
            same_predictions(each, alone, new, pl.col("store") == level)
            same_tables(each[level].tidy(), alone.tidy())
            same_tables(each[level].glance(), alone.glance())
            same_predictions(each[level], alone, new.filter(store=level))
        close(fits[level].residuals, alone.residuals)


@quietly
@pytest.mark.parametrize("bucket_bytes", [2_000, 12_000])
def test_long_data_is_sorted_through_a_file(supply, monkeypatch, bucket_bytes):
    monkeypatch.setattr("betahat.sources.partition.BUCKET_BYTES", bucket_bytes)
    monkeypatch.setattr("betahat.sources.partition._READ_BYTES", 3_000)
    data = STORES.with_columns(pl.when(pl.col("t") > 9).then("store"))
    given = supply(data)
    fits = bh.lasso("y ~ x + h", given, by="store", penalty=[0.2, 0.02], folds=3)
    alone = bh.lasso("y ~ x + h", data.filter(store="s"), penalty=[0.2, 0.02], folds=3)
    same_tables(fits["s"].cross_validation(), alone.cross_validation())
    scored = fits.predict(given)
    same_tables(scored.filter(data["store"] == "s"), alone.predict(data.filter(store="s")))
    assert scored["prediction"].null_count() == 10


@quietly
def test_passes_over_the_data_do_not_grow_with_the_groups(monkeypatch):
    passes, loaders = [], MemorySource.loaders
    monkeypatch.setattr(MemorySource, "loaders", lambda *a: passes.append(1) or loaders(*a))
    bh.poisson("n ~ x + h", STORES, by="firm").glance()
    assert len(passes) == 3


def test_constants_are_learnt_over_all_groups():
    scaled = STORES.with_columns(z=(pl.col("x") - pl.col("x").mean()) / pl.col("x").std())
    for function, response in ((bh.ols, "y"), (bh.logit, "b")):
        fits = function(f"{response} ~ scale(x)", STORES, by="store")
        expected = function(f"{response} ~ z", scaled.filter(store="s")).tidy()["estimate"]
        close(fits.tidy().filter(store="s")["estimate"], expected)
        close(fits["s"].tidy()["estimate"], expected)


@quietly
def test_a_changed_reference_is_said_and_a_lacking_level_predicts_nothing():
    for fits in (bh.ols("y ~ h", STORES, by="store"), bh.logit("b ~ h", STORES, by="store")):
        assert fits.glance()["reason"][2] == "no rows for h[a], so the reference is h[b]"
        scored = fits.predict({"store": ["w", "n"], "h": ["a", "a"]})
        assert scored["prediction"].is_null().to_list() == [True, False]
        for unseen in ({"store": "e", "h": "a"}, {"store": "n", "h": "z"}):
            with pytest.raises(bh.DataError, match="never saw"):
                fits.predict(unseen)
            assert fits.predict(unseen, unseen="null")["prediction"].to_list() == [None]


@quietly
@pytest.mark.parametrize("formula", ["y ~ x + w", "y ~ w * x", "y ~ x + I(x^2) + h", "y ~ h * w"])
def test_aliased_terms_and_absent_levels_match_the_group_alone(formula):
    own = pl.col("store") == "n"
    data = STORES.with_columns(x=pl.when(own).then(0.3).otherwise("x"))
    data = data.filter(~(own & (pl.col("h") == "c")))
    fits, alone = bh.ols(formula, data, by="store"), bh.ols(formula, data.filter(own))
    new = pl.concat([data.filter(own), STORES.filter(own, h="a")])
    for each in (fits, pickle.loads(pickle.dumps(fits))):
        same_tables(each["n"].tidy(), alone.tidy())
        same_predictions(each, alone, new)
        same_predictions(each["n"], alone, new)


def test_a_separated_group_does_not_stop_the_others():
    data = STORES.with_columns(
        b=pl.when(store="s").then(pl.col("x") > 1).otherwise(pl.col("b") == 1)
    )
    with pytest.warns(bh.BetahatWarning, match="1 of 3 groups"):
        fits = bh.logit("b ~ x", data, by="store")
    assert "separat" in fits.glance()["reason"][1]
    assert fits.tidy()["estimate"].is_null().to_list() == [False, False, True, True, False, False]
    assert fits.nobs == data.filter(pl.col("store") != "s").height
    assert (list(fits), len(fits), "s" in fits, fits.get("s")) == (["n", "w"], 2, False, None)
    with pytest.raises(KeyError, match="separat"):
        fits["s"]
    with pytest.warns(bh.BetahatWarning, match="leaves out .* store = s"):
        assert "store = w" in str(bh.table(fits))
    with pytest.raises(bh.OptionError, match="rule"):
        bh.lasso("y ~ x + w", data, by="store", rule="best")


def test_keys_are_the_values_of_the_column():
    data = STORES.with_columns(day=pl.date(2020, 1, 1 + pl.col("firm") % 2), big=pl.col("w") > 1)
    assert bh.ols("y ~ x", data, by="day")[datetime.date(2020, 1, 2)].nobs == sum(data["firm"] % 2)
    assert list(bh.ols("y ~ x", data, by="big").keys()) == [False, True]
    fits = bh.ols("y ~ .", data.select("y", "x", "firm"), by="firm")
    assert list(dict(fits)) == list(range(12))
    assert list(fits[3].coef) == ["(Intercept)", "x"]
    assert fits[3].check().tidy().height
    with pytest.raises(KeyError, match="no group 12"):
        fits[12]
    with pytest.raises(bh.OptionError, match="without by="):
        bh.compare(fits)


def test_a_group_comes_from_a_file_of_the_first_version():
    fits = bh.load(Path(__file__).parents[1] / "api/saved/v1/grouped.model.json")
    for level, fit in fits.items():
        alone = bh.ols("y ~ x", SURVEY.filter(g=level), vcov="HC1")
        same_tables(fit.tidy(), alone.tidy())
        same_tables(fit.test("x = 1"), alone.test("x = 1"))
        assert str(fit).splitlines()[0] == str(alone).splitlines()[0]


def leaves(tree):
    if isinstance(tree, dict | list):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(each)
    elif isinstance(tree, float | np.ndarray):
        yield from np.ravel(tree).tolist()


@pytest.mark.parametrize("function", [bh.ols, bh.bayes])
def test_a_file_does_not_depend_on_the_rows_of_tiny_groups(function, tmp_path):
    def saved(values):
        tiny = pl.DataFrame({"store": ["lone", "pair", "pair"], "x": values, "y": values[::-1]})
        with warnings.catch_warnings(action="ignore"):
            fits = function("y ~ x", pl.concat([STORES[tiny.columns], tiny]), by="store")
        with pytest.warns(bh.BetahatWarning, match="one or two rows"):
            fits.save(tmp_path / "m.json")
        assert list(bh.load(tmp_path / "m.json")) == ["n", "s", "w"]
        return [*leaves(decoded(json.loads((tmp_path / "m.json").read_text())["model"]))]

    close(saved([0.5, 0.7, 1.1]), saved([0.9, 1.3, 0.6]), 1e-12)


def test_public_objects_pickle_without_rows():
    sizes = []
    for data in (stores(400), stores(8_000)):
        data = data.with_columns(secret=pl.lit("confidential"))
        fit, fits = bh.ols("y ~ x", data), bh.logit("b ~ x", data, by="store")
        objects = [
            *(fit, fits, fits["n"], bh.ols("y ~ x", data, by="store"), fit.coef, fit.se),
            *(bh.table([fit, fits]), bh.compare([fit, bh.ols("y ~ w", data)])),
            *(fit.summary(), fit.explain(), bh.simulate("classical", n=10, draws=20)),
        ]
        for each in objects:
            assert b"confidential" not in pickle.dumps(each)
            assert repr(pickle.loads(pickle.dumps(each))) == repr(copy.deepcopy(each)) == repr(each)
        sizes.append([len(pickle.dumps(each)) for each in objects])
    assert (np.divide(sizes[1], sizes[0]) < 1.2).all()
    assert repr(fit.coef).startswith("{'(Intercept)': ")


@quietly
@pytest.mark.parametrize("formula", ["y ~ h * k + x", "y ~ x * h + k", "y ~ 0 + k + h + x"])
def test_small_groups_that_lack_any_levels_match_their_own_fits(formula):
    rng = np.random.default_rng(5)
    data = stores(200, 2).with_columns(
        k=rng.choice(["p", "q", "r"], 200, p=[0.1, 0.5, 0.4]),
        h=rng.choice(["a", "b", "c"], 200, p=[0.1, 0.3, 0.6]),
        x=pl.col("x") + 1e3 * pl.col("firm"),
    )
    fits = bh.ols(formula, data, by="firm", vcov="HC3", weights="w")
    loaded = pickle.loads(pickle.dumps(fits))
    assert fits.glance()["reason"].str.contains("reference").any()
    for (firm,), part in data.group_by("firm"):
        alone = bh.ols(formula, part, vcov="HC3", weights="w")
        terms = fits.tidy().filter(pl.col("term").is_in(list(alone.coef)), firm=firm)
        same_tables(terms, alone.tidy())
        same_tables(loaded[firm].tidy(), alone.tidy())
        same_tables(fits.glance().filter(firm=firm), alone.glance())
        same_tables(loaded.predict(part, "confidence"), alone.predict(part, "confidence"))

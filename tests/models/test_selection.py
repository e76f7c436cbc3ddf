"""Subset selection, against enumeration of every subset by plain least squares."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.panels.cases import P
from tests.support import SURVEY, close, with_missing

QUIET = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def correlated(seed, rows=60, columns=10):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) @ (np.eye(columns) + rng.normal(size=(columns, columns)))
    y = x[:, :3].sum(axis=1) + 4 * rng.normal(size=rows)
    return x, y, pl.DataFrame({"y": y} | {f"x{at}": x[:, at] for at in range(columns)})


def fitted(x, y, columns):
    design = np.column_stack([np.ones(len(y)), x[:, list(columns)]])
    coef = np.linalg.lstsq(design, y)[0]
    return float(np.square(y - design @ coef).sum()), coef


def best_of_size(x, y, size):
    return min(combinations(range(x.shape[1]), size), key=lambda own: fitted(x, y, own)[0])


@pytest.mark.parametrize("seed", range(6))
def test_best_subsets_are_the_best_of_all(seed):
    x, y, data = correlated(seed)
    fit = bh.select("y ~ .", data)
    subsets = [best_of_size(x, y, size) for size in range(11)]
    rss = np.array([fitted(x, y, own)[0] for own in subsets])
    close(fit.path()["rss"], rss)
    winner = subsets[(60 * np.log(rss) + np.log(60) * np.arange(11)).argmin()]
    assert list(fit.coef)[1:] == [f"x{at}" for at in winner]
    close(fit.path().filter("chosen")["bic"], fit.glance()["bic"])


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_stepwise_paths_are_greedy(method):
    x, y, data = correlated(7)
    current, expected = set() if method == "forward" else set(range(10)), []
    for _ in range(11):
        expected.append(fitted(x, y, current)[0])
        moves = [current ^ {at} for at in range(10) if (at in current) == (method == "backward")]
        current = min(moves, key=lambda own: fitted(x, y, own)[0], default=current)
    close(bh.select("y ~ .", data, method=method).path()["rss"], sorted(expected, reverse=True))


@QUIET
@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_factors_enter_whole_and_interactions_keep_their_main_effects(criterion, supply):
    terms, options = ["x", "I(x^2)", "g", "k", "z", "x:g", "g:z"], {"weights": "w"}
    data = SURVEY.with_columns(y=pl.col("y") + 4 * (pl.col("g") == "b") * (pl.col("z") - 1))
    allowed = [
        own
        for size in range(1, 8)
        for own in combinations(terms, size)
        if all(part in own for term in own for part in term.split(":"))
    ]
    values = [
        bh.ols(f"y ~ {' + '.join(own)}", data, **options).glance()[criterion][0] for own in allowed
    ]
    fit = bh.select(f"y ~ {' + '.join(terms)}", supply(data), criterion=criterion, **options)
    close(fit.glance()[criterion], min(values))
    for method in ("forward", "backward"):
        for own in bh.select(f"y ~ {' + '.join(terms)}", data, method=method).path()["terms"][1:]:
            assert all(
                part in own.split(" + ") for term in own.split(" + ") for part in term.split(":")
            )


@pytest.mark.parametrize("method", ["best", "forward", "backward"])
def test_dependent_columns(method):
    data = P.with_columns(s=pl.col("x") + pl.col("z1"), one=1)
    path = bh.select("y ~ x + z1 + s + z2 + e + one", data, method=method).path()
    assert path["size"].to_list() == [0, 1, 2, 3, 4]
    if method == "best":
        assert path["terms"][2] == "x + e"
        close(path["rss"][2], 571.0446254)


def test_cross_validation_repeats_the_search_in_each_fold():
    x, y, data = correlated(1, columns=6)
    folds, expected = np.arange(60) % 4, np.zeros(7)
    for fold in range(4):
        inside, out = folds != fold, folds == fold
        for size in range(7):
            own = best_of_size(x[inside], y[inside], size)
            coef = fitted(x[inside], y[inside], own)[1]
            expected[size] += (
                np.square(y[out] - coef[0] - x[out][:, list(own)] @ coef[1:]).sum() / 60
            )
    fit = bh.select("y ~ .", data.with_columns(f=folds), criterion="cv", folds="f")
    close(fit.cross_validation()["cv_error"], expected)
    assert len(fit.coef) == 1 + expected.argmin()


def test_rows_are_fixed_first_and_the_search_is_on_record(tmp_path):
    fit = bh.select("y ~ x + g + m", with_missing(SURVEY, "m", 3), vcov="HC3")
    assert "m" not in fit.coef
    assert fit.nobs == 239
    assert "ignore the search" in " ".join(str(fit).split())
    fit.save(tmp_path / "model.json")
    loaded = bh.load(tmp_path / "model.json")
    assert (str(loaded), loaded.path().rows()) == (str(fit), fit.path().rows())
    assert loaded.predict(SURVEY.drop("m")).height == 240


def test_past_its_size_the_exact_search_offers_forward():
    data = correlated(0, rows=80, columns=100)[2]
    for some in (data, data[:, :47]):
        with pytest.raises(bh.OptionError, match='method="forward"'):
            bh.select("y ~ .", some)
    assert bh.select("y ~ .", data, method="forward").path()["size"].max() == 40


def test_a_given_size_and_the_other_criteria(tmp_path):
    x, y, data = correlated(0, columns=5)
    fit, sizes = bh.select("y ~ .", data, size=4), np.arange(6)
    close(fit.coef, fitted(x, y, best_of_size(x, y, 4))[1])
    rss = np.array([fitted(x, y, best_of_size(x, y, size))[0] for size in sizes])
    close(fit.path()["cp"], rss / (rss[5] / 54) - 60 + 2 * (sizes + 1))
    close(fit.path()["adj_r_squared"], 1 - rss / (59 - sizes) / y.var(ddof=1))
    fit.save(tmp_path / "fit.json")
    assert "best subsets at the given size" in str(bh.load(tmp_path / "fit.json"))
    assert fit.update(vcov="HC3").coef == fit.coef
    with pytest.raises(bh.OptionError, match="sizes are 0, 1, 2, 3, 4 and 5"):
        bh.select("y ~ .", data, size=6)
    with pytest.raises(bh.OptionError, match="only one"):
        bh.select("y ~ .", data, criterion="aic", size=2)

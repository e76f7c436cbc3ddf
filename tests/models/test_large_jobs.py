"""Fits through the compiled loops, beside the textbook formulas on a dense design."""

import numpy as np
import polars as pl
import pytest
from scipy.special import gammaln, xlogy

import betahat as bh
from betahat.errors import DataError
from tests.support import close

pytestmark = pytest.mark.usefixtures("compiled")
ROWS = 9_000
MEANS = {"ols": lambda eta: eta, "logit": lambda eta: 1 / (1 + np.exp(-eta)), "poisson": np.exp}


def messy(model):
    rng = np.random.default_rng(0)
    x, k, g = rng.normal(size=ROWS), rng.integers(5, size=ROWS), rng.integers(12, size=ROWS)
    means = MEANS[model](0.5 * x + 0.1 * k - 0.05 * g)
    y = {"ols": rng.normal, "poisson": rng.poisson, "logit": lambda p: rng.binomial(1, p)}
    frame = pl.DataFrame(
        {
            "y": y[model](means),
            "x": np.where(rng.random(ROWS) < 0.02, np.nan, x),
            "k": k,
            "g": [f"level {each:02}" for each in g],
            "sorted": np.arange(ROWS) // 7,
            "text": [f"firm {each}" for each in rng.integers(80, size=ROWS)],
        }
    )
    return frame.with_columns(pl.when(pl.Series(rng.random(ROWS) > 0.02)).then("g"))


@pytest.mark.parametrize(
    ("model", "cluster"), [("ols", None), ("ols", "sorted"), ("logit", "text"), ("poisson", None)]
)
def test_estimates_and_sandwiches_with_gaps_and_text(model, cluster, supply, small_batches):
    frame = messy(model)
    data = supply(frame)
    small_batches(2_500)
    errors = {"cluster": cluster} if cluster else {"vcov": "HC3"}
    fit = getattr(bh, model)("y ~ x + k + g", data, **errors)

    used = frame.drop_nans().drop_nulls()
    dummies = np.unique(used["g"])[1:] == used["g"].to_numpy()[:, None]
    x = np.column_stack([np.ones(len(used)), used["x"], used["k"], dummies])
    means = MEANS[model](x @ list(fit.coef.values()))
    scores = x * (used["y"].to_numpy() - means)[:, None]
    close(scores.mean(axis=0), np.zeros(x.shape[1]))
    weights = {"ols": np.ones(len(x)), "logit": means * (1 - means), "poisson": means}[model]
    bread = np.linalg.inv(x.T * weights @ x)
    if cluster:
        codes = np.unique(used[cluster], return_inverse=True)[1]
        count, scores = codes.max() + 1, np.array([np.bincount(codes, own) for own in scores.T]).T
        scores *= np.sqrt(count / (count - 1) * (len(x) - 1) / (len(x) - x.shape[1]))
    else:
        scores /= 1 - (weights * (x @ bread * x).sum(axis=1))[:, None]
    close(fit.se, np.sqrt(np.diag(bread @ scores.T @ scores @ bread)), rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "counts": "k"}])
@pytest.mark.parametrize("spacing", [1, 1.0, 0.25, 10**12])
def test_clusters_met_only_in_rows_left_out_count_for_nothing(spacing, options, small_batches):
    frame, rng = messy("ols").drop("g", "text"), np.random.default_rng(1)
    codes = np.where(frame["x"].is_nan(), rng.integers(400, size=ROWS), 2 * frame["sorted"] % 300)
    ids = codes * spacing
    if ids.dtype.kind == "f":
        ids[::97] = np.nan
    data = {**{own.name: own.to_numpy() for own in frame}, "id": ids, "w": rng.random(ROWS)}
    small_batches(2_500)
    fit = bh.ols("y ~ x", data, cluster="id", where="sorted > 20", **options)

    counts = data["k"] if "counts" in options else 1
    rows = np.arange(ROWS).repeat(counts * (~np.isnan(data["x"] + ids) & (data["sorted"] > 20)))
    x, y = np.c_[np.ones(len(rows)), data["x"][rows]], data["y"][rows]
    weighted = x.T * (data["w"][rows] if options else 1)
    bread, members = np.linalg.inv(weighted @ x), np.unique(codes[rows]) == codes[rows, None]
    sums = bread @ (weighted * (y - x @ bread @ weighted @ y)) @ members
    scale = 150 / 149 * (len(y) - 1) / (len(y) - 2)
    assert members.shape[1] == 150
    assert "150 clusters" in str(fit)
    close(fit.se, np.sqrt(scale * np.square(sums).sum(axis=1)), rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "formula"), [("ols", "y ~ x | sorted + k"), ("poisson", "y ~ x | sorted")]
)
def test_a_long_panel_may_have_levels_with_no_complete_row(model, formula, monkeypatch):
    data = messy(model).with_columns(pl.when(pl.col("sorted") % 50 > 0).then("x"))
    expected = getattr(bh, model)(formula, data, cluster="sorted")
    monkeypatch.setattr("betahat.design.preparation.MOST_HELD_CELLS", 0)
    fit = getattr(bh, model)(formula, data, cluster="sorted")
    close(fit.se, expected.se, rtol=1e-7)
    close(fit.absorbed()["estimate"], expected.absorbed()["estimate"], atol=1e-7)
    assert str(fit) == str(expected)


@pytest.mark.parametrize("counts", [None, "k"])
@pytest.mark.parametrize("odd_one", [3.0, 2.5, 1e7])
def test_the_likelihoods_of_many_counts_whatever_the_odd_one(counts, odd_one):
    rng = np.random.default_rng(0)
    x, k = rng.integers(2, size=30_000), rng.integers(1, 4, 30_000)
    y = np.append(rng.poisson(1 + x[1:]), odd_one)
    fit = bh.poisson("y ~ x", {"y": y, "x": x, "k": k}, counts=counts).glance()
    if counts:
        x, y = np.repeat(x, k), np.repeat(y, k)
    means = (np.bincount(x, y) / np.bincount(x))[x]
    close(fit["log_lik"], [np.sum(xlogy(y, means) - means - gammaln(y + 1))])
    close(fit["null_deviance"], [2 * np.sum(xlogy(y, y / y.mean()))])


def test_long_plain_columns_give_the_textbook_errors_in_longer_batches(small_batches):
    frame = messy("ols")
    small_batches(300)
    fit, used = bh.ols("y ~ x + k", frame, vcov="HC0"), frame.drop_nans()
    x, y = np.column_stack([np.ones(len(used)), used["x"], used["k"]]), used["y"].to_numpy()
    inverse = np.linalg.pinv(x)
    close(fit.coef, inverse @ y)
    close(fit.se, np.linalg.norm(inverse * (y - x @ (inverse @ y)), axis=1))


def test_rows_held_during_a_fit_do_not_hide_a_later_change():
    data = {name: own.to_numpy().copy() for name, own in messy("ols")["y", "x"].to_dict().items()}
    fit = bh.ols("y ~ x", data, vcov="HC3")
    data["y"][ROWS // 2] += 1
    with pytest.raises(DataError, match="has changed"):
        fit.augment()


def test_random_identifiers_give_the_fit_and_the_effects_of_consecutive_ones(
    supply, small_batches, tmp_path
):
    rng, row = np.random.default_rng(1), np.arange(ROWS)
    codes = {"a": rng.permutation(3_000)[row // 3], "b": rng.permutation(row % 2_250)}
    x = rng.normal(size=ROWS)
    plain = pl.DataFrame({"x": x, "y": x + rng.normal(size=ROWS), **codes})[2:]
    spread = plain.with_columns(pl.col("a", "b") ** 2 * 1_009 - 10**6)
    data = supply(spread)
    small_batches(2_500)
    fit, expected = (bh.ols("y ~ x | a + b", each, cluster="a") for each in (data, plain))
    close(fit.se, expected.se)
    predicted = expected.predict(plain[1:])["prediction"]
    fit.save(tmp_path / "fit.json")
    for each in (fit, bh.load(tmp_path / "fit.json")):
        close(each.absorbed()["estimate"], expected.absorbed()["estimate"], atol=1e-8)
        close(each.predict(spread[1:])["prediction"], predicted, atol=1e-8)


@pytest.mark.parametrize("rows", [600, 130_000])
def test_gaps_of_every_kind_give_the_fit_and_ranges_of_the_complete_rows(rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(5, rows)).astype(np.float32).astype(float)
    x[2:4] = (x[2:4] * 9).round()
    gaps = rng.random((6, rows)) < 0.03
    gaps[1, : rows // 2] = False
    gaps[5] &= ~gaps[0]
    # The greatest values, and infinite ones, lie in rows that are dropped.
    x[3, gaps[0]], x[4, gaps[2]] = 999, np.inf
    x[4, gaps[4]], x[1, gaps[1]], x[0, gaps[5]] = np.nan, np.nan, np.nan
    kinds = {"a": pl.Float64, "b": pl.Float32, "c": pl.Int64, "d": pl.Int32, "y": pl.Float64}
    frame = pl.DataFrame(dict(zip(kinds, x, strict=True))).cast(kinds)
    nulls = {"a": gaps[0], "c": gaps[2], "d": gaps[3]}
    frame = frame.with_columns(pl.when(pl.Series(~own)).then(name) for name, own in nulls.items())
    fit = bh.ols("y ~ a + b + c + d", frame[3:])

    gaps, x = gaps[:, 3:], x[:, 3:]
    used = x[:, ~gaps.any(axis=0)]
    design = np.column_stack([np.ones(used.shape[1]), *used[:4]])
    close(fit.coef, np.linalg.lstsq(design, used[4])[0], rtol=1e-8)
    counts = (gaps[:5].sum(axis=1) + np.eye(5)[0] * gaps[5].sum()).tolist()
    tally = fit._result.estimate.tally
    assert tally.missing == dict(zip(kinds, counts, strict=True))
    assert tally.ranges == {
        name: (own.min(), own.max()) for name, own in zip(kinds, used, strict=True)
    }

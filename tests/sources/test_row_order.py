"""Rows that move between passes give the right answer or an error."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import betahat as bh

ROWS = 6_000


def columns():
    rng = np.random.default_rng(1)
    x = rng.normal(size=ROWS)
    y = x + rng.normal(size=ROWS)
    y[rng.integers(ROWS, size=50)] = np.nan
    return {"y": y, "x": x, "firm": rng.integers(60, size=ROWS), "t": np.arange(ROWS)}


@pytest.mark.parametrize("start", [0, 3_000])
def test_rows_shuffled_in_place_are_noticed(start, small_batches):
    data = columns()
    fit = bh.ols("y ~ x", data)
    small_batches(701)
    assert len(fit.augment()) == ROWS
    order = np.random.default_rng(2).permutation(ROWS - start)
    for values in data.values():
        values[start:] = values[start:][order]
    with pytest.raises(bh.DataError, match="has changed"):
        fit.augment()


@pytest.mark.parametrize(("option", "name"), [("cluster", "firm"), ("order", "t")])
def test_two_swapped_clusters_or_times_are_noticed(option, name):
    data = columns()
    fit = bh.ols("y ~ x", data, **{option: name})
    data[name][[4_000, 4_003]] = data[name][[4_003, 4_000]]
    with pytest.raises(bh.DataError, match="has changed"):
        fit.check()


FRAME = pl.DataFrame(columns()).with_columns(z=pl.col("x").sin())
FIRMS = pl.LazyFrame({"firm": range(60), "size": np.arange(60.0)})
UNORDERED = {
    "unique": FRAME.lazy().unique(),
    "join": FRAME.lazy().join(FIRMS, on="firm"),
    "group_by": FRAME.lazy().group_by("t").first().filter(pl.col("t") >= 0),
    "sorted with ties": FRAME.lazy().unique().sort("firm"),
}


@pytest.mark.parametrize("query", UNORDERED.values(), ids=UNORDERED)
def test_a_query_in_no_fixed_order(query):
    fit, expected = (bh.ols("y ~ x", data, cluster="firm") for data in (query, FRAME))
    np.testing.assert_allclose(fit.tidy()["std_error"], expected.tidy()["std_error"], rtol=1e-10)
    for per_row in (fit.augment, lambda: fit.residuals, lambda: fit.predict(query)):
        with pytest.raises(bh.DataError, match="no fixed order"):
            per_row()
    kept = fit.predict(query, keep="t").sort("t")
    np.testing.assert_allclose(kept["prediction"], expected.predict(FRAME)["prediction"])
    first, second = (bh.lasso("y ~ x + z", query, folds=3).path() for _ in range(2))
    assert_frame_equal(first, second, rel_tol=1e-9)
    assert fit.check().tidy().height


@pytest.mark.parametrize(
    "query",
    [FRAME.lazy().unique().sort("t"), FRAME.lazy().join(FIRMS, on="firm", maintain_order="left")],
)
def test_a_query_that_restores_its_order(query):
    expected = bh.ols("y ~ x", FRAME).residuals
    np.testing.assert_allclose(bh.ols("y ~ x", query).residuals, expected, atol=1e-12)

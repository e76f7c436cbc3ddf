"""What Arrow's schemas declare means the same in memory, in Parquet and in Arrow files."""

import os
from datetime import datetime

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import betahat as bh
from tests.support import D, close

# From R: lm(y ~ x) on D.
BASELINE = [-0.107142857, 1.107142857]
XY = D.select("y", "x")


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 3)


@pytest.fixture(params=[None, pq.write_table, feather.write_feather, write_stream])
def stored(request, tmp_path, either_way):
    def store(table):
        if request.param is None:
            return table
        request.param(table, path := str(tmp_path / "data [1]"))
        return path

    return store


def test_a_stored_index_is_no_regressor(stored):
    frame = XY.to_pandas().assign(id=[5, 3, 8, 13, 1, 21, 2, 40], wave=[1, 4] * 4)
    for index in (["id"], ["id", "wave"]):
        indexed = frame[["y", "x", *index]].set_index(index)
        for each in (indexed.rename_axis([None] * len(index)), indexed):
            close(bh.ols("y ~ .", data := stored(pa.table(each))).coef, BASELINE, 1e-8)
        assert "id" in bh.ols("y ~ . + id", data).coef


def test_the_index_that_dask_stores(tmp_path):
    dd.from_pandas(XY.to_pandas().set_axis(np.arange(8) ** 2), 2).to_parquet(tmp_path)
    for data in (tmp_path, pl.scan_parquet(tmp_path), pl.read_parquet(tmp_path)):
        close(bh.ols("y ~ .", data).coef, BASELINE, 1e-8)


def test_a_column_that_counts_the_rows_gets_a_warning():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=50), "id": np.arange(1, 51), "age": np.resize([0, 49, 7], 50)}
    with pytest.warns(bh.BetahatWarning, match="'id' only counts the rows") as caught:
        bh.ols("y ~ .", data)
    assert len(caught) == 1
    for formula in ("y ~ . - id", "y ~ . + id"):
        assert "counts the rows" not in str(bh.ols(formula, data))


@pytest.mark.parametrize("ordered", [False, True])
def test_categories_keep_their_order(stored, ordered):
    levels = pd.Categorical(["high", "low", "medium"] * 2, ["low", "medium", "high"], ordered)
    table = pa.table(pd.DataFrame({"y": [8.0, 1, 4, 10, 3, 6], "g": levels}))
    fit = bh.ols("y ~ g", stored(table.replace_schema_metadata() if ordered else table))
    assert list(fit.coef)[1:] == ["g[medium]", "g[high]"]
    close(fit.coef, [2, 3, 7])


def test_categories_written_without_a_dictionary(tmp_path, either_way):
    frame = D.to_pandas().astype({"g": "category"})
    frame.to_parquet(path := tmp_path / "data.parquet", use_dictionary=False)
    close(bh.ols("y ~ g", path).coef, [2, 5 / 3, 6])


def test_categories_that_change_within_a_row_group(tmp_path):
    frames = [D.filter(pl.col("g") != "b"), D]
    tables = [pa.table(each.to_pandas().astype({"g": "category"})) for each in frames]
    pq.write_table(table := pa.concat_tables(tables), path := tmp_path / "data.parquet")
    with pytest.raises(bh.DataError, match='text="g"'):
        bh.ols("y ~ g", path)
    close(bh.ols("y ~ g", bh.read(path, text="g")).coef, [2, 5 / 3, 6])
    assert bh.ols("y ~ g", table).coef["g[b]"] == pytest.approx(5 / 3)


def test_unusual_types_do_not_spoil_a_fit(stored, capfd):
    table = pa.table(XY.to_pandas().assign(month=pd.period_range("2020-01", periods=8, freq="M")))
    seconds = table["x"].cast(pa.int64())
    table = table.append_column("t", seconds.cast(pa.timestamp("s", "+05:30")))
    table = table.append_column("view", pa.array([[1]] * 8, pa.list_view(pa.int64())))
    table = table.append_column("half", table["x"].cast(pa.float16()))
    data = stored(table)
    for name in ("x", "t", "half"):
        close(bh.ols(f"y ~ {name}", data).coef, BASELINE, 1e-8)
    assert bh.ols("y ~ x", data, order="month").nobs == 8
    with pytest.raises(bh.BetahatError, match="list_view"):
        bh.ols("y ~ view", data)
    assert not capfd.readouterr().err


def test_times_of_96_bits_reach_the_year_9999(tmp_path):
    table, path = pa.table({"t": [datetime(9999, 12, 31)], "y": [1]}), tmp_path / "data.parquet"
    for store_schema in (False, True):
        pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=store_schema)
        assert bh.read(path).to_polars()["t"][0] == datetime(9999, 12, 31)


@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_polars_long_integers(tmp_path, writer):
    getattr(XY.cast({"x": pl.Int128}), writer)(path := tmp_path / "data")
    close(bh.ols("y ~ x", path).coef, BASELINE, 1e-8)


def test_any_arrow_stream():
    table = XY.to_arrow()
    for data in (duckdb.from_arrow(table).filter("x > 0"), table.to_reader(3)):
        close(bh.ols("y ~ x", data, vcov="HC3").coef, BASELINE, 1e-8)
    with pytest.raises(bh.DataError, match="as a table"):
        bh.ols("y ~ x", XY["x"])


def test_an_arrow_file_cut_short_in_mid_pass(tmp_path, streaming, monkeypatch):
    monkeypatch.setattr("betahat.sources.files.formats.columnar.CHUNK_CELLS", 1_000)
    table, path = pa.table({"y": np.arange(50_000.0)}), tmp_path / "data.arrow"
    feather.write_feather(table, path, compression="uncompressed", chunksize=1_000)
    loaders = bh.read(path).loaders(["y"], 1_000)
    first = next(loaders)()
    os.truncate(path, 10)
    assert first.columns["y"].sum() == 499_500
    with pytest.raises(bh.DataError, match="has changed"):
        list(loaders)

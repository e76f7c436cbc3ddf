import os
import pickle
import socket
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh
from betahat.sources.dask.cluster import _wait
from betahat.sources.opening import open_source
from tests.sources.test_streaming import EXPECTED, ROWS, TABLE, write_parts
from tests.support import D, close


@pytest.fixture(params=["default scheduler", "cluster"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def test_a_dask_frame_has_global_row_numbers_and_merges_in_order(scheduler):
    frame = dd.from_pandas(TABLE.to_pandas(), npartitions=20)
    source = open_source(frame[frame["row"] >= 100], scheduler=scheduler)
    pairs = source.reduce(
        ["row"], lambda batch: list(enumerate(batch.columns["row"], batch.start)), 30
    )
    assert pairs == list(enumerate(range(100, ROWS)))
    streamed = source.stream(["row"], lambda batch: batch.start + np.arange(batch.size), 30)
    assert np.concatenate(list(streamed)).tolist() == list(range(ROWS - 100))


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_a_dask_frame_fits_as_numpy_does(dtype, scheduler):
    frame = dd.from_pandas(TABLE.to_pandas(), npartitions=4).astype({"g": dtype})
    close(bh.ols("y ~ x + g", frame, scheduler=scheduler).coef, EXPECTED)


def test_a_fit_brings_no_rows_to_the_client(client, monkeypatch):
    from betahat.sources.dask import cluster

    received, compute = [], cluster._compute

    def watched(*arguments):
        received.append(compute(*arguments))
        return received[-1]

    monkeypatch.setattr(cluster, "_compute", watched)
    x = np.random.default_rng(0).normal(size=101)
    data = pd.DataFrame({"x": x, "y": x**3, "g": np.where(np.arange(101) % 3, "a", "b")})
    bh.ols("y ~ x + g", dd.from_pandas(data, 3), vcov="HC3", scheduler=client)
    sent = pickle.dumps(received)
    # The least, the median and the greatest are summaries that the fit keeps.
    assert sum(any(value.tobytes()[::way] in sent for way in (1, -1)) for value in x) == 3


def test_a_dask_frame_keeps_declared_levels_and_missing_values():
    levels = pd.Categorical(list("bbaaab"), categories=["b", "a"])
    table = pd.DataFrame({"y": [1, 3, 5, 7, None, 2], "g": levels}).astype({"y": "Int64"})
    fit = bh.ols("y ~ g", dd.from_pandas(table, npartitions=3))
    assert (fit.nobs, list(fit.coef)) == (5, ["(Intercept)", "g[a]"])
    close(fit.coef, [2, 4])


def test_dask_may_join_partitions_as_it_likes(tmp_path, scheduler):
    for at, part in enumerate(TABLE.iter_slices(100)):
        part.write_parquet(tmp_path / f"{at}.parquet")
    source = open_source(dd.read_parquet(tmp_path), scheduler=scheduler)
    for names in (["row"], ["row", "x", "y", "g"]):
        assert source.reduce(names, lambda b: [b.columns["row"][0] - b.start], 1000)[-1] == 0


def test_a_dask_frame_that_cannot_be_computed_is_bad_input(tmp_path, scheduler):
    for at in range(3):
        (tmp_path / f"{at}.csv").write_text("y,x\n1,2\n2,3\n" + "oops,4\n" * (at == 2))
    with pytest.raises(bh.DataError, match="Cannot compute the Dask DataFrame"):
        bh.ols("y ~ x", dd.read_csv(tmp_path / "*.csv"), scheduler=scheduler)


def test_work_runs_on_the_workers_at_an_address(tmp_path, client):
    source = open_source(write_parts(tmp_path, "csv"), scheduler=client.scheduler.address)
    processes = set(source.reduce(["y"], lambda batch: [os.getpid()], 100))
    assert processes <= set(client.run(os.getpid).values())
    close(bh.ols("y ~ x + g", source).coef, EXPECTED)


@pytest.mark.usefixtures("streaming")
def test_one_text_file_is_shared_out_between_records(tmp_path, client, monkeypatch):
    monkeypatch.setattr("betahat.sources.files.text.blocks.SPAN_BLOCKS", 3)
    table = TABLE.with_columns(remark=pl.lit('two, "quoted"\nlines'))
    table.write_csv(path := tmp_path / "one.csv")
    source = open_source(path, scheduler=client)
    # Workers do not see the small blocks of this process, so it finds the spans for them.
    monkeypatch.setattr(source.files.tables[0], "spans", list(source.files.tables[0].spans()).copy)
    assert len(source.stretches(["y"])) > 10
    close(bh.ols("y ~ x + g", source).coef, EXPECTED)
    assert source.locate(700) == f"line 1,402 of {path}"


def test_workers_leave_out_what_the_client_found_to_be_no_data(tmp_path, client):
    sums = D.select(pl.col("y", "x").sum(), g=pl.lit(None, pl.String))
    table = pl.concat([D.select("y", "x", "g"), sums])
    table.write_csv(tmp_path / "data.csv")
    table.write_excel(tmp_path / "data.xlsx")
    for path in tmp_path.iterdir():
        close(bh.ols("y ~ x", path, scheduler=client).coef, [-0.107142857, 1.107142857], 1e-8)


def test_the_first_bad_row_is_reported(tmp_path, client):
    with pytest.raises(bh.DataError, match=r"row 1 of .*part-4\.parquet"):
        bh.ols("y ~ log(255 - row)", write_parts(tmp_path, "parquet"), scheduler=client)


def test_a_worker_killed_in_mid_fit_changes_nothing(tmp_path, private_client, monkeypatch):
    source = open_source(write_parts(tmp_path / "parts", "parquet"), scheduler=private_client)
    mark, before = tmp_path / "killed", set(private_client.run(os.getpid).values())
    reduce = type(source).reduce

    def sabotaged(self, names, work, *rest):
        def work_or_die(batch):
            if batch.start > 400 and not mark.exists():
                mark.write_text(str(os.getpid()))
                os._exit(1)
            return work(batch)

        return reduce(self, names, work_or_die, *rest)

    monkeypatch.setattr(type(source), "reduce", sabotaged)
    fit = bh.ols("y ~ x + g", source)
    assert int(mark.read_text()) in before
    assert fit.nobs == ROWS
    close(fit.coef, EXPECTED)


def test_an_unreachable_scheduler_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("betahat.sources.dask.cluster.CONNECT_SECONDS", 0.3)
    TABLE.write_csv(path := tmp_path / "data.csv")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(bh.OptionError, match=f"Cannot reach a Dask scheduler at '{address}'"):
            bh.ols("y ~ x", path, scheduler=address)


def test_a_scheduler_without_workers_is_named(tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("betahat.sources.dask.cluster.WORKER_SECONDS", 0.2)
    TABLE.write_csv(path := tmp_path / "data.csv")
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        pytest.raises(bh.OptionError, match="has no workers"),
    ):
        bh.ols("y ~ x", path, scheduler=cluster.scheduler_address)


def test_unsuitable_requests_are_explained(tmp_path, client, monkeypatch):
    TABLE.write_csv(path := tmp_path / "data.csv")
    with pytest.raises(bh.OptionError, match="files or a Dask DataFrame"):
        bh.ols("y ~ x", TABLE, scheduler=client)
    with pytest.raises(bh.OptionError, match="must be an address"):
        bh.ols("y ~ x", path, scheduler=8786)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(bh.OptionError, match=r"betahat\[dask\]"):
        bh.ols("y ~ x", path, scheduler=client)


def test_all_workers_leaving_is_an_error(tmp_path, private_client, monkeypatch):
    monkeypatch.setattr("betahat.sources.dask.cluster.WORKER_SECONDS", 0.1)
    fit = bh.ols("y ~ x", write_parts(tmp_path, "parquet"), scheduler=private_client)
    private_client.cluster.sync(
        private_client.cluster.scale_down, [*private_client.cluster.workers]
    )
    for needs_rows in (fit.check, fit.augment):
        with pytest.raises(bh.OptionError, match="no workers"):
            needs_rows()


def test_a_result_that_takes_longer_to_arrive_than_one_poll(client, monkeypatch):
    monkeypatch.setattr("betahat.sources.dask.cluster._POLL_SECONDS", 0.002)
    assert _wait(client, client.submit(np.ones, 5_000_000)).sum() == 5_000_000

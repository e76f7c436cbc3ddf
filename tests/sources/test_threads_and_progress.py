import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import betahat as bh
from betahat.sources.opening import open_source
from betahat.sources.threads import serial_blas
from tests.sources.test_streaming import EXPECTED, ROWS, TABLE
from tests.support import close


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.parametrize("rows", [50, ROWS])
def test_one_thread_means_the_callers_thread_and_serial_blas(rows):
    def observe(batch):
        return [(threading.get_ident(), *blas_threads())]

    with threadpool_limits(2):
        seen = open_source(TABLE, threads=1).reduce(["y"], observe, rows)
        assert blas_threads() == {2}
    assert set(seen) == {(threading.get_ident(), 1)}


def test_no_more_threads_work_than_were_asked_for():
    seen = open_source(TABLE, threads=3).reduce(["y"], lambda _: [threading.get_ident()], 5)
    assert len(set(seen)) <= 3


@pytest.mark.usefixtures("streaming")
def test_concurrent_fits_agree_and_leave_blas_as_it_was(tmp_path):
    TABLE.write_csv(path := tmp_path / "data.csv")
    before = blas_threads()
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda n: bh.ols("y ~ x + g", path, threads=n), [1, 2, 3, None] * 2))
        assert blas_threads() == before
    for fit in fits:
        close(fit.coef, EXPECTED)


def test_blas_is_restored_by_a_thread_that_did_not_limit_it():
    before = blas_threads()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for step in (serial_blas.__enter__, serial_blas.__exit__):
            assert blas_threads() == (before if step == serial_blas.__enter__ else {1})
            first.submit(step).result()
            second.submit(step).result()
        assert blas_threads() == before


def test_a_failed_pass_leaves_blas_as_it_was():
    with threadpool_limits(2):
        with pytest.raises(ZeroDivisionError):
            open_source(TABLE).reduce(["y"], lambda batch: 1, 10, lambda first, second: 1 / 0)
        assert blas_threads() == {2}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(params=["memory", "file", "dask frame", "cluster"])
def source(request, tmp_path, streaming):
    TABLE.write_csv(path := tmp_path / "data.csv")
    if request.param == "cluster":
        return open_source(path, scheduler=request.getfixturevalue("client"))
    frame = dd.from_pandas(TABLE.to_pandas(), npartitions=3)
    return open_source({"memory": TABLE, "file": path, "dask frame": frame}[request.param])


@pytest.mark.parametrize(
    ("screen", "patience", "shown"),
    [(Terminal, 0, True), (Terminal, 1e9, False), (io.StringIO, 0, False)],
)
def test_progress_shows_on_a_terminal_after_a_while(source, screen, patience, shown, monkeypatch):
    monkeypatch.setattr("betahat.sources.progress.PATIENCE_SECONDS", patience)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", errors := screen())
    monkeypatch.setattr(sys, "stdout", output := io.StringIO())
    assert source.reduce(["y"], lambda batch: batch.size, 10) == ROWS
    assert ("Pass" in errors.getvalue(), bool(errors.getvalue())) == (shown, shown)
    assert not output.getvalue()

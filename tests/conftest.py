import gc
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
from hypothesis import settings

from betahat.sources.opening import open_source

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# An idle cluster's monitors would take a tenth of a core for the whole run.
QUIET_CLUSTER = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "10s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}


def pytest_collection_finish():
    # Modules and collected tests live to the end, so the collector need not keep visiting them.
    gc.freeze()


@pytest.fixture
def small_batches(monkeypatch):
    """Call with a row count to cut every pass into batches of that size."""

    def use(rows):
        monkeypatch.setattr("betahat.design.sample._MOST_ROWS", rows)
        monkeypatch.setattr("betahat.design.sample.MOST_COMPILED_ROWS", rows)
        monkeypatch.setattr("betahat.design.variables.learning.MOST_COMPILED_ROWS", rows)
        monkeypatch.setattr("betahat.design.sample.BLOCK_ENTRIES", 1)
        monkeypatch.setattr("betahat.design.variables.learning._BATCH_ROWS", rows)

    return use


@pytest.fixture
def streaming(monkeypatch):
    """Stream files however small they are, with text in blocks of a few lines."""
    monkeypatch.setattr("betahat.sources.files.collection.SMALL_BYTES", -1)
    monkeypatch.setattr("betahat.sources.files.text.blocks.BLOCK_BYTES", 1024)


@pytest.fixture(scope="session")
def client():
    """A Dask cluster on loopback, with two worker processes."""
    with local_cluster(2) as client:
        yield client


@pytest.fixture
def private_client():
    """A cluster that a test may damage."""
    with local_cluster(2) as client:
        yield client


@pytest.fixture(scope="session")
def worker_processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def dask_on_processes(worker_processes):
    """Dask's tasks and results go between real processes, without a scheduler's round trips."""
    with pytest.importorskip("dask").config.set(
        scheduler="processes", pool=worker_processes, chunksize=1
    ):
        yield


@contextmanager
def local_cluster(workers):
    distributed = pytest.importorskip("distributed")
    place = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    with (
        pytest.importorskip("dask").config.set(QUIET_CLUSTER),
        distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **place) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["memory", "stream", "dask"])
def supply(request, tmp_path, small_batches, monkeypatch):
    """Turns a frame into data of each kind, so that one numerical test covers every source.

    Dask runs on the cluster if the test also uses `client`, and otherwise on two bare processes.
    """
    numbers = count()

    def stream(frame):
        small_batches(max(3, frame.height // 5))
        monkeypatch.setattr("betahat.sources.files.collection.SMALL_BYTES", -1)
        path = tmp_path / f"{next(numbers)}.parquet"
        frame.write_parquet(path, row_group_size=frame.height // 4 + 1)
        return path

    def dask(frame):
        monkeypatch.setattr(
            "betahat.sources.files.formats.columnar.SPAN_ROWS", frame.height // 2 + 1
        )
        if "client" in request.fixturenames:
            return open_source(stream(frame), scheduler=request.getfixturevalue("client"))
        request.getfixturevalue("dask_on_processes")
        from betahat.sources.files.on_cluster import ClusterFiles

        return ClusterFiles(open_source(stream(frame)).files, client=None)

    return {"memory": lambda frame: frame, "stream": stream, "dask": dask}[request.param]


@pytest.fixture
def compiled(monkeypatch):
    """Every job counts as large."""
    monkeypatch.setattr("betahat.linalg.kernels.loops.COMPILED_FROM_CELLS", 0)


@pytest.fixture(params=["numpy", "compiled"])
def either_loops(request):
    """Run a test with each kind of inner loop."""
    if request.param == "compiled":
        request.getfixturevalue("compiled")

from itertools import count

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def small_batches(monkeypatch):
    """Call with a row count to cut every pass into batches of that size."""

    def use(rows):
        monkeypatch.setattr("betahat.design.sample._MOST_ROWS", rows)
        monkeypatch.setattr("betahat.design.sample.BLOCK_ENTRIES", 1)
        monkeypatch.setattr("betahat.design.learning._BATCH_ROWS", rows)

    return use


@pytest.fixture(params=["memory", "stream"])
def supply(request, tmp_path, small_batches):
    """Turns a frame into data of each kind, so that one numerical test covers every source."""
    numbers = count()

    def stream(frame):
        small_batches(max(3, frame.height // 5))
        path = tmp_path / f"{next(numbers)}.parquet"
        frame.write_parquet(path)
        return path

    return {"memory": lambda frame: frame, "stream": stream}[request.param]

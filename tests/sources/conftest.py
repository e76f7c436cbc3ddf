from itertools import count

import pytest


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a new file."""
    numbers = count()

    def write(content, name=None, encoding="utf-8"):
        path = tmp_path / (name or f"data{next(numbers)}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture(params=["held", "streamed"])
def either_way(request):
    """Run a test on the path for small files, and on the path for long ones."""
    if request.param == "streamed":
        request.getfixturevalue("streaming")
    return request.param

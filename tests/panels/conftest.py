import pytest


@pytest.fixture
def compiled(monkeypatch):
    """Every job counts as large."""
    monkeypatch.setattr("betahat.linalg.kernels.loops.COMPILED_FROM_CELLS", 0)


@pytest.fixture(params=["numpy", "compiled"])
def either_loops(request):
    """Run a test with each kind of inner loop."""
    if request.param == "compiled":
        request.getfixturevalue("compiled")

"""Open saved models."""

from betahat.api import saving
from betahat.api.fit import Fit
from betahat.api.grouped import GroupedFit
from betahat.inference.groupwise import GroupedResult
from betahat.inference.result import Result
from betahat.storage.files import PathLike


def _front(result: Result | GroupedResult) -> Fit | GroupedFit:
    return Fit(result) if isinstance(result, Result) else GroupedFit(result)


def load(path: PathLike) -> Fit | GroupedFit:
    """Open a model written by `save`. It prints, tests and predicts as it did before."""
    return _front(saving.read(path, lambda result: _front(result).summary()))

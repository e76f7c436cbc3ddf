"""Open saved models."""

from pathlib import Path

from betahat.api.fit import Fit
from betahat.api.grouped import GroupedFit
from betahat.api.quantiles import QuantileFits
from betahat.api.responses import ResponseFits
from betahat.errors import ADDRESS, DataError
from betahat.inference.groupwise.result import GroupedResult
from betahat.inference.result import Result
from betahat.storage.files import PathLike
from betahat.storage.model_files import from_json

Loaded = Fit | GroupedFit | QuantileFits | ResponseFits


def _front(result: Result | GroupedResult | tuple[Result, ...]) -> Loaded:
    if isinstance(result, tuple) and "tau" not in result[0].options:
        return ResponseFits._of(result)
    if isinstance(result, tuple):
        return QuantileFits({each.options["tau"]: Fit(each) for each in result})
    return Fit(result) if isinstance(result, Result) else GroupedFit(result)


def unpickled(content: bytes) -> Loaded:
    """A pickle holds a model file, so later releases open it too. Keep this name and place."""
    return _front(from_json(content, "The pickle", lambda result: None))


def load(path: PathLike) -> Loaded:
    """Open a model written by `save`. It prints, tests and predicts as it did before."""
    if ADDRESS.match(str(path)):
        raise DataError(f"Cannot read a model from {path!r}. Download it, and give its path.")
    try:
        content = Path(path).expanduser().read_bytes()
    except (OSError, TypeError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise DataError(f"Cannot read the model {path}: {cause}.") from error
    return _front(from_json(content, str(path), lambda result: _front(result).summary()))

"""A model file: versioned JSON with a checksum, which holds no rows and no code."""

import hashlib
import json
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import BetahatError, DataError
from betahat.inference.groupwise.result import GroupedResult
from betahat.inference.result import Result
from betahat.models.protocol import Saved
from betahat.storage import version1
from betahat.storage.groups import restored_groups, saved_groups
from betahat.storage.schema import restored_result, saved_result
from betahat.storage.values import decoded, encoded

FORMAT = "betahat model"
VERSION = 3
# A reader of version 2 would pass over these keys, and give other answers or call the file damaged.
_KEYS_OF_VERSION_3 = frozenset(["filling", "matrices", "responses", "combined"])
_REMEDY = "Save the model again from its data."
_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    BetahatError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    pl.exceptions.PolarsError,
    zlib.error,
)


def checksum(model: Any) -> str:
    """A digest of a saved model that does not depend on how its JSON is spaced."""
    canonical = json.dumps(model, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()


Contents = Result | GroupedResult | tuple[Result, ...]
"""One fit, one for each group, or one for each of several quantiles or responses."""


def _saved(result: Contents) -> Saved:
    if isinstance(result, tuple):
        key = "quantiles" if "tau" in result[0].options else "responses"
        return {key: [*map(saved_result, result)]}
    return saved_result(result) if isinstance(result, Result) else saved_groups(result)


def _restored(saved: Saved) -> Contents:
    if several := saved.get("quantiles") or saved.get("responses"):
        return tuple(map(restored_result, several))
    return restored_groups(saved) if "groups" in saved else restored_result(saved)


def _version_of(saved: Any) -> int:
    """The earliest version that can hold a model, so that more releases open it."""
    if isinstance(saved, dict):
        return 3 if _KEYS_OF_VERSION_3 & saved.keys() else _version_of([*saved.values()])
    nested = (each for each in saved if isinstance(each, dict | list | tuple))
    return max(map(_version_of, nested), default=2)


def to_json(result: Contents) -> bytes:
    """The contents of a model file."""
    saved = _saved(result)
    model, version = encoded(saved), _version_of(saved)
    document = {"format": FORMAT, "version": version, "sha256": checksum(model), "model": model}
    return json.dumps(document, allow_nan=False).encode() + b"\n"


def _document(content: bytes, name: str) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise DataError(f"{name} is not a saved model, or was cut short. {_REMEDY}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{name} is not a betahat model. Make one with save() or --save.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"{name} is in format version {version}, and this betahat reads up to {VERSION}. "
            "Upgrade betahat to open this newer file."
        )
    return document


def from_json(content: bytes, name: str, try_out: Callable[[Any], object]) -> Contents:
    """The result in a model file. `try_out` uses it once, so that damage shows now."""
    document = _document(content, name)
    try:
        model, version = document["model"], document["version"]
        if version not in range(1, VERSION + 1) or checksum(model) != document["sha256"]:
            raise ValueError("its checksum does not match")
        saved = version1.upgraded(model) if version == 1 else decoded(model)
        result = _restored(saved)
        with np.errstate(all="ignore"):
            try_out(result)
    except _SIGNS_OF_DAMAGE as error:
        raise DataError(f"{name} is damaged ({error}). {_REMEDY}") from error
    return result

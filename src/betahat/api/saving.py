"""Saved models: versioned JSON that holds no rows and no code.

The saved fields are those of the result's frozen dataclasses, read back by their annotations.
Changing one changes the format: raise `VERSION`, and add a step to `_MIGRATIONS`.
"""

import hashlib
import json
import math
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from betahat.design.matrix.design import Design
from betahat.design.matrix.layout import lay_out
from betahat.design.variables.factors import Factor
from betahat.design.variables.specification import restore
from betahat.errors import BetahatError, DataError
from betahat.formula.syntax import column
from betahat.inference.groupwise import GroupedResult
from betahat.inference.result import Result
from betahat.models.penalised.elastic_net import MAX_WIDE_COLUMNS
from betahat.storage.files import PathLike, replacing

FORMAT = "betahat model"
VERSION = 1
# Each turns the model of a file of that version into one of the next.
_MIGRATIONS: Mapping[int, Callable[[Any], Any]] = {}
_ARRAY_TYPES: Mapping[str, Any] = {"f": np.float64, "i": np.intp, "b": np.bool_}


def _saved_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.metadata.get("saved", True)]


def _encode(value: Any) -> Any:
    match value:
        case Design(specification=specification):
            return {
                "formula": specification.formula.text,
                "dot": list(specification.dot),
                "kinds": dict(specification.kinds),
                "constants": _encode(value.constants),
                "levels": [_encode(factor.values) for factor in value.factors],
                "event": value.event and _encode(value.event.values),
                "centres": _encode(value.centres),
            }
        case Factor():
            return {"column": value.variable.label, "levels": _encode(value.values)}
        case np.ndarray():
            flat = value.ravel().tolist()
            flat = flat if np.isfinite(value).all() else _encode(flat)
            return {"type": value.dtype.kind, "shape": list(value.shape), "values": flat}
        case np.generic():
            return _encode(value.item())
        case float() if not math.isfinite(value):
            return str(value)
        case Mapping():
            return {str(key): _encode(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [*map(_encode, value)]
        case _ if is_dataclass(value):
            own = {name: _encode(getattr(value, name)) for name in _saved_fields(value)}
            return {"type": type(value).__name__, **own}
    return value


def _design(saved: Any) -> Design:
    binary = saved["event"] is not None
    specification = restore(saved["formula"], tuple(saved["dot"]), saved["kinds"], binary)
    pairs = zip(specification.factors, saved["levels"], strict=True)
    factors = tuple(Factor.of(variable, levels) for variable, levels in pairs)
    layout = lay_out(specification, tuple(factor.values for factor in factors), MAX_WIDE_COLUMNS)
    response = specification.terms.response
    return Design(
        specification,
        _decode(saved["constants"], Mapping[str, tuple[float, ...]]),
        factors,
        layout,
        _decode(saved["centres"], np.ndarray).reshape(len(layout.atoms) + 1),
        Factor.of(response, saved["event"]) if binary and response else None,
    )


def _decode(saved: Any, kind: Any) -> Any:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        if saved is None and type(None) in parts:
            return None
        choices = [part for part in parts if part is not type(None)]
        if len(choices) > 1:
            choices = [part for part in choices if part.__name__ == saved["type"]]
        return _decode(saved, choices[0])
    if kind is Design:
        return _design(saved)
    if kind is Factor:
        return Factor.of(column(saved["column"]), saved["levels"])
    if origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray":
        return np.array(saved["values"], dtype=_ARRAY_TYPES[saved["type"]]).reshape(saved["shape"])
    if origin in (dict, Mapping):
        return {key: _decode(item, parts[1]) for key, item in saved.items()}
    if origin is tuple:
        kinds = [parts[0]] * len(saved) if parts[-1] is ... else parts
        return tuple(_decode(item, own) for item, own in zip(saved, kinds, strict=True))
    if isinstance(kind, type) and is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _decode(saved[name], hints[name]) for name in _saved_fields(kind)})
    if kind is float:
        return saved if type(saved) is int else float(saved)
    if kind is not Any and not isinstance(saved, kind):
        raise TypeError(f"expected {kind.__name__}")
    return saved


def checksum(model: Any) -> str:
    """A digest of a saved model that does not depend on how its JSON is spaced."""
    canonical = json.dumps(model, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()


def to_json(result: Result | GroupedResult) -> bytes:
    """The contents of a model file."""
    model = _encode(result)
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(model), "model": model}
    return json.dumps(document, allow_nan=False).encode() + b"\n"


def from_json(content: bytes, name: str, try_out: Callable[[Any], object]) -> Any:
    """The result in a model file. `try_out` uses it once, so that damage shows now."""
    remedy = "Save the model again from its data."
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise DataError(f"{name} is not a saved model, or was cut short. {remedy}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{name} is not a betahat model. Make one with save() or --save.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"{name} is in format version {version}, and this betahat reads up to {VERSION}. "
            "Upgrade betahat to open this newer file."
        )
    try:
        model = document["model"]
        if type(version) is not int or checksum(model) != document["sha256"]:
            raise ValueError("its checksum does not match")
        for older in range(version, VERSION):
            model = _MIGRATIONS[older](model)
        result = _decode(model, Result | GroupedResult)
        with np.errstate(all="ignore"):
            try_out(result)
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        BetahatError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        pl.exceptions.PolarsError,
    ) as error:
        raise DataError(f"{name} is damaged ({error}). {remedy}") from error
    return result


def inputs_of(result: Result | GroupedResult) -> tuple[Path, ...]:
    """The files that a result was fitted on, which no output may replace."""
    return tuple(result.sample.source.paths) if result.sample else ()


def write(result: Result | GroupedResult, path: PathLike) -> None:
    """Save a result, replacing any file at `path` only once the new one is whole."""
    content = to_json(result)
    with replacing(path, inputs_of(result), "json") as file:
        file.write(content)


def read(path: PathLike, try_out: Callable[[Any], object]) -> Any:
    """Open a saved result."""
    try:
        content = Path(path).expanduser().read_bytes()
    except (OSError, TypeError, ValueError) as error:
        raise DataError(
            f"Cannot read the model {path}: {getattr(error, 'strerror', error)}."
        ) from error
    return from_json(content, str(path), try_out)

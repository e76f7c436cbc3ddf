"""Numbers and arrays as JSON, exactly.

A vector is a list that a person can read. A matrix can be large, so it is its little-endian
bytes, compressed and in base 64. JSON has no NaN or infinity, so those are tagged text.
"""

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

_TYPES: Mapping[str, str] = {"f": "<f8", "i": "<i8", "b": "|b1"}


def encoded(value: Any) -> Any:
    """A tree of values as one that JSON can hold."""
    match value:
        case np.ndarray() if value.ndim == 1:
            return {"$array": value.dtype.kind, "values": encoded(value.tolist())}
        case np.ndarray():
            raw = np.ascontiguousarray(value, dtype=_TYPES[value.dtype.kind]).tobytes()
            text = base64.b64encode(zlib.compress(raw, 1)).decode()
            return {"$array": value.dtype.kind, "shape": list(value.shape), "zlib": text}
        case np.generic():
            return encoded(value.item())
        case float() if not math.isfinite(value):
            return {"$number": str(value)}
        case Mapping():
            # Users' names can be keys, and must not pass for the tags.
            return {_escaped(str(key)): encoded(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [*map(encoded, value)]
    return value


def _escaped(key: str) -> str:
    return "$" + key if key.startswith("$") else key


def decoded(saved: Any) -> Any:
    """The inverse of `encoded`, with lists for tuples."""
    match saved:
        case {"$array": kind, "values": values}:
            return np.array(decoded(values), dtype=_TYPES[kind]).reshape(len(values))
        case {"$array": kind, "shape": shape, "zlib": text}:
            # The stated shape bounds what a damaged file can make us unpack.
            size = math.prod(shape) * np.dtype(_TYPES[kind]).itemsize
            raw = zlib.decompressobj().decompress(base64.b64decode(text), size + 1)
            return np.frombuffer(raw, dtype=_TYPES[kind]).reshape(shape).copy()
        case {"$number": text}:
            return float(text)
        case dict():
            return {key.removeprefix("$"): decoded(item) for key, item in saved.items()}
        case list():
            return [*map(decoded, saved)]
    return saved

"""Write a fit to a file, or to the bytes of a pickle. Neither holds any row."""

from pathlib import Path
from typing import TYPE_CHECKING

from betahat.inference.result import Result
from betahat.storage.files import PathLike, replacing

if TYPE_CHECKING:
    from betahat.inference.groupwise.result import GroupedResult


def inputs_of(result: "Result | GroupedResult") -> tuple[Path, ...]:
    """The files that a result was fitted on, which no output may replace."""
    if not isinstance(result, Result):
        return tuple(result.source.paths) if result.source else ()
    return tuple(result.sample.source.inputs) if result.sample else ()


def contents(result: "Result | GroupedResult | tuple[Result, ...]") -> bytes:
    """What a file of the result holds."""
    from betahat.storage.model_files import to_json

    return to_json(result)


def write(result: "Result | GroupedResult | tuple[Result, ...]", path: PathLike) -> None:
    """Save a result, replacing any file at `path` only once the new one is whole."""
    content = contents(result)
    with replacing(
        path, inputs_of(result[0] if isinstance(result, tuple) else result), "json"
    ) as file:
        file.write(content)

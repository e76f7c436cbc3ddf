"""From paths, globs, folders, addresses and standard input to a list of files in a fixed order."""

import atexit
import glob
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import filterfalse
from pathlib import Path, PurePath
from typing import IO, Any

from betahat.errors import ADDRESS, BARE_ADDRESS, DataError, OptionError, suggestion
from betahat.sources.files import folders
from betahat.sources.files.data_file import DataFile


def _copy_of(pipe: IO[bytes], title: str) -> DataFile:
    """A pipe can be read only once, and most models need several passes."""
    import shutil
    import tempfile

    descriptor, path = tempfile.mkstemp(prefix="betahat-")
    atexit.register(Path(path).unlink, missing_ok=True)
    with os.fdopen(descriptor, "wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return replace(DataFile.at(path, title), is_copy=True)


@cache
def _standard_input(stream: Any) -> DataFile:
    if not hasattr(stream, "buffer") or stream.isatty():
        raise DataError("'-' means standard input, but nothing is piped in. Name a file instead.")
    return _copy_of(stream.buffer, "standard input")


def _under(folder: str) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    paths = []
    for parent, inner, names in os.walk(folder, onerror=fail, followlinks=True):
        inner[:] = filterfalse(folders.is_working_folder, inner)
        paths += [os.path.join(parent, name) for name in names]
    return folders.data_among(paths)


def _matching(pattern: str, root: str) -> list[str]:
    paths = []
    for match in glob.glob(pattern, recursive=True):
        is_folder = os.path.isdir(match)
        if folders.is_wanted(Path(os.path.relpath(match, root)), is_folder, pattern):
            paths += _under(match) if is_folder else [match]
    return paths


def _holds(folder: PurePath, pattern: str) -> bool:
    return bool(glob.glob(pattern, root_dir=folder))


def _absent(given: str) -> DataError:
    folder, name = os.path.split(given)
    near = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    hint = suggestion(name, near, "files")
    hint = hint if hint.startswith("Did") else "Check the path."
    return DataError(f"There is no file {given!r}. {hint}")


def _expand(given: str) -> list[DataFile]:
    if given == "-":
        return [_standard_input(sys.stdin)]
    given = os.path.expanduser(given)
    root: str | None
    if os.path.isfile(given):
        return [DataFile.at(given)]
    if os.path.isdir(given):
        root, paths = given, _under(given)
    elif os.path.exists(given):
        with open(given, "rb") as pipe:
            return [_copy_of(pipe, given)]
    elif wild := folders.WILDCARD.search(given):
        root = os.path.dirname(given[: wild.start()]) or "."
        paths = _matching(given, root)
    else:
        root, paths = None, []
    if not paths and (address := BARE_ADDRESS.match(given)) and address[0] != address[1]:
        raise DataError(
            f"There is no file {address[1]!r}. An address starts with its scheme, such as https://."
        )
    if root is None:
        raise _absent(given)
    if not paths:
        raise DataError(f"There is no data file in {given!r}. Check the path.")
    folders.refuse_table_formats([Path(path).absolute() for path in paths], _holds)
    files = [
        replace(
            DataFile.at(path),
            partition=folders.partition_values(Path(os.path.relpath(path, root))),
        )
        for path in sorted(set(map(os.path.normpath, paths)), key=folders.natural)
    ]
    filled = [
        file for file in files if not folders.is_empty_partition(file.path, file.size, _holds)
    ]
    return filled or files


def _identified(given: str, storage_options: Mapping[str, Any]) -> list[tuple[str, DataFile]]:
    """The files at a path or an address, each after a name that is its alone."""
    if given.startswith("file://"):
        from urllib.request import url2pathname

        given = url2pathname(given.removeprefix("file://"))
    if re.match(r"(?:https?|s3):[/\\](?![/\\])", given):
        raise DataError("An address needs // after its colon. Give it as text: Path() drops one.")
    if ADDRESS.match(given):
        from betahat.sources.files.remote.listing import remote_files

        return [(file.address.url, file) for file in remote_files(given, storage_options)]
    try:
        return [(os.path.realpath(file.path), file) for file in _expand(given)]
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {given!r:.200}: {error}") from error


def find_files(paths: Any, storage_options: Mapping[str, Any] | None = None) -> list[DataFile]:
    """Every file that one path or several stand for."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Sequence) or not given:
        raise DataError(f"Expected a path or a list of paths, not {paths!r:.60}.")
    for each in given:
        if not isinstance(each, str | os.PathLike):
            raise DataError(f"Expected a path or a list of paths, not a {type(each).__name__}.")
    if not isinstance(storage_options, Mapping | None):
        raise OptionError('storage_options must be a dictionary, such as {"anon": True}.')
    names = [*map(os.fsdecode, given)]
    if storage_options and not any(map(ADDRESS.match, names)):
        raise OptionError("storage_options is for addresses such as s3://bucket/key. Leave it out.")
    files: dict[str, DataFile] = {}
    for name in names:
        for identity, file in _identified(name, storage_options or {}):
            if files.setdefault(identity, file) is not file:
                raise DataError(f"{file.title} is given twice, so its rows would count double.")
    return list(files.values())

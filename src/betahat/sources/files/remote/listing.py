"""The files at an address: one on a web server, or a key, a folder or a glob in an object store."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from betahat.errors import DataError
from betahat.sources.files import folders
from betahat.sources.files.data_file import SMALL_BYTES
from betahat.sources.files.remote.address import Address
from betahat.sources.files.remote.file import RemoteFile, version_of

Listing = Mapping[str, Mapping[str, Any]]
"""What a file system says of each of some paths."""


def _file(address: Address, details: Mapping[str, Any]) -> RemoteFile:
    title, size, version = address.title, details["size"] or 0, version_of(details)
    return RemoteFile(Path(title), title, size, version, is_streamed=True, address=address)


def _serves_ranges(system: Any, path: str, size: int) -> bool:
    """Only asking tells: servers need not announce it."""
    with system.open(path, "rb", size=size, cache_type="none") as file, suppress(ValueError):
        file.seek(1)
        return len(file.read(1)) == 1
    return False


def _data_in(keys: list[str], root: str, pattern: str) -> list[str]:
    """The data among keys below `root` that a glob matches, or that lie in folders that it does."""
    from fsspec.utils import glob_translate

    matches = re.compile(glob_translate(pattern)).match
    named, inside = [], []
    for key in map(PurePosixPath, keys):
        match = next((each for each in (key, *key.parents) if matches(str(each))), None)
        if match is None or not match.is_relative_to(root):
            continue
        if not folders.is_wanted(match.relative_to(root), match != key, pattern):
            continue
        if match == key:
            named.append(str(key))
        elif not any(map(folders.is_working_folder, key.relative_to(match).parent.parts)):
            inside.append(str(key))
    return sorted([*named, *folders.data_among(inside)], key=folders.natural)


def _listed(address: Address, system: Any, pattern: str) -> list[RemoteFile]:
    wild = folders.WILDCARD.search(pattern)
    root = posixpath.dirname(pattern[: wild.start()]) if wild else pattern
    found: Listing = system.find(root, detail=True)
    # Some tools mark a folder with an empty object.
    keys = [key for key in found if not key.endswith("/") and found[key]["type"] == "file"]
    contents: dict[PurePath, set[str]] = defaultdict(set)
    for key in map(PurePosixPath, keys):
        for entry in (key, *key.parents):
            contents[entry.parent].add(entry.name)

    def holds(folder: PurePath, name: str) -> bool:
        if folder.is_relative_to(root):
            wanted = folder / name
            return bool(fnmatch.filter(contents[wanted.parent], wanted.name))
        # The folders above were not listed, and may be closed to this user.
        with suppress(PermissionError):
            return bool(folder.name and system.glob(str(folder / name)))
        return False

    if not (data := [*map(PurePosixPath, _data_in(keys, root, pattern))]):
        raise DataError(f"There is no data file in {address.title}. Check the address.")
    folders.refuse_table_formats(data, holds)
    sizes = {key: found[str(key)]["size"] for key in data}
    filled = [key for key in data if not folders.is_empty_partition(key, sizes[key], holds)]
    start = address.url[: address.url.rindex(pattern.lstrip("/"))]
    return [
        replace(
            _file(replace(address, url=start + str(key).lstrip("/")), found[str(key)]),
            partition=folders.partition_values(key.relative_to(root)),
        )
        for key in filled or data
    ]


def remote_files(url: str, options: Mapping[str, Any]) -> list[RemoteFile]:
    """Small data is downloaded, and so is a file whose server will not send a part of it."""
    address = Address(url, dict(options))
    with address.reaching():
        system, path = address.connect()
        if address.is_web:
            file = _file(address, system.info(path))
            is_streamed = file.size > SMALL_BYTES and _serves_ranges(system, path, file.size)
            return [file if is_streamed else file.downloaded()]
        if system.isfile(path):
            files = [_file(address, system.info(path))]
        else:
            files = _listed(address, system, path.rstrip("/"))
    if sum(file.size for file in files) > SMALL_BYTES:
        return files
    return [file.downloaded() for file in files]

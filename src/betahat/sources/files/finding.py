"""From paths, globs, folders and standard input to a list of files in a fixed order."""

import atexit
import glob
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import IO, Any

from betahat.errors import DataError, suggestion

# Hidden files, lock files, backups, writers' marks such as _SUCCESS, and what describes the data.
_NOT_DATA = re.compile(
    r"\..*|~\$.*|.*~|_[^.]*|.*_\$folder\$|.*\.(?:md|crc|bak|tmp|sas7bcat)|thumbs\.db|desktop\.ini|"
    r"(?:readme|licen[cs]e)(?:\.(?:txt|rst))?",
    re.IGNORECASE,
)
# These keep the files of earlier versions, and only a log says which are current.
_TABLE_FORMATS = {
    "_delta_log": ("a Delta Lake table", "pl.scan_delta"),
    "metadata/*.metadata.json": ("an Iceberg table", "pl.scan_iceberg"),
    "_spark_metadata": ("the output of a Spark stream", "Spark"),
    ".hoodie": ("a Hudi table", "its own reader"),
}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    """A file, with the name that its user knows it by and its state when it was found."""

    path: Path
    title: str
    size: int
    modified: int
    is_copy: bool = False
    """Whether this is our own copy of a pipe."""
    partition: dict[str, str | None] = field(default_factory=dict)
    """The values that folders such as year=2024 give to all its rows."""

    @staticmethod
    def at(path: str, title: str | None = None) -> "DataFile":
        """The file as it is now."""
        status = os.stat(path)
        return DataFile(Path(path).absolute(), title or path, status.st_size, status.st_mtime_ns)

    def require_unchanged(self) -> None:
        """Refuse a file that is no longer what earlier passes read."""
        try:
            status = self.path.stat()
        except OSError as error:
            raise DataError(
                f"{self.title} has gone since it was opened ({error.strerror}). It must stay in "
                "place while it is in use, at the same path on every machine of a cluster."
            ) from error
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise DataError(
                f"{self.title} has changed since it was opened, so results would mix two versions. "
                "Fit the model again once the file is complete."
            )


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


def _natural(path: str) -> tuple[list[str | int], str]:
    """Sort part-2 before part-10, as their writers mean."""
    pieces = re.split("([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path


def _is_working_folder(name: str) -> bool:
    """Hadoop's convention for what is no part of a table, such as Spark's _temporary."""
    return name.startswith(("_", ".")) and "=" not in name and name != ".."


def _under(folder: str) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    paths = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = filterfalse(_is_working_folder, folders)
        paths += [os.path.join(parent, name) for name in filterfalse(_NOT_DATA.fullmatch, names)]
    data = [path for path in paths if not os.path.basename(path).startswith("_")]
    suffixes = {Path(path).suffix for path in data}
    for path in sorted(set(paths).difference(data)):
        if (suffix := Path(path).suffix) in suffixes:
            raise DataError(
                f"{path} looks like data, but Spark and Arrow pass over names that start with _. "
                f"Give a glob: *{suffix} includes it, and [!_]*{suffix} leaves it out."
            )
    return data


def _matching(pattern: str, root: str) -> list[str]:
    """A glob's files. Its wildcards do not enter working folders, though it may name one."""
    named = [part for part in Path(pattern).parts if _is_working_folder(part)]
    paths = []
    for match in glob.glob(pattern, recursive=True):
        is_folder, within = os.path.isdir(match), Path(os.path.relpath(match, root))
        working = filter(_is_working_folder, (within if is_folder else within.parent).parts)
        if not all(any(fnmatch(folder, part) for part in named) for folder in working):
            continue
        if is_folder:
            paths += _under(match)
        elif not _NOT_DATA.fullmatch(within.name) or _NOT_DATA.fullmatch(Path(pattern).name):
            paths.append(match)
    return paths


def _refuse_table_formats(paths: Sequence[str]) -> None:
    parents = {Path(path).absolute().parent for path in paths if path.endswith(".parquet")}
    for folder in sorted({each for parent in parents for each in (parent, *parent.parents)}):
        for log, (table, reader) in _TABLE_FORMATS.items():
            if glob.glob(log, root_dir=folder):
                raise DataError(
                    f"{folder} is {table}, whose files may hold rows that were since replaced or "
                    f"deleted. Open it with {reader} and pass that, or export it as plain Parquet."
                )


def _partition(path: str, root: str) -> dict[str, str | None]:
    from urllib.parse import unquote

    pairs = (part.partition("=") for part in Path(os.path.relpath(path, root)).parent.parts)
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def _is_empty_partition(file: DataFile) -> bool:
    """Spark writes an empty text file for a partition without rows. _SUCCESS vouches for it."""
    if file.size or file.path.suffix == ".parquet":
        return False
    return any((folder / "_SUCCESS").exists() for folder in file.path.parents)


def _absent(given: str) -> DataError:
    if re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", given):
        return DataError(f"{given!r} is an address. Download the file, and give its path.")
    folder, name = os.path.split(given)
    near = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    hint = suggestion(name, near, "files")
    hint = hint if hint.startswith("Did") else "Check the path."
    return DataError(f"There is no file {given!r}. {hint}")


def _expand(given: str) -> list[DataFile]:
    if given == "-":
        return [_standard_input(sys.stdin)]
    given = os.path.expanduser(given)
    if os.path.isfile(given):
        return [DataFile.at(given)]
    if os.path.isdir(given):
        root, paths = given, _under(given)
    elif os.path.exists(given):
        with open(given, "rb") as pipe:
            return [_copy_of(pipe, given)]
    elif wild := re.search(r"[*?[]", given):
        root = os.path.dirname(given[: wild.start()]) or "."
        paths = _matching(given, root)
    else:
        raise _absent(given)
    if not paths:
        raise DataError(f"There is no data file in {given!r}. Check the path.")
    _refuse_table_formats(paths)
    files = [
        replace(DataFile.at(path), partition=_partition(path, root))
        for path in sorted(set(map(os.path.normpath, paths)), key=_natural)
    ]
    return list(filterfalse(_is_empty_partition, files)) or files


def find_files(paths: Any) -> list[DataFile]:
    """Every file that one path or several stand for."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Sequence) or not given:
        raise DataError(f"Expected a path or a list of paths, not {paths!r:.60}.")
    files: dict[str, DataFile] = {}
    for each in given:
        if not isinstance(each, str | os.PathLike):
            raise DataError(f"Expected a path or a list of paths, not {each!r:.60}.")
        try:
            expanded = _expand(os.fsdecode(each))
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot read {os.fsdecode(each)!r:.200}: {error}") from error
        for file in expanded:
            if files.setdefault(os.path.realpath(file.path), file) is not file:
                raise DataError(f"{file.title} is given twice, so its rows would count double.")
    return list(files.values())

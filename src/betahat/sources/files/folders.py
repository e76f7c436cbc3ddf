"""Which files of a folder are data, in what order, and what their folders' names say."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatch
from pathlib import PurePath

from betahat.errors import DataError

# Hidden files, lock files, backups, writers' marks such as _SUCCESS, and what describes the data.
NOT_DATA = re.compile(
    r"\..*|~\$.*|.*~|_[^.]*|.*_\$folder\$|.*\.(?:md|crc|bak|tmp|sas7bcat)|thumbs\.db|desktop\.ini|"
    r"(?:readme|licen[cs]e)(?:\.(?:txt|rst))?",
    re.IGNORECASE,
)
WILDCARD = re.compile(r"[*?[]")
# These keep the files of earlier versions, and only a log says which are current.
_TABLE_FORMATS = {
    "_delta_log": ("a Delta Lake table", "pl.scan_delta"),
    "metadata/*.metadata.json": ("an Iceberg table", "pl.scan_iceberg"),
    "_spark_metadata": ("the output of a Spark stream", "Spark"),
    ".hoodie": ("a Hudi table", "its own reader"),
}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def natural(path: str) -> tuple[list[str | int], str]:
    """Sort part-2 before part-10, as their writers mean."""
    pieces = re.split("([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path


def is_working_folder(name: str) -> bool:
    """Hadoop's convention for what is no part of a table, such as Spark's _temporary."""
    return name.startswith(("_", ".")) and "=" not in name and name != ".."


def is_wanted(within: PurePath, is_folder: bool, pattern: str) -> bool:
    """Whether a glob's match counts. Wildcards enter no working folder, but a glob may name one."""
    named = [part for part in PurePath(pattern).parts if is_working_folder(part)]
    working = filter(is_working_folder, (within if is_folder else within.parent).parts)
    if not all(any(fnmatch(folder, part) for part in named) for folder in working):
        return False
    is_asked_for = bool(NOT_DATA.fullmatch(PurePath(pattern).name))
    return is_folder or is_asked_for or not NOT_DATA.fullmatch(within.name)


def data_among(paths: Iterable[str]) -> list[str]:
    """The data among the files of a folder."""
    paths = [path for path in paths if not NOT_DATA.fullmatch(PurePath(path).name)]
    data = [path for path in paths if not PurePath(path).name.startswith("_")]
    suffixes = {PurePath(path).suffix for path in data}
    for path in sorted(set(paths).difference(data)):
        if (suffix := PurePath(path).suffix) in suffixes:
            raise DataError(
                f"{path} looks like data, but Spark and Arrow pass over names that start with _. "
                f"Give a glob: *{suffix} includes it, and [!_]*{suffix} leaves it out."
            )
    return data


def refuse_table_formats(paths: Sequence[PurePath], holds: Callable[[PurePath, str], bool]) -> None:
    """Refuse Parquet that a log governs. `holds` says whether a glob matches within a folder."""
    folders = {folder for path in paths if path.suffix == ".parquet" for folder in path.parents}
    for folder in sorted(folders):
        for log, (table, reader) in _TABLE_FORMATS.items():
            if holds(folder, log):
                raise DataError(
                    f"{folder} is {table}, whose files may hold rows that were since replaced or "
                    f"deleted. Open it with {reader} and pass that, or export it as plain Parquet."
                )


def partition_values(within: PurePath) -> dict[str, str | None]:
    """What folders such as year=2024 say of the file at this relative path."""
    from urllib.parse import unquote

    pairs = (part.partition("=") for part in within.parent.parts)
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def is_empty_partition(path: PurePath, size: int, holds: Callable[[PurePath, str], bool]) -> bool:
    """Spark writes an empty text file for a partition without rows. _SUCCESS vouches for it."""
    if size or path.suffix == ".parquet":
        return False
    return any(holds(folder, "_SUCCESS") for folder in path.parents)

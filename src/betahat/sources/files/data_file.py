"""One file of data: how to open it, and how to notice that it has changed."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from betahat.errors import DataError

# Files that take less memory than this are read once and kept.
SMALL_BYTES = 1 << 24


@dataclass(frozen=True)
class DataFile:
    """A file, with the name that its user knows it by and its state when it was found."""

    path: Path
    title: str
    size: int
    version: int | str
    """A mark that changes when the file does."""
    is_copy: bool = False
    """Whether this is our own copy of a pipe."""
    partition: dict[str, str | None] = field(default_factory=dict)
    """The values that folders such as year=2024 give to all its rows."""
    is_streamed: bool = False
    """Whether each read is a request to another machine."""
    is_divisible: bool = True
    """Whether a worker can read one part of it without fetching the rest."""

    @staticmethod
    def at(path: str, title: str | None = None) -> "DataFile":
        """The file as it is now."""
        status = os.stat(path)
        return DataFile(Path(path).absolute(), title or path, status.st_size, status.st_mtime_ns)

    def local(self) -> Path:
        """Its place on this machine, for readers that take only a path."""
        return self.path

    def open(self) -> IO[bytes]:
        """Its bytes."""
        return self.local().open("rb")

    def changed(self) -> DataError:
        """The error for a file that is no longer what earlier passes read."""
        return DataError(
            f"{self.title} has changed since it was opened, so results would mix two versions. "
            "Fit the model again once the file is complete."
        )

    def require_unchanged(self) -> None:
        """Refuse a file that has changed or gone."""
        try:
            status = self.path.stat()
        except OSError as error:
            raise DataError(
                f"{self.title} has gone since it was opened ({error.strerror}). It must stay in "
                "place while it is in use, at the same path on every machine of a cluster."
            ) from error
        if (status.st_size, status.st_mtime_ns) != (self.size, self.version):
            raise self.changed()

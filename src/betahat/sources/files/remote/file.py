"""A remote file is either streamed, by requests for ranges of its bytes, or downloaded once."""

import hashlib
import io
import os
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from betahat.sources.files.data_file import DataFile
from betahat.sources.files.remote.address import Address

REQUEST_BYTES = 1 << 20
_VERSION_KEYS = ("ETag", "etag", "Last-Modified", "LastModified", "mtime", "created")


def version_of(details: Mapping[str, Any]) -> str:
    """The best mark of a file's version that its file system gives."""
    return str(next(filter(None, map(details.get, _VERSION_KEYS)), ""))


class _Download:
    """A temporary copy, which lasts as long as something refers to it."""

    def __init__(self, address: Address, suffix: str) -> None:
        descriptor, name = tempfile.mkstemp(suffix, "betahat-")
        os.close(descriptor)
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with address.reaching():
            system, path = address.connect()
            system.get_file(path, name)

    @cached_property
    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


class _Ranges(io.RawIOBase):
    """A remote file of which each read is one request."""

    def __init__(self, address: Address, size: int) -> None:
        self._address = address
        with address.reaching():
            system, path = address.connect()
            self._file = system.open(path, "rb", size=size, cache_type="none")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def readall(self) -> bytes:
        with self._address.reaching():
            return bytes(self._file.read())

    def readinto(self, buffer: Any) -> int:
        with self._address.reaching():
            return int(self._file.readinto(buffer))


@dataclass(frozen=True, kw_only=True)
class RemoteFile(DataFile):
    """Its `path` only names it. If it is not streamed, its `version` is a digest of its bytes."""

    address: Address

    def __getstate__(self) -> dict[str, Any]:
        # A worker makes a copy of its own.
        return {name: value for name, value in vars(self).items() if name != "_download"}

    @cached_property
    def _download(self) -> _Download:
        download = _Download(self.address, self.path.suffix)
        if not self.is_streamed and download.digest != self.version:
            raise self.changed()
        return download

    def downloaded(self) -> "RemoteFile":
        """The same file, read from a copy that is made now."""
        download = _Download(self.address, self.path.suffix)
        size, version = download.path.stat().st_size, download.digest
        file = replace(self, size=size, version=version, is_streamed=False, is_divisible=False)
        vars(file)["_download"] = download
        return file

    def local(self) -> Path:
        return self._download.path

    def open(self) -> IO[bytes]:
        if not self.is_streamed:
            return super().open()
        return io.BufferedReader(_Ranges(self.address, self.size), REQUEST_BYTES)

    def require_unchanged(self) -> None:
        if not self.is_streamed:
            return
        with self.address.reaching():
            system, path = self.address.connect()
            details = system.info(path)
        if (details["size"], version_of(details)) != (self.size, self.version):
            raise self.changed()

"""An address with its credentials, which go to fsspec and nowhere else."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from betahat.errors import BetahatError, DataError, without_credentials

_EXTRA = 'pip install "betahat[remote]"'
_CONNECT_SECONDS, _SILENT_SECONDS = 30, 120
_ABSENT = "there is no such file. Check the address"
_CREDENTIALS = "Set credentials in storage_options (--storage-option), or anon=True if public"


@dataclass(frozen=True, repr=False)
class Address:
    """A URL, and the options of the file system that serves it."""

    url: str
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        try:
            _ = urlsplit(self.url).port
        except ValueError:
            # It cannot be shown, since nothing tells where its password ends.
            raise DataError(
                "The address has a port or a password that cannot be read. In a password, write "
                "/ as %2F, ? as %3F and # as %23."
            ) from None

    def __repr__(self) -> str:
        return self.title

    @property
    def title(self) -> str:
        """What may be shown of it."""
        return without_credentials(self.url)

    @property
    def scheme(self) -> str:
        """The protocol, such as s3."""
        return urlsplit(self.url).scheme

    @property
    def is_web(self) -> bool:
        """Whether it names one file on a web server, where ? and * are not wildcards."""
        return self.scheme in ("http", "https")

    def connect(self) -> tuple[Any, str]:
        """The file system, and this address as a path in it."""
        import fsspec

        if not self.is_web:
            # A remembered listing would hide a file that has been added or replaced.
            options = {"use_listings_cache": False, **self.options}
            system, path = fsspec.url_to_fs(self.url, **options)
            return system, path
        import aiohttp

        # The default limits a whole download to five minutes.
        limits = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS)
        client = {"timeout": limits, "trust_env": True, **self.options.get("client_kwargs", {})}
        # Ranges count the stored bytes, so the server must not compress them on the way.
        headers = {"Accept-Encoding": "identity", **self.options.get("headers", {})}
        # A signature holds only for the query exactly as it was written.
        is_encoded = self.url.isascii() and " " not in self.url
        options = {"encoded": is_encoded, **self.options}
        options |= {"client_kwargs": client, "headers": headers}
        return fsspec.filesystem("http", **options), self.url

    def _problem(self, error: BaseException) -> str:
        # fsspec reports any failure of a web server as a missing file, with the reason behind it.
        if self.is_web and isinstance(error, FileNotFoundError):
            error = error.__cause__ or error
        kind, status = type(error).__name__, getattr(error, "status", None)
        if isinstance(error, ImportError):
            if self.is_web or self.scheme == "s3" or error.name == "fsspec":
                return f"addresses need an extra: {_EXTRA}"
            return f"install the package that fsspec needs for {self.scheme}://"
        if isinstance(error, FileNotFoundError) or status == HTTPStatus.NOT_FOUND:
            return _ABSENT
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return f"the server refused ({status}). Check the password, or whether the link expired"
        if status:
            return f"the server answered with status {status}. Check the address, or try again"
        if isinstance(error, PermissionError) or "Credentials" in kind:
            return f"access was refused ({kind}). {_CREDENTIALS}"
        if isinstance(error, TypeError) and self.options:
            return f"{self.scheme}:// does not take these storage_options. Check their names"
        if str(error).startswith("Protocol not known"):
            return f"{self.scheme}:// is not a known protocol. Use https://, s3:// or a path"
        return f"the request failed ({kind}). Check the address, its options and the connection"

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Report a failure in our own words: the libraries' quote the whole URL and its headers."""
        try:
            yield
        except BetahatError:
            raise
        except Exception as error:
            raise DataError(f"Cannot read {self.title}: {self._problem(error)}.") from None

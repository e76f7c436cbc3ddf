"""A text file, compressed or not and in any encoding, as blocks of whole UTF-8 records."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Any

import numpy as np
from zlib_ng import zlib_ng

from betahat.errors import DataError
from betahat.sources.files.finding import DataFile
from betahat.sources.files.options import setting
from betahat.sources.files.table import SMALL_BYTES, Span, reading

BLOCK_BYTES = 1 << 22
SPAN_BLOCKS = 32
# Polars parses a block this small on one thread.
_SERIAL_BYTES = 1 << 19
# The last block is at least this long, so that it holds all of the footnotes.
_FOOTER_BYTES = 1 << 15
_LONGEST_QUOTED_BYTES = 1 << 20
_EXPANSION = 8
_COMPRESSIONS = {
    b"\x1f\x8b": "zlib_ng.gzip_ng",
    b"BZh.1AY": "bz2",
    b"\xfd7zXZ": "lzma",
    b"PK\3\4": "zipfile",
}
# A few accents in a table of numbers pass for Cyrillic or Chinese if those may compete.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def compression_of(start: bytes) -> str | None:
    """The module that opens a file with these first bytes."""
    return next((name for magic, name in _COMPRESSIONS.items() if re.match(magic, start)), None)


@contextmanager
def open_bytes(file: DataFile, compression: str | None) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file's content, and the file itself."""
    with ExitStack() as stack:
        stack.enter_context(reading(file.title))
        raw = stack.enter_context(file.path.open("rb"))
        if compression is None:
            yield raw, raw
            return
        module = import_module(compression)
        own: list[Any] = [getattr(module, name, OSError) for name in ("LZMAError", "BadZipFile")]
        own.append(zlib_ng.error)
        stack.enter_context(reading(file.title, *own, NotImplementedError))
        if compression != "zipfile":
            yield stack.enter_context(module.open(raw)), raw
            return
        archive = stack.enter_context(module.ZipFile(raw))
        members = [
            each
            for each in archive.infolist()
            if not each.is_dir() and not each.filename.startswith("__MACOSX")
        ]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise DataError(f"{file.title} is not an open archive of one file. Unpack it first.")
        yield stack.enter_context(archive.open(members[0])), raw


class _Transcoded(io.RawIOBase):
    """Text as UTF-8 with plain line ends."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._text.read(len(buffer) // 4).encode()
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True)
class Block:
    """Whole records."""

    data: bytes
    is_last: bool
    share: float


def parsers(serial: bool, span: Span) -> int:
    """Polars spreads a block over the processors; further blocks fill the gaps between."""
    return 1 if serial or span else 3


def numbered(lines: Sequence[int], first: int) -> Sequence[int]:
    """Lines counted from 0 within a block, as lines of the file."""
    if isinstance(lines, range):
        return range(first, first + len(lines))
    return [first + above for above in lines]


def _finish_record(stream: IO[bytes], data: bytes, quote: bytes) -> bytes:
    """Read on to a line end that is not inside quotes."""
    pieces = [data, b"" if data.endswith(b"\n") else stream.readline()]
    if quote and any(quote in piece for piece in pieces):
        inside, extra = sum(piece.count(quote) for piece in pieces) % 2, 0
        # A quote that never closes is an inch mark or the like.
        while inside and extra < _LONGEST_QUOTED_BYTES and (line := stream.readline()):
            pieces.append(line)
            inside, extra = (inside + line.count(quote)) % 2, extra + len(line)
    return b"".join(pieces)


def _from_first_telling_line(data: bytes) -> bytes:
    """Without the opening lines of plain ASCII, which say nothing of the encoding."""
    telling = np.frombuffer(data, np.int8) <= 0
    return data[data.rfind(b"\n", 0, int(telling.argmax())) + 1 :] if telling.any() else b""


class TextFile:
    """How to get at a file's text."""

    def __init__(self, file: DataFile, compression: str | None, encoding: str | None) -> None:
        self.file, self._compression = file, compression
        self.weight = file.size * (_EXPANSION if compression else 1)
        # All of a file that will be held in memory, and the start of a longer one.
        self.opening_bytes = SMALL_BYTES if self.weight <= SMALL_BYTES else SMALL_BYTES // 8
        with open_bytes(file, compression) as (content, _):
            start = content.read(self.opening_bytes)
        self.encoding = codecs.lookup(encoding or self._detect(start)).name
        self.is_unicode = self.encoding in ("ascii", "utf-8", "utf-8-sig")
        lone_returns = b"\r" in start and start.count(b"\r", 0, -1) > start.count(b"\r\n")
        self._is_direct = self.is_unicode and not lone_returns
        self.is_seekable = self._is_direct and compression is None

    def _detect(self, start: bytes) -> str:
        import chardet

        sample = _from_first_telling_line(start)
        found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
        return found["encoding"] or "utf-8"

    def _wrong_encoding(self) -> DataError:
        """The error for bytes that are not text in the encoding used."""
        return DataError(
            f"{self.file.title} is not all {self.encoding} text. "
            f"Name its encoding, as with {setting('encoding', 'cp932')}."
        )

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The text as UTF-8, and the file itself."""
        with open_bytes(self.file, self._compression) as (content, raw):
            if self._is_direct:
                yield content, raw
                return
            encoding, errors = ("utf-8", "replace") if self.is_unicode else (self.encoding, None)
            text = io.TextIOWrapper(content, encoding, errors)
            try:
                yield io.BufferedReader(_Transcoded(text), 1 << 20), raw
            except UnicodeError as error:
                raise self._wrong_encoding() from error

    def start(self, size: int, quote: bytes = b"") -> bytes:
        """The first records, to at least `size` bytes."""
        with self.open() as (stream, _):
            return _finish_record(stream, stream.read(size), quote)

    def blocks(
        self, start: int, stop: int | None, quote: bytes, serial: bool = False
    ) -> Iterator[Block]:
        """The text between two offsets, at each of which a record starts."""
        size = min(BLOCK_BYTES, _SERIAL_BYTES) if serial else BLOCK_BYTES
        with self.open() as (stream, raw):
            if self.is_seekable:
                stream.seek(start)
            else:
                stream.read(start)
            held = b""
            while stop is None or start < stop:
                data = stream.read(size if stop is None else min(size, stop - start))
                if not data:
                    break
                if stop is None or start + len(data) < stop:
                    data = _finish_record(stream, data, quote)
                start += len(data)
                if held and len(data) >= min(_FOOTER_BYTES, size):
                    yield Block(held, False, raw.tell() / self.file.size)
                    held = b""
                held += data
            yield Block(held, stop is None, 1.0)

    def spans(self, start: int, line: int, quote: bytes) -> Iterator[tuple[int, int | None, int]]:
        """Stretches of several blocks: their offsets, and the number of their first line."""
        stop, lines = start, 0
        blocks = self.blocks(start, None, quote) if self.is_seekable else ()
        for count, block in enumerate(blocks, 1):
            stop, lines = stop + len(block.data), lines + block.data.count(b"\n")
            if not count % SPAN_BLOCKS and not block.is_last:
                yield start, stop, line
                start, line, lines = stop, line + lines, 0
        yield start, None, line

    def windows(self, start: int, count: int, size: int) -> Iterator[Block]:
        """Whole lines from places spread over the rest of the file, the last at its end."""
        if not self.is_seekable or self.file.size - start <= size:
            return
        with self.open() as (stream, _):
            for index in range(1, count + 1):
                stream.seek(start + (self.file.size - size - start) * index // count)
                stream.readline()
                yield Block(stream.read(size) + stream.readline(), index == count, index / count)

"""A text file, compressed or not and in any encoding, as blocks of whole UTF-8 records."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from typing import IO, Any

import numpy as np
from zlib_ng import zlib_ng

from betahat.errors import DataError
from betahat.sources.files.data_file import SMALL_BYTES, DataFile
from betahat.sources.files.options import ReadOptions, setting
from betahat.sources.files.table import reading

BLOCK_BYTES = 1 << 22
SPAN_BLOCKS = 32
# Polars parses a block this small on one thread.
_SERIAL_BYTES = 1 << 19
# The last block is at least this long, so that it holds all of the footnotes.
_FOOTER_BYTES = 1 << 15
_LONGEST_QUOTED_BYTES = 1 << 20
_EXPANSION = 8
_TAR = b"(?s).{257}ustar"
MAGIC_BYTES = 262
_COMPRESSIONS = {
    b"\x1f\x8b": "zlib_ng.gzip_ng",
    b"BZh.1AY": "bz2",
    b"\xfd7zXZ": "lzma",
    b"PK\3\4": "zipfile",
    _TAR: "tarfile",
}
_WESTERN = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Words of other scripts are runs of bytes beyond ASCII; accents come singly or in pairs.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}")


def compression_of(start: bytes) -> str | None:
    """The module that opens a file with these first bytes."""
    return next((name for magic, name in _COMPRESSIONS.items() if re.match(magic, start)), None)


def _is_data(member: str) -> bool:
    """Whether an archive's member is more than a folder, or a note that macOS adds."""
    return not re.search(r"/$|^__MACOSX|(?:^|/)\.[^/]+$", member)


@contextmanager
def open_bytes(file: DataFile, compression: str | None) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file's content, and the file itself."""
    with ExitStack() as stack:
        stack.enter_context(reading(file.title))
        content = raw = stack.enter_context(file.open())
        if compression is None:
            yield raw, raw
            return
        module = import_module(compression)
        own: list[Any] = [getattr(module, name, OSError) for name in ("LZMAError", "BadZipFile")]
        own += [zlib_ng.error, NotImplementedError]
        stack.enter_context(reading(file.title, *own))
        several = DataError(f"{file.title} is not an open archive of one file. Unpack it first.")
        if compression == "zipfile":
            archive = stack.enter_context(module.ZipFile(raw))
            members = [each for each in archive.infolist() if _is_data(each.filename)]
            if len(members) != 1 or members[0].flag_bits & 1:
                raise several
            yield stack.enter_context(archive.open(members[0])), raw
            return
        if compression != "tarfile":
            content = stack.enter_context(module.open(raw))
        is_tar = re.match(_TAR, content.read(MAGIC_BYTES))
        content.seek(0)
        if not is_tar:
            yield content, raw
            return
        import tarfile

        stack.enter_context(reading(file.title, tarfile.TarError))
        tar = stack.enter_context(tarfile.open(fileobj=content, mode="r:"))
        inside = (tar.extractfile(each) for each in tar if each.isfile() and _is_data(each.name))
        if (member := next(inside, None)) is None:
            raise several
        yield member, raw
        # A tar has no index, so a second file shows only once the first has been read.
        if not member.read(1) and next(inside, None):
            raise several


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
class TextBlock:
    """Whole records."""

    data: bytes
    is_last: bool
    share: float


def count_of(sign: bytes, data: bytes) -> int:
    """`bytes.count` is several times slower where the sign is common."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(sign)))


def _finish_record(stream: IO[bytes], data: bytes, quote: bytes) -> bytes:
    """Read on to a line end that is not inside quotes."""
    pieces = [data, b"" if data.endswith(b"\n") else stream.readline()]
    if quote and any(quote in piece for piece in pieces):
        inside, extra = sum(count_of(quote, piece) for piece in pieces) % 2, 0
        # A quote that never closes is an inch mark or the like.
        while inside and extra < _LONGEST_QUOTED_BYTES and (line := stream.readline()):
            pieces.append(line)
            inside, extra = (inside + line.count(quote)) % 2, extra + len(line)
    return b"".join(filter(None, pieces))


def _detect_encoding(start: bytes) -> str:
    with suppress(UnicodeError):
        # The start may end within a character.
        if b"\0" not in start and (start.isascii() or codecs.utf_8_decode(start, None, False)):
            return "utf-8"
    import chardet

    # Opening lines of plain ASCII say nothing of the encoding.
    first = int((np.frombuffer(start, np.int8) <= 0).argmax())
    sample = start[start.rfind(b"\n", 0, first) + 1 :]
    # A few accents in a table of numbers pass for Cyrillic or Chinese if those may compete.
    among = None if _OTHER_SCRIPT.search(sample, 0, _FOOTER_BYTES) else _WESTERN
    found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=among)
    return found["encoding"] or "utf-8"


class TextFile:
    """How to get at a file's text."""

    def __init__(self, file: DataFile, compression: str | None, options: ReadOptions) -> None:
        self.file, self._compression = file, compression
        self.weight = file.size * (_EXPANSION if compression else 1)
        # All of a file that will be held in memory, and the start of a longer one.
        is_held = self.weight <= SMALL_BYTES and not file.is_streamed
        self.opening_bytes = SMALL_BYTES if is_held else SMALL_BYTES // 8
        with open_bytes(file, compression) as (content, _):
            start = content.read(self.opening_bytes)
        self.encoding = codecs.lookup(options.encoding or _detect_encoding(start)).name
        self.is_unicode = self.encoding in ("ascii", "utf-8", "utf-8-sig")
        lone_returns = b"\r" in start and start.count(b"\r", 0, -1) > start.count(b"\r\n")
        self._is_direct = self.is_unicode and not lone_returns
        self.is_seekable = self._is_direct and compression is None
        self._end: int | None = None
        """The offset at which the line `last_row` ends."""
        if options.last_row is not None:
            with self.open() as (stream, _):
                self._end = sum(map(len, islice(stream, min(options.last_row, sys.maxsize))))
        self.bom_length = 3 if self.start(3).startswith(codecs.BOM_UTF8) else 0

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
                raise DataError(
                    f"{self.file.title} is not all {self.encoding} text. "
                    f"Name its encoding, as with {setting('encoding', 'cp1250')}."
                ) from error

    def start(self, size: int, quote: bytes = b"") -> bytes:
        """The first records, to at least `size` bytes."""
        with self.open() as (stream, _):
            return _finish_record(stream, stream.read(size), quote)[: self._end]

    def blocks(
        self, start: int, stop: int | None, quote: bytes, serial: bool = False
    ) -> Iterator[TextBlock]:
        """The text between two offsets, at each of which a record starts."""
        size = min(BLOCK_BYTES, _SERIAL_BYTES) if serial else BLOCK_BYTES
        is_last, stop = stop is None, self._end if stop is None else stop
        with self.open() as (stream, raw):
            if self.is_seekable:
                stream.seek(start)
            else:
                stream.read(start)
            held = b""
            while stop is None or start < stop:
                wanted = size if stop is None else min(size, stop - start)
                if self.is_seekable and stop is None and not self.file.is_streamed:
                    # Looking ahead for the line's end spares a copy of the block.
                    stream.seek(start + size - 1)
                    wanted += max(len(stream.readline()) - 1, 0)
                    stream.seek(start)
                data = stream.read(wanted)
                if not data:
                    break
                if stop is None or start + len(data) < stop:
                    data = _finish_record(stream, data, quote)
                start += len(data)
                if held and len(data) >= min(_FOOTER_BYTES, size):
                    yield TextBlock(held, False, raw.tell() / self.file.size)
                    held = b""
                held += data
                # Where the length is known, parsing need not wait for the next block to be read.
                if self.is_seekable and (stop or self.file.size) - start >= _FOOTER_BYTES:
                    yield TextBlock(held, False, start / self.file.size)
                    held = b""
            yield TextBlock(held, is_last, 1.0)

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

    def windows(self, start: int, count: int, size: int) -> Iterator[TextBlock]:
        """Whole lines from places spread over the rest of the file, the last at its end."""
        end = self._end or self.file.size
        if not self.is_seekable or end - start <= size:
            return
        with self.open() as (stream, _):
            for index in range(1, count + 1):
                stream.seek(start + (end - size - start) * index // count)
                stream.readline()
                left = max(end - stream.tell(), 0)
                data = (stream.read(size) + stream.readline())[:left]
                yield TextBlock(data, index == count, index / count)

"""Cut a block of delimited text into rows, and refuse a row with the wrong number of fields.

Quoting follows RFC 4180: only double quotes quote, and a quote is escaped by doubling it.
"""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import counted
from betahat.sources.files.text import masks

_LINE_END, _QUOTE, _ZERO = b'\n"0'
# Bytes are searched in pieces that stay in the processor's cache.
_PIECE_BYTES = 1 << 17
_SAFE_STARTS = b"-0123456789"
_WORD = re.compile(rb'(?:"[^"]*"|\S)+')
_QUOTED_WITH = rb'(?:[^"]++|(?<![^\s;|,])"(?:%b)*+"(?![^\s;|,]))*+'
_DOUBLED = _QUOTED_WITH % rb'[^"]++|""'
_ESCAPED = _QUOTED_WITH % rb'[^"\\]++|\\"?'
_UNCLOSED = "opens a quotation that never closes"
Fields = tuple[dict[int, pl.Series], Sequence[int]]
"""Columns by position, and the line that each row starts on, counted from 0."""


@dataclass
class RecordError(Exception):
    """What is wrong on a line of a block, counted from 0, and its fields if they can be told."""

    line: int
    problem: str
    fields: Sequence[str] = ()


def with_doubled_quotes(data: bytes) -> bytes:
    r"""With "" for the \" of R's write.table, in text whose quotes pair up in no other way."""
    if b"\\" not in data or b'\\"' not in data or re.fullmatch(_DOUBLED, data):
        return data
    return data.replace(b'\\"', b'""') if re.fullmatch(_ESCAPED, data) else data


def squeezed(data: bytes, separator: str) -> bytes:
    """Text that is aligned with blanks, with one space between fields. Other text is as it was."""
    if separator != " ":
        return data
    split = _WORD.findall if b'"' in data else bytes.split
    return b"\n".join([b" ".join(split(line)) for line in data.split(b"\n")])


def records(data: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record of squeezed text, after the number of lines above it."""
    lines = data.replace(b"\0", b"").splitlines()
    # The usual limit would refuse a cell with a map outline or a document in it.
    csv.field_size_limit(max(csv.field_size_limit(), len(data)))

    def read(lines: list[bytes], strict: bool = False) -> Any:
        text = (line.decode(errors="replace") + "\n" for line in lines)
        return csv.reader(
            text, delimiter=separator, skipinitialspace=separator != " ", strict=strict
        )

    above, reader = 0, read(lines)
    try:
        for record in reader:
            # Loose quoting is let pass within a line, where it cannot swallow other rows.
            if reader.line_num > above + 1:
                list(read(lines[above : reader.line_num], strict=True))
            yield above, record
            above = reader.line_num
    except csv.Error as error:
        raise RecordError(above, _UNCLOSED) from error


def without_bare_na(data: bytes, separator: str) -> bytes:
    """With each field that is an NA outside quotes made empty."""
    between = re.escape(separator.encode())
    found = re.finditer(rb"NA(?<![^%b\n]NA)(?![^%b\r\n])" % (between, between), data)
    starts = np.array([match.start() for match in found], np.intp)
    if not len(starts):
        return data
    codes = np.frombuffer(data, np.uint8).copy()
    bare = starts[masks.is_marked(masks.unquoted(data), starts)]
    codes[bare] = codes[bare + 1] = _QUOTE
    return codes.tobytes()


def has_leading_zeros(data: bytes, separator: str) -> bool:
    """Whether any field of some whole lines starts as 01 does."""
    codes = np.frombuffer(data, np.uint8)
    if re.match(rb"0\d", data):
        return True
    openers = [ord(separator), _LINE_END, *([_QUOTE] if b'"' in data else [])]
    for start in range(0, len(codes), _PIECE_BYTES):
        piece = codes[start : start + _PIECE_BYTES + 2]
        found = reduce(np.bitwise_or, (piece[:-2] == each for each in openers))
        found &= piece[1:-1] == _ZERO
        found &= piece[2:] - _ZERO < 10
        if found.any():
            return True
    return False


def _even_lines(data: bytes, separator: str, width: int) -> Sequence[int] | None:
    """The line of each record, counted from 0, if every one has `width` fields."""
    codes = np.frombuffer(data, np.uint8)
    separators, ends = masks.mask_of(separator.encode(), data), np.flatnonzero(codes == _LINE_END)
    lines: Sequence[int] = range(len(ends))
    if b'"' in data:
        outside = masks.plainly_unquoted(data, separator, separators | masks.mask_of(b"\n", data))
        if outside is None:
            return None
        separators &= outside
        if not (closing := masks.is_marked(outside, ends)).all():
            after = codes[np.flatnonzero(codes == _QUOTE)[1::2] + 1]
            if not closing[-1] or not np.isin(after, list(f'{separator}"\r\n'.encode())).all():
                return None
            lines = [0, *(np.flatnonzero(closing)[:-1] + 1).tolist()]
            ends = ends[closing]
    counts = masks.counts_before(separators, ends)
    return lines if (counts == (width - 1) * np.arange(1, len(ends) + 1)).all() else None


def split_regular(
    data: bytes,
    separator: str,
    width: int,
    positions: Sequence[int],
    lines: Sequence[int] | None,
    numbers: Mapping[int, str | None],
    decimal: str = ".",
) -> Fields | None:
    """Parse with Polars, if the block has nothing but complete rows.

    Columns are text, except the `numbers`, each of which may have a marker for missing.
    `lines` are given where the fields of each have been counted already.
    """
    dtypes = {at: pl.Float64() if at in numbers else pl.String() for at in positions}
    quoted = b'"' in data
    if not data:
        return None
    # Polars notices extra fields only if it parses them all, and pads short rows with nulls.
    self_checking = len(dtypes) == width and not quoted
    if lines is None and not self_checking:
        lines = _even_lines(data, separator, width)
        if lines is None:
            return None
    if not dtypes and lines is not None:
        return {}, lines
    # Polars would take a block that starts with "x^" for a compressed one, so it gets a header.
    names, has_header = [f"column_{at}" for at in range(width)], data[:1] not in _SAFE_STARTS
    try:
        frame = pl.read_csv(
            separator.join(names).encode() + b"\n" + data if has_header else data,
            has_header=has_header,
            separator=separator,
            quote_char='"' if quoted else None,
            schema={name: dtypes.get(at, pl.Float64()) for at, name in enumerate(names)},
            columns=[names[at] for at in sorted(dtypes)],
            null_values={names[at]: marker for at, marker in numbers.items() if marker} or None,
            decimal_comma=decimal == ",",
            encoding="utf8" if len(numbers) == width or data.isascii() else "utf8-lossy",
        )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    if lines is None:
        padded = frame.get_column(names[-1]).has_nulls()
        lines = _even_lines(data, separator, width) if padded else range(frame.height)
    if lines is None or len(lines) != frame.height:
        return None
    return {at: frame.get_column(names[at]).rechunk() for at in dtypes}, lines


def split_irregular(data: bytes, separator: str, width: int, positions: Sequence[int]) -> Fields:
    """Parse record by record, past blank lines, comments and loose quoting."""
    columns: dict[int, list[str]] = {at: [] for at in positions}
    lines = []
    record: list[str] = []
    for line, record in records(data, separator):
        if len(record) != width:
            if not "".join(record).strip():
                if width > 1 and len(record) < 2:
                    continue
                record = [""] * width
            elif record[0].startswith("#"):
                continue
            elif len(record) < width or "".join(record[width:]).strip():
                found = counted(len(record), "field")
                raise RecordError(line, f"has {found}, but the table has {width}", record)
        lines.append(line)
        for at, values in columns.items():
            values.append(record[at])
    if record and record[-1].endswith("\n") and data.count(b'"') % 2:
        raise RecordError(lines[-1] if lines else 0, _UNCLOSED)
    return {at: pl.Series(values, dtype=pl.String) for at, values in columns.items()}, lines

"""CSV, TSV and text that is aligned with blanks."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import polars as pl

from betahat.errors import DataError
from betahat.sources.files.options import ReadOptions, setting
from betahat.sources.files.table import Chunk, FileTable, Plain, Span
from betahat.sources.files.text import layout
from betahat.sources.files.text.blocks import Block, TextFile, numbered, parsers
from betahat.sources.files.text.records import (
    Dialect,
    RecordError,
    Rows,
    split_irregular,
    split_regular,
)
from betahat.sources.threads import run_ahead

_TOP_BYTES = 1 << 17
_DIALECT_LINES, _DIALECT_CHARACTERS = 60, 20_000
_WINDOWS, _WINDOW_BYTES = 8, 1 << 15
_END_OF_FILE = b"\x1a"
_SEPARATOR_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\r?\n', re.IGNORECASE)
_SEPARATOR_NAMES = {";": "semicolons", "\t": "tabs", " ": "blanks"}


def _find_dialect(data: bytes, separator: str | None) -> Dialect:
    from clevercsv import Detector

    lines = data.decode(errors="replace").replace("\0", "").splitlines()[:_DIALECT_LINES]
    while len(lines) > 4 and sum(map(len, lines)) > _DIALECT_CHARACTERS:
        lines.pop()
    sample = "\n".join(line[:_DIALECT_CHARACTERS] for line in lines)
    found = Detector().detect(sample, delimiters=separator or ",;\t| ")
    separator = separator or (found and found.delimiter) or ","
    quote = "'" if found and found.quotechar == "'" and '"' not in sample else '"'
    return Dialect(separator, quote, "\\" if found and found.escapechar == "\\" else None)


def _line_offset(data: bytes, lines: int, start: int = 0) -> int:
    for _ in range(lines):
        start = data.find(b"\n", start) + 1 or len(data)
        if start == len(data):
            break
    return start


class DelimitedTable(FileTable):
    """A text file with a record on each line."""

    place = "line"
    is_for_people = True

    def __init__(self, text: TextFile, options: ReadOptions) -> None:
        super().__init__(text.file)
        options.refuse_others(
            text.file.title, "separator", "decimal", "encoding", "skip_rows", "dates"
        )
        self._text = text
        self._offset, self._line = 0, 1
        size = _TOP_BYTES
        wanted = (options.skip_rows or 0) + 20
        while (top := text.start(size, b'"')).count(b"\n") < wanted and len(top) >= size:
            size *= 4
        try:
            self._find_table(top, options)
        except RecordError as error:
            raise self._malformed(error, self._line) from None
        if not text.is_unicode and options.encoding is None:
            self.note(f"Read the text as {text.encoding}.")
        if self.separator != "," and options.separator is None:
            separator = self._dialect.separator
            self.note(f"Fields are separated by {_SEPARATOR_NAMES.get(separator, separator)}.")

    def _skip(self, top: bytes, lines: int) -> None:
        self._offset, self._line = _line_offset(top, lines, self._offset), self._line + lines

    def _top_rows(self, top: bytes) -> tuple[list[int], list[list[str]]]:
        records = self._dialect.records(self._dialect.squeezed(top[self._offset :]))
        pairs = list(islice(records, layout.TOP_ROWS))
        rows = [[cell.strip() for cell in record] or [""] for _, record in pairs]
        return [line for line, _ in pairs], rows

    def _find_table(self, top: bytes, options: ReadOptions) -> None:
        if top.startswith(BOM_UTF8):
            self._offset = len(BOM_UTF8)
        declared = _SEPARATOR_LINE.match(top, self._offset)
        self._skip(top, max(options.skip_rows or 0, declared is not None))
        separator = options.separator or (declared[1].decode() if declared else None)
        self._dialect = _find_dialect(top[self._offset :], separator)
        lines, rows = self._top_rows(top)
        if separator is None and self._dialect.separator == " " and layout.is_one_column(rows):
            self._dialect = Dialect(",")
            lines, rows = self._top_rows(top)
        if not any(map(any, rows)):
            below = f" below line {options.skip_rows}" if options.skip_rows else ""
            raise DataError(f"{self.file.title} is empty{below}.")
        self.separator = self._dialect.separator
        quoted = b'\n"' in top[self._offset :]
        found = layout.find_layout(rows, options.skip_rows is not None, self.separator, quoted)
        self._width, self._positions, self.repeated = found.width, found.positions, found.repeated
        self.dtypes = dict.fromkeys(found.positions)
        self.notes += found.notes
        self._skip(top, lines[found.body] if found.body < len(lines) else top.count(b"\n") + 1)
        # R quotes all text, so its bare NA is missing even in a text column.
        header = top[: self._offset].removeprefix(BOM_UTF8).rstrip().rpartition(b"\n")[2]
        between = re.escape(self.separator.encode())
        quotes_text = re.fullmatch(rb'"[^"]*"(?:%b"[^"]*")*' % between, header)
        self._bare_na = quotes_text and rb"NA(?<![^%b\n]NA)(?![^%b\r\n])" % (between, between)

    @property
    def weight(self) -> int:
        return self._text.weight

    def _malformed(self, error: RecordError, first_line: int) -> DataError:
        line, problem = error.args
        return DataError(
            f"Line {first_line + line:,} of {self.file.title} {problem}. If the file is cut short, "
            "copy it again; if a value holds the separator, put it in quotes. If the layout was "
            f"misjudged, set {setting('separator', ';')} or {setting('skip_rows', 2)} to suit."
        )

    def _without_footer(self, data: bytes) -> bytes:
        body, *last = data.removesuffix(b"\n").rsplit(b"\n", layout.BOTTOM_ROWS)
        lines = last if b"\n" in body else [body, *last]
        # A line with an odd number of quotes is only a piece of a record.
        quote = self._dialect.quote.encode()
        pieces = [at for at, line in enumerate(lines) if line.count(quote) % 2]
        lines = lines[pieces[-1] + 1 :] if pieces else lines
        rows = [
            [cell.strip() for _, record in self._dialect.records(line) for cell in record]
            for line in lines
        ]
        count, notes = layout.find_footer(rows, self._width)
        for note in notes:
            self.note(note)
        length = sum(len(line) + 1 for line in lines[len(lines) - count :])
        return data[: len(data) - length]

    def _split(self, block: Block, names: Sequence[str], plain: Plain) -> tuple[Rows, int]:
        """A block's rows, and the number of lines that it takes."""
        data = self._dialect.squeezed(block.data.removesuffix(_END_OF_FILE))
        data += b"" if data.endswith(b"\n") else b"\n"
        if block.is_last:
            data = self._without_footer(data)
        if self._bare_na and b"NA" in data:
            data = re.sub(self._bare_na, b'""', data)
        positions = [self._positions[name] for name in names]
        # Polars takes a point for the decimal mark even when told of commas.
        has_commas = any(mark == "," for mark, _ in plain.values())
        decimal = "," if has_commas and b"." not in data else "."
        direct = {
            self._positions[name]: marker
            for name, (mark, marker) in plain.items()
            if mark == decimal and name in names
        }
        for numbers in [direct, {}][: 1 + bool(direct)] if data else ():
            if rows := split_regular(data, self._dialect, self._width, positions, numbers, decimal):
                return rows, len(rows[1]) if isinstance(rows[1], range) else data.count(b"\n")
        return split_irregular(data, self._dialect, self._width, positions), data.count(b"\n")

    def chunks(
        self, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
    ) -> Iterator[Chunk]:
        start, stop, line = span or (self._offset, None, self._line)
        blocks = self._text.blocks(start, stop, self._dialect.quote.encode(), serial)
        split = run_ahead(
            lambda each: (self._split(each, names, plain), each.share),
            blocks,
            parsers(serial, span),
        )
        try:
            for ((columns, lines), length), share in split:
                named = {name: columns[self._positions[name]] for name in names}
                yield Chunk(named, len(lines), numbered(lines, line), share)
                line += length
        except RecordError as error:
            raise self._malformed(error, line) from None

    def spans(self) -> Iterator[tuple[Span, int | None]]:
        for span in self._text.spans(self._offset, self._line, self._dialect.quote.encode()):
            yield span, None

    def sample(self) -> Mapping[str, pl.Series]:
        """Rows from all through the file, because a sorted file starts with few of its values."""
        names = list(self.dtypes)
        size = self._offset + max(_TOP_BYTES, 2_000 * self._width)
        top = self._text.start(size, self._dialect.quote.encode())
        first = Block(top[self._offset :], len(top) < size, 0.0)
        try:
            parts = [self._split(first, names, {})[0][0]]
        except RecordError as error:
            raise self._malformed(error, self._line) from None
        for window in self._text.windows(self._offset, _WINDOWS, _WINDOW_BYTES):
            # A window may start inside quotes. Any real fault is found when its line is read.
            with suppress(RecordError):
                columns, lines = self._split(window, names, {})[0][:2]
                parts += [columns] * isinstance(lines, range)
        return {
            name: pl.concat([part[at] for part in parts]) for name, at in self._positions.items()
        }

"""CSV, TSV and text that is aligned with blanks."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, takewhile

import polars as pl

from betahat.errors import DataError
from betahat.sources.files.options import LAYOUT_OPTIONS, ReadOptions, setting
from betahat.sources.files.table import Plain
from betahat.sources.files.text import footer, records
from betahat.sources.files.text.blocks import TextBlock, TextFile, count_of
from betahat.sources.files.text.cells import is_number
from betahat.sources.files.text.header import TOP_ROWS, find_header
from betahat.sources.files.text.line_table import LineTable, ParsedBlock
from betahat.sources.files.text.records import Fields, RecordError
from betahat.sources.files.text.separators import find_separator
from betahat.sources.files.values.spelling import LARGEST_EXACT, PlainNumbers, largest_size

_TOP_BYTES = 1 << 17
_SHORT_BYTES = 1 << 15
_WINDOWS, _WINDOW_BYTES = 8, 1 << 15
_END_OF_FILE = b"\x1a"
_SEPARATOR_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\r?\n', re.IGNORECASE)
_SEPARATOR_NAMES = {";": "semicolons", "\t": "tabs", " ": "blanks"}
# With fewer fields in the file, the compiled scanner would not earn the time that it takes to load.
SCANNED_FROM_FIELDS = 2_000_000
NumberColumns = Mapping[int, PlainNumbers]
"""By position."""


class DelimitedTable(LineTable):
    """A text file with a record on each line."""

    quote = b'"'
    separator: str

    def __init__(self, text: TextFile, options: ReadOptions) -> None:
        super().__init__(text)
        usable = ("separator", "decimal", "encoding", "dates", *LAYOUT_OPTIONS)
        options.refuse_others(text.file.title, *usable)
        self._options = options
        # A row that the user names as the last is data, whatever it looks like.
        self._summaries = None if options.last_row is None else 0
        size, wanted = _TOP_BYTES, (options.skip_rows or 0) + 20
        while (top := text.start(size, self.quote)).count(b"\n") < wanted and len(top) >= size:
            size *= 4
        try:
            self._find_table(top)
        except RecordError as error:
            raise self._malformed(error, self._line) from None
        if not text.is_unicode and options.encoding is None:
            self.note(f"Read the text as {text.encoding}.")
        if (separator := self.separator) != "," and options.separator is None:
            self.note(f"Fields are separated by {_SEPARATOR_NAMES.get(separator, separator)}.")

    def _skip(self, top: bytes, lines: int) -> None:
        self._offset += sum(map(len, islice(io.BytesIO(top[self._offset :]), min(lines, len(top)))))
        self._line += lines

    def _records(self, data: bytes) -> Iterator[tuple[int, list[str]]]:
        for line, record in records.records(records.squeezed(data, self.separator), self.separator):
            yield line, list(map(str.strip, record)) or [""]

    def _find_table(self, top: bytes) -> None:
        options = self._options
        declared = _SEPARATOR_LINE.match(top, self._offset)
        self._skip(top, max(options.skip_rows or 0, declared is not None))
        rest = records.with_doubled_quotes(top[self._offset :])
        self.separator = options.separator or (
            declared[1].decode() if declared else find_separator(rest)
        )
        rows = dict(islice(self._records(rest), TOP_ROWS))
        if not any(map(any, rows.values())):
            below = f" below line {options.skip_rows}" if options.skip_rows else ""
            raise DataError(f"{self.file.title} is empty{below}.")
        found = find_header(list(rows.values()), options, self.separator, b'\n"' in rest)
        self._width, self._positions, self.repeated = found.width, found.positions, found.repeated
        self.dtypes = dict.fromkeys(found.positions)
        self.notes += found.notes
        lines = count_of(b"\n", top)
        self._is_long = found.width * lines * self.weight / len(top) >= SCANNED_FROM_FIELDS
        self._skip(top, [*rows, lines + 1][found.body])
        # R quotes all text, so its bare NA is missing even in a text column.
        names = top[: self._offset].removeprefix(BOM_UTF8).rstrip().rpartition(b"\n")[2]
        all_quoted = rb'"[^"]*"(?:%b"[^"]*")*' % re.escape(self.separator.encode())
        self._quotes_text = re.fullmatch(all_quoted, names) is not None

    def _malformed(self, error: RecordError, first_line: int) -> DataError:
        line, fields = first_line + error.line, error.fields
        ends = f"set {setting('last_row', line - 1)}"
        if not fields:
            remedy = 'Close it, and write any quote within it as "".'
        elif self._width == 1 and self.separator == ",":
            remedy = f"If the commas are part of one column, set {setting('separator', ';')}."
        elif line == self._line:
            remedy = (
                f"If the table starts there, set {setting('skip_rows', line - 1)}. "
                f"If a name or a value holds the separator ({self.separator!r}), put it in quotes."
            )
        elif not any(is_number(field.strip()) for field in fields):
            remedy = f"If it starts a note or another table, {ends} to read the rows above."
        elif len(fields) > self._width:
            remedy = f"Quote any value that holds the separator. If the table ends above, {ends}."
        else:
            remedy = f"Fill in what it lacks. If the table ends above, or is cut short, {ends}."
        shown = f": {self.separator.join(fields)[:80]!r}" if fields else ""
        return DataError(f"Line {line:,} of {self.file.title} {error.problem}{shown}. {remedy}")

    def _without_footer(self, data: bytes, with_summary: bool) -> bytes:
        # Spreadsheets pad a table with any number of empty rows.
        padding = len(data.rstrip(b" \r\n" + self.separator.encode()))
        data = data[: data.find(b"\n", padding) + 1]
        body, *last = data.removesuffix(b"\n").rsplit(b"\n", footer.BOTTOM_ROWS)
        lines = last if b"\n" in body else [body, *last]
        # A line with an odd number of quotes is only a piece of a record.
        pieces = [at for at, line in enumerate(lines) if line.count(self.quote) % 2]
        lines = lines[pieces[-1] + 1 :] if pieces else lines
        rows = [[cell for _, record in self._records(line) for cell in record] for line in lines]
        count, notes = footer.find_footer(rows, self._width, self._options.last_row is None)
        rows = rows[: len(rows) - count]
        if not with_summary and (summaries := self._count_summaries(rows)):
            count, notes = count + summaries, [*notes, footer.summary_note(summaries)]
            count += len(list(takewhile(lambda row: not any(row), reversed(rows[:-summaries]))))
        for note in notes:
            self.note(note)
        return data[: len(data) - sum(len(line) + 1 for line in lines[len(lines) - count :])]

    def _count_summaries(self, bottom: Sequence[Sequence[str]]) -> int:
        decimal = self._options.decimal or ("," if self.separator == ";" else ".")

        def read(positions: Sequence[int]) -> Iterator[Mapping[int, pl.Series]]:
            numbers = positions if self._is_long else ()
            plain = dict.fromkeys(numbers, PlainNumbers(decimal, None, may_be_codes=False))
            for block in self._text.blocks(self._offset, None, self.quote):
                yield self._fields(self._prepared(block, with_summary=True), positions, plain)[0]

        if self._summaries is None and bottom and len(bottom[-1]) == self._width:
            is_short = self.file.size <= _SHORT_BYTES
            # A faulty line is reported, with its number, by the pass that meets it.
            with suppress(RecordError):
                self._summaries = footer.count_summaries(bottom, read, decimal, is_short)
        return self._summaries or 0

    def _prepared(self, block: TextBlock, with_summary: bool = False) -> bytes:
        """A block's lines of data, in the form that the parsers take."""
        data = records.with_doubled_quotes(block.data.removesuffix(_END_OF_FILE))
        data = records.squeezed(data, self.separator)
        data += b"" if data.endswith(b"\n") else b"\n"
        return self._without_footer(data, with_summary) if block.is_last else data

    def _without_bare_na(self, data: bytes) -> bytes:
        return records.without_bare_na(data, self.separator) if self._quotes_text else data

    def _regular(
        self,
        data: bytes,
        width: int,
        positions: Sequence[int],
        plain: NumberColumns,
        lines: range | None = None,
    ) -> Fields | None:
        """Some columns of complete rows: the `plain` ones as numbers if that is safe, else text."""
        data = self._without_bare_na(data)
        # Polars takes a point for the decimal mark even when told of commas.
        has_commas = any(each.decimal == "," for each in plain.values())
        decimal = "," if has_commas and b"." not in data else "."
        codes = [at for at, each in plain.items() if each.may_be_codes]
        is_padded = bool(codes) and records.has_leading_zeros(data, self.separator)
        numbers = {
            at: each.marker
            for at, each in plain.items()
            if each.decimal == decimal and not (each.may_be_codes and is_padded)
        }
        where = data, self.separator, width, positions, lines
        fields = records.split_regular(*where, numbers, decimal) if numbers else None
        parsed = [fields[0][at] for at in codes if at in numbers] if fields else []
        if fields and all(largest_size(values) < LARGEST_EXACT for values in parsed):
            return fields
        return records.split_regular(*where, {})

    def _scanned(
        self, data: bytes, positions: Sequence[int], plain: NumberColumns
    ) -> Fields | None:
        """`_regular`, with only the fields that the scanner does not convert left to Polars."""
        short = {at: each for at, each in plain.items() if not each.has_many_digits}
        if not short:
            return None
        from betahat.sources.files.text.scanner import scan

        found = scan(data, self.separator, self._width, positions, short)
        if found is None or not found.others:
            return (found.numbers, range(found.size)) if found else None
        places, lines = found.others, range(found.size)
        left = {place: plain[at] for at, place in places.items() if at in plain}
        rest = self._regular(found.copy, len(places) + 1, list(places.values()), left, lines)
        return rest and (found.numbers | {at: rest[0][to] for at, to in places.items()}, rest[1])

    def _fields(self, data: bytes, positions: Sequence[int], plain: NumberColumns) -> Fields:
        """Some columns, by the fastest way that can read these lines."""
        width = self._width
        return (
            (self._scanned(data, positions, plain) if self._is_long else None)
            or self._regular(data, width, positions, plain)
            or records.split_irregular(
                self._without_bare_na(data), self.separator, width, positions
            )
        )

    def _parse(self, block: TextBlock, names: Sequence[str], plain: Plain) -> ParsedBlock:
        data, positions = self._prepared(block), {name: self._positions[name] for name in names}
        numbers = {at: plain[name] for name, at in positions.items() if name in plain}
        columns, lines = self._fields(data, list(positions.values()), numbers)
        length = len(lines) if isinstance(lines, range) else data.count(b"\n")
        return {name: columns[at] for name, at in positions.items()}, lines, length

    def _single_lines(self, *blocks: TextBlock) -> dict[int, pl.Series] | None:
        """All columns as text, if each line is a complete row."""
        # A window may start inside quotes. Any real fault is found when its line is read.
        with suppress(RecordError):
            data = b"".join(map(self._prepared, blocks))
            fields = self._regular(data, self._width, list(self._positions.values()), {})
            if fields and isinstance(fields[1], range):
                return fields[0]
        return None

    def sample(self) -> Mapping[str, pl.Series]:
        """Rows from all through the file, because a sorted file starts with few of its values."""
        size = self._offset + max(_TOP_BYTES, 2_000 * self._width)
        top = self._text.start(size, self.quote)
        first = TextBlock(top[self._offset :], len(top) < size, 0.0)
        windows = list(self._text.windows(self._offset, _WINDOWS, _WINDOW_BYTES))
        if together := self._single_lines(first, *windows):
            return {name: together[at] for name, at in self._positions.items()}
        try:
            opening = self._parse(first, list(self.dtypes), {})[0]
        except RecordError as error:
            raise self._malformed(error, self._line) from None
        parts = list(filter(None, map(self._single_lines, windows)))
        return {
            name: pl.concat([opening[name], *(part[at] for part in parts)])
            for name, at in self._positions.items()
        }

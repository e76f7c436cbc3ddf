"""What CSV and JSON Lines share: rows on numbered lines, parsed a block at a time."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from betahat.errors import DataError
from betahat.sources.files.table import Chunk, FileTable, Plain, Span
from betahat.sources.files.text.blocks import TextBlock, TextFile
from betahat.sources.files.text.records import RecordError
from betahat.sources.threads import run_ahead

ParsedBlock = tuple[Mapping[str, pl.Series], Sequence[int], int]
"""The columns; the line of each row, counted from 0; and the number of lines in the block."""


class LineTable(FileTable):
    """A text file whose data starts at byte `_offset`, on line `_line`."""

    place = "line"
    quote = b""
    """The sign between two of which a line break is part of a value."""

    def __init__(self, text: TextFile) -> None:
        super().__init__(text.file)
        self._text, self._offset, self._line = text, text.bom_length, 1

    @property
    def weight(self) -> int:
        return self._text.weight

    @abstractmethod
    def _parse(self, block: TextBlock, names: Sequence[str], plain: Plain) -> ParsedBlock: ...

    def _malformed(self, error: RecordError, first_line: int) -> DataError:
        return DataError(f"Line {first_line + error.line:,} of {self.file.title} {error.problem}.")

    def chunks(
        self, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
    ) -> Iterator[Chunk]:
        start, stop, first = span or (self._offset, None, self._line)
        parsed = run_ahead(
            lambda block: (self._parse(block, names, plain), block.share),
            self._text.blocks(start, stop, self.quote, serial),
            # Polars spreads a block over the processors; further blocks fill the gaps between.
            1 if serial or span else 3,
        )
        try:
            for (columns, lines, length), share in parsed:
                places: Sequence[int] = range(first, first + len(lines))
                if not isinstance(lines, range):
                    places = [first + above for above in lines]
                yield Chunk(columns, len(lines), places, share)
                first += length
        except RecordError as error:
            raise self._malformed(error, first) from None

    def spans(self) -> Iterator[tuple[Span, int | None]]:
        return ((span, None) for span in self._text.spans(self._offset, self._line, self.quote))

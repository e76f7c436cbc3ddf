"""JSON Lines: an object on each line."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.table import Chunk, FileTable, Plain, Span, pick, reading
from betahat.sources.files.text.blocks import Block, TextFile, numbered, parsers
from betahat.sources.threads import run_ahead


class JsonLinesTable(FileTable):
    """Values are read as text, because one key may hold 1, 1.5 and "NA" on different lines."""

    place = "line"
    separator = ","

    def __init__(self, text: TextFile, options: ReadOptions) -> None:
        super().__init__(text.file)
        options.refuse_others(text.file.title, "decimal", "encoding", "dates")
        self._text = text
        start = text.start(text.opening_bytes)
        self._offset = len(BOM_UTF8) * start.startswith(BOM_UTF8)
        with reading(self.file.title):
            schema = pl.scan_ndjson(
                start[self._offset :], infer_schema_length=None
            ).collect_schema()
        self.dtypes = {name: dtype if dtype.is_nested() else None for name, dtype in schema.items()}
        if not self.dtypes:
            raise DataError(f"{self.file.title} is empty.")

    @property
    def weight(self) -> int:
        return self._text.weight

    def _parse(self, data: bytes, names: Sequence[str], plain: Plain) -> pl.DataFrame:
        schema = {name: self.dtypes[name] or pl.String() for name in names}
        with reading(self.file.title):
            if numbers := {name: pl.Float64() for name in names if name in plain}:
                with suppress(pl.exceptions.ComputeError):
                    return pl.read_ndjson(data, schema=schema | numbers)
            return pl.read_ndjson(data, schema=schema)

    def chunks(
        self, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
    ) -> Iterator[Chunk]:
        start, stop, line = span or (self._offset, None, 1)

        def parse(block: Block) -> tuple[pl.DataFrame, Sequence[int], int, float]:
            data = block.data
            count = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            count += not data.endswith(b"\n")
            frame = pl.DataFrame()
            if data and not data.isspace():
                frame = self._parse(data, names or list(self.dtypes)[:1], plain).rechunk()
            lines: Sequence[int] = range(count)
            if frame.height != count:
                lines = [at for at, text in enumerate(data.split(b"\n")) if text.strip()]
            if frame.height != len(lines):
                raise DataError(
                    f"{self.file.title} does not have one complete object on each line. "
                    "Save it as JSON Lines."
                )
            return frame, lines, int(count), block.share

        blocks = self._text.blocks(start, stop, b"", serial)
        for frame, lines, count, share in run_ahead(parse, blocks, parsers(serial, span)):
            if frame.height:
                yield Chunk(pick(frame, names), frame.height, numbered(lines, line), share)
            line += count

    def spans(self) -> Iterator[tuple[Span, int | None]]:
        for span in self._text.spans(self._offset, 1, b""):
            yield span, None

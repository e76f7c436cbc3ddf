"""JSON: an object on each line, or one document that holds the whole table."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.table import FileTable, LoadedTable, Plain, pick, reading
from betahat.sources.files.text.blocks import TextBlock, TextFile
from betahat.sources.files.text.line_table import LineTable, ParsedBlock
from betahat.sources.files.text.records import RecordError
from betahat.sources.files.values.typed_cells import column_of, without_mark

# Everything up to the next constant that is not within a string.
_TO_CONSTANT = re.compile(rb'(?s)((?:[^"NI-]++|-(?!I)|"(?:[^"\\]++|\\.)*+")*+)(NaN|-?Infinity|.|$)')
_DECIMAL_COMMA = re.compile(rb'"-?[\d.]*\d,\d+"')
_CONSTANTS = {b"NaN": b"null", b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}


def _standard(data: bytes) -> bytes:
    """Without NaN and Infinity, which Python writes although JSON has neither."""
    if b"NaN" not in data and b"Infinity" not in data:
        return data
    return _TO_CONSTANT.sub(lambda found: found[1] + _CONSTANTS.get(found[2], found[2]), data)


def _numbers(data: bytes, names: Sequence[str]) -> pl.DataFrame:
    """The values of some keys where they are JSON numbers, and null elsewhere."""
    return pl.read_ndjson(data, schema=dict.fromkeys(names, pl.Float64), ignore_errors=True)


def _columns_of(document: Any) -> Mapping[str, list[Any]]:
    """The columns of an array of objects, alone or within an object, or of an object of columns."""
    if isinstance(document, dict):
        parts = list(document.values())
        if tables := list(
            filter(None, (_columns_of(each) for each in parts if type(each) is list))
        ):
            return tables[0] if len(tables) == 1 else {}
        if all(isinstance(each, dict) and each.keys() == parts[0].keys() for each in parts):
            return {name: [each[key] for key in parts[0]] for name, each in document.items()}
        are_arrays = all(isinstance(each, list) and len(each) == len(parts[0]) for each in parts)
        return document if are_arrays else {}
    if not all(isinstance(row, dict) for row in document):
        return {}
    names = dict.fromkeys(name for row in document for name in row)
    return {name: [row.get(name) for row in document] for name in names}


class JsonDocumentTable(LoadedTable):
    """A document, which can only be parsed whole."""

    separator = ","

    def __init__(self, text: TextFile, options: ReadOptions) -> None:
        self._text, self._options = text, options
        super().__init__(text.file)

    def load(self) -> Mapping[str, pl.Series]:
        with self._text.open() as (stream, _), reading(self.file.title, ValueError, RecursionError):
            document = json.loads(_standard(stream.read()))
        if not (columns := _columns_of(document)):
            raise DataError(
                f"{self.file.title} is JSON, but not one table. Give an array with an object for "
                "each row, or an object with an array for each column."
            )
        return self.declare(
            {name: column_of(name, cells, self._options) for name, cells in columns.items()}
        )


class JsonLinesTable(LineTable):
    """Values are read as text, because one key may hold 1, 1.5 and "NA" on different lines."""

    separator = ","

    def __init__(self, text: TextFile, options: ReadOptions) -> None:
        super().__init__(text)
        start = _standard(text.start(text.opening_bytes)[self._offset :])
        with reading(self.file.title):
            schema = pl.scan_ndjson(start, infer_schema_length=None).collect_schema()
        self.dtypes = {name: dtype if dtype.is_nested() else None for name, dtype in schema.items()}
        if not self.dtypes:
            raise DataError(f"{self.file.title} is empty.")
        self._at_risk: list[str] = []
        """Keys with JSON decimals, such as 1.234, that a decimal comma would make thousands."""
        if options.decimal == "," or _DECIMAL_COMMA.search(start):
            names = [name for name, dtype in self.dtypes.items() if dtype is None]
            self._at_risk = [each.name for each in _numbers(start, names) if (each % 1 > 0).any()]

    def _frame(self, data: bytes, names: Sequence[str], plain: Plain) -> pl.DataFrame:
        schema = {name: self.dtypes[name] or pl.String() for name in names}
        numbers = {
            name: pl.Float64() for name in names if name in plain and not plain[name].may_be_codes
        }
        if not data or data.isspace():
            return pl.DataFrame(schema=schema)
        with reading(self.file.title):
            with suppress(pl.exceptions.ComputeError):
                return pl.read_ndjson(data, schema=schema | numbers)
            return pl.read_ndjson(_standard(data), schema=schema)

    def _parse(self, block: TextBlock, names: Sequence[str], plain: Plain) -> ParsedBlock:
        data = block.data
        frame = self._frame(data, names or list(self.dtypes)[:1], plain).rechunk()
        count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        lines: Sequence[int] = range(count + (not data.endswith(b"\n")))
        if frame.height != len(lines):
            lines = [at for at, text in enumerate(data.split(b"\n")) if text.strip()]
        if frame.height != len(lines):
            raise RecordError(0, "or a later one is not one complete object. Save it as JSON Lines")
        columns = pick(frame, names)
        at_risk = [
            name for name in self._at_risk if name in names and frame[name].dtype == pl.String
        ]
        for numbers in _numbers(_standard(data), at_risk) if at_risk and frame.height else ():
            rows = (numbers % 1 > 0).arg_true()
            columns[numbers.name].scatter(rows, list(map(without_mark, numbers.gather(rows))))
        return columns, lines, count


def open_json(text: TextFile, options: ReadOptions) -> FileTable:
    """JSON Lines if the first line is a whole row, and else a document."""
    options.refuse_others(text.file.title, "decimal", "encoding", "dates")
    with text.open() as (stream, _):
        lines = filter(None, (line.removeprefix(BOM_UTF8).strip() for line in stream))
        first, second = next(lines, b""), next(lines, b"")
    is_object = first.startswith(b"{") and first.endswith(b"}")
    if is_object and (second or not re.search(rb'": ?[\[{]', first)):
        return JsonLinesTable(text, options)
    return JsonDocumentTable(text, options)

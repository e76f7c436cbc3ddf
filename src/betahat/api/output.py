"""Tables as CSV, JSON and Parquet, written batch by batch so that no output is held whole."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import polars as pl

from betahat.errors import OptionError
from betahat.present.document.escaping import spreadsheet
from betahat.storage.files import PathLike, format_of, replacing

_CELLS_AT_ONCE = 500_000
# JSON lets these control characters through, and a terminal may obey them.
_UNESCAPED_CONTROLS = re.compile(rb"\xc2[\x80-\x9f]")


def in_slices(tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Batches short enough to turn into text at once. An empty one still gives its columns."""
    for table in tables:
        rows = max(1, _CELLS_AT_ONCE // max(1, table.width))
        yield from table.iter_slices(rows) if table.height else [table]


def _writable(series: pl.Series) -> pl.Series:
    """Durations become ISO 8601 text, and bytes hexadecimal, which text formats can hold."""
    if series.dtype == pl.Duration:
        return series.dt.to_string("iso")
    if series.dtype == pl.Binary:
        return series.bin.encode("hex")
    if series.dtype.is_nested() or series.dtype == pl.Object:
        return pl.Series(series.name, [_as_text(value) for value in series.to_list()], pl.String)
    return series


def _as_text(value: object) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False, default=str)


def map_text(table: pl.DataFrame, change: Callable[[str], str]) -> pl.DataFrame:
    """The table with a change made to each name and each cell of text."""
    columns = {}
    for series in map(_writable, table):
        if isinstance(table.schema[series.name], pl.String | pl.Categorical | pl.Enum):
            text = series.cast(pl.String)
            series = text.replace({value: change(value) for value in text.drop_nulls().unique()})
        name = change(series.name)
        while name in columns:
            name += "_"
        columns[name] = series
    return pl.DataFrame(columns)


def write_csv(tables: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write CSV in which no text can run as a spreadsheet formula."""
    for number, table in enumerate(in_slices(tables)):
        file.write(map_text(table, spreadsheet).write_csv(include_header=not number).encode())


def write_json(tables: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write an array with one object to a line, and null for undefined and infinite numbers."""
    started = False
    for table in in_slices(tables):
        if not table.height:
            continue
        lines = pl.DataFrame([*map(_writable, table)]).write_ndjson().encode().rstrip(b"\n")
        lines = _UNESCAPED_CONTROLS.sub(lambda found: b"\\u%04x" % found[0][1], lines)
        file.write((b",\n  " if started else b"[\n  ") + lines.replace(b"\n", b",\n  "))
        started = True
    file.write(b"\n]\n" if started else b"[]\n")


def write_parquet(tables: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Parquet cannot be appended to, so batches wait on disk rather than in memory."""
    with TemporaryDirectory(prefix="betahat-") as folder:
        parts = []
        for number, table in enumerate(tables):
            if objects := [name for name, dtype in table.schema.items() if dtype == pl.Object]:
                raise OptionError(
                    f"Column {objects[0]!r} holds Python objects, which Parquet cannot. "
                    "Convert it to text, or leave it out."
                )
            parts.append(Path(folder, f"{number}.arrow"))
            table.write_ipc(parts[-1])
        try:
            pl.scan_ipc(parts, glob=False).sink_parquet(file)
        except pl.exceptions.ComputeError as error:
            # Polars reports a full disk in its own terms.
            raise OSError(str(error)) from error


WRITERS: Mapping[str, Callable[[Iterable[pl.DataFrame], BinaryIO], None]] = {
    "csv": write_csv,
    "parquet": write_parquet,
    "json": write_json,
}


def write_tables(tables: Iterable[pl.DataFrame], path: PathLike, inputs: Iterable[Path]) -> None:
    """Write batches of one table in the format that the name asks for; by default CSV."""
    format = format_of(path, [*WRITERS], "csv")
    with replacing(path, inputs, format) as file:
        WRITERS[format](tables, file)

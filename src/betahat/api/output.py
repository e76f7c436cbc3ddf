"""Output files: written whole or not at all, and never over an input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import polars as pl

from betahat.errors import OptionError
from betahat.present.document.escaping import spreadsheet

PathLike = str | os.PathLike[str]


def require_new(path: PathLike, inputs: Iterable[Path]) -> None:
    """Refuse a path that is one of the inputs, under any name."""
    target = Path(path).expanduser()
    if target.exists() and any(other.exists() and target.samefile(other) for other in inputs):
        raise OptionError(f"{path} is an input, and writing would destroy it. Choose another name.")


@contextmanager
def replacing(path: PathLike, inputs: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    require_new(path, inputs)
    given = Path(path).expanduser()
    target = given.resolve()
    draft = target.parent / f".betahat-{os.urandom(8).hex()}.tmp"
    try:
        if given.exists() and not given.is_file():
            # A device or a pipe cannot be replaced, only written to.
            with given.open("wb") as file:
                yield file
            return
        try:
            with draft.open("xb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OptionError(f"Cannot write {path}: {error.strerror or error}.") from error


def spreadsheet_safe(table: pl.DataFrame) -> pl.DataFrame:
    """The table with text, in cells and names, marked so that it is never run as a formula."""
    columns = []
    for series in table:
        if isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum):
            text = series.cast(pl.String)
            series = text.replace(
                {value: spreadsheet(value) for value in text.drop_nulls().unique()}
            )
        columns.append(series.alias(spreadsheet(series.name)))
    return pl.DataFrame(columns)


def write_csv(tables: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write batches of one table as CSV."""
    for number, table in enumerate(tables):
        file.write(spreadsheet_safe(table).write_csv(include_header=not number).encode())


def write_tables(tables: Iterable[pl.DataFrame], path: PathLike, inputs: Iterable[Path]) -> None:
    """Write batches of one table to a Parquet file, or to CSV under any other name."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".parquet", ".csv", ".txt", ""):
        raise OptionError(f"{path} must end in .csv or .parquet.")
    with replacing(path, inputs) as file:
        if suffix != ".parquet":
            write_csv(tables, file)
            return
        # Parquet cannot be appended to, so batches wait on disk rather than in memory.
        with TemporaryDirectory(prefix="betahat-") as folder:
            parts = []
            for number, table in enumerate(tables):
                parts.append(Path(folder, f"{number}.arrow"))
                table.write_ipc(parts[-1])
            pl.scan_ipc(parts).sink_parquet(file)

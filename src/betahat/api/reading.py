"""Files with explicit reader options."""

import os
from collections.abc import Sequence

from betahat.api.options import strict
from betahat.sources.source import Source


@strict
def read(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    missing: str | Sequence[str] | None = None,
    skip_rows: int | None = None,
    dates: str | None = None,
    text: str | Sequence[str] | None = None,
) -> Source:
    """Open a file, a glob, a folder or a list of files as data for any model.

    Whatever is not given is found from the file. `read(path).to_polars()` shows the result.

    - sheet: a workbook's sheet, by name or by position from 1.
    - separator: the character between fields; "tab", or "space" for any run of blanks.
    - decimal: the decimal mark, "." or ",".
    - encoding: the text encoding, such as "cp1252".
    - missing: further values that mean missing in every column, such as "-999".
    - skip_rows: the number of lines or sheet rows above the column names.
    - dates: the order of dates like 01/02/2024: "dmy", "mdy" or "ymd".
    - text: columns to keep as text, such as codes that look like numbers.
    """
    from betahat.sources.files.options import ReadOptions
    from betahat.sources.files.source import open_files

    options = ReadOptions.checked(
        sheet=sheet,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        missing=missing,
        skip_rows=skip_rows,
        dates=dates,
        text=text,
    )
    return open_files(path, options)

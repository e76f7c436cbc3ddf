"""Files with explicit reader options."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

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
    header: bool | None = None,
    skip_rows: int | None = None,
    last_row: int | None = None,
    dates: str | None = None,
    text: str | Sequence[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Open a file, a glob, a folder, an address or a list of them as data for any model.

    Whatever is not given is found from the file. `read(path).to_polars()` shows the result.

    - sheet: a workbook's sheet, by name or by position from 1.
    - separator: the character between fields; "tab", or "space" for any run of blanks.
    - decimal: the decimal mark, "." or ",".
    - encoding: the text encoding, such as "cp1252".
    - missing: further values that mean missing in every column, such as "-999".
    - header: False if the table has no names, so that its columns are V1, V2, ...; True if
      its first row holds names, even though they look like values.
    - skip_rows: the number of lines or sheet rows above the table and its names.
    - last_row: the line or sheet row, counted from 1, on which the table ends.
    - dates: the order of dates like 01/02/2024: "dmy", "mdy" or "ymd".
    - text: columns to keep as text, such as codes that look like numbers.
    - storage_options: for an address such as s3://bucket/key, the options of its fsspec file
      system, such as {"anon": True}.
    """
    given = dict(locals())
    del given["path"], given["storage_options"]
    from betahat.sources.files.options import ReadOptions
    from betahat.sources.files.source import open_files

    return open_files(path, ReadOptions.checked(**given), storage_options)

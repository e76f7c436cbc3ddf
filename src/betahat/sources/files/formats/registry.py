"""Choose the reader for a file: by its first bytes where they tell, and else by its name."""

import re
from codecs import BOM_UTF8

from betahat.errors import DataError
from betahat.sources.files.data_file import DataFile
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.table import FileTable, reading
from betahat.sources.files.text.blocks import MAGIC_BYTES, TextFile, compression_of, open_bytes

_SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"<stata_dta>": "dta",
    # Before Stata 13: the release of the format, the byte order, and a 1.
    **{bytes([release, order, 1]): "dta" for release in range(104, 116) for order in (1, 2)},
    b"$FL2": "sav",
    b"$FL3": "sav",
    b"\0" * 12 + b"\xc2\xea\x81\x60": "sas7bdat",
    b"HEADER RECORD*******LIB": "xport",
}
_R_SIGNATURES = (b"X\n\0\0", b"RDX2\n", b"RDX3\n")
_SUFFIXES = {
    **dict.fromkeys([".rds", ".rda", ".rdata"], "r"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".ods"], "workbook"),
    **{f".{kind}": kind for kind in ("dta", "sav", "por", "sas7bdat")},
}
_UNREAD = {
    b"%PDF": "a PDF",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\x80\4": "a pickle",
    b"\x80\5": "a pickle",
    b"SQLite format": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
    b"version https://git-lfs": "a Git LFS pointer, whose data has not been fetched",
}


def _is_workbook(file: DataFile) -> bool:
    import zipfile

    with file.open() as content:
        names = zipfile.ZipFile(content).namelist() if zipfile.is_zipfile(content) else []
    return any(name.startswith(("xl/", "content.xml")) for name in names)


def _kind_of(file: DataFile) -> tuple[str, str | None]:
    """The format and the compression."""
    with open_bytes(file, None) as (content, _):
        start = content.read(MAGIC_BYTES)
    kind = next((kind for magic, kind in _SIGNATURES.items() if start.startswith(magic)), None)
    if kind := kind or _SUFFIXES.get(file.path.suffix.lower()):
        return kind, None
    if compression := compression_of(start):
        if compression == "zipfile" and _is_workbook(file):
            return "workbook", None
        with open_bytes(file, compression) as (content, _):
            start = content.read(64)
        if start.startswith((*_SIGNATURES, b"PK\3\4")):
            raise DataError(f"Only text can be read while compressed. Unpack {file.title} first.")
    if start.startswith(_R_SIGNATURES):
        return "r", None
    start = start.removeprefix(BOM_UTF8)
    for magic, what in _UNREAD.items():
        if start.startswith(magic):
            raise DataError(
                f"{file.title} is {what}. Give the table as CSV, Excel, Parquet or JSON Lines."
            )
    # UTF-16 puts a zero byte beside each sign.
    is_json = re.match(rb"(?:[#/`].*\n)?[\s\0\xfe\xff]*(?:{|\[[\s\0]*(?:[\[\]{]|$))", start)
    return "json" if is_json else "delimited", compression


def _open_columnar(file: DataFile, kind: str) -> FileTable:
    import pyarrow

    from betahat.sources.files.formats import arrow, columnar, parquet

    with reading(file.title, pyarrow.ArrowException):
        try:
            if kind == "parquet":
                return parquet.ParquetTable(file)
            return arrow.ArrowTable(file) if kind == "arrow" else arrow.ArrowStreamTable(file)
        except pyarrow.ArrowNotImplementedError:
            return columnar.PolarsTable(file, kind)
        except TypeError as error:
            # Once imported, pandas is asked to rebuild its own types, and fails on these.
            raise DataError(
                f"A column of {file.title} has a type that cannot be read back, as the intervals "
                "of pandas.cut have. Convert it with astype(str), and save the file again."
            ) from error


def open_table(file: DataFile, options: ReadOptions) -> FileTable:
    """Look at a file, without reading more of it than its format demands."""
    if not file.size:
        raise DataError(f"{file.title} is empty.")
    kind, compression = _kind_of(file)
    if kind == "delimited":
        from betahat.sources.files.text.delimited import DelimitedTable

        return DelimitedTable(TextFile(file, compression, options), options)
    if kind == "json":
        from betahat.sources.files.text.json_files import open_json

        return open_json(TextFile(file, compression, options), options)
    if kind == "workbook":
        from betahat.sources.files.formats.sheets import SheetTable

        return SheetTable(file, options)
    if kind in ("parquet", "arrow", "arrow stream"):
        options.refuse_others(file.title)
        return _open_columnar(file, kind)
    if kind == "r":
        from betahat.sources.files.formats.r_data import RTable

        return RTable(file, options)
    from betahat.sources.files.formats.labelled import LabelledTable

    return LabelledTable(file, kind, options)

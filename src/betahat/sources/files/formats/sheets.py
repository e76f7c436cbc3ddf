"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from betahat.errors import DataError, OptionError, listing, suggestion
from betahat.sources.files.data_file import DataFile
from betahat.sources.files.options import LAYOUT_OPTIONS, ReadOptions, setting
from betahat.sources.files.table import LoadedTable, reading
from betahat.sources.files.text import footer
from betahat.sources.files.text.cells import is_number
from betahat.sources.files.text.header import TOP_ROWS, find_header
from betahat.sources.files.values.typed_cells import as_text, column_of

_SHORT_ROWS = 3_000
_MERGE_TAG, _SEARCHED_BYTES = b"mergeCell", 1 << 18
Grid = list[list[Any]]
Merges = Sequence[tuple[tuple[int, int], tuple[int, int]]]
"""The first and last cell of each merged range, as (row, column) from 0."""


def _as_text(grid: Grid) -> list[list[str]]:
    return [list(map(as_text, row)) for row in grid]


def _is_table(grid: Grid) -> bool:
    """Whether a sheet has rows of values, rather than notes."""
    columns = list(zip(*_as_text(grid[:TOP_ROWS]), strict=True))
    has_numbers = any(sum(map(is_number, column)) > 1 for column in columns)
    return has_numbers and sum(sum(map(bool, column)) > 2 for column in columns) > 1


def _may_merge_cells(file: DataFile) -> bool:
    """Calamine parses a sheet twice to list its merged cells, and most workbooks have none."""
    if not zipfile.is_zipfile(file.local()):
        return True
    with zipfile.ZipFile(file.local()) as archive:
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            with archive.open(name) as sheet:
                piece = b""
                while more := sheet.read(_SEARCHED_BYTES):
                    if _MERGE_TAG in (piece := piece[-len(_MERGE_TAG) :] + more):
                        return True
        return "xl/workbook.xml" not in archive.namelist()


def _merges(file: DataFile, name: str, may_merge: Callable[[], bool]) -> Merges:
    if may_merge():
        with suppress(MergedCellsNotSupported), file.local().open("rb") as content:
            book = CalamineWorkbook.from_filelike(content)
            return book.get_sheet_by_name(name, load_merged_cells=True).merged_cell_ranges or []
    return []


def _repeat_merged(grid: Grid, merges: Merges) -> None:
    """Put the value of each merged range in all of its cells."""
    for (top, left), (bottom, right) in merges:
        for row in grid[top : bottom + 1]:
            for at in range(left, min(right + 1, len(row))):
                row[at] = grid[top][left]


class SheetTable(LoadedTable):
    """One sheet, whose cells keep the types that the workbook gives them."""

    def __init__(self, file: DataFile, options: ReadOptions) -> None:
        options.refuse_others(file.title, "sheet", "decimal", "dates", *LAYOUT_OPTIONS)
        self._options = options
        super().__init__(file)

    def _choose(self, book: CalamineWorkbook) -> tuple[str, Grid, Merges]:
        names, wanted = book.sheet_names, self._options.sheet
        may_merge = cache(partial(_may_merge_cells, self.file))

        def load(name: str) -> tuple[Grid, Merges]:
            # Calamine works without the GIL, so the search for merged cells can run beside it.
            with ThreadPoolExecutor(1) as pool:
                merges = pool.submit(_merges, self.file, name, may_merge)
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                return sheet.to_python(skip_empty_area=False, empty_as_none=True), merges.result()

        if wanted is not None:
            if wanted not in names and str(wanted).isdecimal() and 0 < int(wanted) <= len(names):
                wanted = names[int(wanted) - 1]
            if wanted not in names:
                hint = suggestion(str(wanted), names, "sheets")
                raise OptionError(f"{self.file.title} has no sheet {wanted!r}. {hint}")
            return str(wanted), *load(str(wanted))
        chosen: tuple[str, Grid, Merges] = "", [], []
        for sheet in book.sheets_metadata:
            if (sheet.visible, sheet.typ) == (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet):
                grid, merges = load(sheet.name)
                if (is_table := _is_table(grid)) or not chosen[1]:
                    chosen = sheet.name, grid, merges
                if is_table:
                    break
        if others := [name for name in names if name != chosen[0]]:
            self.note(
                f"Read the sheet {chosen[0]!r}, and not {listing(map(repr, others))}. "
                f"To choose, set {setting('sheet', others[0])}."
            )
        return chosen

    def _count_uncomputed_totals(self, bottom: Sequence[Sequence[str]], stop: int) -> int:
        """1 if an Excel table ends in its total row, whose formulas XlsxWriter stores as zeros."""
        if not bottom or set(filter(is_number, bottom[-1])) != {"0"}:
            return 0
        with suppress(CalamineError), self.file.local().open("rb") as content:
            book = CalamineWorkbook.from_filelike(content, load_tables=True)
            tables = map(book.get_table_by_name, book.table_names or ())
            # A table's range leaves out its total row.
            ends = {each.end[0] for each in tables if each.sheet == self._sheet and each.end}
            return int(stop - 2 in ends)
        return 0

    def load(self) -> Mapping[str, pl.Series]:
        options = self._options
        # From the open file, so that the content decides the format and the file's name does not.
        with (
            reading(self.file.title, CalamineError, zipfile.BadZipFile),
            self.file.local().open("rb") as content,
        ):
            self._sheet, grid, merges = self._choose(CalamineWorkbook.from_filelike(content))
        # Ranges are filled sideways only in the data: a wide title would pass for a row of names.
        _repeat_merged(grid, [(first, (last[0], first[1])) for first, last in merges])
        rows = range(len(grid))[options.skip_rows : options.last_row]
        filled = (at for at in rows if any(map(as_text, grid[at])))
        if (start := next(filled, None)) is None:
            raise DataError(f"{self.file.title} is empty where it is read.")
        header = find_header(_as_text(grid[start : min(start + TOP_ROWS, rows.stop)]), options)
        start += header.body
        stop = next(at + 1 for at in reversed(rows) if any(map(as_text, grid[at])))
        left, right = min(header.positions.values()), max(header.positions.values())
        bottom = _as_text(grid[max(start, stop - footer.BOTTOM_ROWS) : stop])
        count, notes = footer.find_footer(
            [row[left:] for row in bottom], header.width - left, options.last_row is None
        )
        stop, bottom = stop - count, bottom[: len(bottom) - count]
        # Text across the whole table is a heading, and no column's value.
        in_data = [(a, b) for a, b in merges if a[0] >= start and (a[1] > left or b[1] < right)]
        _repeat_merged(grid, in_data)
        cells = list(zip(*grid[start:stop], strict=True)) or [()] * header.width

        def read(positions: Sequence[int]) -> list[dict[int, pl.Series]]:
            return [{at: column_of("", cells[at], options) for at in positions}]

        decimal, is_short = options.decimal or ".", stop - start <= _SHORT_ROWS
        if options.last_row is None:
            count = footer.count_summaries(bottom, read, decimal, is_short)
            if count := count or self._count_uncomputed_totals(bottom, stop):
                cells = [column[:-count] for column in cells]
                notes.append(footer.summary_note(count))
        for note in (*header.notes, *notes):
            self.note(note)
        self.repeated, self.first_place = header.repeated, start + 1
        columns = {
            name: column_of(name, cells[at], options) for name, at in header.positions.items()
        }
        return self.declare(columns)

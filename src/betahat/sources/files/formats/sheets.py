"""Excel and OpenDocument workbooks."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date, time
from typing import Any

import fastexcel
import polars as pl

from betahat.errors import DataError, OptionError, listing, suggestion
from betahat.sources.files.finding import DataFile
from betahat.sources.files.options import ReadOptions, setting
from betahat.sources.files.table import LoadedTable, reading
from betahat.sources.files.text import layout

# A cell that holds only a time of day falls on the day before Excel's calendar starts.
_FIRST_DAY = date(1900, 1, 1)
_CLOCK, _MIDNIGHT = r" \d\d:\d\d", " 00:00:00"
_Guess = Future[tuple[str | None, pl.DataFrame]]


def _rows(grid: pl.DataFrame) -> list[list[str]]:
    return [[(cell or "").strip() for cell in row] for row in grid.iter_rows()]


def _is_table(grid: pl.DataFrame) -> bool:
    """Whether a sheet has rows of values, rather than notes."""
    top = grid.head(layout.TOP_ROWS)
    numeric = [column.cast(pl.Float64, strict=False).count() > 1 for column in top]
    return any(numeric) and sum(column.count() > 2 for column in top) > 1


def _as_shown(moments: pl.Series) -> pl.Series:
    """Dates and times of day, which a workbook stores alike."""
    if (moments.dt.date() < _FIRST_DAY).all():
        return moments.dt.time()
    return moments.dt.date() if (moments.dt.time() == time()).all() else moments


def _below_first_row(content: bytes, wanted: str | int | None) -> tuple[str | None, pl.DataFrame]:
    """A sheet's name and typed cells, on the guess that it is a plain table.

    Each reading parses the whole sheet, so this one runs beside the first.
    """
    try:
        book = fastexcel.read_excel(content)
        name = wanted if wanted in book.sheet_names else 0
        sheet = book.load_sheet(name, header_row=None, skip_rows=1, schema_sample_rows=None)
        return sheet.name, sheet.to_polars()
    except fastexcel.FastExcelError:
        return None, pl.DataFrame()


class SheetTable(LoadedTable):
    """One sheet. It is read as text to find the table, and then with its cells' own types."""

    is_for_people = True

    def __init__(self, file: DataFile, options: ReadOptions) -> None:
        options.refuse_others(file.title, "sheet", "decimal", "skip_rows", "dates")
        self._options = options
        super().__init__(file)

    def load(self) -> Mapping[str, pl.Series]:
        with reading(self.file.title, fastexcel.FastExcelError):
            # From bytes, so that the content decides the format and the file's name does not.
            content = self.file.path.read_bytes()
            with ThreadPoolExecutor(1) as pool:
                guess = pool.submit(_below_first_row, content, self._options.sheet)
                return self._read(fastexcel.read_excel(content), guess)

    def _choose(self, book: Any) -> tuple[str, pl.DataFrame]:
        def load(name: str) -> Any:
            return book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")

        names: list[str] = book.sheet_names
        wanted = self._options.sheet
        if wanted is not None:
            if wanted not in names and str(wanted).isdecimal() and 0 < int(wanted) <= len(names):
                wanted = names[int(wanted) - 1]
            if wanted not in names:
                hint = suggestion(str(wanted), names, "sheets")
                raise OptionError(f"{self.file.title} has no sheet {wanted!r}. {hint}")
            return str(wanted), load(str(wanted)).to_polars()
        filled = []
        for name in names:
            sheet = load(name)
            if sheet.visible == "visible" and sheet.height and sheet.width:
                filled.append((name, sheet.to_polars()))
                if _is_table(filled[-1][1]):
                    del filled[:-1]
                    break
        if not filled:
            raise DataError(f"{self.file.title} is empty.")
        name, grid = filled[0]
        if others := [repr(other) for other in names if other != name]:
            self.note(
                f"Read the sheet {name!r}, and not {listing(others)}. "
                f"To choose, set {setting('sheet', others[0][1:-1])}."
            )
        return name, grid

    def _read(self, book: Any, guess: _Guess) -> Mapping[str, pl.Series]:
        name, grid = self._choose(book)
        skipped = self._options.skip_rows or 0
        if not skipped and self._options.skip_rows is None and grid.height:
            skipped = min(
                (each.is_not_null().arg_max() or 0 for each in grid if each.count()), default=0
            )
        top = _rows(grid.slice(skipped, layout.TOP_ROWS))
        if not any(map(any, top)):
            raise DataError(f"The sheet {name!r} of {self.file.title} is empty where it is read.")
        found = layout.find_layout(top, self._options.skip_rows is not None)
        start = skipped + found.body
        grid = grid.slice(start)
        margin = min(found.positions.values())
        bottom = [row[margin:] for row in _rows(grid.tail(layout.BOTTOM_ROWS))]
        footer, notes = layout.find_footer(bottom, found.width - margin)
        while footer == layout.BOTTOM_ROWS:
            grid = grid.head(-footer)
            bottom = [row[margin:] for row in _rows(grid.tail(layout.BOTTOM_ROWS))]
            footer, more = layout.find_footer(bottom, found.width - margin)
            notes += more
        grid = grid.head(grid.height - footer)
        for note in (*found.notes, *notes):
            self.note(note)
        self.repeated, self.first_place = found.repeated, start + 1
        cells = self._cells(book, name, grid, start, guess)
        columns = {column: cells[at] for column, at in found.positions.items()}
        self.dtypes = {
            column: None if values.dtype == pl.String else values.dtype
            for column, values in columns.items()
        }
        return columns

    def _cells(
        self, book: Any, name: str, grid: pl.DataFrame, start: int, guess: _Guess
    ) -> list[pl.Series]:
        """Each column in its cells' type, or as text where those differ."""
        columns = grid.get_columns()
        if not grid.height:
            return columns

        def load(dtypes: Any) -> pl.DataFrame:
            where = {"header_row": None, "skip_rows": start, "n_rows": grid.height}
            sheet = book.load_sheet(name, **where, schema_sample_rows=None, dtypes=dtypes)
            return sheet.to_polars()  # type: ignore[no-any-return]

        # Only columns that can be typed are left to the reader, which refuses some mixtures.
        is_number = [text.cast(pl.Float64, strict=False).is_not_null() for text in columns]
        as_text = [
            text.name
            for at, text in enumerate(columns)
            if not text.count()
            or (is_number[at].sum() < text.count() and not self._is_uniform(text))
        ]
        guessed, typed = guess.result()
        is_right = (guessed, start, typed.shape) == (name, 1, grid.shape) and all(
            typed[each].dtype == pl.String for each in as_text
        )
        typed = typed if is_right else load(dict.fromkeys(as_text, "string") or None)
        floats = None
        for at, values in enumerate(typed.get_columns()):
            if isinstance(values.dtype, pl.Datetime):
                columns[at] = _as_shown(values)
            elif values.dtype != pl.String:
                columns[at] = values
            elif (
                columns[at].str.contains(_CLOCK).sum()
                == columns[at].str.ends_with(_MIDNIGHT).sum()
                > 0
            ):
                columns[at] = columns[at].str.strip_suffix(_MIDNIGHT)
            elif is_number[at].any():
                # As text, the reader rounds numbers to nine decimals.
                floats = load("float") if floats is None else floats
                exact = floats.to_series(at)
                rounded = (columns[at].cast(pl.Float64, strict=False) != exact).fill_null(False)
                columns[at] = exact.cast(pl.String).zip_with(rounded, columns[at])
        return columns

    @staticmethod
    def _is_uniform(text: pl.Series) -> bool:
        """Whether all cells read as the reader writes dates, or all as it writes durations."""
        patterns = (r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d", r"^PT?\d")
        return any(text.str.contains(pattern).all() for pattern in patterns)

"""A table as a Word or an Excel file. Every cell of text is written as text."""

import re
from itertools import pairwise
from math import ceil
from operator import truediv
from typing import Any, BinaryIO

import polars as pl

from betahat.errors import printable
from betahat.present.document.parts import Table
from betahat.present.document.widths import width

_FONT = "Times New Roman"
# Lengths are in points, and a letter's in units of the font's size.
_LETTER, _CELL_MARGINS, _PAGE_MARGIN = 0.52, 12, 72
_UPRIGHT, _SIDEWAYS = 451, 648
"""The room for text on both A4 and Letter paper."""
_LAYOUTS = ((10, _UPRIGHT), (9, _UPRIGHT), (10, _SIDEWAYS), (9, _SIDEWAYS), (8, _SIDEWAYS))
"""Sizes of font and widths of page, in the order in which they are tried."""
_LEAST_STUB, _MOST_STUB, _LEAST_COLUMN, _MOST_WORDS = 20, 48, 7, 18
"""In letters: the column of names, the others, and the words in them beyond which lines break."""
_STAR_RULE = re.compile(r"\* p < ")
_NUMBER = re.compile(r"(\(?-?[\d,]+)([\d.e+-]*\)?)(\**)")


def _lines(table: Table) -> list[list[str]]:
    # XML cannot hold control characters.
    return [[*map(printable, row)] for row in (table.header, *table.rows)]


def _estimate_lines(table: Table) -> range:
    """They end at the table's last rule. Any earlier rule ends the heading."""
    *heading, end = table.rules
    return range(1 + sum(heading), 1 + end)


def _ruled(table: Table) -> dict[int, list[str]]:
    """The sides of each line that have a rule, as in a journal: no others, and none upright."""
    estimates = _estimate_lines(table)
    sides = {line: ["top"] for line in (0, estimates.start, estimates.stop)}
    sides.setdefault(len(table.rows), []).append("bottom")
    return sides


def _letters(lines: list[list[str]]) -> tuple[int, int, int]:
    """The width of the column of names; and of each other, with its words broken and unbroken."""
    stub = min(max(width(line[0]) for line in lines), _MOST_STUB)
    cells = [cell for line in lines for cell in line[1:]]
    pieces = (piece for cell in cells for piece in ([cell] if cell[:1] == "[" else cell.split()))
    least = max(_LEAST_COLUMN, *map(width, pieces))
    return stub, least, max(least, min(max(map(width, cells)), _MOST_WORDS))


def _layout(lines: list[list[str]]) -> tuple[int, int, list[float]]:
    """The size of the font, the width of the page's text, and the width of each column."""
    (stub, least, most), count = _letters(lines), len(lines[0]) - 1

    def points(letters: int, size: int) -> float:
        return letters * _LETTER * size + _CELL_MARGINS

    def fits(size: int, room: int) -> bool:
        return points(min(stub, _LEAST_STUB), size) + count * points(least, size) <= room

    size, room = next((each for each in _LAYOUTS if fits(*each)), _LAYOUTS[-1])
    # Names and other columns that both want more room share what there is.
    spare = [room - count * points(letters, size) for letters in (least, most)]
    first = min(points(stub, size), max(sum(spare) / 2, points(_LEAST_STUB, size)))
    return size, room, [first, *[min(points(most, size), (room - first) / count)] * count]


def _point_position(cells: list[str], size: int, room: float) -> float:
    """Where the decimal points of a column stand, so that its numbers are centred together."""
    numbers = [*filter(None, map(_NUMBER.fullmatch, cells))]
    before = max((len(each[1]) for each in numbers), default=0)
    after = max((len(each[2]) + 0.7 * len(each[3]) for each in numbers), default=0)
    return (room - _CELL_MARGINS + (before - after) * _LETTER * size) / 2


def _draw_rules(cell: Any, edges: list[str], is_outer: bool) -> None:
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    # python-docx has no interface for a cell's borders. Their size is in eighths of a point.
    borders = OxmlElement("w:tcBorders")
    for edge in edges:
        look = {qn("w:val"): "single", qn("w:sz"): "8" if is_outer else "4"}
        borders.append(OxmlElement(f"w:{edge}", look))
    cell._tc.get_or_add_tcPr().append(borders)


def _write_cell(paragraph: Any, text: str, point: float | None) -> None:
    """An estimate on the decimal `point`, with raised stars; and anything else centred."""
    from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT
    from docx.shared import Pt

    number = _NUMBER.fullmatch(text)
    paragraph.add_run(number[1] + number[2] if number else text)
    if number and number[3]:
        paragraph.add_run(number[3]).font.superscript = True
    if number and point is not None:
        # In a cell, a lone decimal stop applies without a tab in the text.
        paragraph.paragraph_format.tab_stops.add_tab_stop(Pt(point), WD_TAB_ALIGNMENT.DECIMAL)
    else:
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER


def _blank_document(size: int, room: int) -> Any:
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.shared import Pt

    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    normal, page = document.styles["Normal"], document.sections[0]
    normal.font.name, normal.font.size = _FONT, Pt(size)
    normal.paragraph_format.space_after, normal.paragraph_format.line_spacing = Pt(1), 1
    page.left_margin = page.right_margin = Pt(_PAGE_MARGIN)
    if room == _SIDEWAYS:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    return document


def _write_docx(table: Table, title: str | None, file: BinaryIO) -> None:
    """A document that holds only the table, its title and its notes."""
    from docx.oxml import OxmlElement
    from docx.shared import Pt

    lines, ruled = _lines(table), _ruled(table)
    size, room, widths = _layout(lines)
    document = _blank_document(size, room)
    page = document.sections[0]
    beside = max(page.page_width.pt - 2 * _PAGE_MARGIN - sum(widths), 0) + _CELL_MARGINS

    def add_text(text: str, size: int, is_title: bool) -> None:
        paragraph = document.add_paragraph()
        run, look = paragraph.add_run(printable(text)), paragraph.paragraph_format
        run.font.size, run.font.bold = Pt(size), is_title
        look.right_indent, look.keep_with_next = Pt(beside), is_title
        look.space_before = look.space_after = Pt(4)

    if title:
        add_text(title, size + 1, is_title=True)
    grid = document.add_table(len(lines), len(widths))
    grid.autofit = False
    for column, points in zip(grid.columns, widths, strict=True):
        column.width = Pt(points)
    estimates, cells = _estimate_lines(table), [row.cells for row in grid.rows]
    decimal_points = [
        _point_position([lines[at][column] for at in estimates], size, points)
        for column, points in enumerate(widths)
    ]
    for at, (row, (texts, below)) in enumerate(
        zip(grid.rows, pairwise([*lines, [""]]), strict=True)
    ):
        for name in ("cantSplit", "tblHeader") if at < estimates.start else ("cantSplit",):
            row._tr.get_or_add_trPr().append(OxmlElement(f"w:{name}"))
        for column, (cell, text) in enumerate(zip(cells[at], texts, strict=True)):
            cell.width, (paragraph,) = Pt(widths[column]), cell.paragraphs
            _draw_rules(cell, ruled.get(at, []), at in (0, len(table.rows)))
            if column:
                _write_cell(paragraph, text, decimal_points[column] if at in estimates else None)
            else:
                paragraph.add_run(text)
            look = paragraph.paragraph_format
            is_new = "top" in ruled.get(at, ()) or (at in estimates and texts[0])
            look.space_before = Pt(3 if is_new else 0)
            look.space_after = Pt(
                3 if at + 1 in (estimates.start, estimates.stop, len(lines)) else 1
            )
            # A page never ends between an estimate and its error, or among the measures.
            look.keep_with_next = at not in estimates or not below[0]
        is_long = width(texts[0]) * _LETTER * size > widths[0] - _CELL_MARGINS + 1
        if is_long and at in estimates[:-1] and not below[0]:
            # A name of two lines would otherwise part the estimate from its error.
            cells[at][0]._tc.vMerge = "restart"
            cells[at + 1][0]._tc.vMerge = "continue"
    for note in table.notes:
        unbroken = _STAR_RULE.sub(lambda rule: rule[0].replace(" ", "\xa0"), note)
        add_text(unbroken, size - 1, is_title=False)
    document.save(file)


def _row_height(lines: float) -> int:
    """A spreadsheet does not fit its rows to their text when it opens a file."""
    return 2 + 14 * max(ceil(lines), 1)


def _printed_sheet(book: Any, table: Table, title: str | None) -> None:
    lines, ruled = _lines(table), _ruled(table)
    stub, _, column_width = (letters + 3 for letters in _letters(lines))
    last, top = len(table.header) - 1, 1 if title else 0
    sheet = book.add_worksheet("Table")
    sheet.hide_gridlines(2)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    sheet.set_column(0, 0, stub)
    sheet.set_column(1, last, column_width)
    sheet.fit_to_pages(1, 0)
    sheet.repeat_rows(top, top + _estimate_lines(table).start - 1)
    if _layout(lines)[1] == _SIDEWAYS:
        sheet.set_landscape()
    plain = {"font_name": _FONT, "num_format": "@", "text_wrap": True, "valign": "top"}

    def write_across(at: int, text: str, look: dict[str, Any]) -> None:
        # Text format would show over 255 letters as ####.
        style = book.add_format(plain | {"num_format": "General"} | look)
        sheet.merge_range(at, 0, at, last, "", style)
        sheet.write_string(at, 0, printable(text), style)
        sheet.set_row(at, _row_height(width(text) / (stub + last * column_width)))

    if title:
        write_across(0, title, {"bold": True})
    for at, texts in enumerate(lines):
        look = plain | dict.fromkeys(ruled.get(at, ()), 1)
        rooms = [stub, *[column_width] * last]
        sheet.set_row(top + at, _row_height(max(map(truediv, map(width, texts), rooms))))
        for column, text in enumerate(texts):
            style = book.add_format(look | {"align": "center" if column else "left"})
            sheet.write_string(top + at, column, text, style)
    for at, note in enumerate(table.notes, top + len(lines)):
        write_across(at, note, {"font_size": 10})


def _write_xlsx(table: Table, title: str | None, numbers: pl.DataFrame, file: BinaryIO) -> None:
    """One sheet with the table as it prints, and one with its numbers at full precision."""
    import xlsxwriter

    with xlsxwriter.Workbook(file, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        _printed_sheet(book, table, title)
        sheet = book.add_worksheet("Numbers")
        for at, row in enumerate([numbers.columns, *numbers.rows()]):
            for column, value in enumerate(row):
                if isinstance(value, str):
                    sheet.write_string(at, column, printable(value))
                elif value is not None:
                    sheet.write_number(at, column, value)
        sheet.freeze_panes(1, 1)
        sheet.autofit()


def write_office(
    table: Table, title: str | None, numbers: pl.DataFrame, file: BinaryIO, format: str
) -> None:
    """As "docx", or as "xlsx" with the `numbers` behind it."""
    if format == "docx":
        _write_docx(table, title, file)
    else:
        _write_xlsx(table, title, numbers, file)

"""A table as a Word or an Excel file. Every cell of text is written as text."""

from typing import BinaryIO

import polars as pl

from betahat.errors import printable
from betahat.present.document.parts import Table
from betahat.present.document.widths import width


def _lines(table: Table) -> list[list[str]]:
    # XML cannot hold control characters.
    return [[*map(printable, row)] for row in (table.header, *table.rows)]


def _ruled(table: Table) -> dict[int, list[str]]:
    """The sides of each line that have a rule, as in a journal: no others, and none upright."""
    sides = {line: ["top"] for line in (0, 1, *(row + 1 for row in table.rules))}
    sides.setdefault(len(table.rows), []).append("bottom")
    return sides


def write_docx(table: Table, file: BinaryIO) -> None:
    """A document that holds only the table and its notes."""
    import docx
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Pt

    document, lines, ruled = docx.Document(), _lines(table), _ruled(table)
    document.core_properties.author = document.core_properties.comments = ""
    normal = document.styles["Normal"]
    normal.font.size, normal.paragraph_format.space_after = Pt(10), Pt(1)
    grid = document.add_table(len(lines), len(table.header))
    for at, (row, texts) in enumerate(zip(grid.rows, lines, strict=True)):
        for cell, text, side in zip(row.cells, texts, table.align, strict=True):
            cell.text = text
            if side != "l":
                cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.CENTER
            # python-docx has no interface for a cell's borders.
            borders = OxmlElement("w:tcBorders")
            for edge in ruled.get(at, ()):
                borders.append(OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"}))
            cell._tc.get_or_add_tcPr().append(borders)
    for note in table.notes:
        document.add_paragraph().add_run(printable(note)).font.size = Pt(8)
    document.save(file)


def write_xlsx(table: Table, numbers: pl.DataFrame, file: BinaryIO) -> None:
    """One sheet with the table as it prints, and one with its numbers at full precision."""
    import xlsxwriter

    lines, ruled = _lines(table), _ruled(table)
    with xlsxwriter.Workbook(file, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet("Table")
        sheet.hide_gridlines(2)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        for column, (texts, side) in enumerate(
            zip(zip(*lines, strict=True), table.align, strict=True)
        ):
            sheet.set_column(column, column, max(map(width, texts)) + 3)
            look = {"align": "left" if side == "l" else "center", "num_format": "@"}
            for at, text in enumerate(texts):
                borders = dict.fromkeys(ruled.get(at, ()), 1)
                sheet.write_string(at, column, text, book.add_format(look | borders))
        for at, note in enumerate(table.notes, len(lines)):
            sheet.write_string(at, 0, printable(note))

        sheet = book.add_worksheet("Numbers")
        for at, row in enumerate([numbers.columns, *numbers.rows()]):
            for column, value in enumerate(row):
                if isinstance(value, str):
                    sheet.write_string(at, column, printable(value))
                elif value is not None:
                    sheet.write_number(at, column, value)
        sheet.autofit()

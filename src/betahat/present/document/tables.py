"""A table in each format, line by line, so that a long one need not be held as cells."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat

from betahat.errors import printable
from betahat.present.document import escaping
from betahat.present.document.parts import Table
from betahat.present.document.widths import width, wrap

Cells = Iterable[Sequence[str]]

_NUMBER = re.compile(r"(\(?)(-?[\d.]+)(?:e([+-]\d+))?(\)?)(\**)")
_WHOLE_PART = re.compile(r"[<>(]?-?[\d,]+")
_SIDES = {"l": "left", "c": "center", "r": "right", "d": "right"}
_MOST_COLUMNS_AT_FULL_SIZE = 5


def _after_point(cell: str, side: str) -> int:
    """How many characters follow a number's whole part, in a column aligned on the point."""
    whole = _WHOLE_PART.match(cell) if side == "d" else None
    return len(cell) - whole.end() if whole else 0


def _padded(cell: str, side: str, room: int) -> str:
    gap = room - width(cell)
    left = 0 if side == "l" else gap // 2 if side == "c" else gap
    return " " * left + cell + " " * (gap - left)


def _text(table: Table, rows: Cells) -> Iterator[str]:
    # Every row must be measured before any is laid out. One string a row takes a fifth of the
    # memory of its cells, and no printable cell holds a tab.
    held, before, after = [], [0] * len(table.align), [0] * len(table.align)
    for row in rows:
        cells = [*map(printable, row)]
        held.append("\t".join(cells))
        tails = [*map(_after_point, cells, table.align)]
        before = [*map(max, before, map(int.__sub__, map(width, cells), tails))]
        after = [*map(max, after, tails)]
    names = [*map(printable, table.header)]
    rooms = [max(width(name), a + b) for name, a, b in zip(names, before, after, strict=True)]
    header = "  ".join(map(_padded, names, table.align, rooms))
    rule = "-" * width(header)
    yield from (header.rstrip(), rule)
    for index, line in enumerate(held):
        if index in table.rules:
            yield rule
        aligned = [
            cell + " " * (longest - _after_point(cell, side))
            for cell, side, longest in zip(line.split("\t"), table.align, after, strict=False)
        ]
        yield "  ".join(map(_padded, aligned, table.align, rooms)).rstrip()
    if table.notes:
        yield from (rule, *map(wrap, table.notes))


def _markdown(table: Table, rows: Cells) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    yield line(map(escaping.markdown, table.header))
    yield line({"l": ":--", "c": ":-:"}.get(side, "--:") for side in table.align)
    for row in rows:
        yield line(map(escaping.markdown, row))
    for note in table.notes:
        yield "\n" + escaping.markdown(note)


def _html_cell(tag: str, cell: str, side: str, longest_tail: int) -> str:
    # HTML cannot align on the point, so a short number is padded by the digits that it lacks.
    # Rows that only stream past cannot be measured first, and get no padding.
    lacking = longest_tail - _after_point(cell, side)
    padding = f";--lacking:{lacking}ch" if lacking > 0 and cell else ""
    return f'<{tag} style="text-align:{_SIDES[side]}{padding}">{escaping.html(cell)}</{tag}>'


def _html(table: Table, rows: Cells) -> Iterator[str]:
    tails = [
        max((_after_point(row[at], side) for row in table.rows), default=0)
        for at, side in enumerate(table.align)
    ]
    header = "".join(map(_html_cell, repeat("th"), table.header, table.align, repeat(0)))
    yield f"<table>\n<thead><tr>{header}</tr></thead>\n<tbody>"
    for index, row in enumerate(rows):
        opening = '<tr style="border-top:1px solid">' if index in table.rules else "<tr>"
        yield opening + "".join(map(_html_cell, repeat("td"), row, table.align, tails)) + "</tr>"
    yield "</tbody>\n</table>"
    for note in table.notes:
        yield f'<p class="note">{escaping.html(note)}</p>'


def _latex_cell(cell: str, side: str) -> str:
    found = _NUMBER.fullmatch(cell) if side != "l" else None
    if found is None:
        return escaping.latex(cell)
    opening, mantissa, exponent, closing, marks = found.groups()
    power = f" \\times 10^{{{int(exponent)}}}" if exponent else ""
    return f"${opening}{mantissa}{power}{closing}" + (f"{{}}^{{{marks}}}$" if marks else "$")


def _latex(table: Table, rows: Cells) -> Iterator[str]:
    is_wide = len(table.align) > _MOST_COLUMNS_AT_FULL_SIZE
    if is_wide:
        yield r"{\footnotesize\setlength{\tabcolsep}{3pt}%"
    yield f"\\begin{{tabular}}{{{table.align.replace('d', 'r')}}}\n\\toprule"
    for index, row in enumerate(chain([table.header], rows), start=-1):
        if index == 0 or index in table.rules:
            yield r"\midrule"
        yield " & ".join(map(_latex_cell, row, table.align)) + r" \\"
    yield "\\bottomrule\n\\end{tabular}" + ("}" if is_wide else "")
    for note in table.notes:
        yield f"\n{{\\footnotesize {escaping.latex(note)}\\par}}"


TABLE_LINES: Mapping[str, Callable[[Table, Cells], Iterator[str]]] = {
    "text": _text,
    "markdown": _markdown,
    "html": _html,
    "latex": _latex,
}
"""The lines of a table with these rows, which are read once."""

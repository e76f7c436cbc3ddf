"""Documents as text, Markdown, HTML and LaTeX."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from betahat.present.document import escaping
from betahat.present.document.parts import Code, Heading, Lines, Math, Paragraph, Part, Table

_TEXT_WIDTH = 96
_NUMBER = re.compile(r"(\(?)(-?[\d.]+)(?:e([+-]\d+))?(\)?)(\**)")
_SIDES = {"l": "left", "c": "center", "r": "right", "d": "right"}


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        escaping.printable(text),
        _TEXT_WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width(text: str) -> int:
    """How many terminal columns text takes."""
    if text.isascii():
        return len(text)
    visible = [letter for letter in text if not unicodedata.combining(letter)]
    return len(visible) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in visible)


def _on_decimal_point(cells: Sequence[str]) -> list[str]:
    heads = [re.match(r"[<>(]?-?[\d,]+|.*", cell) for cell in cells]
    tails = [len(cell) - head.end() if head else 0 for cell, head in zip(cells, heads, strict=True)]
    longest = max(tails, default=0)
    return [cell + " " * (longest - tail) for cell, tail in zip(cells, tails, strict=True)]


def _text_table(table: Table) -> str:
    columns = []
    for index, side in enumerate(table.align):
        cells = [escaping.printable(row[index]) for row in table.rows]
        cells = [escaping.printable(table.header[index])] + (
            _on_decimal_point(cells) if side == "d" else cells
        )
        widest = max(map(_width, cells))
        gaps = [widest - _width(cell) for cell in cells]
        lefts = [{"l": 0, "c": gap // 2}.get(side, gap) for gap in gaps]
        columns.append(
            [" " * a + cell + " " * (b - a) for cell, a, b in zip(cells, lefts, gaps, strict=True)]
        )
    header, *body = ("  ".join(cells) for cells in zip(*columns, strict=True))
    rule = "-" * _width(header)
    lines = [header, rule]
    for index, line in enumerate(body):
        lines += [rule, line] if index in table.rules else [line]
    if table.notes:
        lines += [rule, *map(_wrap, table.notes)]
    return "\n".join(line.rstrip() for line in lines)


def _text(part: Part) -> str:
    match part:
        case Heading(text, level):
            return f"{_wrap(text)}\n{'-=='[level == 1] * min(_width(text), _TEXT_WIDTH)}"
        case Paragraph(text):
            return _wrap(text)
        case Lines(items):
            return "\n".join(_wrap(item, "  ") for item in items)
        case Code(text) | Math(text):
            return "\n".join("    " + escaping.printable(line) for line in text.split("\n"))
        case Table():
            return _text_table(part)


def _markdown(part: Part) -> str:
    match part:
        case Heading(text, level):
            return f"{'#' * (level + 1)} {escaping.markdown(text)}"
        case Paragraph(text):
            return escaping.markdown(text)
        case Lines(items):
            return "\n".join(f"- {escaping.markdown(item)}" for item in items)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}\n{text}\n{fence}"
        case Math(_, latex):
            return f"$$\n{latex}\n$$"
        case Table(header, rows, align, _, notes):
            marks = [{"l": ":--", "c": ":-:"}.get(side, "--:") for side in align]
            head, *body = ([*map(escaping.markdown, row)] for row in (header, *rows))
            grid = "\n".join(f"| {' | '.join(row)} |" for row in (head, marks, *body))
            return "\n\n".join([grid, *map(escaping.markdown, notes)])


def _html_row(tag: str, cells: Sequence[str], align: str, ruled: bool = False) -> str:
    inner = "".join(
        f'<{tag} style="text-align:{_SIDES[side]}">{escaping.html(cell)}</{tag}>'
        for cell, side in zip(cells, align, strict=True)
    )
    return ('<tr style="border-top:1px solid">' if ruled else "<tr>") + inner + "</tr>"


def _html(part: Part) -> str:
    match part:
        case Heading(text, level):
            return f"<h{level + 1}>{escaping.html(text)}</h{level + 1}>"
        case Paragraph(text, style):
            return (f'<p class="{style}">' if style else "<p>") + escaping.html(text) + "</p>"
        case Lines(items):
            return f'<p class="lines">{"<br>".join(map(escaping.html, items))}</p>'
        case Code(text) | Math(text):
            lines = "\n".join(map(escaping.html, text.split("\n")))
            return f'<pre class="{type(part).__name__.lower()}">{lines}</pre>'
        case Table(header, rows, align, rules, notes):
            body = [_html_row("td", row, align, at in rules) for at, row in enumerate(rows)]
            head = f"<table>\n<thead>{_html_row('th', header, align)}</thead>\n<tbody>"
            footer = [_html(Paragraph(note, "note")) for note in notes]
            return "\n".join([head, *body, "</tbody>\n</table>", *footer])


def _latex_cell(cell: str, side: str) -> str:
    found = _NUMBER.fullmatch(cell) if side != "l" else None
    if found is None:
        return escaping.latex(cell)
    opening, mantissa, exponent, closing, marks = found.groups()
    power = f" \\times 10^{{{int(exponent)}}}" if exponent else ""
    return f"${opening}{mantissa}{power}{closing}" + (f"{{}}^{{{marks}}}$" if marks else "$")


def _latex_table(table: Table) -> str:
    lines = [f"\\begin{{tabular}}{{{table.align.replace('d', 'r')}}}", r"\toprule"]
    for index, row in enumerate((table.header, *table.rows)):
        if index == 1 or index - 1 in table.rules:
            lines.append(r"\midrule")
        lines.append(" & ".join(map(_latex_cell, row, table.align)) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}"]
    if len(table.align) > 5:
        lines = [r"{\footnotesize\setlength{\tabcolsep}{3pt}%", *lines[:-1], lines[-1] + "}"]
    notes = [f"{{\\footnotesize {escaping.latex(note)}\\par}}" for note in table.notes]
    return "\n\n".join(["\n".join(lines), *notes])


def _latex(part: Part) -> str:
    match part:
        case Heading(text, level):
            return f"\\{'sub' * level}section*{{{escaping.latex(text)}}}"
        case Paragraph(text):
            return escaping.latex(text)
        case Lines(items):
            return "\\noindent " + " \\\\\n".join(map(escaping.latex, items))
        case Code(text):
            lines = " \\\\\n".join(map(escaping.latex, text.split("\n")))
            return f"\\begin{{flushleft}}\\ttfamily\\small\n{lines}\n\\end{{flushleft}}"
        case Math(_, latex):
            return f"\\[\n{latex}\n\\]"
        case Table():
            return _latex_table(part)


def _joined(render: Callable[[Part], str], gap: str) -> Callable[[Sequence[Part]], str]:
    return lambda parts: gap.join(map(render, parts))


RENDERERS: Mapping[str, Callable[[Sequence[Part]], str]] = {
    "text": _joined(_text, "\n\n"),
    "markdown": _joined(_markdown, "\n\n"),
    "html": _joined(_html, "\n"),
    "latex": _joined(_latex, "\n\n"),
}

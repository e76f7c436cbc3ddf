"""Documents as text, Markdown, HTML and LaTeX."""

import re
from collections.abc import Callable, Mapping, Sequence

from betahat.errors import printable, printable_lines
from betahat.present.document import escaping
from betahat.present.document.parts import Code, Heading, Lines, Math, Paragraph, Part, Table
from betahat.present.document.tables import TABLE_LINES
from betahat.present.document.widths import TEXT_WIDTH, width, wrap


def _table(table: Table, format: str) -> str:
    return "\n".join(TABLE_LINES[format](table, table.rows))


def _text(part: Part) -> str:
    match part:
        case Heading(text, level):
            underline = "=" if level == 1 else "-"
            return f"{wrap(text)}\n{underline * min(width(text), TEXT_WIDTH)}"
        case Paragraph(text):
            return wrap(text)
        case Lines(items):
            return "\n".join(wrap(item, "  ") for item in items)
        case Code(text) | Math(text):
            return "\n".join("    " + printable(line) for line in text.split("\n"))
        case Table():
            return _table(part, "text")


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
            return f"{fence}\n{printable_lines(text)}\n{fence}"
        case Math(_, latex):
            return f"$$\n{latex}\n$$"
        case Table():
            return _table(part, "markdown")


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
        case Table():
            return _table(part, "html")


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
            return _table(part, "latex")


def _joined(render: Callable[[Part], str], gap: str) -> Callable[[Sequence[Part]], str]:
    return lambda parts: gap.join(map(render, parts))


RENDERERS: Mapping[str, Callable[[Sequence[Part]], str]] = {
    "text": _joined(_text, "\n\n"),
    "markdown": _joined(_markdown, "\n\n"),
    "html": _joined(_html, "\n"),
    "latex": _joined(_latex, "\n\n"),
}

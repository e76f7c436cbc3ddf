"""Documents as text, Markdown, HTML and LaTeX."""

import re
from collections.abc import Callable, Mapping, Sequence

from betahat.errors import printable, printable_lines
from betahat.present.document import escaping
from betahat.present.document.parts import (
    Code,
    Heading,
    Lines,
    Math,
    Paragraph,
    Part,
    Table,
    Verdict,
)
from betahat.present.document.tables import TABLE_LINES
from betahat.present.document.widths import TEXT_WIDTH, width, wrap


def _table(table: Table, format: str) -> str:
    return "\n".join(TABLE_LINES[format](table, table.rows))


def as_text(part: Part) -> str:
    """One part, as lines of plain text."""
    match part:
        case Heading(text, level):
            underline = "=" if level == 1 else "-"
            return f"{wrap(text)}\n{underline * min(width(text), TEXT_WIDTH)}"
        case Paragraph(text):
            return wrap(text)
        case Verdict():
            return wrap(part.sentence)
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
        case Verdict():
            return escaping.markdown(part.sentence)
        case Lines(items):
            return "\n".join(f"- {escaping.markdown(item)}" for item in items)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}\n{printable_lines(text)}\n{fence}"
        case Math(_, latex):
            return f"$$\n{latex}\n$$"
        case Table():
            return _table(part, "markdown")


def _html_verdict(verdict: Verdict) -> str:
    subject, word, evidence, text = map(
        escaping.html, (verdict.subject, verdict.word, verdict.evidence, verdict.text)
    )
    head = f'<b>{subject}</b> <span class="badge">{word}</span>'
    if evidence:
        # Each test is kept on one line with its p-value, if there is room.
        tests = " ".join(f"<span>{each}</span>" for each in re.split("(?<=,) ", evidence))
        head += f' <span class="evidence">{tests}</span>'
    body = f"<br>{text}" if text else ""
    return f'<p class="verdict {verdict.style}">{head}{body}</p>'


def _html_code_line(line: str) -> str:
    text = escaping.html(line)
    return f'<span class="comment">{text}</span>' if line.startswith("#") else text


def _html(part: Part) -> str:
    match part:
        case Heading(text, level):
            return f"<h{level + 1}>{escaping.html(text)}</h{level + 1}>"
        case Paragraph(text, style):
            return (f'<p class="{style}">' if style else "<p>") + escaping.html(text) + "</p>"
        case Verdict():
            return _html_verdict(part)
        case Lines(items):
            return f"<ul>{''.join(f'<li>{escaping.html(item)}</li>' for item in items)}</ul>"
        case Code(text):
            lines = "\n".join(map(_html_code_line, text.split("\n")))
            return f'<pre class="code">{lines}</pre>'
        case Math(text):
            lines = "\n".join(map(escaping.html, text.split("\n")))
            return f'<pre class="math">{lines}</pre>'
        case Table():
            return _table(part, "html")


def _latex(part: Part) -> str:
    match part:
        case Heading(text, level):
            return f"\\{'sub' * level}section*{{{escaping.latex(text)}}}"
        case Paragraph(text):
            return escaping.latex(text)
        case Verdict():
            return escaping.latex(part.sentence)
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
    "text": _joined(as_text, "\n\n"),
    "markdown": _joined(_markdown, "\n\n"),
    "html": _joined(_html, "\n"),
    "latex": _joined(_latex, "\n\n"),
}

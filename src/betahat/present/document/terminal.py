"""Colour for a terminal. Text is laid out first, so that colour never moves a character."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from betahat.present.document.parts import Code, Heading, Paragraph, Part, Table, Verdict
from betahat.present.document.rendering import as_text

# The terminal's own palette, which its user has made legible on their background.
_BOLD, _DIM, _CYAN = "1", "2", "36"
_TONES = {"fail": "1;31", "warning": "1;33", "allowed": "1;36", "pass": "1;32"}


def takes_colour(stream: TextIO | None) -> bool:
    """Whether a stream is a terminal whose user has not asked for plain text."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    # Windows' older console prints the codes instead of obeying them.
    if os.name == "nt" and "WT_SESSION" not in os.environ:
        return False
    return stream is not None and stream.isatty()


def _painted(text: str, code: str) -> str:
    return f"\x1b[{code}m{text}\x1b[0m"


def _with_lead(text: str, length: int, code: str) -> str:
    return _painted(text[:length], code) + text[length:]


def coloured_table(lines: Iterable[str]) -> Iterator[str]:
    """The text of a table or a heading, with its first line bold and its rules faint."""
    for index, line in enumerate(lines):
        if line and not line.strip("-="):
            yield _painted(line, _DIM)
        else:
            yield _painted(line, _BOLD) if index == 0 else line


def _coloured(part: Part) -> str:
    text = as_text(part)
    lines = text.split("\n")
    match part:
        case Heading() | Table():
            return "\n".join(coloured_table(lines))
        case Verdict():
            return _with_lead(text, len(part.lead), _TONES[part.style])
        case Paragraph(style=style) if style in _TONES:
            return _with_lead(text, text.find(":") + 1, _TONES[style])
        case Paragraph(style="note" | "untestable"):
            return "\n".join(_painted(line, _DIM) for line in lines)
        case Code():
            return "\n".join(
                _painted(line, _DIM if line.lstrip().startswith("#") else _CYAN) for line in lines
            )
    return text


def coloured(parts: Sequence[Part]) -> str:
    """The plain text of a document, with colour."""
    return "\n\n".join(map(_coloured, parts))

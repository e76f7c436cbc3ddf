"""How much room text takes in a terminal."""

import textwrap
import unicodedata

from betahat.errors import printable

TEXT_WIDTH = 96


def width(text: str) -> int:
    """How many terminal columns text takes."""
    if text.isascii():
        return len(text)
    visible = [letter for letter in text if not unicodedata.combining(letter)]
    return len(visible) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in visible)


def wrap(text: str, indent: str = "") -> str:
    """Prose as printable lines. `indent` starts each line after the first."""
    return textwrap.fill(
        printable(text),
        TEXT_WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )

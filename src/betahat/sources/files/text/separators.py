"""Choose what separates the fields: the sign that cuts the most lines into equally many."""

import re
from collections.abc import Sequence

from betahat.sources.files.text.cells import Row, is_number, usual_width

# Where several fit, as in "1,5;2,5", the earlier is less likely to be part of a value.
_SIGNS = "\t;|,"
_LINES = 100
_QUOTED = re.compile(r'"(?<![^\s;|,]")(?:[^"]|"")*+"')


def _table(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows of the usual width, from where three of them first come together."""
    width = usual_width(rows)
    fits = [len(row) == width > 1 for row in rows]
    start = next((at for at in range(len(rows)) if all(fits[at : at + 3])), len(rows))
    return [row for row in rows[start:] if len(row) == width]


def find_separator(top: bytes) -> str:
    """The separator for the text at the top of a file. A space stands for any run of blanks."""
    text = _QUOTED.sub("text", b"\n".join(top.split(b"\n", _LINES)[:_LINES]).decode("latin-1"))
    lines = [line for line in text.split("\n") if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    tables = {
        sign: _table([line.strip("\r").split(sign) for line in lines])
        for sign in _SIGNS
        if sign in text
    }
    sign, table = max([(",", ()), *tables.items()], key=lambda pair: len(pair[1]))
    aligned = [line.split() for line in lines]
    # Phrases in one column have blanks too, but no numbers, and one word for a name.
    if not lines or (len(aligned[0]) == 1 and not any(any(map(is_number, row)) for row in aligned)):
        return sign
    has_names = bool(table) and not any(cell.strip()[:1].isdigit() for cell in table[0])
    return " " if len(_table(aligned)) > len(table) * (1.5 if has_names else 1) else sign

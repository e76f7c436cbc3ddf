"""Flags whose values have parts, as in --at age=30,50."""

import csv
import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

from betahat.design.variables.coded_levels import Unquoted
from betahat.errors import OptionError

_QUOTING = """Put a name or value that holds = in double quotes, as in '"p = 0"=0.03'."""


def assignment(flag: str, text: str, example: str) -> tuple[str, str]:
    """The parts of NAME=VALUE. A name may hold = in brackets, as factor(g, ref=2) does."""
    if quoted := re.fullmatch(r'\s*"([^"]+)"\s*=(.*)', text, re.S):
        return quoted[1], quoted[2]
    name, equals, value = text.partition("=")
    depth = name.count("(") - name.count(")")
    while equals and depth > 0 and "=" in value:
        more, equals, value = value.partition("=")
        name, depth = f"{name}={more}", depth + more.count("(") - more.count(")")
    if not equals:
        raise OptionError(f"{flag} {text} needs values, as in {flag} {text}={example}.")
    if not name.strip():
        raise OptionError(f"{flag} {text} has no name before the =. {_QUOTING}")
    return name.strip(), value


def listed_values(flag: str, settings: Sequence[str] | None, example: str) -> dict[str, list[str]]:
    """The values of each name in repeated NAME=A,B."""
    values: dict[str, list[str]] = {}
    for setting in settings or ():
        name, listed = assignment(flag, setting, example)
        (cells,) = csv.reader([listed], skipinitialspace=True)
        values.setdefault(name, []).extend(
            cell if f'"{cell}"' in listed else Unquoted(cell) for cell in cells
        )
    return values


def table_rows(settings: Sequence[str] | None) -> dict[str, list[str]]:
    """The rows of --row. Both sides are free text, so a second = could belong to either."""
    rows = listed_values("--row", settings, "No,Yes")
    for name, cells in rows.items():
        if any(isinstance(cell, Unquoted) and "=" in cell for cell in cells):
            raise OptionError(f"--row has more than one = after {name!r}. {_QUOTING}")
    return rows


def numbers(flag: str, text: str) -> list[float]:
    """Numbers with commas between them."""
    try:
        return [float(each) for each in text.split(",")]
    except ValueError:
        raise OptionError(f"{flag} {text} must be numbers with commas between them.") from None


def storage_options(texts: Sequence[str]) -> dict[str, Any]:
    """Options of a file system from NAME=VALUE. A message never quotes one: it may be a secret."""
    options: dict[str, Any] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise OptionError("Write --storage-option as NAME=VALUE, such as anon=true.")
        *outer, last = name.split(".")
        within = reduce(lambda inner, key: inner.setdefault(key, {}), outer, options)
        within[last] = {"true": True, "false": False}.get(value.lower(), value)
    return options

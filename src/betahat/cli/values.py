"""Flags whose values have parts, as in --at age=30,50."""

import csv
from collections.abc import Sequence
from functools import reduce
from typing import Any

from betahat.design.variables.coded_levels import Unquoted
from betahat.errors import OptionError


def assignment(flag: str, text: str, example: str) -> tuple[str, str]:
    """The parts of NAME=VALUE. A name may hold = in brackets, as factor(g, ref=2) does."""
    name, equals, value = text.partition("=")
    depth = name.count("(") - name.count(")")
    while equals and depth > 0 and "=" in value:
        more, equals, value = value.partition("=")
        name, depth = f"{name}={more}", depth + more.count("(") - more.count(")")
    if not equals:
        raise OptionError(f"{flag} {text} needs values, as in {flag} {text}={example}.")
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

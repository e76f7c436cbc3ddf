"""Flags whose values have parts, as in --at age=30,50."""

import csv
from collections.abc import Sequence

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
        values.setdefault(name, []).extend(*csv.reader([listed], skipinitialspace=True))
    return values


def numbers(flag: str, text: str) -> list[float]:
    """Numbers with commas between them."""
    try:
        return [float(each) for each in text.split(",")]
    except ValueError:
        raise OptionError(f"{flag} {text} must be numbers with commas between them.") from None

"""A number that names a level of a labelled column, whose labels may be other numbers."""

from collections.abc import Mapping

from betahat.errors import OptionError


class Unquoted(str):
    """Text from a command line, where 1 may be meant as a number or as a label."""


def as_typed(text: str) -> str:
    """A level from a command line. In double quotes it can only be a label."""
    is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
    return text[1:-1] if is_quoted else Unquoted(text)


def _as_number(given: object) -> float | None:
    try:
        return float(given)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None


def label_reading_as(number: float, codes: Mapping[str, float]) -> str | None:
    """The label that reads as this number, if it has another code."""
    found = (label for label, code in codes.items() if _as_number(label) == number != code)
    return next(found, None)


def label_with_code(name: str, given: object, codes: Mapping[str, float]) -> str | None:
    """The label of the level whose code is given, if any. It must not be another's label too."""
    is_text = isinstance(given, str) and not isinstance(given, Unquoted)
    number = None if is_text else _as_number(given)
    coded = next((label for label, code in codes.items() if code == number), None)
    if coded is None or number is None or (other := label_reading_as(number, codes)) is None:
        return coded
    quoting = f""", which in a shell is '"{other}"'""" if isinstance(given, Unquoted) else ""
    raise OptionError(
        f'{number:g} is ambiguous for {name}: it is the code of the level labelled "{coded}", and '
        f"the label of the level with code {codes[other]:g}. Give the label in quotes: "
        f'"{coded}" for the first, or "{other}" for the second{quoting}.'
    )

"""The reader's options, and how messages name them."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from betahat.errors import OptionError, require_choice

DATE_ORDERS = ("dmy", "mdy", "ymd")
LAYOUT_OPTIONS = ("header", "skip_rows", "last_row")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


def setting(option: str, *values: str | int) -> str:
    """An option as it is written for the library and for the command line."""
    texts = [f'"{each}"' if isinstance(each, str) else str(each) for each in values]
    written, value = texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]", values[0]
    flag = " ".join(f"--{option.replace('_', '-')} {text}" for text in texts)
    if isinstance(value, bool):
        flag = f"--{option}" if value else f"--no-{option}"
    return f"{option}={written} in bh.read ({flag})"


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def _texts(option: str, values: Any) -> tuple[str, ...]:
    if values is None:
        return ()
    values = values if isinstance(values, Sequence) and not isinstance(values, str) else [values]
    if not all(isinstance(value, str | int | float) for value in values):
        raise OptionError(f"{option}={values!r} must be text, or a list of texts.")
    return tuple(str(value).strip() for value in values)


def _separator(value: Any) -> str | None:
    value = _SEPARATOR_NAMES.get(value, value) if isinstance(value, str) else value
    usable = isinstance(value, str) and len(value) == 1 and value.isascii()
    if value is not None and (not usable or value in '"\r\n\0' or value.isalnum()):
        raise OptionError(f'separator={value!r} must be one sign such as ";", or "tab" or "space".')
    return value  # type: ignore[no-any-return]


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about a file. None means that the file must show it."""

    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    header: bool | None = None
    skip_rows: int | None = None
    last_row: int | None = None
    dates: str | None = None
    text: tuple[str, ...] = ()

    @staticmethod
    def checked(**given: Any) -> "ReadOptions":
        """Options from a user."""
        given |= {name: _texts(name, given.get(name)) for name in ("missing", "text")}
        given["separator"] = _separator(given.get("separator"))
        options = ReadOptions(**given)
        if options.decimal is not None:
            require_choice("decimal", options.decimal, (".", ","))
        if options.dates is not None:
            require_choice("dates", options.dates, DATE_ORDERS)
        if not isinstance(options.header, bool | None):
            raise OptionError(f"header={options.header!r} must be True or False.")
        for name, least in (("skip_rows", 0), ("last_row", 1)):
            if not ((value := getattr(options, name)) is None or _is_whole(value, least)):
                raise OptionError(f"{name}={value!r} must be a whole number, {least} or more.")
        if not (isinstance(options.sheet, str | None) or _is_whole(options.sheet, 1)):
            raise OptionError(f"sheet={options.sheet!r} must be a name, or a position from 1.")
        if options.encoding is not None:
            try:
                codecs.decode("a".encode(options.encoding), options.encoding)
            except (LookupError, TypeError, ValueError):
                raise OptionError(
                    f'encoding={options.encoding!r} is not known. Use a name such as "utf-8", '
                    '"cp1252" or "shift_jis".'
                ) from None
        return options

    def refuse_others(self, title: str, *usable: str) -> None:
        """Refuse options for other formats, which would otherwise be ignored in silence."""
        for option, value in vars(self).items():
            if value not in (None, ()) and option not in (*usable, "missing", "text"):
                raise OptionError(f"The option {option} does not apply to {title}. Leave it out.")

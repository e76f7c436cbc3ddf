"""The errors and warnings that users see, and the phrases that they share."""

import re
from collections.abc import Collection, Iterable

from betahat.dialects import value_hint

_MOST_LISTED = 10
ADDRESS = re.compile(r"([a-zA-Z][a-zA-Z0-9+]{1,15}://)(?:[^/?#]*@)?([^?#]*)")
"""The start of a URL: its scheme, and its host and path."""
# An address whose scheme was left out: a user before a host and a path, or a query after them.
_HOST = r"(?:localhost|[\w-]+(?:\.[\w-]+)+|[\w-]+(?=:\d))(?::\d+)?/"
BARE_ADDRESS = re.compile(
    rf"(?<![^\s'\"])(?!\w+://)(?:[^\s'\"/:]+(?::[^\s'\"]*)?@)?"
    rf"({_HOST}[^\s'\"?]*)(?:\?[^\s'\"=]*=[^\s'\"]*)?"
)


def without_credentials(location: str) -> str:
    """An address without its user, password and query, where signatures go. A path is unchanged."""
    found = ADDRESS.match(location)
    return found[1] + found[2] if found else location


def _without_addresses_credentials(message: str) -> str:
    """For an address given in the wrong place, such as that of the formula, or with no scheme."""
    message = BARE_ADDRESS.sub(r"\1", message)
    return re.sub(
        r"\w{2,16}://(?:[^\s/]*@)?[^\s'\"]+", lambda found: without_credentials(found[0]), message
    )


def printable(text: str) -> str:
    """Show control characters as escapes, so that they cannot break a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(
        letter if letter.isprintable() or letter == "\xa0" else ascii(letter)[1:-1]
        for letter in text
    )


def printable_lines(text: str) -> str:
    """`printable`, but for the breaks between lines."""
    return "\n".join(map(printable, text.split("\n")))


class BetahatError(Exception):
    """Bad input. The message names the culprit, what was expected and the remedy."""

    def __str__(self) -> str:
        return printable_lines(_without_addresses_credentials(super().__str__()))


class FormulaError(BetahatError):
    """The formula cannot be read, or asks for something that the data does not have."""


class DataError(BetahatError):
    """The data cannot be read, or holds a value that the model cannot use."""


class OptionError(BetahatError):
    """An option is unknown, has a bad value or does not suit the model."""


class FitError(BetahatError):
    """The model has no usable estimate on this data."""


class BetahatWarning(UserWarning):
    """The result stands, but something about it needs attention."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


def listing(items: Iterable[object]) -> str:
    """Join items as 'a, b and c', giving ten at most."""
    words = [str(item) for item in items]
    if len(words) > _MOST_LISTED:
        words[_MOST_LISTED:] = [f"{len(words) - _MOST_LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: float, noun: str) -> str:
    """Write '1 row' or '2 rows'."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, known: Collection[str], plural: str) -> str:
    """Offer the known word nearest to a misspelt one, or else list the known words."""
    from difflib import get_close_matches

    by_folded = {name.casefold(): name for name in known}
    folded = word.casefold()
    nearest = get_close_matches(folded, by_folded, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"The {plural} are {listing(map(repr, known))}." if known else f"There are no {plural}."


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not one of an option's choices."""
    if not isinstance(value, str) or value not in choices:
        hint = value_hint(option, str(value)) or f"Choose one of {', '.join(map(repr, choices))}."
        raise OptionError(f"{option}={value!r} is not known. {hint}")

"""Suggestions written as a Python call or a shell command that runs as it stands."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from betahat.errors import printable
from betahat.inference.result import Result
from betahat.inference.updating import Update, source_of, updated_call


def flags(options: Mapping[str, Any]) -> list[str]:
    """Options as words of the command line."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool) and name != "event":
            words.append(flag if value else f"--no-{flag[2:]}")
        elif isinstance(value, Mapping):
            words += [f"{flag}={term}={first},{second}" for term, (first, second) in value.items()]
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                words += [f"{flag}={item}"] if str(item).startswith("-") else [flag, str(item)]
    return words


def _literal(value: Any) -> str:
    """Python source in which every character shows, so that it survives printing and copying."""
    if isinstance(value, str):
        return '"' + printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'
    return repr(value)


def _shell_word(word: str) -> str:
    """One word for a shell. A character that cannot be shown is spelt as its bytes, in $'...'."""
    if word.isprintable():
        return shlex.quote(word)
    letters = (
        letter
        if letter.isprintable() and letter not in "\\'"
        else "".join(f"\\x{byte:02x}" for byte in os.fsencode(letter))
        for letter in word
    )
    return f"$'{''.join(letters)}'"


@dataclass(frozen=True)
class Calls:
    """Writes calls about one fit. `shell` holds the command line's words for the data, if any."""

    result: Result
    shell: tuple[str, ...] | None = None

    def _command(self, verb: str, update: Update, **more: Any) -> str:
        assert self.shell is not None
        model, formula, options = updated_call(self.result, update, source_of(self.result))
        chosen = {"model": model.name} if model.name != "ols" else {}
        words = ["betahat", verb, formula, *self.shell, *flags({**chosen, **options, **more})]
        return " ".join(map(_shell_word, words))

    def update(self, update: Update) -> str:
        """The fit again, with changes."""
        if self.shell is not None:
            return self._command("fit", update)
        named = {"model": update.model} if update.model else {}
        arguments = [_literal(update.formula)] if update.formula else []
        arguments += [f"{k}={_literal(v)}" for k, v in {**named, **update.options}.items()]
        return f"fit.update({', '.join(arguments)})"

    def repair(self) -> str:
        """The repair of this fit."""
        return "fit.repair()" if self.shell is None else self._command("repair", Update())

    def plot(self, kind: str) -> str:
        """A plot of this fit."""
        if self.shell is None:
            return f"fit.plot({_literal(kind)})"
        return self._command("plot", Update(), kind=kind, output=f"{kind}.png")

"""Read a command's arguments from its signature, in which each annotation carries its help."""

import argparse
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from betahat.cli.streams import show
from betahat.dialects import option_hint
from betahat.errors import OptionError

Panels = Mapping[str, Mapping[str, tuple[Any, str]]]
"""Under each heading, the type and help of each option."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def print_help(self, file: object = None) -> None:
        show(self.format_help())


def _add_option(group: Any, name: str, kind: Any, text: str, default: Any = None) -> str:
    flag = "--" + name.replace("_", "-")
    how: dict[str, Any] = {"type": kind}
    if kind is bool:
        how = {"action": argparse.BooleanOptionalAction}
    elif typing.get_origin(kind) is list:
        how = {"action": "append", "type": typing.get_args(kind)[0]}
    text += "" if default is None else f" Default: {default}."
    spellings = [flag, "-o"] if name == "output" else [flag]
    group.add_argument(*spellings, default=default, help=text, **how)
    return flag


def other_options(command: Callable[..., None], words: Sequence[str]) -> set[str]:
    """The names of the options among some words that are not the command's own."""
    flags = (word.partition("=")[0] for word in words if word.startswith("--") or word == "-h")
    names = {flag.removeprefix("--no-").lstrip("-").replace("-", "_") for flag in flags}
    return names.difference(inspect.signature(command).parameters)


def run(command: Callable[..., None], panels: Panels, words: Sequence[str]) -> None:
    """Call a command. Those options of `panels` that were given reach it as `shared`."""
    summary, _, examples = (inspect.getdoc(command) or "").partition("\n\n")
    parser = _Parser(
        f"betahat {command.__name__.replace('_', '-')}",
        description=summary + "\n\nexamples:\n  " + "\n  ".join(examples.splitlines()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    flags, required = [], []
    for name, parameter in inspect.signature(command).parameters.items():
        if name == "shared":
            continue
        kind, text = typing.get_args(parameter.annotation)
        if parameter.default is parameter.empty:
            several = typing.get_origin(kind) is list
            required.append(f"{name.upper()}..." if several else name.upper())
            parser.add_argument(
                name, nargs="+" if several else None, metavar=name.upper(), help=text
            )
        else:
            kind = typing.get_args(kind)[0] if parameter.default is None else kind
            flags.append(_add_option(parser, name, kind, text, parameter.default))
    parser.usage = " ".join(["%(prog)s", *required, "[options]"])
    for heading, options in panels.items():
        group = parser.add_argument_group(heading)
        flags += [_add_option(group, name, *described) for name, described in options.items()]

    for word in words:
        flag = word.partition("=")[0]
        if flag.replace("--no-", "--") in flags:
            continue
        if word.startswith("--") and flag not in ("--help", "--"):
            raise OptionError(f"There is no option {flag}. {option_hint(flag, flags)}")
    arguments = vars(parser.parse_intermixed_args(words))
    if panels:
        values = {name: arguments.pop(name) for options in panels.values() for name in options}
        arguments["shared"] = {name: value for name, value in values.items() if value is not None}
    command(**arguments)

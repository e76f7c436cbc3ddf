"""The options that commands share, under the library's own names."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import betahat as bh
from betahat.cli.parsing import Panels
from betahat.cli.values import storage_options
from betahat.errors import OptionError, require_choice, without_credentials
from betahat.models.options import Option
from betahat.models.registry import MODELS

Formula = Annotated[str, 'For example "y ~ x + g".']
Data = Annotated[
    str,
    "A file, a glob, an address, - for standard input, or example:mtcars.",
]
Level = Annotated[float, "The coverage of intervals."]
Format = Annotated[str | None, "text, json, csv, markdown, latex or html; else by --output."]
Output = Annotated[str | None, "Write to this file."]

_READING: Mapping[str, tuple[Any, str]] = {
    "sheet": (str, "A workbook's sheet, by name or position."),
    "separator": (str, "Between fields: a character, tab or space."),
    "decimal": (str, "The decimal mark: . or ,"),
    "encoding": (str, "The text encoding, such as cp1252."),
    "missing": (list[str], "A further value that means missing. Repeatable."),
    "header": (bool, "Whether the first row holds names. If not, they are V1, V2, ..."),
    "skip_rows": (int, "Lines above the table and its names."),
    "last_row": (int, "The line on which the table ends."),
    "dates": (str, "The order in dates like 01/02/2024: dmy, mdy or ymd."),
    "text": (list[str], "A column to keep as text. Repeatable."),
    "storage_option": (list[str], "For an address, as in anon=true. Repeatable."),
}
_RUNNING: Mapping[str, tuple[Any, str]] = {
    "threads": (int, "The most threads to use."),
    "scheduler": (str, "The address of a Dask scheduler."),
}
DATA_PANELS: Panels = {"Reading": _READING, "Running": _RUNNING}


def _model_options(names: Iterable[str]) -> dict[str, Option]:
    """The options of as many models as it takes to cover these names, since each is an import.

    A name that is no option, such as help, so gets them all.
    """
    wanted, found = set(names) - {"model", *_READING, *_RUNNING}, dict[str, Option]()
    for model in MODELS.values():
        found |= model.named_options
        if wanted <= found.keys():
            break
    return found


def fitting_panels(names: Iterable[str]) -> Panels:
    """The shared options of a command that fits, with at least those that are named."""
    panels = {"Model": {"model": (list[str], f"{', '.join(MODELS)}. The default is ols.")}}
    for name, option in _model_options(names).items():
        panels.setdefault(option.heading, {})[name] = (option.flag_type, option.help)
    return {**panels, **DATA_PANELS}


@dataclass(frozen=True)
class Given:
    """The data and the shared options of one command."""

    location: str
    values: Mapping[str, Any]

    @cached_property
    def data(self) -> Any:
        """The data, opened once however many models use it."""
        reading = {name: self.values[name] for name in _READING if name in self.values}
        if self.location.startswith("example:"):
            if reading:
                raise OptionError(
                    f"--{next(iter(reading)).replace('_', '-')} is for files, not examples."
                )
            return bh.dataset(self.location.removeprefix("example:"))
        storage = storage_options(reading.pop("storage_option", ()))
        return bh.read(self.location, **reading, storage_options=storage)

    @property
    def shell(self) -> tuple[str, ...]:
        """The words that name the same data in another command, but for any credentials."""
        from betahat.present.prose.calls import flags

        shown = self.values.keys() & _READING.keys() - {"storage_option"}
        reading = {name: value for name, value in self.values.items() if name in shown}
        return (without_credentials(self.location), *flags(reading))

    @property
    def models(self) -> list[str]:
        """The functions to fit with."""
        names = [name.replace("-", "_") for name in self.values.get("model", ["ols"])]
        for name in names:
            require_choice("--model", name, MODELS)
        return names

    @property
    def options(self) -> dict[str, Any]:
        """The options for those functions, as the library takes them."""
        options = {k: v for k, v in self.values.items() if k not in _READING and k != "model"}
        for name, option in _model_options(options).items():
            if name in options and option.from_flag is not None:
                options[name] = option.from_flag(options[name])
        return options

    def fits(self, pairs: Sequence[tuple[str, str]], own: Sequence[str] = ()) -> list[Any]:
        """Fit each model and formula with the options that it takes. `own` are the command's."""
        functions = [getattr(bh, model) for model, _ in pairs]
        takes = [inspect.signature(function).parameters for function in functions]
        for name in self.options:
            if name not in own and not any(name in parameters for parameters in takes):
                models = " or ".join(dict.fromkeys(model for model, _ in pairs))
                raise OptionError(f"--{name.replace('_', '-')} does not apply to --model {models}.")
        return [
            function(
                formula, self.data, **{k: v for k, v in self.options.items() if k in parameters}
            )
            for function, parameters, (_, formula) in zip(functions, takes, pairs, strict=True)
        ]

    def fit(self, formula: str, own: Sequence[str] = ()) -> Any:
        """Fit the one model."""
        if len(self.models) > 1:
            raise OptionError("This command fits one model. Use compare or table for several.")
        return self.fits([(self.models[0], formula)], own)[0]

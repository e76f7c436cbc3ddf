"""The options that commands share, under the library's own names."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import betahat as bh
from betahat.cli.parsing import Panels
from betahat.errors import OptionError, require_choice
from betahat.present.prose.calls import flags

MODELS = ("ols", "fwls", "polynomial", "logit", "ridge", "lasso", "elastic_net", "bayes")

Formula = Annotated[str, 'For example "y ~ x + g".']
Data = Annotated[
    str,
    "A file, a glob, - for standard input, or example:mtcars.",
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
}
PANELS: Panels = {
    "Model": {
        "model": (list[str], f"{', '.join(MODELS)}. The default is ols."),
        "weights": (str, "A column of precision weights."),
        "counts": (str, "A column that says how often each row occurred."),
        "by": (str, "Fit each group of this column separately."),
        "variance": (str, 'fwls: the variance model, such as "~ x".'),
        "degree": (int, "polynomial: the degree. By default, cross-validated."),
        "event": (str, "The outcome that counts as the event."),
        "firth": (bool, "logit: use Firth's penalty."),
        "prior": (list[str], "bayes: flat, or TERM=MEAN,SD. Repeatable."),
    },
    "Standard errors": {
        "vcov": (str, "classical, HC0 to HC3, HAC, CR1 or CR2."),
        "cluster": (list[str], "A column of clusters. Repeat it for two-way errors."),
        "order": (str, "The column that puts rows in time order."),
        "lags": (int, "Lags for HAC errors."),
    },
    "Penalties and cross-validation": {
        "penalty": (list[float], "The penalty. By default, cross-validated."),
        "l1_ratio": (float, "elastic_net: from 0 (ridge) to 1 (lasso)."),
        "family": (str, "gaussian or binomial."),
        "standardize": (bool, "Penalise standardised columns (the default)."),
        "folds": (str, "A number of folds, or a column of them."),
        "rule": (str, "min or 1se."),
        "seed": (int, "Sets anything random."),
    },
    "Reading": _READING,
    "Running": {
        "threads": (int, "The most threads to use."),
        "scheduler": (str, "The address of a Dask scheduler."),
    },
}


def _prior(entries: Sequence[str]) -> Any:
    if entries in (["flat"], ["default"]):
        return entries[0]
    try:
        pairs = [entry.rsplit("=", 1) for entry in entries]
        return {term: tuple(map(float, numbers.split(","))) for term, numbers in pairs}
    except ValueError:
        raise OptionError("--prior takes flat, or TERM=MEAN,SD as in --prior wt=-4,1.") from None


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
        return bh.read(self.location, **reading)

    @property
    def shell(self) -> tuple[str, ...]:
        """The words that name the same data in another command."""
        return (self.location, *flags({k: v for k, v in self.values.items() if k in _READING}))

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
        for name in ("cluster", "penalty"):
            if len(options.get(name, ())) == 1:
                options[name] = options[name][0]
        if options.get("folds", "").isdecimal():
            options["folds"] = int(options["folds"])
        if "prior" in options:
            options["prior"] = _prior(options["prior"])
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

"""Suggestions written as a Python call or a shell command that runs as it stands."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from betahat.inference.result import Result
from betahat.models.registry import MODELS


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
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


@dataclass(frozen=True)
class Calls:
    """Writes calls about one fit. `shell` holds the command line's words for the data, if any."""

    result: Result
    shell: tuple[str, ...] | None = None

    def _command(self, verb: str, model: str, formula: str, options: Mapping[str, Any]) -> str:
        assert self.shell is not None
        chosen = {"model": model} if model != "ols" else {}
        return shlex.join(["betahat", verb, formula, *self.shell, *flags({**chosen, **options})])

    def refit(self, model: str | None = None, formula: str | None = None, **changes: Any) -> str:
        """The fit again, with another function, formula or options. None removes an option."""
        result, options = self.result, dict(self.result.options)
        model = model or result.model.refit_as or result.model.name
        options = {k: v for k, v in options.items() if k in MODELS[model].named_options}
        options = {name: value for name, value in (options | changes).items() if value is not None}
        formula = " ".join((formula or result.formula).splitlines())
        if self.shell is not None:
            return self._command("fit", model, formula, options)
        written = "".join(f", {name}={_literal(value)}" for name, value in options.items())
        return f"bh.{model}({_literal(formula)}, data{written})"

    def use(self, method: str, kind: str | None = None) -> str:
        """A method of this fit."""
        if self.shell is None:
            return f"fit.{method}({'' if kind is None else _literal(kind)})"
        extra = {"kind": kind, "output": f"{kind}.png"} if kind else {}
        result = self.result
        return self._command(method, result.model.name, result.formula, {**result.options, **extra})

"""The commands."""

import json
from typing import Annotated

import typer

import betahat as bh

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


@app.callback()
def _root() -> None:
    """Fit, check and explain regressions."""


@app.command()
def fit(formula: str, data: str, format: Annotated[str, typer.Option()] = "text") -> None:
    """Fit a model and print its summary."""
    source = bh.dataset(data.removeprefix("example:")) if data.startswith("example:") else data
    model = bh.ols(formula, source)
    if format == "json":
        print(json.dumps({"terms": model.tidy().to_dicts(), "model": model.glance().to_dicts()[0]}))
    else:
        print(model.summary().render(format))

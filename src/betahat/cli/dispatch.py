"""From the first word of a command line to its command."""

from collections.abc import Callable, Mapping, Sequence

import betahat as bh
from betahat.cli import parsing
from betahat.cli.commands.describing import describe
from betahat.cli.commands.explaining import (
    augment,
    check,
    explain,
    plot,
    report,
    sensitivity,
    simulate,
    steps,
)
from betahat.cli.commands.fitting import absorbed, event_study, first_stage, fit, repair
from betahat.cli.commands.predicting import confusion, predict, score
from betahat.cli.commands.questions import anova, bootstrap, contrasts, effects, means, test
from betahat.cli.commands.several import compare, table
from betahat.cli.options import DATA_PANELS, fitting_panels
from betahat.cli.streams import show
from betahat.dialects import command_hint
from betahat.errors import OptionError

COMMANDS: Mapping[str, Callable[..., None]] = {
    command.__name__.replace("_", "-"): command
    for command in (
        *(fit, check, repair, explain, sensitivity, steps, plot, report, predict, score, confusion),
        *(describe, absorbed, first_stage, event_study),
        *(test, anova, effects, means, contrasts, bootstrap, augment, table, compare, simulate),
    )
}


def _overview() -> str:
    lines = [
        f"  {name:11} {(each.__doc__ or '').splitlines()[0]}" for name, each in COMMANDS.items()
    ]
    return "\n".join(
        [
            "usage: betahat COMMAND ...\n\nFit, check and explain regressions.\n\ncommands:",
            *lines,
            '\nexamples:\n  betahat fit "mpg ~ wt" example:mtcars\n  betahat fit --help',
        ]
    )


def _panels(name: str, words: Sequence[str]) -> parsing.Panels:
    if name == "simulate":
        return {}
    if name in ("predict", "score", "confusion", "describe"):
        return DATA_PANELS
    return fitting_panels(parsing.other_options(COMMANDS[name], words))


def dispatch(words: Sequence[str]) -> None:
    """Run the command that the first word names."""
    name, *rest = words or ["--help"]
    name = name.replace("_", "-")
    if name in ("--help", "-h", "--version"):
        show(f"betahat {bh.__version__}" if name == "--version" else _overview())
    elif name not in COMMANDS:
        raise OptionError(f"There is no command {name!r}. {command_hint(name, COMMANDS)}")
    else:
        parsing.run(COMMANDS[name], _panels(name, rest), rest)

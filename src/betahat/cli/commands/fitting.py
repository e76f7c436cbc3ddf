"""Commands that fit one model and show its estimates."""

from typing import Annotated, Any

import betahat as bh
from betahat.cli.commands.arguments import Shared, resolved, start
from betahat.cli.emitting import Destination, records
from betahat.cli.options import Data, Format, Formula, Level, Output
from betahat.errors import OptionError
from betahat.present.document.document import FORMATS
from betahat.storage.files import require_writable


def fit(
    formula: Formula,
    data: Data,
    level: Level = 0.95,
    interval: Annotated[str, "wald; profile (glm); anderson_rubin (instruments)."] = "wald",
    save: Annotated[str | None, "Save the model to this JSON file."] = None,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Fit a model and print its summary.

    betahat fit "mpg ~ wt" example:mtcars
    betahat fit "log(wage) ~ education + gender" example:wages --vcov HC3 --save wages.json
    betahat fit "low ~ age + smoke" example:birthwt --model logit --format json
    """
    given, to = start(data, shared, format, output)
    _require_savable(save, output, to)
    _show_fit(given.fit(formula), to, level, interval, save, {})


def repair(
    formula: Formula,
    data: Data,
    level: Level = 0.95,
    save: Annotated[str | None, "Save the repaired model to this JSON file."] = None,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Find the simplest fit that mends what check finds, and print it with each step.

    betahat repair "mpg ~ wt + hp" example:mtcars
    betahat repair "wage ~ education + experience" example:wages --save repaired.json
    """
    given, to = start(data, shared, format, output)
    _require_savable(save, output, to)
    model = given.fit(formula).repair()
    steps = {"formula": model.formula, "repair": model.repair_record()}
    _show_fit(model, to, level, "wald", save, steps)


def _require_savable(save: str | None, output: str | None, to: Destination) -> None:
    if save is not None:
        require_writable(save, to.inputs, "json")
        if output is not None and resolved(save) == resolved(output):
            raise OptionError("--save and --output name the same file. Choose two names.")


def _show_fit(
    model: Any, to: Destination, level: float, interval: str, save: str | None, more_json: Shared
) -> None:
    how = {} if interval == "wald" else {"interval": interval}
    if to.format in FORMATS:
        to.document(model.summary(level, **how))
    elif to.format == "json":
        measures = records(model.glance())
        grouped = not isinstance(model, bh.Fit)
        to.json(
            {
                "terms": records(model.tidy(level, **how)),
                "model": measures if grouped else measures[0],
                **more_json,
            }
        )
    else:
        to.table(model.tidy(level, **how))
    if save is not None:
        model.save(save)


def absorbed(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """List the absorbed effects.

    betahat absorbed "mpg ~ wt | cyl + gear" example:mtcars
    """
    given, to = start(data, shared, format, output)
    to.table(given.fit(formula).absorbed())


def first_stage(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """Show the regression of each endogenous term on the instruments.

    betahat first-stage "mpg ~ wt | hp ~ carb + cyl" example:mtcars
    """
    given, to = start(data, shared, format, output)
    fits = given.fit(formula).first_stage()
    if to.format in FORMATS:
        to.document(fits._document())
        return
    import polars as pl

    tables = [each.tidy().select(pl.lit(e).alias("endogenous"), "*") for e, each in fits.items()]
    to.table(pl.concat(tables))


def event_study(
    formula: Formula,
    data: Data,
    term: Annotated[str | None, "The factor of time, if several could be meant."] = None,
    level: Level = 0.95,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Compare each period with a reference, and test the leads.

    betahat event-study "log(drivers) ~ law:factor(month, ref=6) | month + law" example:seatbelts
    """
    given, to = start(data, shared, format, output)
    to.printable(given.fit(formula).event_study(term, level))

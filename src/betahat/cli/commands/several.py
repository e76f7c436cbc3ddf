"""Commands of several models."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any

import betahat as bh
from betahat.api.printable import OFFICE_FORMATS
from betahat.cli.commands.arguments import Shared, picture_beside, resolved, start
from betahat.cli.emitting import TABLE_FORMATS, Destination
from betahat.cli.options import Format, Given, Level, Output
from betahat.cli.values import assignment, numbers, table_rows
from betahat.errors import OptionError

Several = Annotated[list[str], "Formulas, then the data."]


def _fit_each(given: Given, formulas: Sequence[str], own: Sequence[str] = ()) -> list[Any]:
    models = given.models
    if not formulas:
        raise OptionError("Give at least one formula, and then the data.")
    paired = len(models) == len(formulas)
    if not paired and len(models) > 1 and len(formulas) > 1:
        raise OptionError("Give one --model for all the formulas, or one for each.")
    return given.fits(
        [*(zip(models, formulas, strict=True) if paired else product(models, formulas))], own
    )


def _headed(fits: list[Any], headings: list[str] | None) -> Any:
    if headings is None:
        return fits
    fits = [fit for each in fits for fit in ([each] if isinstance(each, bh.Fit) else each.values())]
    if len(headings) != len(fits):
        raise OptionError(f"Give --column once for each of the {len(fits)} models, or not at all.")
    if len(set(headings)) < len(headings):
        headings = [f"({place}) {heading}" for place, heading in enumerate(headings, 1)]
    return dict(zip(headings, fits, strict=True))


def table(
    arguments: Several,
    keep: Annotated[list[str] | None, "Show only this term. Repeatable."] = None,
    drop: Annotated[list[str] | None, "Leave out this term. Repeatable."] = None,
    first: Annotated[list[str] | None, "Put this term at the top. Repeatable."] = None,
    rename: Annotated[list[str] | None, "As in wt=Weight. Repeatable."] = None,
    row: Annotated[list[str] | None, "Your own row, as in Controls=No,Yes. Repeatable."] = None,
    show: Annotated[str, "std_error, interval, statistic, p_value or effects."] = "std_error",
    level: Level = 0.95,
    exponentiate: Annotated[bool, "Give odds ratios or rate ratios."] = False,
    stars: Annotated[str, "The p-values that earn stars, or none."] = "0.05,0.01,0.001",
    digits: Annotated[int, "Significant digits."] = 3,
    decimals: Annotated[int | None, "A fixed number of decimals instead."] = None,
    labels: Annotated[bool, "Use a Stata or SPSS file's variable labels."] = True,
    column: Annotated[list[str] | None, "A column's heading. One for each model."] = None,
    title: Annotated[str | None, "Words above the table."] = None,
    note: Annotated[str | None, "Words below the table."] = None,
    plot: Annotated[str | None, "Also draw the estimates to this picture file."] = None,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Set models side by side: formulas on one data file, or saved models.

    betahat table "mpg ~ wt" "mpg ~ wt + hp" example:mtcars --vcov HC3 --output table.tex
    betahat table "mpg ~ wt + factor(cyl)" example:mtcars --keep wt --rename wt=Weight -o t.docx
    betahat table wages.json wages.json
    """
    style: dict[str, Any] = {
        "keep": keep,
        "drop": drop,
        "order": first,
        "rename": dict(assignment("--rename", each, "Label") for each in rename or ()),
        "rows": table_rows(row),
        "show": show,
        "level": level,
        "exponentiate": exponentiate,
        "stars": [] if stars == "none" else numbers("--stars", stars),
        "digits": digits,
        "decimals": decimals,
        "labels": labels,
        "title": title,
        "note": note,
    }
    formats = (*TABLE_FORMATS, *OFFICE_FORMATS)
    if any("~" in argument for argument in arguments[:-1]):
        given, to = start(arguments[-1], shared, format, output, formats=formats)
        save, fits = picture_beside(plot, to), _fit_each(given, arguments[:-1])
    elif shared:
        raise OptionError("Saved models are shown as they were fitted, so they take no options.")
    else:
        to = Destination.of(format, output, [*map(resolved, arguments)], formats=formats)
        save, fits = picture_beside(plot, to), [bh.load(path) for path in arguments]
    found = bh.table(_headed(fits, column), **style)
    to.printable(found)
    if save is not None:
        save(found.plot())


def compare(
    arguments: Several,
    metric: Annotated[
        str | None, "mse, rmse, mae; for an event also auc, log_loss, brier, accuracy."
    ] = None,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Rank models by their error on held-out rows.

    betahat compare "mpg ~ wt" "mpg ~ wt + hp" example:mtcars
    betahat compare "mpg ~ ." example:mtcars --model ols --model ridge --model lasso
    """
    given, to = start(arguments[-1], shared, format, output)
    own = {name: given.options[name] for name in ("folds", "seed") if name in shared}
    to.printable(bh.compare(_fit_each(given, arguments[:-1], list(own)), metric=metric, **own))

"""Commands that test a model, or average its predictions."""

# The command named `test` is no pytest function.
# ruff: noqa: PT028

from collections.abc import Sequence
from typing import Annotated, Any

import betahat as bh
from betahat.cli.commands.arguments import Shared, start
from betahat.cli.emitting import Destination
from betahat.cli.options import Data, Format, Formula, Level, Output
from betahat.cli.values import listed_values
from betahat.design.variables.coded_levels import as_typed
from betahat.errors import OptionError, require_choice

Compared = Annotated[list[str], "The variables to set to each of their values."]
Settings = Annotated[list[str] | None, "Set a variable in every row, as in age=30,50. Repeatable."]
Average = Annotated[str, "Over the rows, or with equal weight on each level: rows or equal."]
Scale = Annotated[str, "response, or original to undo a transformation such as a log."]


def test(
    formula: Formula,
    data: Data,
    restrictions: Annotated[list[str], 'Such as "x = 0".'],
    level: Level = 0.95,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Test restrictions on the coefficients, jointly.

    betahat test "mpg ~ wt + hp + qsec" example:mtcars "hp = 0" "qsec = 0" --vcov HC3
    betahat test "mpg ~ wt" example:mtcars "wt < -4"
    """
    given, to = start(data, shared, format, output)
    to.table(given.fit(formula).test(*restrictions, level=level))


def anova(
    formula: Formula,
    data: Data,
    type: Annotated[str, "1, 2 or 3."] = "2",
    against: Annotated[list[str] | None, "Test against this nested formula instead."] = None,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Test each term, or one model against a nested one.

    betahat anova "wage ~ occupation * gender" example:wages --type 3
    betahat anova "mpg ~ wt + hp" example:mtcars --against "mpg ~ wt"
    """
    given, to = start(data, shared, format, output)
    model = given.fit(formula)
    to.table(bh.anova(model, *map(given.fit, against)) if against else model.anova(type))


def effects(
    formula: Formula,
    data: Data,
    kind: Annotated[str, "average, turning_points or standardized."] = "average",
    at: Settings = None,
    level: Level = 0.95,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Give average marginal effects, turning points or standardised coefficients.

    betahat effects "log(wage) ~ education * gender + experience + experience^2" example:wages
    """
    require_choice(
        "--kind", kind := kind.replace("-", "_"), ("average", "turning_points", "standardized")
    )
    if kind == "average":
        model, to, how = _margins(formula, data, shared, format, output, at)
        to.table(model.effects(level, **how))
        return
    if at:
        raise OptionError("--at goes with --kind average.")
    given, to = start(data, shared, format, output)
    to.table(getattr(given.fit(formula), kind)(level))


def _margins(
    formula: str,
    data: str,
    shared: Shared,
    format: str | None,
    output: str | None,
    at: Sequence[str] | None,
) -> tuple[Any, Destination, dict[str, Any]]:
    """The fit and the options of an average. Here --by names subgroups of one fit's rows."""
    values = listed_values("--at", at, "30,50")
    given, to = start(data, {key: shared[key] for key in shared if key != "by"}, format, output)
    return given.fit(formula), to, {"by": shared.get("by"), "at": values}


def means(
    formula: Formula,
    data: Data,
    variables: Compared,
    at: Settings = None,
    average: Average = "rows",
    scale: Scale = "response",
    level: Level = 0.95,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Give adjusted means, for each level of a factor.

    betahat means "wage ~ occupation * gender + education" example:wages occupation --by gender
    betahat means "mpg ~ wt + hp" example:mtcars wt --at wt=2,3,4
    """
    model, to, how = _margins(formula, data, shared, format, output, at)
    to.table(model.means(variables, level, average=average, scale=scale, **how))


def contrasts(
    formula: Formula,
    data: Data,
    variables: Compared,
    adjust: Annotated[str, "For their number: tukey, dunnett, holm or none."] = "tukey",
    against: Annotated[str | None, "Compare each level with this one only."] = None,
    at: Settings = None,
    average: Average = "rows",
    scale: Scale = "response",
    level: Level = 0.95,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Compare adjusted means, pair by pair.

    betahat contrasts "mpg ~ factor(cyl) + wt" example:mtcars cyl
    betahat contrasts "mpg ~ factor(cyl) + wt" example:mtcars cyl --against 4 --adjust holm
    """
    model, to, how = _margins(formula, data, shared, format, output, at)
    how |= {"average": average, "adjust": adjust, "against": against and as_typed(against)}
    to.table(model.contrasts(variables, level, scale=scale, **how))


def bootstrap(
    formula: Formula,
    data: Data,
    draws: Annotated[int, "The number of resamples."] = 2000,
    kind: Annotated[
        str | None, "pairs (the default, where it applies), or wild for few clusters."
    ] = None,
    level: Level = 0.95,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Give standard errors and intervals from a seeded bootstrap.

    betahat bootstrap "mpg ~ wt" example:mtcars --seed 1
    """
    given, to = start(data, shared, format, output)
    model = given.fit(formula, own=["seed"])
    to.table(model.bootstrap(draws, level, shared.get("seed", 0), kind=kind))

"""Commands that check, explain and draw a model."""

from typing import Annotated

import betahat as bh
from betahat.cli.commands.arguments import Shared, inputs_of, picture_beside, picture_saver, start
from betahat.cli.emitting import PROSE_FORMATS, Destination
from betahat.cli.options import Data, Format, Formula, Given, Level, Output
from betahat.cli.streams import tell
from betahat.storage.files import require_writable


def check(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """Test the assumptions, and suggest remedies.

    betahat check "mpg ~ wt" example:mtcars
    betahat check "log(drivers) ~ law + factor(month)" example:seatbelts --order date
    """
    given, to = start(data, shared, format, output)
    to.printable(given.fit(formula).check(shell=given.shell))


def explain(
    formula: Formula,
    data: Data,
    level: Level = 0.95,
    term: Annotated[str | None, "Go deeper on this term, and how easily it is overturned."] = None,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Say what the numbers mean.

    betahat explain "log(wage) ~ education + experience + experience^2" example:wages
    """
    given, to = start(data, shared, format, output, formats=PROSE_FORMATS)
    to.document(given.fit(formula).explain(level, term=term))


def sensitivity(
    formula: Formula,
    data: Data,
    term: Annotated[str, "The coefficient to put to the test."],
    level: Level = 0.95,
    share: Annotated[float, "The greatest share of the rows to remove."] = 0.5,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Say what omitted variable, or how few rows, would overturn an estimate.

    betahat sensitivity "mpg ~ wt + hp + qsec" example:mtcars wt --vcov HC3
    """
    given, to = start(data, shared, format, output)
    to.printable(given.fit(formula).sensitivity(term, level, share=share))


def steps(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """Work through the calculation by hand.

    betahat steps "mpg ~ wt" example:mtcars --format markdown
    """
    given, to = start(data, shared, format, output, formats=PROSE_FORMATS)
    to.document(given.fit(formula).steps())


def plot(
    formula: Formula,
    data: Data,
    kind: Annotated[
        str | None,
        "diagnostics (the default), fit, residuals, predictors, qq, scale_location, leverage, "
        "added_variable, effects, coefficients, roc, precision_recall, calibration, binned, path, "
        "cv, time, weights, event_study or posterior.",
    ] = None,
    variable: Annotated[str | None, "Draw only this variable's panel."] = None,
    terms: Annotated[list[str] | None, "Draw only this term's coefficients. Repeatable."] = None,
    output: Annotated[str, "A .png, .svg or .pdf file."] = "plot.png",
    *,
    shared: Shared,
) -> None:
    """Draw a plot.

    betahat plot "mpg ~ wt" example:mtcars --kind fit --output fit.png
    """
    given = Given(data, shared)
    save = picture_saver(output, inputs_of(given))
    save(given.fit(formula).plot(kind, variable=variable, terms=terms))


def report(
    formula: Formula,
    data: Data,
    output: Annotated[str, "The HTML file."] = "report.html",
    term: Annotated[
        str | None, "The term whose sensitivity to show. By default, the first."
    ] = None,
    *,
    shared: Shared,
) -> None:
    """Write one HTML file with the findings, verdicts, plots, repair and estimates.

    betahat report "mpg ~ wt" example:mtcars --output mpg.html
    """
    given = Given(data, shared)
    require_writable(output, inputs_of(given), "html")
    given.fit(formula).report(output, term=term, shell=given.shell)
    tell(f"Wrote {output}")


def augment(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """Give each row's fitted value, residual and influence, as CSV by default.

    betahat augment "mpg ~ wt" example:mtcars --output rows.csv
    """
    given, to = start(data, shared, format, output, "csv")
    to.batches(given.fit(formula).augment_batches())


def simulate(
    scenario: Annotated[
        str | None,
        "classical, heteroscedasticity, autocorrelation, omitted_variable, "
        "measurement_error or weak_instrument. By default, all.",
    ] = None,
    n: Annotated[int, "Points in each sample."] = 100,
    draws: Annotated[int, "The number of samples."] = 2000,
    seed: Annotated[int, "Sets the samples."] = 0,
    plot: Annotated[str | None, "Also draw to this picture file."] = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """Show by repeated sampling what BLUE means, and how it breaks.

    betahat simulate --scenario heteroscedasticity --plot blue.png
    """
    to = Destination.of(format, output)
    save = picture_beside(plot, to)
    simulation = bh.simulate(scenario, n=n, draws=draws, seed=seed)
    to.printable(simulation)
    if save is not None:
        save(simulation.plot())

"""The commands. Each one's docstring is its help."""

# The command named `test` is no pytest function.
# ruff: noqa: PT028

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import betahat as bh
from betahat.api.printable import OFFICE_FORMATS
from betahat.cli import parsing
from betahat.cli.emitting import PROSE_FORMATS, TABLE_FORMATS, Destination, records
from betahat.cli.options import PANELS, Data, Format, Formula, Given, Level, Output
from betahat.cli.streams import show, tell
from betahat.cli.values import assignment, listed_values, numbers
from betahat.dialects import command_hint
from betahat.errors import OptionError, require_choice
from betahat.present.document.document import FORMATS, Document
from betahat.storage.files import format_of, replacing, require_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Shared = Mapping[str, Any]
Several = Annotated[list[str], "Formulas, then the data."]
Compared = Annotated[list[str], "The variables to set to each of their values."]
Settings = Annotated[list[str] | None, "Set a variable in every row, as in age=30,50. Repeatable."]
Average = Annotated[str, "Over the rows, or with equal weight on each level: rows or equal."]
Saved = Annotated[str, "A file from fit --save."]
Unseen = Annotated[str, "For a new level: error or null."]
_PICTURES = ("png", "svg", "pdf", "jpeg")


def _inputs(given: Given) -> Sequence[Path]:
    """The files of the data, which no output may replace."""
    return getattr(given.data, "paths", ())


def _resolved(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _start(
    data: str,
    shared: Shared,
    format: str | None,
    output: str | None,
    default: str = "text",
    formats: Sequence[str] = TABLE_FORMATS,
) -> tuple[Given, Destination]:
    given = Given(data, shared)
    return given, Destination.of(format, output, _inputs(given), default, formats)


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
    given, to = _start(data, shared, format, output)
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
    given, to = _start(data, shared, format, output)
    _require_savable(save, output, to)
    model = given.fit(formula).repair()
    steps = {"formula": model.formula, "repair": model.repair_record()}
    _show_fit(model, to, level, "wald", save, steps)


def _require_savable(save: str | None, output: str | None, to: Destination) -> None:
    if save is not None:
        require_writable(save, to.inputs, "json")
        if output is not None and _resolved(save) == _resolved(output):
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


def check(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """Test the assumptions, and suggest remedies.

    betahat check "mpg ~ wt" example:mtcars
    betahat check "log(drivers) ~ law + factor(month)" example:seatbelts --order date
    """
    given, to = _start(data, shared, format, output)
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
    given, to = _start(data, shared, format, output, formats=PROSE_FORMATS)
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
    given, to = _start(data, shared, format, output)
    to.printable(given.fit(formula).sensitivity(term, level, share=share))


def steps(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """Work through the calculation by hand.

    betahat steps "mpg ~ wt" example:mtcars --format markdown
    """
    given, to = _start(data, shared, format, output, formats=PROSE_FORMATS)
    to.document(given.fit(formula).steps())


def _picture_saver(path: str, inputs: Sequence[Path]) -> Callable[["Figure"], None]:
    format = format_of(path, _PICTURES)
    require_writable(path, inputs, format)

    def save(figure: "Figure") -> None:
        with replacing(path, inputs, format) as file:
            figure.savefig(file, format=format, dpi=150)
        tell(f"Wrote {path}")

    return save


def plot(
    formula: Formula,
    data: Data,
    kind: Annotated[
        str | None,
        "diagnostics (the default), fit, residuals, predictors, qq, scale_location, leverage, "
        "added_variable, effects, coefficients, roc, calibration, binned, path, cv, "
        "weights, event_study or posterior.",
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
    save = _picture_saver(output, _inputs(given))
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
    """Write one HTML file with the summary, explanation, checks, plots and steps.

    betahat report "mpg ~ wt" example:mtcars --output mpg.html
    """
    given = Given(data, shared)
    require_writable(output, _inputs(given), "html")
    given.fit(formula).report(output, term=term, shell=given.shell)
    tell(f"Wrote {output}")


def predict(
    model: Saved,
    data: Data,
    interval: Annotated[str | None, "confidence or prediction."] = None,
    level: Level = 0.95,
    scale: Annotated[str, "response, original (undo a log) or link."] = "response",
    unseen: Unseen = "error",
    keep: Annotated[list[str] | None, "A column to copy out. Repeatable."] = None,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Score a file with a saved model, as CSV by default.

    betahat predict wages.json example:wages --interval prediction --scale original -o scored.csv
    """
    given = Given(data, shared)
    to = Destination.of(format, output, [*_inputs(given), _resolved(model)], "csv")
    how = {"scale": scale, "unseen": unseen, "keep": keep, **given.options}
    batches = bh.load(model).predict_batches(given.data, interval, level, **how)
    to.batches(batches)


def score(
    model: Saved,
    data: Data,
    scale: Annotated[str, "response, or original (undo a log)."] = "response",
    unseen: Unseen = "error",
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Measure how well a saved model predicts a file.

    betahat score wages.json example:wages --scale original
    """
    given = Given(data, shared)
    to = Destination.of(format, output, [*_inputs(given), _resolved(model)])
    to.table(_single(model).score(given.data, scale=scale, unseen=unseen, **given.options))


def confusion(
    model: Saved,
    data: Data,
    threshold: Annotated[float, "Predict the event from this probability up."] = 0.5,
    unseen: Unseen = "error",
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Count a file's rows by their outcome and a saved model's prediction.

    betahat fit "low ~ age + smoke" example:birthwt --model logit --save births.json
    betahat confusion births.json example:birthwt --threshold 0.3
    """
    given = Given(data, shared)
    to = Destination.of(format, output, [*_inputs(given), _resolved(model)])
    to.table(_single(model).confusion(given.data, threshold, unseen=unseen, **given.options))


def _single(path: str) -> Any:
    if not isinstance(model := bh.load(path), bh.Fit):
        raise OptionError(f"{path} holds several fits, and this command takes one.")
    return model


def augment(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """Give each row's fitted value, residual and influence, as CSV by default.

    betahat augment "mpg ~ wt" example:mtcars --output rows.csv
    """
    given, to = _start(data, shared, format, output, "csv")
    to.batches(given.fit(formula).augment_batches())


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
    given, to = _start(data, shared, format, output)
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
    given, to = _start(data, shared, format, output)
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
    given, to = _start(data, shared, format, output)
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
    given, to = _start(data, {key: shared[key] for key in shared if key != "by"}, format, output)
    return given.fit(formula), to, {"by": shared.get("by"), "at": values}


def means(
    formula: Formula,
    data: Data,
    variables: Compared,
    at: Settings = None,
    average: Average = "rows",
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
    to.table(model.means(variables, level, average=average, **how))


def contrasts(
    formula: Formula,
    data: Data,
    variables: Compared,
    adjust: Annotated[str, "For the number of comparisons: tukey, holm or none."] = "tukey",
    against: Annotated[str | None, "Compare each level with this one only."] = None,
    at: Settings = None,
    average: Average = "rows",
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
    how |= {"average": average, "adjust": adjust, "against": against}
    to.table(model.contrasts(variables, level, **how))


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
    given, to = _start(data, shared, format, output)
    model = given.fit(formula, own=["seed"])
    to.table(model.bootstrap(draws, level, shared.get("seed", 0), kind=kind))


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
    given, to = _start(data, shared, format, output)
    to.printable(given.fit(formula).event_study(term, level))


def absorbed(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """List the absorbed effects.

    betahat absorbed "mpg ~ wt | cyl + gear" example:mtcars
    """
    given, to = _start(data, shared, format, output)
    to.table(given.fit(formula).absorbed())


def first_stage(
    formula: Formula, data: Data, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """Show the regression of each endogenous term on the instruments.

    betahat first-stage "mpg ~ wt | hp ~ carb + cyl" example:mtcars
    """
    given, to = _start(data, shared, format, output)
    fits = given.fit(formula).first_stage()
    if to.format in FORMATS:
        to.document(Document([part for each in fits.values() for part in each.summary().parts]))
        return
    import polars as pl

    tables = [each.tidy().select(pl.lit(e).alias("endogenous"), "*") for e, each in fits.items()]
    to.table(pl.concat(tables))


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
        "rows": listed_values("--row", row, "No,Yes"),
        "show": show,
        "level": level,
        "exponentiate": exponentiate,
        "stars": [] if stars == "none" else numbers("--stars", stars),
        "digits": digits,
        "decimals": decimals,
    }
    formats = (*TABLE_FORMATS, *OFFICE_FORMATS)
    if any("~" in argument for argument in arguments[:-1]):
        given, to = _start(arguments[-1], shared, format, output, formats=formats)
        to.printable(bh.table(_fit_each(given, arguments[:-1]), **style))
        return
    if shared:
        raise OptionError("Saved models are shown as they were fitted, so they take no options.")
    to = Destination.of(format, output, [*map(_resolved, arguments)], formats=formats)
    to.printable(bh.table([bh.load(path) for path in arguments], **style))


def compare(
    arguments: Several, format: Format = None, output: Output = None, *, shared: Shared
) -> None:
    """Rank models by their error on held-out rows.

    betahat compare "mpg ~ wt" "mpg ~ wt + hp" example:mtcars
    betahat compare "mpg ~ ." example:mtcars --model ols --model ridge --model lasso
    """
    given, to = _start(arguments[-1], shared, format, output)
    own = {name: given.options[name] for name in ("folds", "seed") if name in shared}
    to.printable(bh.compare(_fit_each(given, arguments[:-1], list(own)), **own))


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
    save = None if plot is None else _picture_saver(plot, ())
    simulation = bh.simulate(scenario, n=n, draws=draws, seed=seed)
    to.printable(simulation)
    if save is not None:
        save(simulation.plot())


COMMANDS: Mapping[str, Callable[..., None]] = {
    command.__name__.replace("_", "-"): command
    for command in (
        *(fit, check, repair, explain, sensitivity, steps, plot, report, predict, score, confusion),
        *(absorbed, first_stage, event_study),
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


def dispatch(words: Sequence[str]) -> None:
    """Run the command that the first word names."""
    name, *rest = words or ["--help"]
    name = name.replace("_", "-")
    if name in ("--help", "-h", "--version"):
        show(f"betahat {bh.__version__}" if name == "--version" else _overview())
    elif name not in COMMANDS:
        raise OptionError(f"There is no command {name!r}. {command_hint(name, COMMANDS)}")
    else:
        of_saved = dict.fromkeys(("predict", "score", "confusion"), ("Reading", "Running"))
        headings = {**of_saved, "simulate": ()}.get(name, PANELS)
        parsing.run(COMMANDS[name], {heading: PANELS[heading] for heading in headings}, rest)

"""Commands that apply a saved model to a file."""

from typing import Annotated, Any

import betahat as bh
from betahat.cli.commands.arguments import Shared, inputs_of, picture_beside, resolved
from betahat.cli.emitting import Destination
from betahat.cli.options import Data, Format, Given, Level, Output
from betahat.errors import OptionError
from betahat.sources.opening import open_source

Saved = Annotated[str, "A file from fit --save."]
Unseen = Annotated[str, "For a new level: error or null."]
Where = Annotated[str | None, 'Only the rows that meet a condition, such as "year == 2024".']


def predict(
    model: Saved,
    data: Data,
    interval: Annotated[str | None, "confidence or prediction."] = None,
    level: Level = 0.95,
    scale: Annotated[str, "response, original (undo a log) or link."] = "response",
    unseen: Unseen = "error",
    where: Where = None,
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
    to = Destination.of(format, output, [*inputs_of(given), resolved(model)], "csv")
    how = {"scale": scale, "unseen": unseen, "where": where, "keep": keep, **given.options}
    batches = bh.load(model).predict_batches(given.data, interval, level, **how)
    to.batches(batches)


def score(
    model: Saved,
    data: Data,
    scale: Annotated[str, "response, or original (undo a log)."] = "response",
    unseen: Unseen = "error",
    where: Where = None,
    plot: Annotated[str | None, "Also draw a binomial model's curves to this picture file."] = None,
    kind: Annotated[str | None, "Draw only roc, precision_recall, calibration or binned."] = None,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """Measure how well a saved model predicts a file.

    betahat score wages.json example:wages --scale original
    """
    given = Given(data, shared)
    to = Destination.of(format, output, [*inputs_of(given), resolved(model)])
    if kind is not None and plot is None:
        raise OptionError("--kind chooses a picture. Name its file with --plot.")
    save, fit = picture_beside(plot, to), _single(model, or_grouped=plot is None)
    source = open_source(given.data, **given.options)
    scores = fit.score(source, scale=scale, unseen=unseen, where=where)
    if save is not None:
        save(fit.plot(kind, data=source, unseen=unseen, where=where))
    to.table(scores)


def confusion(
    model: Saved,
    data: Data,
    threshold: Annotated[float, "Predict the event from this probability up."] = 0.5,
    unseen: Unseen = "error",
    where: Where = None,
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
    to = Destination.of(format, output, [*inputs_of(given), resolved(model)])
    to.table(
        _single(model).confusion(given.data, threshold, unseen=unseen, where=where, **given.options)
    )


def _single(path: str, or_grouped: bool = False) -> Any:
    if not isinstance(model := bh.load(path), (bh.Fit, bh.GroupedFit) if or_grouped else bh.Fit):
        raise OptionError(f"{path} holds several fits, and this command takes one.")
    return model

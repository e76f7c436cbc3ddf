"""How well a fit predicts new rows. They stream past once, so memory does not grow with them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from betahat.errors import DataError, OptionError, counted, require_choice
from betahat.inference.prediction.new_rows import Request, predict
from betahat.inference.prediction.nulls import Nulls
from betahat.inference.prediction.ranking import EXACT_UP_TO, TIED_WITHIN, Ranked, area
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.sources.source import Source

# With many rows, linear predictors this close count as tied in the area under the curve.
_GRID = 2.0**-14

Predictions = Callable[[Source, Request], Iterator[pl.DataFrame]]


@dataclass
class _Scored:
    """The predictions, responses and weights of the rows that have all three, batch by batch."""

    result: Result
    source: Source
    scale: str
    unseen: str
    where: str | None
    by_group: Predictions | None = None
    nobs: int = 0
    left_out: int = 0
    weightless: int = 0
    nulls: Nulls = field(default_factory=Nulls)

    def __iter__(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        request = Request(
            scale=self.scale, unseen=self.unseen, with_outcomes=True, where=self.where
        )
        predictions = self.by_group or partial(predict, self.result)
        for table in map(self.nulls.take, predictions(self.source, request)):
            # Squared error judges a mean, which is not what undoing a log gives.
            best = pl.coalesce("mean", "prediction") if "mean" in table.columns else "prediction"
            usable = table.select(best, "observed", "weight", "count").drop_nulls()
            weightless = int(table["weightless"].sum())
            self.weightless += weightless
            self.left_out += table.height - usable.height - weightless
            if usable.height:
                predicted, observed, weights, counts = usable.to_numpy().T
                self.nobs += round(counts.sum())
                yield predicted, observed, weights
        if not self.nobs:
            problem = "No row of the new data has both a prediction and a response."
            raise DataError(" ".join([problem, *self._weightless, *self.nulls.warnings]))

    @property
    def _weightless(self) -> list[str]:
        rows = counted(self.weightless, "row")
        return (
            [f"Left out {rows} whose weight or count is missing or zero."]
            if self.weightless
            else []
        )

    @property
    def warnings(self) -> list[str]:
        others = [*self._weightless, *self.nulls.new_levels]
        if not self.left_out:
            return others
        left_out = f"Left out {counted(self.left_out, 'row')} without a prediction or a response."
        return [" ".join([left_out, *self.nulls.warnings]), *others]


def _errors(rows: _Scored) -> dict[str, float]:
    sums, origin = np.zeros(5), None
    for predicted, observed, weights in rows:
        origin = observed.mean() if origin is None else origin
        errors, centred = observed - predicted, observed - origin
        terms = [np.ones(len(errors)), errors**2, np.abs(errors), centred, centred**2]
        sums += np.dot(terms, weights)
    _, squared, absolute, mean, about_origin = sums / sums[0]
    variance = about_origin - mean**2
    r_squared = 1 - squared / variance if variance > 0 else math.nan
    return {"rmse": math.sqrt(squared), "mae": absolute, "r_squared": r_squared}


def _probabilities(result: Result, linear: Floats) -> Floats:
    link = result.family.link
    return np.asarray(np.clip(link.mean(linear), *link.mean_range))


def _pooled(ranked: pl.DataFrame, step: float) -> pl.DataFrame:
    return ranked.group_by((pl.col("linear") / step).round() * step).sum()


def _with_batch(ranked: pl.DataFrame | None, rows: _Scored, *batch: Floats) -> pl.DataFrame:
    """Add linear predictors, with the weight of non-events and of events at each."""
    added = pl.DataFrame(dict(zip(("linear", "others", "events"), batch, strict=True)))
    ranked = added if ranked is None else pl.concat([ranked, added])
    return _pooled(ranked, _GRID) if rows.nobs > EXACT_UP_TO else ranked


def _in_order(ranked: pl.DataFrame | None) -> Floats:
    assert ranked is not None
    return _pooled(ranked, TIED_WITHIN).sort("linear").to_numpy()


def _classification(rows: _Scored) -> dict[str, float]:
    """A row of several trials counts as that many rows of one."""
    family, sums, ranked = rows.result.family, np.zeros(4), None
    for linear, shares, weights in rows:
        p = _probabilities(rows.result, linear)
        events, others = shares * weights, (1 - shares) * weights
        for own, outcome in ((events, 1.0), (others, 0.0)):
            at = own > 0
            losses = family.losses(np.full(at.sum(), outcome), linear[at]) / 2
            terms = [np.ones(at.sum()), losses, (outcome - p[at]) ** 2, (p[at] >= 0.5) == outcome]
            sums += np.dot(terms, own[at])
        ranked = _with_batch(ranked, rows, linear, others, events)
    _, others, events = _in_order(ranked).T
    means = zip(("log_loss", "brier", "accuracy"), sums[1:] / sums[0], strict=True)
    return {"auc": area(others, events), **dict(means)}


def _is_binomial(result: Result) -> bool:
    return result.has_event or result.has_trials


def score(
    result: Result,
    source: Source,
    scale: str,
    unseen: str,
    where: str | None,
    by_group: Predictions | None = None,
) -> tuple[dict[str, float], list[str]]:
    """The measures that suit the response, and any warnings.

    With `by_group`, that makes the predictions, and `result` is any one group's fit.
    """
    require_choice("scale", scale, ("response", "original"))
    is_ranked = _is_binomial(result) and scale == "response"
    rows = _Scored(result, source, "link" if is_ranked else scale, unseen, where, by_group)
    measures = _classification(rows) if is_ranked else _errors(rows)
    return {"nobs": rows.nobs, **measures}, rows.warnings


def ranked_outcomes(
    result: Result, source: Source, unseen: str, where: str | None
) -> tuple[Ranked, list[str]]:
    """The outcomes of new rows in order of their predicted risk, and any warnings."""
    rows, ranked = _Scored(result, source, "link", unseen, where), None
    for linear, shares, weights in rows:
        ranked = _with_batch(ranked, rows, linear, (1 - shares) * weights, shares * weights)
    table = _in_order(ranked)
    table = table[table[:, 1:].any(axis=1)]
    trials = table[:, 1:].sum() if result.has_trials else rows.nobs
    return Ranked(table[:, 0], table[:, 1:], trials), rows.warnings


def confusion(
    result: Result, source: Source, threshold: float, unseen: str, where: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """How many rows of each outcome are predicted as each, and any warnings."""
    if not _is_binomial(result):
        raise OptionError("confusion() needs a response with two values. Use score() instead.")
    if (
        isinstance(threshold, bool)
        or not isinstance(threshold, int | float)
        or not 0 < threshold < 1
    ):
        raise OptionError(f"threshold={threshold!r} must be a probability between 0 and 1.")
    rows, cells = _Scored(result, source, "response", unseen, where), np.zeros((2, 2))
    for p, shares, weights in rows:
        cells += np.dot(
            [(1 - shares) * weights, shares * weights], np.c_[p < threshold, p >= threshold]
        )
    event = result.design.event
    labels = ["failure", "success"] if event is None else event.labels
    counts = cells.ravel()
    if result.sampling_column not in source.names:
        counts = np.rint(counts).astype(np.int64)
    table = {"observed": np.repeat(labels, 2), "predicted": np.tile(labels, 2), "count": counts}
    return pl.DataFrame(table), rows.warnings

"""A summary of each column of some data, in a few passes and bounded memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.design.filling import is_missing
from betahat.design.frame import RequiredColumns, SamplingWeights, as_numbers, naming_rows
from betahat.design.reading import read_frame
from betahat.design.variables.by_row import condition_of
from betahat.design.variables.learning import rows_at_once
from betahat.design.variables.queries import (
    Learner,
    Query,
    Spread,
    learn_together,
    merged,
    quantiles,
)
from betahat.errors import DataError
from betahat.linalg.arrays import Floats
from betahat.sources.batch import Batch, Column, Kind, ValueCodes, as_series
from betahat.sources.source import Source

MOST_LEVELS = 10_000
FEW_LEVELS = 20
"""Up to this many, each level gets its share."""
CATEGORIES = ("text", "boolean", "labelled")
SCHEMA = {
    "column": pl.String,
    "kind": pl.String,
    **dict.fromkeys(("count", "missing"), pl.Int64),
    **dict.fromkeys(("mean", "sd", "min", "q25", "median", "q75", "max"), pl.Float64),
    **dict.fromkeys(("infinite", "levels"), pl.Int64),
    "commonest": pl.String,
    "commonest_count": pl.Int64,
    "label": pl.String,
}
_Summary = dict[str, Any]


@dataclass(frozen=True)
class Census:
    """The table of columns, with the number of rows, and why any column could not be read."""

    table: pl.DataFrame
    rows: int
    problems: tuple[str, ...]
    shares: Mapping[str, Sequence[tuple[str, int, float]]]
    """For a column with few levels: each in order, with its rows and its share of the weight."""
    codes: Mapping[str, ValueCodes]
    choice: "RowChoice"


@dataclass(frozen=True)
class RowChoice:
    """Which rows are described, and how much each counts."""

    where: str | None = None
    sampling_weights: str | None = None
    complete: bool = False
    """Whether a row that lacks any of the columns is left out of all."""

    def columns(self, source: Source, kinds: Mapping[str, Kind]) -> RequiredColumns:
        """What a fit would read to choose the same rows."""
        weights = self.sampling_weights
        return RequiredColumns(
            {} if weights is None else {weights: source.kind(weights)},
            tuple(name for name, kind in kinds.items() if self.complete and kind != "other"),
            sampling_weights=None if weights is None else SamplingWeights(weights),
            where=None if self.where is None else condition_of(self.where, source),
        )


def _presence(values: Column) -> tuple[int, int]:
    missing = int(is_missing(values).sum())
    return len(values) - missing, missing


def _on_finite(
    kind: Kind, query: Query, unit: float, values: Column, weights: Floats | None
) -> Any:
    """A query of the finite values, whose weights are measured in this unit."""
    numbers = np.asarray(as_numbers(values, kind), dtype=np.float64)
    finite = np.isfinite(numbers)
    with np.errstate(over="ignore", invalid="ignore"):
        return query.summarise(numbers[finite], None if weights is None else weights[finite] / unit)


def _of_numbers(kind: Kind, among: int, weighted: bool) -> Learner[_Summary]:
    sized = Query(lambda values, weights: (len(values), Spread.of(values, weights)))
    spread_of = partial(_on_finite, kind, sized, 1.0)
    count, missing, finite, spread = yield Query(
        lambda values, weights: (*_presence(values), *spread_of(values, weights))
    )
    summary: _Summary = {"count": count, "missing": missing, "infinite": count - finite}
    if not finite:
        return summary
    # Weights are scaled to average 1 over the column's own rows.
    unit = spread.count / finite
    spread = replace(spread, count=finite, squares=spread.squares / unit)
    summary |= {"mean": spread.mean, "min": spread.low, "max": spread.high}
    summary["sd"] = spread.sd if finite > 1 else None
    learner, answer = quantiles(spread, [0.25, 0.5, 0.75], among, weighted), None
    try:
        while True:
            answer = yield Query(partial(_on_finite, kind, learner.send(answer), unit))
    except StopIteration as finished:
        return summary | dict(zip(("q25", "median", "q75"), finished.value, strict=True))


def _by_level(sizes: pl.DataFrame) -> pl.DataFrame | None:
    sizes = sizes.group_by("level", "place").sum()
    return sizes if sizes.height <= MOST_LEVELS else None


def _level_sizes(values: Column, weights: Floats | None) -> tuple[int, int, pl.DataFrame | None]:
    levels = as_series(values)
    is_ordered = isinstance(levels.dtype, pl.Enum)
    rows = pl.DataFrame({"level": levels}).with_columns(
        place=pl.col("level").to_physical().cast(pl.Int64) if is_ordered else pl.lit(0, pl.Int64),
        rows=pl.lit(1, pl.Int64),
        weight=pl.lit(1.0) if weights is None else pl.Series(weights),
    )
    sizes = _by_level(rows.drop_nulls("level"))
    return *_presence(values), None if sizes is None else sizes.cast({"level": pl.String})


def _joined_sizes(first: Any, second: Any) -> tuple[int, int, pl.DataFrame | None]:
    sizes = None
    if first[2] is not None and second[2] is not None:
        sizes = _by_level(pl.concat([first[2], second[2]]))
    return first[0] + second[0], first[1] + second[1], sizes


def _of_categories() -> Learner[_Summary]:
    count, missing, sizes = yield Query(_level_sizes, _joined_sizes)
    summary: _Summary = {"count": count, "missing": missing}
    if sizes is None or not count:
        return summary | {"levels": None if count else 0}
    level, _, rows, _ = sizes.sort("rows", "level", descending=[True, False]).row(0)
    if sizes.height <= FEW_LEVELS:
        share = pl.col("weight") / pl.col("weight").sum()
        summary["shares"] = sizes.sort("place", "level").select("level", "rows", share).rows()
    return summary | {"levels": sizes.height, "commonest": level, "commonest_count": rows}


def _whole_rows(values: Column, _: object) -> tuple[int, int]:
    """`_presence`, in which a row of a matrix is missing if any of its numbers is."""
    series = as_series(values)
    if not getattr(series.dtype, "inner", pl.String()).is_numeric():
        return _presence(values)
    gaps = series.cast(pl.List(pl.Float64)).list.eval(pl.element().fill_nan(None).is_null())
    missing = int(gaps.list.any().fill_null(True).sum())
    return len(series) - missing, missing


def _of_others() -> Learner[_Summary]:
    count, missing = yield Query(_whole_rows)
    return {"count": count, "missing": missing}


def _learner(kind: Kind, among: int, weighted: bool) -> Learner[_Summary]:
    if kind in CATEGORIES:
        return _of_categories()
    return _of_others() if kind == "other" else _of_numbers(kind, among, weighted)


def _answers(queries: Mapping[str, Query], choosing: RequiredColumns, batch: Batch) -> list[Any]:
    frame = read_frame(batch, choosing)
    weights = frame.sampling_weights

    def chosen(values: Column) -> Column:
        return values if frame.marks is None else as_series(values).filter(frame.marks)

    return [each.summarise(chosen(batch.columns[name]), weights) for name, each in queries.items()]


def census(source: Source, names: Sequence[str], choice: RowChoice) -> Census:
    """Summarise some columns. One that no model could read is listed, with the reason."""
    kinds, problems = dict[str, Kind](), list[str]()
    for name in names:
        try:
            kinds[name] = source.kind(name)
        except DataError as error:
            problems.append(str(error))

    choosing, weighted = choice.columns(source, kinds), choice.sampling_weights is not None

    def answer(queries: Mapping[str, Query]) -> list[Any]:
        wanted = [*dict.fromkeys([*queries, *choosing.names])]
        work, merge = partial(_answers, queries, choosing), partial(merged, [*queries.values()])
        with naming_rows(source):
            return source.reduce(wanted, work, rows_at_once(wanted), merge)

    found = learn_together(
        {name: _learner(kind, len(kinds), weighted) for name, kind in kinds.items()}, answer
    )
    shown = {name: "number" if kind == "float32" else kind for name, kind in kinds.items()}
    summaries: list[_Summary] = [
        {"column": name, "kind": shown.get(name, "unreadable"), **found.get(name, {})}
        | {"label": source.variable_labels.get(name)}
        for name in names
    ]
    rows = next((each["count"] + each["missing"] for each in found.values()), 0)
    shares = {each["column"]: each.pop("shares") for each in summaries if "shares" in each}
    codes = source.value_codes([name for name, kind in kinds.items() if kind == "labelled"])
    table = pl.DataFrame(summaries, SCHEMA).fill_nan(None)
    return Census(table, rows, tuple(dict.fromkeys(problems)), shares, codes, choice)

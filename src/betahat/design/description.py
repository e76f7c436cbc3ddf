"""A summary of each column of some data, in a few passes and bounded memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.design.filling import is_missing
from betahat.design.frame import as_numbers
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
from betahat.sources.batch import Batch, Column, Kind, as_series
from betahat.sources.source import Source

MOST_LEVELS = 10_000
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


def _presence(values: Column) -> tuple[int, int]:
    missing = int(is_missing(values).sum())
    return len(values) - missing, missing


def _on_finite(kind: Kind, query: Query, values: Column, counts: None) -> Any:
    numbers = np.asarray(as_numbers(values, kind), dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        return query.summarise(numbers[np.isfinite(numbers)], counts)


def _of_numbers(kind: Kind, among: int) -> Learner[_Summary]:
    spread_of = partial(_on_finite, kind, Query(Spread.of))
    count, missing, spread = yield Query(lambda each, _: (*_presence(each), spread_of(each, None)))
    summary: _Summary = {
        "count": count,
        "missing": missing,
        "infinite": round(count - spread.count),
    }
    if not spread.count:
        return summary
    summary |= {"mean": spread.mean, "min": spread.low, "max": spread.high}
    summary["sd"] = spread.sd if spread.count > 1 else None
    learner, answer = quantiles(spread, [0.25, 0.5, 0.75], among), None
    try:
        while True:
            answer = yield Query(partial(_on_finite, kind, learner.send(answer)))
    except StopIteration as finished:
        return summary | dict(zip(("q25", "median", "q75"), finished.value, strict=True))


def _unless_many(sizes: pl.DataFrame) -> pl.DataFrame | None:
    return sizes if sizes.height <= MOST_LEVELS else None


def _level_sizes(values: Column, _: object) -> tuple[int, int, pl.DataFrame | None]:
    sizes = as_series(values, "level").drop_nulls().value_counts(name="rows")
    return *_presence(values), _unless_many(sizes.cast({"level": pl.String, "rows": pl.Int64}))


def _joined_sizes(first: Any, second: Any) -> tuple[int, int, pl.DataFrame | None]:
    sizes = None
    if first[2] is not None and second[2] is not None:
        sizes = _unless_many(pl.concat([first[2], second[2]]).group_by("level").sum())
    return first[0] + second[0], first[1] + second[1], sizes


def _of_categories() -> Learner[_Summary]:
    count, missing, sizes = yield Query(_level_sizes, _joined_sizes)
    summary: _Summary = {"count": count, "missing": missing}
    if sizes is None or not count:
        return summary | {"levels": None if count else 0}
    level, rows = sizes.sort("rows", "level", descending=[True, False]).row(0)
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


def _learner(kind: Kind, among: int) -> Learner[_Summary]:
    if kind in CATEGORIES:
        return _of_categories()
    return _of_others() if kind == "other" else _of_numbers(kind, among)


def _answers(queries: Mapping[str, Query], batch: Batch) -> list[Any]:
    return [query.summarise(batch.columns[name], None) for name, query in queries.items()]


def census(source: Source, names: Sequence[str]) -> Census:
    """Summarise some columns. One that no model could read is listed, with the reason."""
    kinds, problems = dict[str, Kind](), list[str]()
    for name in names:
        try:
            kinds[name] = source.kind(name)
        except DataError as error:
            problems.append(str(error))

    def answer(queries: Mapping[str, Query]) -> list[Any]:
        wanted, merge = [*queries], partial(merged, [*queries.values()])
        return source.reduce(wanted, partial(_answers, queries), rows_at_once(wanted), merge)

    found = learn_together(
        {name: _learner(kind, len(kinds)) for name, kind in kinds.items()}, answer
    )
    shown = {name: "number" if kind == "float32" else kind for name, kind in kinds.items()}
    summaries = [
        {"column": name, "kind": shown.get(name, "unreadable"), **found.get(name, {})}
        | {"label": source.variable_labels.get(name)}
        for name in names
    ]
    rows = next((each["count"] + each["missing"] for each in found.values()), 0)
    return Census(
        pl.DataFrame(summaries, SCHEMA).fill_nan(None), rows, tuple(dict.fromkeys(problems))
    )

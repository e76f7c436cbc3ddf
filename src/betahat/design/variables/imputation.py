"""Learn what `impute` and `rare` need: each number's median, and each factor's pooled levels.

A gap in a number is filled with the median, and marked by an indicator, so that a plain term's
slope comes from the rows that have it. A gap in a factor is a level. Rare levels share one more,
unless that would be rare too: they then join the commonest level.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from betahat.design.filling import Filling, is_missing
from betahat.design.frame import Frame, RequiredColumns, naming_rows
from betahat.design.reading import read_frame
from betahat.design.variables.expressions import Constants
from betahat.design.variables.factors import MISSING, Factor, Pooling, checksum
from betahat.design.variables.learning import rows_at_once
from betahat.design.variables.queries import (
    Learner,
    Query,
    Spread,
    learn_together,
    merged,
    quantiles,
)
from betahat.design.variables.specification import Specification, is_logical
from betahat.errors import counted, listing
from betahat.linalg.arrays import Floats
from betahat.linalg.columns import sums_by
from betahat.sources.batch import Batch
from betahat.sources.source import Source, add

T = TypeVar("T")

MISSING_LEVEL, OTHER_LEVEL = "(missing)", "(other)"


def fillable(specification: Specification, used_columns: RequiredColumns) -> set[str]:
    """The columns that are only predictors. A guess at any other would change what is estimated."""
    formula, terms = specification.formula, specification.terms
    parts = [terms.response, formula.endogenous, formula.instruments, *terms.offsets]
    taken = {name for part in parts if part is not None for name in part.columns}
    taken.update(*terms.absorbed, used_columns.indicators)
    return {*used_columns.numbers, *used_columns.labels} - taken


def _over_training_rows(
    source: Source,
    used_columns: RequiredColumns,
    kernel: Callable[[Frame], T],
    merge: Callable[[T, T], T] = add,
) -> T:
    assert used_columns.filling is not None
    if (training := used_columns.filling.learnt_on) is not None:
        used_columns |= training

    def work(batch: Batch) -> T:
        return kernel(read_frame(batch, used_columns))

    with naming_rows(source):
        return source.reduce(used_columns.names, work, rows_at_once(used_columns.names), merge)


def gaps_in(frame: Frame, name: str) -> Any:
    """Which rows lack a column in the data itself."""
    missing, marks = is_missing(frame.batch.columns[name]), frame.marks
    return missing if marks is None else missing[marks]


def _on_present(queries: Mapping[str, Query], frame: Frame) -> list[Any]:
    answers, counts = [], frame.counts
    for name, query in queries.items():
        present = ~gaps_in(frame, name)
        values = frame.floats(name)[present]
        answers.append(query.summarise(values, None if counts is None else counts[present]))
    return answers


def _median(among: int) -> Learner[tuple[float, float]]:
    """The median, and how many values there are. Without any, the column is a constant."""
    spread: Spread = yield Query(Spread.of)
    if not spread.count:
        return 0.0, 0.0
    return (yield from quantiles(spread, [0.5], among))[0], spread.count


def with_medians(
    source: Source, used_columns: RequiredColumns, filling: Filling
) -> tuple[RequiredColumns, dict[str, int]]:
    """The columns with their gaps filled, and how many rows lack each number that any lack."""
    names = [name for name in used_columns.numbers if name in filling.columns]
    unlearnt = replace(used_columns, filling=replace(filling, medians=dict.fromkeys(names, 0.0)))
    rows = 0

    def answer(queries: Mapping[str, Query]) -> list[Any]:
        nonlocal rows
        own = [*queries.values()]
        rows, answers = _over_training_rows(
            source,
            unlearnt,
            lambda frame: (frame.tally().nobs, _on_present(queries, frame)),
            lambda first, second: (first[0] + second[0], merged(own, first[1], second[1])),
        )
        return answers

    found = learn_together({name: _median(len(names)) for name in names}, answer)
    medians = {name: median for name, (median, _) in found.items()}
    gaps = {name: round(rows - count) for name, (_, count) in found.items() if count < rows}
    return replace(used_columns, filling=replace(filling, medians=medians)), gaps


def refilled(frame: Frame, filling: Filling | None) -> Frame:
    """Rows that were filled with other medians, as these fill them."""
    if filling is None:
        return frame
    numbers = dict(frame.numbers)
    for name in numbers.keys() & filling.medians.keys():
        numbers[name] = np.where(gaps_in(frame, name), filling.medians[name], frame.floats(name))
    return replace(frame, numbers=numbers)


def _unused(label: str, taken: Collection[str]) -> str:
    return _unused(f"({label})", taken) if label in taken else label


def _pooled(factor: Factor, sizes: Floats, gaps: float, rare: int) -> Factor:
    """The factor with its rare levels pooled, and a level for its gaps unless they are rare too."""
    if is_logical(factor.variable):
        return factor
    is_kept = sizes >= rare
    options = getattr(factor.variable, "options", {})
    if len(sizes) and options.keys() & {"ref", "first"}:
        # A level that the formula names must be there.
        is_kept[0 if "first" in options else factor.reference] = True
    kept = replace(factor, levels=factor.levels.filter(is_kept))
    labels = kept.labels
    missing = other = -1
    if gaps >= max(rare, 1):
        missing = len(labels)
        labels.append(_unused(MISSING_LEVEL, labels))
    in_pool = sizes[~is_kept].sum() + (gaps if missing < 0 else 0)
    if in_pool >= max(rare, 1) or (in_pool and not labels):
        other = len(labels)
        labels.append(_unused(OTHER_LEVEL, labels))
    elif len(kept.levels):
        other = int(sizes[is_kept].argmax())
    else:
        other = missing
    levels = kept.levels if len(labels) == len(kept.levels) else pl.Series(labels)
    checksums = frozenset(map(checksum, factor.levels.filter(~is_kept).to_list()))
    pooling = Pooling(kept, other if missing < 0 else missing, other if rare else -1, checksums)
    return replace(factor, levels=levels, pooling=pooling)


def _pooling_notes(
    factors: Sequence[Factor], pooled: Sequence[Factor], gaps: Sequence[float], rare: int
) -> list[str]:
    """Where each factor's gaps and rare levels went."""
    with_gaps, with_pools, joined = [], [], []
    for factor, new, lacking in zip(factors, pooled, gaps, strict=True):
        if (pooling := new.pooling) is None:
            continue
        name, kept = factor.variable.label, len(pooling.kept.levels)
        moved = [counted(len(factor.levels) - kept, "level")] if len(factor.levels) > kept else []
        if lacking >= max(rare, 1):
            with_gaps.append(f"{name} ({counted(lacking, 'row')})")
        elif lacking:
            moved.append(counted(lacking, "missing value"))
        is_joined = pooling.unseen < kept + (lacking >= max(rare, 1))
        if moved and is_joined:
            joined.append(f"{name}[{new.labels[pooling.unseen]}] takes {listing(moved)}")
        elif moved:
            with_pools.append(f"{name} ({listing(moved)})")
    notes, few = [], f"under {counted(rare, 'row')}"
    if with_gaps:
        notes.append(f"A missing value counts as a level in {listing(with_gaps)}.")
    if with_pools:
        notes.append(f"Levels with {few} are pooled as {OTHER_LEVEL} in {listing(with_pools)}.")
    if joined:
        notes.append(f"A pool of {few} joins the commonest level: {'; '.join(joined)}.")
    return notes


def pooled_factors(
    source: Source, used_columns: RequiredColumns, factors: Sequence[Factor], constants: Constants
) -> tuple[tuple[Factor, ...], list[str]]:
    """The factors as `used_columns.filling` asks for them, and notes on what that changed."""
    filling = used_columns.filling
    if filling is None or not factors:
        return tuple(factors), []

    def count(frame: Frame) -> tuple[Floats, ...]:
        """The rows with a gap, then those at no level, then those at each level."""
        return tuple(
            sums_by(
                each.find_present(frame, constants) - MISSING,
                frame.counts,
                len(each.levels) - MISSING,
            )
            for each in factors
        )

    sizes = _over_training_rows(source, used_columns, count)
    pooled = tuple(
        _pooled(factor, own[-MISSING:], own[0], filling.rare)
        for factor, own in zip(factors, sizes, strict=True)
    )
    return pooled, _pooling_notes(factors, pooled, [own[0] for own in sizes], filling.rare)


def median_notes(gaps: Mapping[str, int]) -> list[str]:
    """Which numbers were filled."""
    filled = listing(f"{name} ({counted(count, 'row')})" for name, count in gaps.items())
    note = f"The median fills the gaps in {filled}, and a term is.na() marks them."
    return [note] if gaps else []

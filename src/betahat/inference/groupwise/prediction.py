"""Predictions for new rows, each from its own group's fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from betahat.design.filling import is_missing
from betahat.design.frame import RequiredColumns, naming_rows
from betahat.design.lags import with_lags_of
from betahat.design.matrix.design import Design
from betahat.design.reading import read_frame
from betahat.design.variables.by_row import condition_of
from betahat.design.variables.factors import OR_NULL, Factor, Pooling
from betahat.design.variables.new_data import match_columns, require_new_column, with_matrices_of
from betahat.design.variables.new_levels import misspelt, never_seen
from betahat.design.variables.specification import columns_named, require_column
from betahat.errors import DataError
from betahat.inference.groupwise import stack as stacks
from betahat.inference.groupwise.combinations import with_new_combinations
from betahat.inference.groupwise.fitting import group_codes
from betahat.inference.groupwise.result import GroupedResult
from betahat.inference.prediction import new_rows
from betahat.inference.prediction.new_rows import Request
from betahat.inference.prediction.nulls import marked, missing_causes, unseen_causes
from betahat.inference.prediction.outcomes import outcome_names
from betahat.inference.result import Result
from betahat.linalg.arrays import Indices
from betahat.sources.batch import Batch
from betahat.sources.letter_case import matching_case
from betahat.sources.partition import (
    BUCKET_BYTES,
    GROUP,
    ROW,
    PartSource,
    by_group,
    numbered_frame,
)
from betahat.sources.source import Source

_READ_ROWS = 1 << 16
_STACKED = -2
_NO_FIT = "No group of this model has a fit, so it cannot predict."


def _designs(result: GroupedResult) -> list[Design]:
    variance_models = (each.variance_model for each in result.alone.values())
    return [*result.designs, *(each.design for each in variance_models if each is not None)][::-1]


def _columns(result: GroupedResult, request: Request) -> list[str]:
    """What any group's fit may read from new data."""
    designs = _designs(result)
    response = designs[-1].response.columns
    named = [name for name in columns_named(result.formula) if name not in response]
    predictors = (name for each in designs for name in each.specification.predictors.names)
    by_option = (result.options.get(option) for option in ("by", "weights", "order", "panel"))
    observed = outcome_names(first_fit(result)) if request.with_outcomes else []
    return [
        *dict.fromkeys([*named, *predictors, *filter(None, by_option), *observed, *request.keep])
    ]


def first_fit(result: GroupedResult) -> Result:
    """A group's fit, for what all groups share, such as the family."""
    if not result.is_fitted.any():
        raise DataError(_NO_FIT)
    return result.without_rows(int(result.is_fitted.argmax()))


def _known_levels(designs: Sequence[Design]) -> list[Factor]:
    """Each factor, with the levels that any group has."""
    found: dict[str, tuple[Factor, dict[object, None]]] = {}
    for factor in (factor for design in designs for factor in design.factors):
        if factor.pooling is not None:
            if factor.pooling.unseen >= 0:
                continue
            factor = factor.pooling.kept
        levels = found.setdefault(factor.variable.text, (factor, {}))[1]
        levels.update(dict.fromkeys(factor.values))
    return [replace(factor, levels=pl.Series([*levels])) for factor, levels in found.values()]


def _pooling_levels(designs: Sequence[Design]) -> list[Factor]:
    """Each factor that pools, with the levels that any group keeps, and those that any pools."""
    found: dict[str, list[tuple[Factor, Pooling]]] = {}
    for factor in (factor for design in designs for factor in design.factors):
        if factor.pooling is not None and factor.pooling.unseen >= 0:
            found.setdefault(factor.variable.text, []).append((factor, factor.pooling))
    joined = []
    for pairs in found.values():
        factor, pooling = pairs[0]
        levels = pl.Series([*dict.fromkeys(each for _, own in pairs for each in own.kept.values)])
        checksums = frozenset[int]().union(*(own.checksums for _, own in pairs))
        pooling = replace(pooling, kept=replace(pooling.kept, levels=levels), checksums=checksums)
        joined.append(replace(factor, pooling=pooling))
    return joined


def _runs(frames: Iterable[pl.DataFrame]) -> Iterator[list[pl.DataFrame]]:
    """As many rows at a time as can be held, since each group has a fixed cost in each run."""
    run, size = [], 0.0
    for frame in frames:
        run.append(frame)
        size += frame.estimated_size()
        if size >= BUCKET_BYTES // 2:
            yield run
            run, size = [], 0.0
    if run:
        yield run


def _suits_stack(request: Request) -> bool:
    return request.scale != "original" and not request.with_outcomes


def _from_stack(result: GroupedResult, source: Source, request: Request) -> Iterator[pl.DataFrame]:
    assert result.stack is not None
    return stacks.predict(result.stack, source, request, result.options.get("weights"))


def _why_no_group(result: GroupedResult, part: pl.DataFrame) -> pl.DataFrame:
    """For rows without a fit of their own: whether their group is missing, or unseen."""
    batch, by = Batch.of(part, 0), result.options["by"]
    frame = read_frame(batch, RequiredColumns({}, (by,)))
    unseen = part[GROUP].to_numpy()[~is_missing(part[by])] < 0
    causes = unseen_causes(result.groups, frame, {}, unseen)
    return pl.DataFrame(marked(missing_causes(batch.columns, [by]) | causes))


def _for_run(
    result: GroupedResult, source: Source, request: Request, run: list[pl.DataFrame]
) -> pl.DataFrame:
    # A level that only other groups have gives a null.
    plain, rows = replace(request, unseen="null", keep=(), where=None), by_group(run)

    def predicted(group: int, part: pl.DataFrame) -> pl.DataFrame:
        if group == _STACKED:
            predict = partial(_from_stack, result)
        elif group >= 0 and result.is_fitted[group]:
            fit = result.of if request.scale == "original" else result.without_rows
            predict = partial(new_rows.predict, fit(group))
        else:
            return part.select(ROW).hstack(_why_no_group(result, part))
        batches = predict(PartSource(source, lambda names: [part]), plain)
        return pl.concat(batches, how="diagonal").hstack([part[ROW]])

    # No rows at all still give the columns, and any error in the request.
    tables = [predicted(int(result.is_fitted.argmax()), rows.clear())]
    groups, starts, sizes = np.unique(rows[GROUP], return_index=True, return_counts=True)
    for group, start, size in zip(groups.tolist(), starts.tolist(), sizes.tolist(), strict=True):
        tables.append(predicted(group, rows.slice(start, size)))
    table = pl.concat(tables, how="diagonal").sort(ROW).drop(ROW)
    kept = [
        pl.concat([frame[name] for frame in run]).alias(name + "_" if name in table else name)
        for name in request.keep
    ]
    return pl.DataFrame([*kept, *table])


def _by_runs(
    result: GroupedResult, source: Source, request: Request, names: Sequence[str]
) -> Iterator[pl.DataFrame]:
    designs, groups = result.designs, result.groups
    # Levels are checked here only in complete rows. Each group's own fit fills the others.
    used_columns = replace(match_columns(source, designs[:1]), filling=None)
    used_columns |= RequiredColumns({}, (groups.variable.label,))
    where = None if request.where is None else condition_of(request.where, source)
    used_columns = replace(used_columns, where=where)
    for name in request.keep:
        require_column(source, "keep", name)
    if not request.keep:
        source.require_row_order()
    is_strict = request.unseen == "error"
    checked, pooling = _known_levels(designs), _pooling_levels(designs)
    filled = replace(used_columns, filling=designs[0].filling)
    constants, find = designs[0].constants, group_codes(groups)
    is_stacked = result.is_stacked & _suits_stack(request)

    def codes(batch: Batch) -> Indices:
        found = find(batch)
        return np.where((found >= 0) & is_stacked[found], _STACKED, found)

    def work(batch: Batch) -> pl.DataFrame:
        frame = read_frame(batch, used_columns)
        if is_strict:
            groups.codes(frame, constants, OR_NULL)
            for factor in checked:
                factor.codes(frame, constants)
            frame = read_frame(batch, filled) if pooling else frame
            for factor in pooling:
                misspelt(factor, frame, constants, never_seen(factor, frame, constants), True)
        rows = numbered_frame(batch, names, codes)
        return rows if where is None else rows.filter(where.holds(batch))

    with naming_rows(source):
        for run in _runs(
            source.stream([*dict.fromkeys([*names, *used_columns.names])], work, _READ_ROWS)
        ):
            yield _for_run(result, source, request, run)


def predict(result: GroupedResult, source: Source, request: Request) -> Iterator[pl.DataFrame]:
    """Yield the predictions for each batch of rows. A group without a fit gives nulls."""
    if not (result.is_fitted.any() or (result.stack and request.scale != "original")):
        raise DataError(_NO_FIT)
    units = [result.options[option] for option in ("by", "panel") if option in result.options]
    if result.keys is not None:
        source = with_new_combinations(matching_case(source, result.keys.columns), result.keys)
    source = with_matrices_of(source, _designs(result))
    observed = outcome_names(first_fit(result)) if request.with_outcomes else []
    source = with_lags_of(source, _designs(result), result.options.get("order"), units, observed)
    wanted = _columns(result, request)
    source = matching_case(source, wanted)
    require_new_column(source, result.options["by"], "text")
    if result.stack and not result.alone and _suits_stack(request):
        return _from_stack(result, source, request)
    return _by_runs(result, source, request, [name for name in wanted if name in source.names])

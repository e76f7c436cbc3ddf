"""From a batch to its usable rows: those that are wanted, complete and of positive weight."""

import operator
from collections.abc import Collection, Mapping
from functools import reduce
from itertools import compress
from math import inf
from typing import Any

import numpy as np
import polars as pl

from betahat.design.filling import filled, is_missing, with_indicators
from betahat.design.frame import Frame, RequiredColumns, as_numbers
from betahat.design.nulls import unpacked
from betahat.linalg.arrays import Mask
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops
from betahat.records import changed
from betahat.sources.arrow_text import ArrowText, is_coded
from betahat.sources.batch import (
    Batch,
    Column,
    as_read,
    as_series,
    codes_behind,
    for_any_reader,
    stored,
)

# From this many cells in columns with nulls, reading their buffers repays importing Arrow.
_BUFFERS_FROM = 50_000
_OPENING_ROWS = 2_000


def _present(values: Column) -> Mask | None:
    """Where a column is neither null nor NaN, or None if that is everywhere."""
    if not isinstance(values, pl.Series):
        return None if values.dtype.kind != "f" or (mask := values == values).all() else mask
    if values.dtype.is_float():
        return _present(values.to_numpy())
    return ~is_missing(values) if values.has_nulls() else None


def _in_all(masks: Mapping[str, Mask]) -> Mask | None:
    return reduce(operator.and_, masks.values()) if masks else None


def _with_nulls(frame: Frame, optional: Collection[str]) -> dict[str, tuple[Mask, Any]]:
    """Long columns that have nulls, `unpacked`. In short ones, a null is found as NaN is."""
    nulls = {
        name: values
        for name, values in {**frame.numbers, **stored(frame.labels)}.items()
        if isinstance(values, pl.Series | ArrowText) and values.has_nulls() and name not in optional
    }
    is_long = frame.loops.is_compiled or len(nulls) * frame.size >= _BUFFERS_FROM
    return {name: unpacked(own) for name, own in nulls.items() if is_long or type(own) is ArrowText}


def _complete(frame: Frame, incomplete: Collection[str] | None) -> Frame:
    """Drop the rows with a missing value. The frame gets ranges if a search for NaN gave them."""
    kinds, filling, labels = (
        frame.used_columns.numbers,
        frame.used_columns.filling,
        stored(frame.labels),
    )
    optional: Collection[str] = () if filling is None else filling.columns
    numbers, present = dict(frame.numbers), dict[str, Mask]()
    if labels or set(map(type, numbers.values())) != {np.ndarray}:
        nulls = _with_nulls(frame, optional)
        present = {name: mask for name, (mask, _) in nulls.items()}
        numbers |= {name: own for name, (_, own) in nulls.items() if name in numbers}
        numbers = {name: as_numbers(numbers[name], kind) for name, kind in kinds.items()}
    numbers = dict(zip(numbers, frame.loops.packed([*numbers.values()]), strict=True))
    early: list[str] = []
    if incomplete is None and frame.loops.is_compiled and frame.size > 25 * _OPENING_ROWS:
        # The ranges depend on which rows stay, so finding NaN first spares a second scan.
        others = [name for name in numbers if name not in present and name not in optional]
        openings = [numbers[name][:_OPENING_ROWS] for name in others]
        early = [*compress(others, NUMPY_LOOPS.scan(openings, _OPENING_ROWS, None)[1])]
        present |= {name: numbers[name] == numbers[name] for name in early}
    marks, spans = _in_all(present), None
    if incomplete is None:
        spans, has_nans = frame.loops.scan([*numbers.values()], frame.size, marks)
        incomplete = [name for name in (*compress(numbers, has_nans), *labels) if name not in early]
    found: dict[str, Mask] = {}
    for name in incomplete:
        values = numbers[name] if name in numbers else labels[name]
        is_settled = isinstance(values, ArrowText) or (
            name in present and name not in numbers and not as_series(values).dtype.is_float()
        )
        if not (name in optional or is_settled) and (mask := _present(as_read(values))) is not None:
            found[name] = mask & present[name] if name in present else mask
    if found:
        present |= found
        marks, spans = _in_all(present), None
    names = [name for name in (*numbers, *labels) if name in present] if present else ()
    missing = {name: frame.size - int(np.count_nonzero(present[name])) for name in names}
    ranges = {} if spans is None else dict(zip(numbers, spans, strict=True))
    frame = changed(frame, numbers=numbers, missing=missing, ranges=ranges)
    return frame if marks is None else frame.where(marks)


def _require_weights(frame: Frame, option: str, name: str) -> Mask:
    values = frame.floats(name)
    bad = values < 0
    if option == "counts":
        bad |= values != np.floor(values)
    if bad.any():
        expected = "whole numbers, zero or more" if option == "counts" else "zero or positive"
        before = f"Column {name!r} is {values[bad.argmax()]:g}"
        raise frame.refuse(bad, before, f", but {option} must be {expected}.")
    return values > 0


def _without_zero_weights(frame: Frame, positive: Mask) -> Frame:
    if positive.all():
        return frame
    zeros = frame.zero_weight + frame.size - int(np.count_nonzero(positive))
    return changed(frame.where(positive), zero_weight=zeros)


def _labels(batch: Batch, names: Collection[str], loops: Loops) -> Mapping[str, Column]:
    labels = {name: stored(batch.columns)[name] for name in names}
    for name, own in labels.items():
        if type(own) is ArrowText:
            # NumPy would be slower than Polars to tell plain text apart.
            is_read = loops.is_compiled or is_coded(own.array)
            labels[name] = own.in_one_piece() if is_read else own.series
    return for_any_reader(labels)


def read_frame(
    batch: Batch,
    used_columns: RequiredColumns,
    incomplete: Collection[str] | None = None,
    loops: Loops = NUMPY_LOOPS,
    memory: dict[Any, Any] | None = None,
) -> Frame:
    """Drop rows with a missing value or zero weight, and refuse infinite values.

    Once a pass has found which columns are `incomplete`, later passes need only search those.
    """
    if used_columns.indicators:
        batch = with_indicators(batch, used_columns.indicators)
    numbers = dict(
        zip(used_columns.numbers, map(batch.columns.__getitem__, used_columns.numbers), strict=True)
    )
    for name in numbers.keys() & batch.value_codes.keys() if batch.value_codes else ():
        numbers[name] = codes_behind(as_series(numbers[name]), batch.value_codes[name])
    labels = _labels(batch, used_columns.labels, loops)
    frame = Frame(
        batch, used_columns, None, batch.size, numbers, labels, {}, 0, {}, 0, loops, memory
    )
    if used_columns.where is not None:
        part = frame.where(used_columns.where.holds(batch))
        frame = changed(part, numbers=dict(part.numbers), unwanted=batch.size - part.size)
    if (filling := used_columns.filling) is not None:
        numbers = dict(frame.numbers)
        for name in numbers.keys() & filling.medians.keys():
            values = as_numbers(numbers[name], used_columns.numbers[name])
            numbers[name] = filled(values, filling.medians[name])
        frame = changed(frame, numbers=numbers)
    frame = complete = _complete(frame, incomplete)
    sampling = used_columns.sampling_weights
    for option, column in (
        ("weights", used_columns.weights),
        ("weights", None if sampling is None else sampling.name),
        ("counts", used_columns.counts),
    ):
        if column is not None:
            frame = _without_zero_weights(frame, _require_weights(frame, option, column))
    if used_columns.trials is not None:
        frame = _without_zero_weights(frame, used_columns.trials(frame) != 0)
    if frame.size < complete.size:
        frame = changed(frame, ranges={})
    return kept_rows(frame, used_columns, with_ranges=incomplete is None)


def kept_rows(frame: Frame, used_columns: RequiredColumns, with_ranges: bool) -> Frame:
    """The last steps of `read_frame`, which pick among the usable rows."""
    if used_columns.keep is not None and not (wanted := used_columns.keep(frame)).all():
        frame = changed(frame.keeping(wanted), ranges={})
    if used_columns.uncounted is not None and (counts := used_columns.counts) is not None:
        fewer = frame.floats(counts) - used_columns.uncounted(frame)
        frame = changed(frame, numbers={**frame.numbers, counts: fewer})
    if not with_ranges:
        return frame
    if not frame.ranges:
        spans = frame.loops.spans([*frame.stored.values()], frame.size)
        frame = changed(frame, ranges=dict(zip(frame.numbers, spans, strict=True)))
    _require_finite(frame)
    return frame


def _require_finite(frame: Frame) -> None:
    for name, (low, high) in frame.ranges.items():
        if low == -inf or high == inf:
            raise frame.refuse(
                np.isinf(frame.numbers[name]),
                f"Column {name!r} is infinite",
                ". Correct the value, or make it missing to drop the row.",
            )

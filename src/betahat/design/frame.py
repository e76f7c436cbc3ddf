"""The usable rows of a batch: one mask for missing values, and a count of what it drops."""

import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from math import inf
from typing import Any, TypeVar

import numpy as np
import polars as pl

from betahat.design.filling import Filling, filled, with_indicators
from betahat.errors import DataError
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import times
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops, loops_for
from betahat.sources.batch import Batch, Column, Kind, UnnumberedRowsError, as_series, codes_behind
from betahat.sources.source import Source, add
from betahat.sources.threads import available_threads, run_ahead

T = TypeVar("T")

TIME_UNITS: Mapping[str, str] = {
    "date": "days since 1970-01-01",
    "datetime": "seconds since 1970-01-01 UTC",
    "duration": "seconds",
    "time": "seconds since midnight",
}
_TICKS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY = 86_400
FEW_ROWS = 2_000
UNWANTED = "not meeting where="
_FEW_WITH_NULLS = 3
_COMPLETE = pl.all_horizontal(pl.all().is_not_null())


class RowError(DataError):
    """A bad value in a known row, which only the source can name."""

    def __init__(self, before: str, row: int, after: str) -> None:
        super().__init__(before, row, after)


class naming_rows:  # noqa: N801
    """Complete any `RowError` with the source's name for the row."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, RowError):
            before, row, after = error.args
            raise DataError(f"{before} in {self._source.locate(row)}{after}") from None


@dataclass(frozen=True, slots=True)
class SamplingWeights:
    """A column of survey weights, and its mean over the rows used, by which it is divided."""

    name: str
    mean: float = 1.0


@dataclass(frozen=True, eq=False)
class Condition:
    """Picks the rows of a batch before any is dropped, from some columns."""

    names: tuple[str, ...]
    holds: Callable[[Batch], Mask]


@dataclass(frozen=True, eq=False)
class RequiredColumns:
    """The columns to read: `numbers` for arithmetic, by kind, and `labels` as they are."""

    numbers: Mapping[str, Kind]
    labels: tuple[str, ...] = ()
    weights: str | None = None
    counts: str | None = None
    keep: Callable[["Frame"], Mask] | None = None
    """Picks rows, as cross-validation does."""
    sampling_weights: SamplingWeights | None = None
    uncounted: Callable[["Frame"], Floats] | None = None
    """What to take from the count of each row that is kept."""
    trials: Callable[["Frame"], Floats] | None = None
    """For a proportion, its number of trials, which is its precision."""
    where: Condition | None = None
    panel: str | None = None
    """The column of units, each of which is a series in time."""
    indicators: Mapping[str, str] = field(default_factory=dict)
    """The columns such as `is.na(x)`, each with the one that it is made from."""
    filling: Filling | None = None

    def __or__(self, other: "RequiredColumns") -> "RequiredColumns":
        labels = tuple(dict.fromkeys(self.labels + other.labels))
        weights, counts = self.weights or other.weights, self.counts or other.counts
        keep = self.keep or other.keep
        if self.keep is not None and other.keep is not None:
            keep = partial(_kept_by_both, self.keep, other.keep)
        numbers = {**self.numbers, **other.numbers}
        sampling = self.sampling_weights or other.sampling_weights
        uncounted, trials = self.uncounted or other.uncounted, self.trials or other.trials
        where, panel = self.where or other.where, self.panel or other.panel
        filling = self.filling or other.filling
        if self.filling is not None and other.filling is not None:
            filling = self.filling | other.filling
        roles = (weights, counts, keep, sampling, uncounted, trials, where, panel)
        return RequiredColumns(
            numbers, labels, *roles, {**self.indicators, **other.indicators}, filling
        )

    @cached_property
    def names(self) -> Sequence[str]:
        """Every column, once."""
        tested = () if self.where is None else self.where.names
        names = [*self.numbers, *self.labels, *tested]
        return list(dict.fromkeys(map(self.indicators.get, names, names)))


def _kept_by_both(
    first: Callable[["Frame"], Mask], second: Callable[["Frame"], Mask], frame: "Frame"
) -> Mask:
    return first(frame) & second(frame)


@dataclass(frozen=True, slots=True)
class Tally:
    """What became of the rows."""

    total: int
    used: int
    nobs: int
    """The rows used, each as often as its count."""
    missing: Mapping[str, int]
    zero_weight: int
    log_weights: float
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    set_aside: Mapping[str, int] = field(default_factory=dict)
    """How many rows were left out on purpose, by the reason, such as 'separated'."""

    def __add__(self, other: "Tally") -> "Tally":
        ranges = {
            name: (min(low, other_low), max(high, other_high))
            for (name, (low, high)), (other_low, other_high) in zip(
                self.ranges.items(), other.ranges.values(), strict=True
            )
        }
        return Tally(
            self.total + other.total,
            self.used + other.used,
            self.nobs + other.nobs,
            add(self.missing, other.missing),
            self.zero_weight + other.zero_weight,
            self.log_weights + other.log_weights,
            ranges,
            add(self.set_aside, other.set_aside),
        )


@dataclass(frozen=True, eq=False, slots=True)
class Frame:
    """The `size` rows of `batch` that `keep` marks (all, for None), with no missing values."""

    batch: Batch
    used_columns: RequiredColumns
    keep: pl.Series | None
    size: int
    numbers: Mapping[str, Any]
    labels: Mapping[str, Column]
    missing: Mapping[str, int]
    zero_weight: int
    ranges: Mapping[str, tuple[float, float]]
    unwanted: int = 0
    """How many rows do not meet the option `where`."""
    loops: Loops = NUMPY_LOOPS
    """Those that suit the size of the whole job."""
    memory: dict[Any, Any] | None = None
    """In a large job: what has been worked out from its columns."""

    def once(self, purpose: object, column: Column, work: Callable[[], T]) -> T:
        """`work`, which depends only on its purpose and a column, and must not be written to."""
        if self.memory is None or not any(column is own for own in self.labels.values()):
            return work()
        if (purpose, id(column)) not in self.memory:
            # Holding the column keeps its identity from passing to another.
            self.memory[purpose, id(column)] = column, work()
        return self.memory[purpose, id(column)][1]  # type: ignore[no-any-return]

    @property
    def marks(self) -> Mask | None:
        """`keep`, in which null stands for false, as an array."""
        return None if self.keep is None else _as_mask(self.keep)

    @property
    def index(self) -> Indices:
        """Where each row is in the data, counted from 0."""
        if not self.batch.is_numbered:
            raise UnnumberedRowsError
        return self.batch.start + self._places

    @property
    def _places(self) -> Indices:
        return np.arange(self.size) if (marks := self.marks) is None else marks.nonzero()[0]

    @property
    def precision(self) -> Floats | None:
        """The precision weights."""
        if self.used_columns.trials is not None:
            return self.used_columns.trials(self)
        return None if self.used_columns.weights is None else self.floats(self.used_columns.weights)

    @property
    def counts(self) -> Floats | None:
        """How many observations each row stands for."""
        return None if self.used_columns.counts is None else self.floats(self.used_columns.counts)

    @property
    def sampling_weights(self) -> Floats | None:
        """The sampling weights, scaled to average 1 over the observations used."""
        column = self.used_columns.sampling_weights
        return None if column is None else self.floats(column.name) / column.mean

    @property
    def average_weights(self) -> Floats | None:
        """Each row's weight in an average over the data: its count times its sampling weight.

        Over all rows used they sum to `nobs`. Precision weights play no part.
        """
        return times(self.counts, self.sampling_weights)

    def floats(self, name: str) -> Floats:
        """A column as float64."""
        return np.asarray(self.numbers[name], dtype=np.float64)

    def where(self, wanted: Mask | pl.Series) -> "Frame":
        """Only the wanted rows."""
        keep = mask = wanted if isinstance(wanted, pl.Series) else pl.Series(wanted)
        if (marks := self.marks) is not None:
            marks = marks.copy()
            marks[marks] = _as_mask(mask)
            keep = pl.Series(marks)
        columns, kept = [*self.numbers.values(), *self.labels.values()], {}
        if not isinstance(wanted, pl.Series):
            arrays = {id(own): own for own in columns if not isinstance(own, pl.Series)}
            kept = dict(zip(arrays, self.loops.kept([*arrays.values()], wanted), strict=True))

        def picked(values: Column) -> Column:
            if isinstance(values, pl.Series):
                return values.filter(mask)
            # Neither conversion copies.
            return kept[id(values)] if kept else pl.Series(values).filter(mask).to_numpy()

        return replace(
            self,
            keep=keep,
            size=int(mask.sum()),
            numbers={name: picked(values) for name, values in self.numbers.items()},
            labels={name: picked(values) for name, values in self.labels.items()},
        )

    def scatter(self, values: Floats) -> Floats:
        """Put per-row results, on the last axis, back among all the batch's rows, with NaN."""
        if (kept := self.marks) is None:
            return values
        result = np.full((*values.shape[:-1], self.batch.size), np.nan)
        # NumPy masks one axis several times faster than the last of two.
        for at in np.ndindex(values.shape[:-1]):
            result[at][kept] = values[at]
        return result

    def refuse(self, bad: Mask, before: str, after: str) -> RowError:
        """An error at the first bad row."""
        return RowError(before, self.batch.start + int(self._places[bad.argmax()]), after)

    def tally(self, precision: Floats | None = None) -> Tally:
        """Count this batch's rows, and sum the logs of their precision weights."""
        counts = self.counts
        # A row that a variance model leaves out has precision zero, and adds nothing.
        logs = None if precision is None else times(np.log(precision + (precision == 0)), counts)
        return Tally(
            self.batch.size,
            self.size,
            self.size if counts is None else round(counts.sum()),
            self.missing,
            self.zero_weight,
            0.0 if logs is None else float(logs.sum()),
            self.ranges,
            {UNWANTED: self.unwanted} if self.unwanted else {},
        )


def as_numbers(values: Column, kind: Kind) -> Any:
    """A column as a NumPy array, with NaN where missing. Times take the unit of `kind`."""
    if not isinstance(values, pl.Series):
        return values
    dtype = values.dtype
    if dtype.is_temporal():
        if isinstance(dtype, pl.Date):
            return values.to_physical().cast(pl.Float64).to_numpy() * (
                1 if kind == "date" else _SECONDS_PER_DAY
            )
        ticks = _TICKS_PER_SECOND[getattr(dtype, "time_unit", "ns")]
        unit = ticks * _SECONDS_PER_DAY if kind == "date" else ticks
        return values.to_physical().to_numpy() / unit
    if isinstance(dtype, pl.Float64 | pl.Float32 | pl.Int64 | pl.Int32):
        return values.to_numpy()
    return values.cast(pl.Float64).to_numpy()


def _as_mask(truths: pl.Series) -> Mask:
    return (truths.fill_null(False) if truths.has_nulls() else truths).to_numpy()


def _nulls(columns: Mapping[str, Column], optional: Collection[str]) -> dict[str, pl.Series]:
    return {
        name: values
        for name, values in columns.items()
        if isinstance(values, pl.Series) and values.has_nulls() and name not in optional
    }


def _not_nan(values: Column) -> Mask | None:
    """Where a column without nulls is not NaN, or None if that is everywhere."""
    if isinstance(values, pl.Series):
        return _not_nan(values.to_numpy()) if values.dtype.is_float() else None
    if values.dtype.kind != "f" or not math.isnan(np.minimum.reduce(values, initial=0.0)):
        return None
    return values == values  # type: ignore[no-any-return]


def _not_null(values: pl.Series) -> pl.Series:
    """True, or else false or null. A comparison starts no query, but is slow on much text."""
    is_long_text = len(values) > 25 * FEW_ROWS and values.dtype == pl.String
    return values.is_not_null() if is_long_text else values == values


def _drop_missing(frame: Frame, nulls: Mapping[str, pl.Series], search: Iterable[str]) -> Frame:
    """Drop the rows that are null in any of `nulls`, or NaN in any column to `search`."""
    columns = {**frame.numbers, **frame.labels}
    masks = {name: mask for name in search if (mask := _not_nan(columns[name])) is not None}
    if not masks and not nulls:
        return frame
    missing = {name: frame.size - int(np.count_nonzero(mask)) for name, mask in masks.items()}
    missing |= {name: values.null_count() for name, values in nulls.items()}
    present: list[Any] = [reduce(operator.and_, masks.values())] if masks else []
    if len(nulls) > _FEW_WITH_NULLS:
        table = pl.DataFrame([values.alias(str(at)) for at, values in enumerate(nulls.values())])
        present = [table.select(_COMPLETE).to_series(), *map(pl.Series, present)]
    elif nulls:
        present = [*map(_not_null, nulls.values()), *map(pl.Series, present)]
    return replace(frame.where(reduce(operator.and_, present)), missing=add(frame.missing, missing))


def _spans(numbers: Mapping[str, Any], size: int, loops: Loops) -> dict[str, tuple[float, float]]:
    return dict(zip(numbers, loops.spans([*numbers.values()], size), strict=True))


def loops_over(source: Source, used_columns: RequiredColumns, tally: Tally | None = None) -> Loops:
    """The inner loops for a job of this size, which for a file is not known before a pass."""
    rows = source.size(used_columns.names) if tally is None else tally.total
    threads = source.threads or available_threads()
    return loops_for((rows or 0) * len(used_columns.names), partial(run_ahead, threads=threads))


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
    return replace(frame.where(positive), zero_weight=zeros)


def read_frame(
    batch: Batch,
    used_columns: RequiredColumns,
    incomplete: Collection[str] | None = None,
    loops: Loops = NUMPY_LOOPS,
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
    labels = {name: batch.columns[name] for name in used_columns.labels}
    keep, size = None, batch.size
    if used_columns.where is not None:
        whole = Frame(batch, used_columns, None, size, numbers, labels, {}, 0, {})
        part = whole.where(used_columns.where.holds(batch))
        keep, size, numbers, labels = part.keep, part.size, {**part.numbers}, {**part.labels}
    optional: Collection[str] = ()
    if (filling := used_columns.filling) is not None:
        optional = filling.columns
        for name in numbers.keys() & filling.medians.keys():
            values = as_numbers(numbers[name], used_columns.numbers[name])
            numbers[name] = filled(values, filling.medians[name])
    nulls: dict[str, pl.Series] = {}
    if labels or set(map(type, numbers.values())) != {np.ndarray}:
        nulls = _nulls(numbers | labels, optional)
        if not nulls:
            numbers = {
                name: as_numbers(numbers[name], kind) for name, kind in used_columns.numbers.items()
            }
    ranges: dict[str, tuple[float, float]] = {}
    search = [*(numbers | labels)] if incomplete is None else incomplete
    if incomplete is None and not nulls:
        # The range is needed anyway, and shows any NaN.
        ranges = _spans(numbers, size, loops)
        search = [name for name, (low, _) in ranges.items() if low != low] + [*labels]

    frame = Frame(
        batch, used_columns, keep, size, numbers, labels, {}, 0, ranges, batch.size - size, loops
    )
    search = [name for name in search if name not in nulls and name not in optional]
    frame = _drop_missing(frame, nulls, search)
    if nulls:
        converted = {
            name: as_numbers(frame.numbers[name], used_columns.numbers[name]) for name in numbers
        }
        frame = _drop_missing(replace(frame, numbers=converted), {}, nulls)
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
    if used_columns.keep is not None and not (wanted := used_columns.keep(frame)).all():
        frame = frame.where(wanted)
    if used_columns.uncounted is not None and (counts := used_columns.counts) is not None:
        fewer = frame.floats(counts) - used_columns.uncounted(frame)
        frame = replace(frame, numbers={**frame.numbers, counts: fewer})
    if incomplete is None:
        if frame.keep is not None:
            ranges.update(_spans(frame.numbers, frame.size, loops))
        for name, (low, high) in ranges.items():
            if low == -inf or high == inf:
                raise frame.refuse(
                    np.isinf(frame.numbers[name]),
                    f"Column {name!r} is infinite",
                    ". Correct the value, or make it missing to drop the row.",
                )
    return frame

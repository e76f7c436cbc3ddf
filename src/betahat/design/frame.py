"""The usable rows of a batch, and a count of those that are not."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from betahat.design.filling import Filling
from betahat.errors import DataError
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import times
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops, loops_for
from betahat.records import changed, record
from betahat.sources.arrow_text import ArrowText, narrowed
from betahat.sources.batch import (
    Batch,
    Column,
    Kind,
    Stored,
    Uncopied,
    UnnumberedRowsError,
    for_any_reader,
    stored,
)
from betahat.sources.source import Source, add
from betahat.sources.tables.columns import SHARED_TYPES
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

    def narrows(self, other: "RequiredColumns") -> bool:
        """Whether these are the other's rows, but for those that `keep` leaves out."""
        names = (each.name for each in fields(self) if each.name != "keep")
        is_same = all(getattr(self, name) == getattr(other, name) for name in names)
        return is_same and self.keep is not None and not (other.keep or other.uncounted)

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


@record
class Frame:
    """The `size` rows of `batch` that have `marks` (all, for None), with no missing values."""

    batch: Batch
    used_columns: RequiredColumns
    marks: Mask | None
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
    """In a large job or a held frame: what has been worked out from its columns."""

    def once(self, purpose: object, column: Stored, work: Callable[[], T]) -> T:
        """`work`, which depends only on its purpose and a column, and must not be written to."""
        if self.memory is None or not any(column is own for own in stored(self.labels).values()):
            return work()
        if (purpose, id(column)) not in self.memory:
            # Holding the column keeps its identity from passing to another.
            self.memory[purpose, id(column)] = column, work()
        return self.memory[purpose, id(column)][1]  # type: ignore[no-any-return]

    @property
    def stored(self) -> Mapping[str, Any]:
        """`numbers`, in the form that costs least for `loops` to read."""
        return stored(self.numbers)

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

    def where(self, wanted: Mask) -> "Frame":
        """Only the wanted rows."""
        labels = stored(self.labels)
        columns = [*self.stored.values(), *labels.values()]
        arrays = [own for own in columns if not isinstance(own, pl.Series | ArrowText)]
        mask: Any = (
            pl.Series(wanted) if any(isinstance(own, pl.Series) for own in columns) else None
        )
        of_arrays = iter(self.loops.kept(arrays, wanted))

        def picked(values: Any) -> Any:
            if isinstance(values, ArrowText):
                return values.where(wanted)
            if isinstance(values, pl.Series):
                return values.filter(mask)
            return next(of_arrays)

        numbers = {name: picked(own) for name, own in self.stored.items()}
        return changed(
            self,
            marks=narrowed(self.marks, wanted),
            size=int(np.count_nonzero(wanted)),
            numbers=Uncopied(numbers) if self.loops.is_compiled else numbers,
            labels=for_any_reader({name: picked(own) for name, own in labels.items()}),
        )

    def keeping(self, wanted: Mask) -> "Frame":
        """`where`, with a memory of its own that starts with the codes found so far."""
        if self.memory is None:
            return self.where(wanted)
        frame, memory = self.where(wanted), {}
        pairs = zip(stored(self.labels).values(), stored(frame.labels).values(), strict=True)
        kept = {id(before): after for before, after in pairs}
        for (purpose, column), (_, found) in [*self.memory.items()]:
            if column in kept and isinstance(found, np.ndarray):
                (codes,) = self.loops.kept([found], wanted)
                memory[purpose, id(kept[column])] = kept[column], np.asarray(codes)
        return changed(frame, memory=memory)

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
    if type(dtype) in SHARED_TYPES:
        return values.to_numpy()
    return values.cast(pl.Float64).to_numpy()


def loops_over(source: Source, used_columns: RequiredColumns, tally: Tally | None = None) -> Loops:
    """The inner loops for a job of this size, which for a file is not known before a pass."""
    rows = source.size(used_columns.names) if tally is None else tally.total
    cells = (rows or 0) * len(used_columns.names)
    if not loops_for(cells).is_compiled:
        return NUMPY_LOOPS
    return loops_for(cells, partial(run_ahead, threads=source.threads or available_threads()))

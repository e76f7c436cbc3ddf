"""Rows in order of unit and time, and the step from one period to the next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from betahat.design.frame import Frame
from betahat.design.variables.keys import keys_in, keys_of
from betahat.errors import DataError, listing
from betahat.linalg.arrays import Indices, Mask
from betahat.linalg.grouped import Keys, scramble, sorted_keys, sorting
from betahat.linalg.kernels.loops import NUMPY_LOOPS
from betahat.sources.batch import Batch, as_series, codes_behind
from betahat.sources.source import Source

READ_ROWS = 1 << 17
_UNITS = ("number", "month", "day", "microsecond")
_SHORTEST_MONTH = 25  # From one month's last working day to the next's.

Stamps = tuple[list[Indices], list[Keys], list[pl.Series]]
"""For each batch: its rows' numbers in the data, a key for their units, and their times."""


def unit_keys(frame: Frame, units: Sequence[str]) -> Keys:
    """Equal for rows that agree in all these columns."""
    keys = np.zeros(frame.size, dtype=np.int64)
    for name in units:
        keys = scramble(keys).view(np.int64) ^ keys_in(frame, name)
    return keys


def stamps_of(frame: Frame, order: str, units: Sequence[str]) -> Stamps:
    """What a timeline needs of one batch."""
    times = as_series(frame.batch.columns[order])
    if order in frame.batch.value_codes:
        times = codes_behind(times, frame.batch.value_codes[order])
    if frame.marks is not None:
        times = times.filter(frame.marks)
    # A copy, since a column of a file's batch can keep all the others alive.
    return [frame.index], [unit_keys(frame, units)], [times.gather(np.arange(len(times)))]


@dataclass(frozen=True)
class Step:
    """The length of one period."""

    unit: str
    size: int

    def as_constants(self) -> tuple[float, ...]:
        """For a design to keep, so that new rows are lagged alike."""
        return float(_UNITS.index(self.unit)), float(self.size)

    @staticmethod
    def from_constants(constants: Sequence[float]) -> "Step":
        """The inverse of `as_constants`."""
        return Step(_UNITS[int(constants[0])], int(constants[1]))


def _unclear(order: str, problem: str) -> DataError:
    return DataError(
        f"The step from one period to the next is unclear, because {order!r} {problem}. Give as "
        "order= a column that counts the periods in whole numbers, such as the rank of each time."
    )


def _ticks(times: pl.Series, unit: str, order: str) -> Keys:
    if (unit == "number") == times.dtype.is_temporal():
        raise DataError(f"Column {order!r} must hold the same kind of time as it did in the fit.")
    if unit == "month":
        times = times.dt.year().cast(pl.Int64) * 12 + times.dt.month()
    elif unit == "day":
        times = times.dt.date().to_physical()
    elif unit == "microsecond" and isinstance(times.dtype, pl.Date | pl.Datetime):
        times = times.dt.epoch("us")
    elif unit == "microsecond":
        times = times.cast(pl.Duration("ns")).dt.total_microseconds()
    elif not times.dtype.is_integer():
        values = times.cast(pl.Float64).to_numpy()
        if ((values != np.floor(values)) | (np.abs(values) > 2**53)).any():
            raise _unclear(order, "holds neither whole numbers nor dates")
    return times.cast(pl.Int64).to_numpy()


def _spells_dates(ticks: Keys) -> bool:
    """Whether numbers look like 20243 or 202412, where the next period is not one more."""
    return any(
        ticks[0] > 1000 * base
        and len(ticks) > 4
        and ticks[0] // base < ticks[-1] // base
        and (ticks % base).min() >= 1
        and (ticks % base).max() <= most
        for base, most in ((10, 4), (100, 31))
    )


def _calendar_unit(times: pl.Series, order: str) -> str:
    if not isinstance(times.dtype, pl.Date | pl.Datetime):
        return "microsecond"
    if isinstance(times.dtype, pl.Datetime) and times.dt.time().n_unique() > 1:
        return "microsecond"
    days, months = (np.diff(_ticks(times, unit, order)) for unit in ("day", "month"))
    if days.min() >= _SHORTEST_MONTH and months.min() > 0 and (days % 7).any():
        return "month"
    if days.min() == 1 and days.sum() >= 14 and not (times.dt.weekday() > 5).any():
        raise _unclear(order, "has no weekends, and Monday may or may not follow Friday")
    return "day"


def step_of(times: pl.Series, order: str) -> Step:
    """From distinct times in order: 1 for whole numbers, and the calendar's step for dates."""
    if len(times) < 2:
        raise DataError(f"Column {order!r} has only one time, so no row comes before another.")
    unit = _calendar_unit(times, order) if times.dtype.is_temporal() else "number"
    ticks = _ticks(times, unit, order)
    gaps = np.diff(ticks)
    if unit == "number":
        if gaps.min() > 1:
            raise _unclear(order, f"never moves by less than {gaps.min():,}")
        if _spells_dates(ticks):
            raise _unclear(order, f"seems to spell out dates, as in {ticks[0]}")
        return Step(unit, 1)
    size = int(np.gcd.reduce(gaps))
    if not size or np.count_nonzero(gaps == size) < math.ceil(len(gaps) / 2):
        raise _unclear(order, "is not evenly spaced")
    return Step(unit, size)


def _periods(times: pl.Series) -> tuple[pl.Series, Indices]:
    """The distinct times in order, and each row's place among them."""
    rows, places = NUMPY_LOOPS.distinct(scramble(keys_of(times)).view(np.int64))
    fewer = times.gather(rows)
    return fewer.unique().sort(), (fewer.rank("dense").to_numpy().astype(np.intp) - 1).take(places)


def _as_met(keys: Keys) -> Indices:
    """Number units in the order in which they first appear, so that sorted data stays as it is."""
    rows, places = NUMPY_LOOPS.distinct(keys)
    distinct, codes = sorted_keys(keys.take(rows))
    codes, firsts = codes.take(places), np.full(len(distinct), len(keys))
    np.minimum.at(firsts, codes, np.arange(len(keys)))
    return firsts.argsort().argsort().take(codes)


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows, sorted by unit and then by time."""

    order: str
    rows: Indices
    """Their numbers in the data."""
    units: Indices
    """Counted from 0, in this order."""
    periods: Indices
    """Their places among `times`."""
    times: pl.Series
    """Every time that occurs, in order."""

    @staticmethod
    def of(stamps: Stamps, source: Source, order: str, units: Sequence[str]) -> "Timeline":
        """Sort the rows, and refuse a time that a unit has twice."""
        rows, keys = np.concatenate(stamps[0]), np.concatenate(stamps[1])
        times = pl.concat([each.to_frame() for each in stamps[2]], how="vertical_relaxed")[:, 0]
        times, periods = _periods(times)
        codes = _as_met(keys)
        ranks, cells = sorting(codes * len(times) + periods)
        line = Timeline(order, rows[ranks], codes[ranks], periods[ranks], times)
        if (repeated := cells[1:] == cells[:-1]).any():
            at = int(repeated.argmax())
            raise _repeated(source, order, units, *line.rows[at : at + 2].tolist())
        return line

    @cached_property
    def starts(self) -> Mask:
        """The first row of each unit."""
        return np.asarray(np.diff(self.units, prepend=-1) != 0)

    def gaps(self) -> Indices:
        """How many periods each row comes after the one before it; zero for a unit's first."""
        step = step_of(self.times, self.order)
        ticks = self.ticks(step)[self.periods]
        return np.where(self.starts, 0, np.diff(ticks, prepend=0) // step.size)

    def ticks(self, step: Step) -> Keys:
        """Each distinct time, in the step's unit."""
        ticks = _ticks(self.times, step.unit, self.order)
        if not np.diff(ticks).all():
            raise DataError(
                f"Column {self.order!r} has two times in one {step.unit}, and the fit had one at "
                "most. Give one row for each period."
            )
        return ticks

    def earlier(self, step: Step, periods: int) -> Indices:
        """For each row, the place of its unit's row that many periods before; -1 for none."""
        ticks, count = self.ticks(step), len(self.times)
        wanted = ticks - periods * step.size
        found = ticks.searchsorted(wanted).clip(max=count - 1)
        cells, targets = (self.units * count + each for each in (self.periods, found[self.periods]))
        places = cells.searchsorted(targets).clip(max=len(cells) - 1)
        exists = (ticks[found] == wanted)[self.periods] & (cells[places] == targets)
        return np.where(exists, places, -1)


def _repeated(
    source: Source, order: str, units: Sequence[str], first: int, second: int
) -> DataError:
    names = [*dict.fromkeys([order, *units])]

    def values(batch: Batch) -> list[str]:
        if not 0 <= (at := first - batch.start) < batch.size:
            return []
        return [f"{name} = {as_series(batch.columns[name])[at]}" for name in names]

    time, *unit = source.reduce(names, values, READ_ROWS)
    places = f"in {source.locate(first)} and {source.locate(second)}"
    if not unit:
        return DataError(
            f"order={order!r} must give each row its own time, but {time} appears more than once, "
            f"{places}. For several series in one table, name their column in panel=."
        )
    return DataError(
        f"Each unit must have a time only once, but {time} appears more than once for "
        f"{listing(unit)}, {places}. Drop or average the repeats, or give a finer panel=."
    )

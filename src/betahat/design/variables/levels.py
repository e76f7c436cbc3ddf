"""Levels that do not depend on how a column is stored: its unit of time, or its precision."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.sources.batch import LONG_INTEGERS

_EMPTY_FRACTION = r"(\.\d*[1-9])0*|\.0+"
_OFFSET = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?[-+]\d\d:\d\d")


def _trimmed(text: pl.Series) -> pl.Series:
    """Times without what only shows their storage: trailing zeros, UTC's offset and midnight."""
    text = text.str.replace(_EMPTY_FRACTION, "${1}")
    return text.str.strip_suffix("+00:00").str.strip_suffix(" 00:00:00")


def _in_utc(text: str) -> str:
    if not _OFFSET.fullmatch(text):
        return text
    # Offsets are whole minutes, and datetime would drop nanoseconds.
    minute = datetime.fromisoformat(text).astimezone(UTC).isoformat(" ", "minutes")
    return minute[:16] + text[16:-6]


def time_places(levels: pl.Series) -> dict[str, int]:
    """The place of each level, by the text that its time has in UTC."""
    texts = _trimmed(pl.Series([_in_utc(level) for level in levels], dtype=pl.String))
    return {text: place for place, text in enumerate(texts)}


def _as_times_of_day(places: Mapping[str, int], durations: pl.Series) -> list[int]:
    """The places of durations among times of day, as which a clock column may also be stored."""
    seconds = durations.dt.total_microseconds() / 1e6
    clock = _trimmed((durations + datetime(1970, 1, 1)).dt.time().dt.to_string("iso"))
    return [
        places.get(text, -1) if 0 <= length < 86_400 else -1
        for text, length in zip(clock, seconds, strict=True)
    ]


def find_times(places: Mapping[str, int], times: pl.Series) -> Indices:
    """Each time's place among the levels, or -1. A time without a zone is in UTC."""
    if isinstance(times.dtype, pl.Datetime):
        times = times.to_physical().cast(pl.Datetime(times.dtype.time_unit))
    distinct = times.unique().sort()
    found = [places.get(text, -1) for text in _trimmed(distinct.dt.to_string("iso"))]
    if isinstance(times.dtype, pl.Duration) and max(found, default=0) < 0:
        found = _as_times_of_day(places, distinct)
    ticks = distinct.to_physical().to_numpy()
    return np.array(found, dtype=np.intp)[ticks.searchsorted(times.to_physical().to_numpy())]


def _single(values: Any) -> Any:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _is_rounded(values: Floats) -> Mask:
    """Where a value is a fraction as float32 holds it, such as 0.10000000149 for 0.1."""
    rounded: Mask = (_single(values) == values) & (values != np.floor(values))
    rounded[rounded] = _single(values[rounded]).astype(str).astype(np.float64) != values[rounded]
    return rounded


def find_rounded(levels: Any, values: Any) -> Indices:
    """Each value's place among levels that match it but for rounding to float32, or -1."""
    distinct, rows = np.unique(values.astype(np.float64), return_inverse=True)
    levels = levels.astype(np.float64)
    order = levels.argsort()
    found = order.take(_single(levels[order]).searchsorted(_single(distinct)), mode="clip")
    nearest = levels[found]
    matches = (_single(nearest) == _single(distinct)) & (
        _is_rounded(nearest) | _is_rounded(distinct)
    )
    return np.where(matches, found, -1)[rows]


def _unrounded(values: Floats) -> Floats:
    """Without float32's copies of other levels, and with 0.1 where it has stored 0.10000000149."""
    rounded = _is_rounded(values)
    exact = values[~rounded]
    lone = values[rounded & ~np.isin(_single(values), _single(exact))]
    # float32 keeps any number of six digits.
    short = np.array([float(f"{value:.6g}") for value in lone.tolist()])
    return np.concatenate([exact, np.where(_single(short) == lone, short, lone)])


def settled(distinct: pl.Series) -> pl.Series:
    """A column's distinct values as levels, in order. Dates and times become text."""
    if distinct.dtype.is_temporal():
        return _trimmed(distinct.sort().dt.to_string("iso"))
    if distinct.dtype in LONG_INTEGERS:
        short = distinct.sort().cast(pl.Int64, strict=False)
        return distinct.sort().cast(pl.String) if short.has_nulls() else short
    if distinct.dtype.is_float():
        distinct = pl.Series(_unrounded(distinct.cast(pl.Float64).to_numpy()))
    # NumPy sorts many whole numbers several times faster.
    is_plain = distinct.dtype in (pl.Int32, pl.Int64) and not distinct.has_nulls()
    if not is_plain:
        return distinct.sort()
    return distinct if distinct.is_sorted() else pl.Series(np.sort(distinct.to_numpy()))

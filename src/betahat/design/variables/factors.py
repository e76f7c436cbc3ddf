"""Factors: their levels, and each row's level as an integer code."""

import threading
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from betahat.design.filling import is_missing
from betahat.design.frame import FEW_ROWS, Frame
from betahat.design.variables.coded_levels import label_with_code
from betahat.design.variables.expressions import Constants, evaluate_levels
from betahat.design.variables.keys import Distinct, digests_of
from betahat.design.variables.levels import (
    find_rounded,
    find_times,
    settled,
    time_places,
)
from betahat.design.variables.queries import Learner, Query
from betahat.design.variables.specification import factor_operand
from betahat.errors import DataError, FormulaError, listing, suggestion
from betahat.formula.syntax import Call, Expr, Name, quote
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops
from betahat.sources.arrow_text import ArrowText, buffers_of
from betahat.sources.batch import (
    LONG_INTEGERS,
    Column,
    Numbers,
    Stored,
    ValueCodes,
    as_read,
    as_series,
    codes_behind,
    kind_of,
    stored,
)
from betahat.sources.forking import require_polars_threads
from betahat.sources.source import Source

Level = str | float | bool
MISSING = -2
_LONGEST_TABLE = 1 << 22
_MOST_LOOKED_UP = 20_000
_building = threading.Lock()
OR_NULL = 'Correct the value, or pass unseen="null" to leave such predictions empty.'
_OR_POOL = f"{OR_NULL} A fit with rare= predicts new levels too."


def level_label(level: Level) -> str:
    """A level as it appears in a term's name."""
    if isinstance(level, float) and level.is_integer() and abs(level) < 1e15:
        return str(int(level))
    return str(level)


def checksum(level: Level) -> int:
    """A number by which a level can be recognised, without being named."""
    return zlib.crc32(level_label(level).encode())


def factor_values(variable: Expr, frame: Frame, constants: Constants) -> Column:
    """The values that a factor groups by."""
    values: Column = as_read(_stored_values(variable, frame, constants))
    return values


def _stored_values(variable: Expr, frame: Frame, constants: Constants) -> Stored:
    require_polars_threads()
    operand = factor_operand(variable)
    if not isinstance(operand, Name):
        return evaluate_levels(operand, frame, constants)
    column: Stored = stored(frame.labels)[operand.name]
    is_decimal = isinstance(column, pl.Series) and column.dtype.is_decimal()
    return as_read(column).cast(pl.Float64) if is_decimal else column


@dataclass(frozen=True, eq=False)
class Pooling:
    """The levels that stand for themselves, which come first, and the codes of all other values."""

    kept: "Factor"
    missing: int
    unseen: int
    """For a level that is rare or new; -1 if there is none."""
    checksums: frozenset[int]
    """Those of the rare levels, which tell them from new ones."""


def with_few_repeats(variable: Expr, frame: Frame, constants: Constants, is_declared: bool) -> Any:
    """Values from which to learn a factor's levels, or their places among the declared ones."""
    column = _stored_values(variable, frame, constants)
    if isinstance(column, Numbers) or kind_of(column.dtype) != "text":
        return as_read(column)
    if is_declared and isinstance(column, ArrowText) and frame.used_columns.filling is None:
        return column.marked_codes()
    if frame.used_columns.filling is not None and column.has_nulls():
        column = as_read(column).drop_nulls()
    if isinstance(column, ArrowText) or frame.loops.is_compiled:
        return Distinct.within(frame, column).values
    return column


@dataclass(frozen=True, eq=False)
class Factor:
    """A variable with its levels in order."""

    variable: Expr
    levels: pl.Series
    value_codes: ValueCodes = field(default_factory=dict)
    """For a labelled column, by which a number can name a level."""
    pooling: Pooling | None = None

    as_met: pl.Series | None = None
    """Many whole-number levels in an order that keeps those of neighbouring rows together."""

    @staticmethod
    def of(variable: Expr, levels: Iterable[Level]) -> "Factor":
        """A factor from plain values."""
        return Factor(variable, pl.Series(list(levels)))

    @cached_property
    def values(self) -> tuple[Level, ...]:
        """The levels as Python values."""
        return tuple(self.levels.to_list())

    @property
    def labels(self) -> list[str]:
        """The levels as text."""
        if self.levels.dtype == pl.String:
            return list(map(str, self.values))
        return [level_label(level) for level in self.values]

    def label_of(self, level: Level) -> str:
        """The label of the level that a user names, perhaps by its code."""
        return label_with_code(self.variable.label, level, self.value_codes) or level_label(level)

    @property
    def sum_coded(self) -> bool:
        """Whether effects sum to zero, rather than compare with a reference level."""
        return isinstance(self.variable, Call) and self.variable.options.get("coding") == "sum"

    @property
    def reference(self) -> int:
        """The level without a column of its own: `ref`, else the first (the last for sums)."""
        wanted = self.variable.options.get("ref") if isinstance(self.variable, Call) else None
        if wanted is None or isinstance(wanted, tuple):
            return len(self.levels) - 1 if self.sum_coded else 0
        return self.place_of(wanted)

    def place_of(self, wanted: Level) -> int:
        """Where a level that the formula names is among the levels."""
        label = level_label(wanted)
        if label not in self.labels:
            label = self.label_of(wanted)
        if label not in self.labels:
            raise FormulaError(
                f"{self.variable.text}: {label!r} is not a level in the rows used. "
                + suggestion(label, self.labels, "levels")
            )
        return self.labels.index(label)

    def coding(self, full: bool) -> Floats:
        """Each level's row of columns: one for every level, or for all but the reference."""
        matrix = np.eye(len(self.levels))
        if full:
            return matrix
        matrix[self.reference] = -1 if self.sum_coded else 0
        return np.delete(matrix, self.reference, axis=1)

    @cached_property
    def _time_places(self) -> dict[str, int]:
        return time_places(self.levels)

    @cached_property
    def _text_places(self) -> dict[Level, int]:
        return {level: place for place, level in enumerate(self.values)}

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.levels)

    @cached_property
    def _lookup(self) -> range | tuple[int, Indices] | None:
        """Consecutive levels; or for whole ones in a short range, codes by value between -1s."""
        levels = self.levels.to_numpy()
        low, high = float(levels.min()), float(levels.max())
        has_fractions = levels.dtype.kind == "f" and (levels != np.floor(levels)).any()
        longest = min(_LONGEST_TABLE, 1000 * len(levels))
        if max(-low, high) >= 2**52 or has_fractions:
            return None
        if high - low + 1 == len(levels) and (levels[1:] > levels[:-1]).all():
            return range(int(low), int(high) + 1)
        if high - low >= longest:
            return None
        table = np.full(int(high - low) + 3, -1)
        table[levels.astype(np.intp) - (int(low) - 1)] = np.arange(len(levels))
        return int(low) - 1, table

    @cached_property
    def _finders(self) -> dict[bool, Callable[[Any], Indices]]:
        return {}

    def _finder(self, loops: Loops) -> Callable[[Any], Indices]:
        with _building:
            if loops.is_compiled not in self._finders:
                levels = self.levels
                keys = digests_of(levels, loops) if levels.dtype == pl.String else levels.to_numpy()
                self._finders[loops.is_compiled] = loops.finder(keys)
        return self._finders[loops.is_compiled]

    def find(self, frame: Frame, constants: Constants) -> Indices:
        """Each row's code, or -1 where its level is not known."""
        if self.pooling is None:
            own = _stored_values(self.variable, frame, constants)
            return frame.once(self, own, lambda: self._places(own, frame))
        column = factor_values(self.variable, frame, constants)
        is_text = isinstance(column, pl.Series) and column.dtype == pl.String
        if is_text and self.levels.dtype != self.pooling.kept.levels.dtype:
            # Rows that were made from the levels hold their labels, where the data has numbers.
            return np.where(is_missing(column), self.pooling.missing, self._places(column, frame))
        codes = self.pooling.kept.find_present(frame, constants)
        return np.select(
            [codes == MISSING, codes < 0], [self.pooling.missing, self.pooling.unseen], codes
        )

    def find_present(self, frame: Frame, constants: Constants) -> Indices:
        """`find` for a column that may have gaps, whose code is `MISSING`."""
        column = factor_values(self.variable, frame, constants)
        present = ~is_missing(column)
        codes = np.where(present, -1, MISSING)
        if present.any() and len(self.levels):
            known = column if present.all() else as_series(column).filter(present)
            codes[present] = self._places(known, frame)
        return codes

    def is_guessed(self, frame: Frame, constants: Constants) -> Mask:
        """The rows that are given the commonest level, for want of a pool."""
        if self.pooling is None:
            return np.zeros(frame.size, dtype=bool)
        kept = self.pooling.kept
        has_no_own = kept.find_present(frame, constants) < 0
        return has_no_own & (self.find(frame, constants) < len(kept.levels))

    def _places_by_code(self, text: ArrowText, loops: Loops) -> Indices:
        """The place of each entry of a column's one dictionary, which all its batches share."""
        assert text.by_code is not None
        find = self._finder(loops)
        with _building:
            if self not in text.by_code:
                text.by_code[self] = find(loops.digests(*buffers_of(text.array.dictionary)))
        return text.by_code[self]  # type: ignore[no-any-return]

    def _places(self, values: Stored, frame: Frame) -> Indices:
        is_many = self.levels.dtype == pl.String and min(len(values), len(self.levels)) > FEW_ROWS
        if is_many and isinstance(values, ArrowText) and values.by_code is not None:
            places = self._places_by_code(values, frame.loops)
            return frame.loops.look_up(places, 0, values.marked_codes())
        if self.levels.dtype == pl.String and max(len(values), len(self.levels)) > FEW_ROWS:
            own = as_series(as_read(values)) if isinstance(values, Numbers) else values
            distinct = Distinct.within(frame, own)
            if len(self.levels) > FEW_ROWS and kind_of(own.dtype) == "text":
                found = self._finder(frame.loops)(distinct.digests)
            else:
                found = self._find_text(distinct.values)
            return frame.loops.look_up(found, 0, distinct.places)
        operand, column = factor_operand(self.variable), as_read(values)
        if self.levels.dtype == pl.String:
            return self._find_text(as_series(column))
        if isinstance(operand, Name) and operand.name in frame.batch.value_codes:
            column = codes_behind(as_series(column), frame.batch.value_codes[operand.name])
        if isinstance(column, pl.Series) and column.dtype in LONG_INTEGERS:
            column = column.cast(pl.Int64, strict=False)
        numbers = column.to_numpy() if isinstance(column, pl.Series) else column
        return self._find_numbers(numbers, frame.loops)

    def _find_text(self, series: pl.Series) -> Indices:
        dtype = series.dtype
        if dtype.is_temporal():
            return find_times(self._time_places, series)
        if kind_of(dtype) == "text" and max(len(series), len(self.levels)) <= _MOST_LOOKED_UP:
            # Polars takes longer to start than so few take to look up.
            places = self._text_places
            return np.array([places.get(each, -1) for each in series.to_list()], dtype=np.intp)
        if self.value_codes and series.dtype.is_numeric():
            numbers = [self.value_codes[level] for level in self.levels]
            return Factor.of(self.variable, numbers)._find_numbers(series.to_numpy())
        if series.dtype.is_float():
            series = series.cast(pl.String).str.strip_suffix(".0")
        elif not isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum):
            series = series.cast(pl.String)
        codes = series.cast(self._enum, strict=False).to_physical()
        if codes.has_nulls():
            codes = codes.cast(pl.Int64).fill_null(-1)
        return codes.to_numpy().astype(np.intp)

    def _find_numbers(self, values: Any, loops: Loops = NUMPY_LOOPS) -> Indices:
        if (lookup := self._lookup) is not None:
            with np.errstate(invalid="ignore"):
                whole = values if values.dtype.kind == "i" else values.astype(np.intp)
            if values.dtype.kind != "f" or (whole == values).all():
                if isinstance(lookup, range):
                    return loops.places_in(lookup, whole)
                return loops.look_up(lookup[1], lookup[0], whole)
        levels = self.levels.to_numpy()
        are_whole = len(levels) > 0 and values.dtype.kind == levels.dtype.kind == "i"
        found = self._finder(loops if are_whole else NUMPY_LOOPS)(values)
        if values.dtype.kind == "f" and (unknown := found < 0).any():
            found[unknown] = find_rounded(levels, values[unknown])
        return found

    def codes(self, frame: Frame, constants: Constants, remedy: str = _OR_POOL) -> Indices:
        """Each row's code. A level that the fit never saw is an error."""
        codes = self.find(frame, constants)
        if codes.min(initial=0) < 0:
            column = as_series(factor_values(self.variable, frame, constants))
            raise frame.refuse(
                codes < 0,
                f"{self.variable.label} is {level_label(column[int(codes.argmin())])!r}",
                f", a level that the fit never saw. It knows {listing(map(repr, self.labels))}. "
                + remedy,
            )
        return codes


def _present_integers(values: Column, loops: Loops) -> pl.Series | None:
    """Distinct whole numbers: sorted if their range is short, or else as they appear."""
    if isinstance(values, pl.Series):
        if values.dtype not in (pl.Int32, pl.Int64):
            return None
        values = values.to_numpy()
    if values.dtype.kind != "i" or values.itemsize < 4 or not len(values):
        return None
    ((low, high),) = loops.spans([values], len(values))
    if high - low > 8 * len(values) or max(-low, high) >= 2**53:
        return pl.Series(values.take(loops.distinct(values)[0])) if loops.is_compiled else None
    present = loops.examples(values, range(int(low), int(high) + 1)) >= 0
    return pl.Series((np.flatnonzero(present) + int(low)).astype(values.dtype, copy=False))


def _distinct(variable: Expr, most: int | None, values: Any, loops: Loops) -> pl.Series:
    if (present := _present_integers(values, loops)) is not None:
        distinct = present
    elif isinstance(values, pl.Series) and values.dtype == pl.String and len(values) <= FEW_ROWS:
        # Polars takes longer to start than so few take to pool.
        distinct = pl.Series(list(dict.fromkeys(values.to_list())), dtype=pl.String)
    elif isinstance(values, pl.Series):
        distinct = values.alias("").unique()
    else:
        distinct = (
            pl.Series(np.unique(values)) if len(values) <= FEW_ROWS else pl.Series(values).unique()
        )
    if most is not None and len(distinct) > most:
        raise too_many_levels(variable, f"over {most:,} levels")
    return distinct


def too_many_levels(variable: Expr, amount: str) -> DataError:
    """The error for an identifier used as a factor."""
    return DataError(
        f"{variable.label} has {amount}, so it looks like an identifier rather than a category. "
        f"Leave it out (after a dot, write - {quote(variable.columns[0])}), or group its levels."
    )


def _releveled(factor: Factor) -> Factor:
    """The factor with the level that `relevel` names in front. As in R, a number is a place."""
    first: Any = getattr(factor.variable, "options", {}).get("first")
    if first is None or not len(factor.levels):
        return factor
    places = list(range(len(factor.levels)))
    if not isinstance(first, float):
        place = factor.place_of(first)
    elif first - 1 in places:
        place = int(first) - 1
    else:
        raise FormulaError(
            f"{factor.variable.text}: a number counts the levels, from 1 to {len(places)}. "
            f'To name a level, put it in quotes: ref="{level_label(first)}".'
        )
    places.remove(place)
    return Factor(factor.variable, factor.levels.gather([place, *places]))


def declared_levels(variable: Expr, source: Source) -> pl.Series | None:
    """Those that a source holds apart from the column that a factor groups by."""
    operand = factor_operand(variable)
    return source.declared_levels(operand.name) if isinstance(operand, Name) else None


def learn_levels(
    variable: Expr, most: int | None, source: Source, loops: Loops
) -> Learner[tuple[Factor, bool]]:
    """The levels in use, in their declared order or else sorted; and whether it was declared."""

    def pooled(runs: list[pl.Series]) -> pl.Series:
        return runs[0] if len(runs) == 1 else _distinct(variable, most, pl.concat(runs), loops)

    # Without a limit to watch, a few long runs cost less to hold than to pool.
    room = _LONGEST_TABLE // 4 if most is None else 0

    def merge(first: list[pl.Series], second: list[pl.Series]) -> list[pl.Series]:
        # Pooling only once runs pile up keeps the work linear when nearly every value is new.
        runs = first + second
        return [pooled(runs)] if sum(map(len, runs)) > max(4 * len(runs[0]), room) else runs

    found = pooled(
        (yield Query(lambda values, _: [_distinct(variable, most, values, loops)], merge))
    )
    if (missing := is_missing(found)).any():
        found = found.filter(~missing)
    if (declared := declared_levels(variable, source)) is not None:
        if found.dtype.is_integer():
            declared = declared.gather(found.sort())
        elif len(found) < len(declared):
            declared = declared.filter(declared.is_in(found.implode()))
        return _releveled(Factor(variable, declared.alias(""))), True
    if isinstance(found.dtype, pl.Enum):
        return _releveled(Factor(variable, found.sort().cast(pl.String))), True
    if isinstance(found.dtype, pl.Categorical):
        found = found.cast(pl.String)
    factor = Factor(variable, settled(found))
    if loops.is_compiled and found.dtype.is_signed_integer() and len(found) > FEW_ROWS:
        factor = replace(factor, as_met=None if found.is_sorted() else found)
    return _releveled(factor), found.dtype.is_temporal()

"""How a column's values are spelt, and the typed column that the text then stands for."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from betahat.errors import DataError
from betahat.sources.batch import kind_of
from betahat.sources.files.options import setting
from betahat.sources.files.values import numerals

LARGEST_EXACT = 2**53
_UNTIDY = r"[^!-~ ]|^ | $|  |^$"
_MANY_VALUES = 5_000
_DIGITS = r"^\+?[0-9]+$"


@dataclass
class StrayError(Exception):
    """A value that does not suit its column, in a row of a chunk, counted from 0."""

    row: int
    problem: str
    remedy: str | None
    """None if the value is the column's own name, which shows that another table has begun."""

    def at(self, place: str, line: int) -> DataError:
        """The error for the user, once the row's line in the file is known."""
        remedy = self.remedy or (
            f"A second table seems to start there. For the first, set "
            f"{setting('last_row', line - 1)}; for the second, {setting('skip_rows', line - 1)}. "
            "If they are parts of one table, delete the repeated names."
        )
        return DataError(f"{self.problem} in {place}. {remedy}")


class PlainNumbers(NamedTuple):
    """Unadorned numbers, with their decimal mark and their usual marker for missing."""

    decimal: str
    marker: str | None
    may_be_codes: bool
    """If so, leading zeros and digits beyond float64 must reach `convert` as text."""
    has_many_digits: bool = False


def _is_tidy(text: pl.Series) -> bool:
    # A long column has few distinct values as a rule, and finding them is quicker than the search.
    return not (text.unique() if len(text) > _MANY_VALUES else text).str.contains(_UNTIDY).any()


def tidy(text: pl.Series) -> pl.Series:
    """Text with single spaces, none at its ends, and composed accents. Null where blank."""
    if _is_tidy(text):
        return text
    text = text.str.normalize("NFC").str.replace_all(r"[\x00\u200b\ufeff]", "")
    return text.str.replace_all(r"\s+", " ").str.strip_chars().replace("", None)


def without(values: pl.Series, missing: tuple[str, ...]) -> pl.Series:
    """With the user's own markers as nulls. A number matches however it is written."""
    if not missing or not (values.dtype.is_numeric() or kind_of(values.dtype) == "text"):
        return values
    markers = pl.Series(missing)
    if values.dtype.is_numeric():
        numbers = markers.cast(pl.Float64, strict=False).drop_nulls()
        numbers = numbers.cast(values.dtype) if values.dtype.is_float() else numbers
        marked = values.cast(numbers.dtype).is_in(numbers.to_list())
    else:
        marked = values.cast(pl.String).is_in(missing)
    return values.clone().scatter(marked.arg_true(), None) if marked.any() else values


def largest_size(values: pl.Series) -> float:
    """The largest absolute value, or 0 if there is none."""
    ends: list[Any] = [values.min(), values.max()]
    return float(max(abs(end or 0) for end in ends))


def unevenly_padded(text: pl.Series, width: int) -> pl.Series:
    """The rows whose digits are not those of their number, padded with zeros to `width`."""
    lengths = text.str.len_bytes()
    suspects = ((text.str.starts_with("0") & (lengths > width)) | (lengths < width)).arg_true()
    if not len(suspects):
        return suspects
    return suspects.filter(text.gather(suspects).str.contains(_DIGITS))


@dataclass(frozen=True, kw_only=True)
class Spelling(ABC):
    """The rule for one column, which is the same for every chunk and every file."""

    missing: tuple[str, ...] = ()
    note: str | None = None

    @property
    @abstractmethod
    def dtype(self) -> pl.DataType:
        """The type of the result."""

    @property
    def plain(self) -> PlainNumbers | None:
        """If a reader may parse the column as Float64 by itself, how it is written."""
        return None

    @abstractmethod
    def convert(self, name: str, raw: pl.Series) -> pl.Series:
        """The column that a file's values stand for."""

    def _cells(self, raw: pl.Series) -> pl.Series:
        return without(tidy(raw.cast(pl.String)), self.missing)

    def _require_all(self, name: str, text: pl.Series, values: pl.Series, noun: str) -> pl.Series:
        if values.null_count() > text.null_count():
            strays = (values.is_null() & text.is_not_null() & ~numerals.is_marker(text)).arg_true()
            if len(strays):
                value = text[strays[0]]
                problem = f"Column {name!r} holds {noun}, but has {value!r:.80}"
                remedy = (
                    f"Correct the value if it is a slip. If it means missing, set "
                    f"{setting('missing', value[:80])}; if the column holds categories, set "
                    f"{setting('text', name)}."
                )
                raise StrayError(strays[0], problem, None if value == name else remedy)
        return values


@dataclass(frozen=True, kw_only=True)
class Typed(Spelling):
    """Values that the file stores with a type, in the type that all the files share."""

    shared: pl.DataType

    @property
    def dtype(self) -> pl.DataType:
        return self.shared

    def convert(self, name: str, raw: pl.Series) -> pl.Series:
        if raw.dtype != self.shared and not self.shared.is_nested():
            if self.shared == pl.String and raw.dtype.is_float():
                raw = raw.cast(pl.String).str.strip_suffix(".0")
            if isinstance(self.shared, pl.Enum):
                self._require_declared(name, raw)
            raw = raw.cast(self.shared)
        return without(raw, self.missing)

    def _require_declared(self, name: str, raw: pl.Series) -> None:
        levels = raw.cast(self.shared, strict=False)
        if levels.null_count() > raw.null_count():
            row = (levels.is_null() & raw.is_not_null()).arg_true()[0]
            raise StrayError(
                row,
                f"Column {name!r} has {raw[row]!r:.80}",
                f"The file's list of its categories lacks that one. Set {setting('text', name)}.",
            )


@dataclass(frozen=True, kw_only=True)
class Text(Spelling):
    """Categories or labels."""

    @property
    def dtype(self) -> pl.DataType:
        return pl.String()

    def convert(self, name: str, raw: pl.Series) -> pl.Series:
        if _is_tidy(text := raw.cast(pl.String)):
            return without(text, self.missing)
        text = self._cells(raw)
        if len(lost := text.str.contains("\ufffd", literal=True).arg_true()):
            raise StrayError(
                lost[0],
                f"Column {name!r} has {text[lost[0]]!r:.80}",
                f"A character of it cannot be decoded. Name the file's encoding, as with "
                f"{setting('encoding', 'cp1252')}.",
            )
        return text


@dataclass(frozen=True, kw_only=True)
class Parsed(Spelling):
    """Dates, times of day or truth values: whatever `parse` makes of text, or null if nothing."""

    parse: Callable[[pl.Series], pl.Series]
    noun: str

    @property
    def dtype(self) -> pl.DataType:
        return self.parse(pl.Series(dtype=pl.String)).dtype

    def convert(self, name: str, raw: pl.Series) -> pl.Series:
        text = self._cells(raw)
        return self._require_all(name, text, self.parse(text), self.noun)


@dataclass(frozen=True, kw_only=True)
class Numbers(Spelling):
    """Numbers. Integers are exact; other numbers are float64."""

    decimal: str = "."
    is_settled: bool = True
    """False if no value has shown the decimal mark yet, so that later ones may have either."""
    is_plain: bool = True
    """Whether the values need no more than a cast, but for markers such as `marker`."""
    has_many_digits: bool = False
    """Whether the first values are written to the last digit of a float64."""
    marker: str | None = None
    ornament: str | None = None
    is_integer: bool = False
    code_width: int | None = None
    """For whole numbers in a file that is not yet all read, the width that zeros pad them to."""

    @property
    def dtype(self) -> pl.DataType:
        return pl.Int64() if self.is_integer else pl.Float64()

    @property
    def plain(self) -> PlainNumbers | None:
        direct = self.is_plain and self.code_width in (None, 1) and not self.is_integer
        as_written = self.decimal == "," and self.missing
        if as_written or not direct:
            return None
        return PlainNumbers(
            self.decimal, self.marker, self.code_width is not None, self.has_many_digits
        )

    def convert(self, name: str, raw: pl.Series) -> pl.Series:
        if raw.dtype.is_numeric():
            return without(raw if raw.dtype == self.dtype else raw.cast(self.dtype), self.missing)
        text = without(raw.cast(pl.String), self.missing)
        values = numerals.pointed(text, self.decimal).cast(self.dtype, strict=False)
        unread = values.null_count() - text.null_count()
        if unread and unread != self._count_markers(text):
            rows = (values.is_null() & text.is_not_null()).arg_true()
            rows = rows.filter(text.gather(rows) != self.marker) if self.marker else rows
            try:
                if len(rows):
                    values = values.scatter(rows, self._convert_unusual(name, text.gather(rows)))
            except StrayError as error:
                raise replace(error, row=rows[error.row]) from None
        if self.code_width is not None:
            self._require_distinct(name, text, values, self.code_width)
        return without(values, self.missing)

    def _count_markers(self, text: pl.Series) -> int:
        # A cast reads "NaN" as a number.
        is_null = self.marker and (self.is_integer or self.marker.lower() != "nan")
        return int((text == self.marker).sum()) if is_null else 0

    def _convert_unusual(self, name: str, raw: pl.Series) -> pl.Series:
        text = self._cells(raw)
        if self.is_integer:
            values = text.cast(pl.Int64, strict=False)
            return self._require_all(name, text, values, "whole numbers")
        point, comma = numerals.readings(text)
        values = point if self.decimal == "." else comma
        if not self.is_settled:
            if len(rows := (point != comma).arg_true()):
                raise StrayError(
                    rows[0],
                    f"Column {name!r} has {text[rows[0]]!r}",
                    f"Its mark may be for decimals or thousands. Set {setting('decimal', '.')} "
                    f"or {setting('decimal', ',')}.",
                )
            values = point.fill_null(comma)
        # Dollars among euros, or 5% among fractions, are not on the column's scale.
        foreign = numerals.ornaments(text) != (self.ornament or "")
        return self._require_all(name, text, values.set(foreign.fill_null(False), None), "numbers")

    def _require_distinct(self, name: str, text: pl.Series, values: pl.Series, width: int) -> None:
        """Refuse codes that would merge with others: 01 with 1, or two of 17 digits."""
        rows = unevenly_padded(text, width)
        if not len(rows) and not self.is_integer:
            rows = (values.abs() >= LARGEST_EXACT).arg_true()
            rows = rows.filter(text.gather(rows).str.contains(_DIGITS))
        if len(rows):
            raise StrayError(
                rows[0],
                f"Column {name!r} holds numbers, but has {text[rows[0]]!r}",
                "A number would not keep its digits. If the column holds codes, set "
                f"{setting('text', name)}.",
            )

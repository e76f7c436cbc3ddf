"""One compiled pass over the lines of a long file, in place of a parse and two checks.

It counts each line's fields, converts the numbers that a model uses, and copies out the other
fields that it uses. It gives up at anything unusual, which the general reader then deals with.

A number is converted only if its digits and its power of ten are both exact in float64. One
division or product then rounds correctly, so the bits are those that any good parser gives.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.linalg.kernels.compiling import compiled
from betahat.sources.files.text import masks
from betahat.sources.files.values.spelling import LARGEST_EXACT, PlainNumbers

_LINE_END, _RETURN, _QUOTE, _ZERO, _NINE, _PLUS, _MINUS, _E, _CAPITAL_E = b'\n\r"09+-eE'
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_LONGEST_MARKER = 7
_UNUSUAL = -1
# Numba checks a signed index for counting from the end.
_unsigned = np.uint64
_ZEROS, _BEYOND_NINE, _HIGH_BITS = (_unsigned(0x0101010101010101 * byte) for byte in b"0\x76\x80")


def _lowest_bit(word: int) -> int:
    """The place of the lowest bit that is set. The compiler makes one instruction of this."""
    below, place = ~word & (word - 1), 0
    while below:
        below, place = below & (below - 1), place + 1
    return place


def _digits(text: Any, at: int, value: float) -> tuple[int, float]:
    """Where a run of digits ends, and the value with them appended."""
    while True:
        digit = text[_unsigned(at)] - _ZERO
        if digit < 0 or digit > 9:
            return at, value
        at, value = at + 1, 10 * value + digit


def _short_whole(text: Any, start: int, stop: int) -> int:
    """One to eight digits as a number, or -1.

    They are taken as one word, since a loop that ends at varying lengths is mispredicted.
    """
    if not 0 < stop - start <= 8 <= stop:
        return -1
    word, unused = _unsigned(0), _unsigned(8 * (8 - stop + start))
    for place in range(8):
        word |= _unsigned(text[_unsigned(stop - 8 + place)]) << _unsigned(8 * place)
    word = (word ^ _ZEROS) >> unused << unused
    if (word | (word + _BEYOND_NINE)) & _HIGH_BITS:
        return -1
    # Join neighbouring digits, then pairs, then fours.
    word = (word * _unsigned(10) + (word >> _unsigned(8))) & _unsigned(0x00FF00FF00FF00FF)
    word = (word * _unsigned(100) + (word >> _unsigned(16))) & _unsigned(0x0000FFFF0000FFFF)
    word = (word * _unsigned(10_000) + (word >> _unsigned(32))) & _unsigned(0xFFFFFFFF)
    return int(np.int64(word))


def _number(text: Any, start: int, stop: int, decimal: int, may_be_code: int) -> float:
    """A field as a number, or NaN if it is not a plain and short one."""
    first = start + (text[_unsigned(start)] == _MINUS)
    if may_be_code:
        second = text[_unsigned(min(start + 1, stop))]
        if (text[_unsigned(start)] == _ZERO) & (second >= _ZERO) & (second <= _NINE):
            return np.nan
        whole = _short_whole(text, first, stop)
        if whole >= 0:
            return float(whole) * float(1 - 2 * (first - start))
    at, value = _digits(text, first, 0.0)
    count, power = at - first, 0.0
    if at < stop and text[_unsigned(at)] == decimal:
        point = at + 1
        at, value = _digits(text, point, value)
        count, power = count + at - point, point - at
    if at < stop and text[at] in (_E, _CAPITAL_E):
        sign = text[at + 1]
        opening = at + 1 + (sign in (_PLUS, _MINUS))
        at, exponent = _digits(text, opening, 0.0)
        if at == opening:
            return np.nan
        power += -exponent if sign == _MINUS else exponent
    if at != stop or not count or value >= LARGEST_EXACT or abs(power) >= len(_EXACT_POWERS):
        return np.nan
    if power:
        scale = _EXACT_POWERS[int(abs(power))]
        value = value * scale if power > 0 else value / scale
    return float(value * (1 - 2 * (first - start)))


def _key(text: Any, start: int, stop: int) -> int:
    """A few bytes as one number."""
    key = 1
    for at in range(start, stop):
        key = 256 * key + text[at]
    return key


def _is_marker(text: Any, start: int, stop: int, markers: Any) -> bool:
    key = _key(text, start, stop) if stop - start <= _LONGEST_MARKER else 0
    for marker in markers:  # noqa: SIM110
        if marker == key:
            return True
    return False


def _copy_fields(text: Any, starts: Any, fields: Any, separator: int, copy: Any, at: int) -> int:
    """Write a line with an empty field and then these. Gives where the next line goes."""
    for field in fields:
        copy[_unsigned(at)] = separator
        at += 1
        for place in range(starts[field], starts[field + 1] - 1):
            copy[_unsigned(at)] = text[_unsigned(place)]
            at += 1
    copy[_unsigned(at)] = _LINE_END
    return at + 1


@compiled
def _scan(text: Any, ends: Any, starts: Any, converted: Any, copied: Any) -> int:
    """Fill in `values` and `copy`, and give the length of the latter. `ends` marks fields' ends."""
    (rules, markers, values), (others, separator, copy) = converted, copied
    width, at, word, length = len(starts) - 1, 0, ends[0], 0
    for row in range(values.shape[1]):
        starts[0] = starts[width]
        for field in range(1, width + 1):
            while not word:
                at += 1
                word = ends[_unsigned(at)]
            starts[_unsigned(field)] = 64 * at + _lowest_bit(word) + 1
            word &= word - 1
        if text[starts[width] - 1] != _LINE_END:
            return _UNUSUAL
        for column in range(len(rules)):
            field = rules[column, 0]
            start, stop = starts[_unsigned(field)], starts[_unsigned(field + 1)] - 1
            if field == width - 1 and text[stop - 1] == _RETURN:
                stop -= 1
            if text[_unsigned(start)] == _QUOTE == text[stop - 1]:
                start, stop = start + 1, stop - 1
            value = _number(text, start, stop, rules[column, 1], rules[column, 2])
            if np.isnan(value) and not _is_marker(text, start, stop, markers):
                return _UNUSUAL
            values[column, row] = value
        if len(others):
            length = _copy_fields(text, starts, others, separator, copy, length)
    return length


@dataclass(frozen=True)
class Scanned:
    """Complete rows, each on its own line."""

    size: int
    numbers: dict[int, pl.Series]
    """By position, with NaN for missing."""
    others: dict[int, int]
    """For each field that was not converted, its position in `copy`."""
    copy: bytes
    """The lines with only those fields, after an empty one so that no line is blank."""


def scan(
    data: bytes,
    separator: str,
    width: int,
    positions: Sequence[int],
    numbers: Mapping[int, PlainNumbers],
) -> Scanned | None:
    """Some fields of lines that each end in a line break, or None if anything is unusual."""
    line_ends = masks.mask_of(b"\n", data)
    size, ends = masks.count(line_ends), line_ends | masks.mask_of(separator.encode(), data)
    if b'"' in data:
        if (outside := masks.plainly_unquoted(data, separator, ends)) is None:
            return None
        ends &= outside
    # This also keeps the loop within its arrays.
    if not size or masks.count(ends) != size * width:
        return None
    others = sorted(set(positions) - set(numbers))
    rules = [(at, ord(each.decimal), each.may_be_codes) for at, each in numbers.items()]
    # Whatever marks a missing number in one column does so in all.
    markers = {(each.marker or "").encode() for each in numbers.values()} | {b"", b"NA"}
    keys = [_key(each, 0, len(each)) for each in markers if len(each) <= _LONGEST_MARKER]
    values = np.empty((len(numbers), size))
    copy = np.empty(len(data) + size if others else 0, np.uint8)
    length = _scan(
        np.frombuffer(data, np.uint8),
        ends.view(np.int64),
        np.zeros(width + 1, np.int64),
        (np.array(rules, np.int64).reshape(-1, 3), np.array(keys, np.int64), values),
        (np.array(others, np.int64), ord(separator), copy),
    )
    if length == _UNUSUAL:
        return None
    return Scanned(
        size,
        dict(zip(numbers, map(pl.Series, values), strict=True)),
        {at: place for place, at in enumerate(others, 1)},
        copy[:length].tobytes(),
    )

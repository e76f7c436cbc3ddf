"""Compiled loops over the rows of a batch.

Nothing checks their bounds. Each place is made unsigned and capped at the last one, so that the
code -1 of an unknown level stays inside its array.
"""

from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.digests import mixed_in, start_of
from betahat.linalg.kernels.compiling import compiled
from betahat.linalg.kernels.instructions import moved, seen_as
from betahat.linalg.kernels.staging import RUN_ROWS

# Multiplying by this odd number, 2^64 over the golden ratio, spreads any pattern of keys.
_SPREADER = 0x9E3779B97F4A7C15
_PACKED_ROWS = 128


@compiled
def look_up(table: Indices, origin: int, values: Indices, out: Indices) -> None:
    """Entries of a table, with values beyond it sent to the nearer end."""
    highest = origin + len(table) - 1
    for row in range(len(values)):
        out[row] = table[np.uintp(min(max(values[row], origin), highest) - origin)]


@compiled
def places_in(first: int, count: int, values: Indices, out: Indices) -> None:
    """Each value's place among `count` consecutive numbers, or -1."""
    for row in range(len(values)):
        place = values[row] - first
        out[row] = place if np.uintp(place) < np.uintp(count) else -1


@compiled
def add_taken(table: Floats, codes: Indices, sums: Floats) -> None:
    """Add each row's entry of a table."""
    last = np.uintp(len(table) - 1)
    for row in range(len(codes)):
        sums[row] += table[min(np.uintp(codes[row]), last)]


@compiled
def mark_examples(values: Indices, first: int, out: Indices) -> None:
    """For each level from `first` on, the last row that has it."""
    last = np.uintp(len(out) - 1)
    for row in range(len(values)):
        out[min(np.uintp(values[row] - first), last)] = row


def _slot_of(key: int, slots: Any, keys: Indices) -> Any:
    """The slot that holds one more than the key's place among `keys`, or else the empty one for it.

    There is a power of two of slots, and more of them than keys.
    """
    # The halves are folded, or keys that differ only in their high bits would share a few slots.
    mask, folded = np.uintp(len(slots) - 1), np.uintp(key) ^ np.uintp(key) >> np.uintp(32)
    slot = (folded * np.uintp(_SPREADER) >> np.uintp(32)) & mask
    while slots[slot] and keys[np.uintp(slots[slot] - 1)] != key:
        slot = (slot + np.uintp(1)) & mask
    return slot


@compiled
def number_keys(
    values: Indices, marks: Mask | None, slots: Any, keys: Indices, rows: Indices, places: Indices
) -> int:
    """Number the distinct marked values as they appear, and count them. -1 if `keys` fills up."""
    count, done = 0, np.uintp(0)
    for row in range(len(values)):
        if marks is not None and not marks[row]:
            continue
        slot = _slot_of(values[row], slots, keys)
        if not slots[slot]:
            if count == len(keys):
                return -1
            keys[count], rows[count] = values[row], row
            count += 1
            slots[slot] = count
        places[done] = slots[slot] - 1
        done += np.uintp(1)
    return count


def _word_at(content: Any, start: Any, size: Any) -> Any:
    """The first eight of `size` bytes as one number, filled up with zeros."""
    word, size = np.uint64(0), min(size, np.uint64(8))
    if size and start + np.uint64(8) <= np.uint64(len(content)):
        spare = np.uint64(64) - np.uint64(8) * size
        return seen_as(moved(content, start), np.uint64)[0] << spare >> spare
    for at in range(size):
        word |= np.uint64(content[start + np.uint64(at)]) << np.uint64(8 * at)
    return word


@compiled
def digest_text(offsets: Indices, content: Any, out: Any) -> None:
    """`digests_of`. First words are mixed in by a loop of their own, which can use vectors."""
    for first in range(0, len(out), RUN_ROWS):
        starts, ends, own = offsets[first:], offsets[first + 1 :], out[first : first + RUN_ROWS]
        for row in range(len(own)):
            own[row] = _word_at(content, np.uint64(starts[row]), np.uint64(ends[row] - starts[row]))
        longest = 0
        for row in range(len(own)):
            own[row] = mixed_in(start_of(np.uint64(ends[row] - starts[row])), own[row])
            longest = max(longest, ends[row] - starts[row])
        for row in range(len(own) if longest > 8 else 0):
            digest, start = own[row], starts[row] + 8
            while start < ends[row]:
                word = _word_at(content, np.uint64(start), np.uint64(ends[row] - start))
                digest, start = mixed_in(digest, word), start + 8
            own[row] = digest


@compiled
def find_keys(values: Indices, slots: Any, keys: Indices, places: Indices) -> None:
    """Each value's place among keys that `number_keys` has numbered, or -1."""
    place, last = 0, len(keys) - 1
    for row in range(len(values)):
        # In a panel a row mostly has the last row's key or the next one, which spares a search.
        if keys[np.uintp(place)] != values[row]:
            place = min(place + 1, last)
            if keys[np.uintp(place)] != values[row]:
                place = slots[_slot_of(values[row], slots, keys)] - 1
        places[row], place = place, max(place, 0)


@compiled
def keep_marked(values: Any, marks: Any, out: Any) -> None:
    """Copy the values whose mark is 1. `out` has room for one more, which spares a test of each."""
    count = np.uintp(0)
    for row in range(len(marks)):
        out[count] = values[row]
        count += np.uintp(marks[row])


@compiled
def find_marked(marks: Any, places: Indices) -> None:
    """Turn rising places among the marked rows into places among all rows."""
    passed = end = np.intp(0)
    for at in range(len(places)):
        # No fewer rows than these can hold the marks that are still to pass.
        while passed <= places[at]:
            own, wanted, count = moved(marks, end), places[at] + 1 - passed, np.int32(0)
            for row in range(wanted):
                count = np.int32(count + own[row])
            passed, end = passed + np.intp(count), end + wanted
        places[at] = end - 1


@compiled
def pack(columns: Any, steps: Indices, out: Any) -> None:
    """Copy columns whose values lie `steps` apart, a few rows at a time to share reads."""
    for start in range(0, out.shape[1], _PACKED_ROWS):
        for at in range(len(out)):
            step, result = steps[at], out[at][start : start + _PACKED_ROWS]
            for row in range(len(result)):
                if out.itemsize == 8:
                    result[row] = seen_as(columns[at], np.uint64)[(start + row) * step]
                else:
                    result[row] = seen_as(columns[at], np.uint32)[(start + row) * step]


@compiled
def spread_to_marked(values: Any, marks: Any, out: Any) -> None:
    """The reverse of `keep_marked`, for at least one value."""
    count, end = np.uintp(0), len(marks)
    while not marks[end - 1]:
        out[end - 1], end = 0, end - 1
    for row in range(end):
        # Arithmetic, since a test of each mark would often be mispredicted.
        mark = np.uintp(marks[row])
        out[row] = values[count] * mark
        count += mark


@compiled
def add_pairs(
    cells: Floats,
    width: int,
    top: int,
    left: int,
    first: Indices | None,
    second: Indices,
    weights: Floats | None,
) -> None:
    """Add each row's weight to its cell of a dense table, which is laid out by rows.

    Without `first`, the table has a power of two of rows, which are taken in turn.
    """
    last, turns = np.uintp(len(cells) - 1), len(cells) // width - 1
    for row in range(len(second)):
        start = (row & turns if first is None else first[row] - top) * width
        cell = min(np.uintp(start + second[row] - left), last)
        cells[cell] += 1.0 if weights is None else weights[row]


@compiled
def join_runs(
    first: Indices,
    second: Indices,
    weights: Floats | None,
    rows: Indices,
    columns: Indices,
    summed: Floats,
) -> int:
    """Write an entry for each run of rows with the same pair, and return how many there are."""
    count, total = 0, 0.0
    for row in range(len(first)):
        is_new = (row == 0) | (first[row] != first[row - 1]) | (second[row] != second[row - 1])
        count += is_new
        total = (0.0 if is_new else total) + (1.0 if weights is None else weights[row])
        place = np.uintp(count - 1)
        rows[place], columns[place], summed[place] = max(first[row], 0), max(second[row], 0), total
    return count

"""The compiled loop that sums columns within groups.

The columns come in fours, whose sums for a group lie side by side and are added to as one.
"""

from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.kernels.compiling import compiled, in_any_order
from betahat.linalg.kernels.fours import Four, add_four
from betahat.linalg.kernels.instructions import moved, prefetch
from betahat.linalg.kernels.over_columns import Streams, add_times, four_streams, four_values
from betahat.linalg.kernels.staging import LINE, RUN_ROWS, Stored, place_of, stage

_PROBED_ROWS, _SORTED_FROM = 32, 24


def _place(code: int, first: int, sums: Floats) -> Any:
    return min(np.uintp(code - first), np.uintp(len(sums) // 4 - 1))


def _next_run(stored: Stored, j: int, start: int) -> tuple[Any, ...]:
    row = start + RUN_ROWS
    first, second = place_of(stored, j, row), place_of(stored, j + 1, row)
    return first, second, place_of(stored, j + 2, row), place_of(stored, j + 3, row)


def _fetch(ahead: tuple[Any, ...], row: Any) -> None:
    """Have a line of the next run come from memory, which the sums would leave idle."""
    for own in ahead:
        prefetch(own, row)


def _add_row(
    four: Streams, row: Any, codes: Indices, first: int, scales: Floats, sums: Floats
) -> None:
    add_four(sums, _place(codes[row], first, sums), four_values(four, row), scales[row])


def _add_shuffled(
    four: Streams, ahead: Any, codes: Indices, first: int, scales: Floats, sums: Floats
) -> None:
    whole = len(codes) // LINE * LINE
    for start in range(0, whole, LINE):
        _fetch(ahead, start)
        for step in range(LINE):
            _add_row(four, np.uintp(start + step), codes, first, scales, sums)
    for row in range(whole, len(codes)):
        _add_row(four, row, codes, first, scales, sums)


@in_any_order
def _sums_over(four: Streams, scales: Floats, start: Any, stop: Any) -> Four:
    a = b = c = d = 0.0
    for row in range(start, stop):
        (w, x, y, z), scale = four_values(four, row), scales[row]
        a, b, c, d = a + scale * w, b + scale * x, c + scale * y, d + scale * z
    return a, b, c, d


def _add_sorted(
    four: Streams, ahead: Any, codes: Indices, first: int, scales: Floats, sums: Floats
) -> None:
    """A group is summed in registers, or each row would wait for the last one's store."""
    row, end = np.uintp(0), np.uintp(len(codes))
    while row < end:
        _fetch(ahead, np.intp(row))
        group, stop = codes[row], row
        while stop < end and codes[stop] == group:
            stop += np.uintp(1)
        add_four(sums, _place(group, first, sums), _sums_over(four, scales, row, stop), 1.0)
        row = stop


def _is_sorted(codes: Indices) -> bool:
    repeats = 0
    for row in range(min(len(codes) - 1, _PROBED_ROWS)):
        repeats += codes[row] == codes[row + 1]
    return repeats >= _SORTED_FROM


@compiled
def add_within(
    stored: Stored,
    by_row: tuple[Mask, Indices, Floats],
    first: int,
    coefficients: Floats | None,
    room: tuple[Indices, Floats],
    out: Floats,
) -> None:
    """Add X'v within each group, numbered from `first`. Each row of `out` takes four columns.

    `by_row` holds any marks, the groups, and v or one run of it that repeats. With any
    `coefficients` b, v is multiplied by X b while the rows are in the cache. An unmarked row, or
    one beyond `out`, counts in its last group.
    """
    marks, groups, values = by_row
    for start in range(0, len(groups), RUN_ROWS):
        codes = groups[start : start + RUN_ROWS]
        size, scales = len(codes), values[start:] if len(values) > RUN_ROWS else values
        if len(marks):
            own, marked = marks[start:], room[0][:size]
            for row in range(size):
                code = codes[row]
                marked[row] = code if own[row] else first - 1
            codes = marked
        if coefficients is not None:
            products = room[1][:size]
            products[:] = 0.0
            for j in range(0, len(coefficients), 4):
                stage(stored, j, 4, start, size)
                add_times(four_streams(stored, j, start), moved(coefficients, j), products)
            for row in range(size):
                products[row] *= scales[row]
            scales = products
        is_sorted = _is_sorted(codes)
        for at in range(len(out)):
            stage(stored, 4 * at, 4, start, size)
            four, ahead = four_streams(stored, 4 * at, start), _next_run(stored, 4 * at, start)
            if is_sorted:
                _add_sorted(four, ahead, codes, first, scales, out[at])
            else:
                _add_shuffled(four, ahead, codes, first, scales, out[at])

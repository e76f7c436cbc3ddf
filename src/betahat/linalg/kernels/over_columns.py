"""Compiled loops that read the columns of a batch where they lie.

Column j is its stored values less `shifts[j]`. Loops take three columns at a time, since memory
serves several streams faster than one. So there must be a multiple of three.
"""

import math
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.kernels.compiling import compiled, in_any_order
from betahat.linalg.kernels.fours import Four
from betahat.linalg.kernels.instructions import moved, widened
from betahat.linalg.kernels.staging import RUN_ROWS, Stored, as_stored, run_of, stage

# Memory serves so many parts of one column twice as fast as it does the whole in order.
_SCANNED_AT_ONCE = 8

Streams = tuple[Any, ...]


def streams(stored: Stored, j: int, start: int) -> Streams:
    """Three staged columns from `j` on, then their shifts."""
    x, y, z = run_of(stored, j, 0, start), run_of(stored, j, 1, start), run_of(stored, j, 2, start)
    return x, y, z, stored[1][j], stored[1][j + 1], stored[1][j + 2]


def _values(three: Streams, row: int) -> tuple[float, float, float]:
    """A function of its own, so that no reordering of a sum can delay the subtraction."""
    x, y, z, x_shift, y_shift, z_shift = three
    return x[row] - x_shift, y[row] - y_shift, z[row] - z_shift


def scaled(three: Streams, row: int, scale: float) -> tuple[float, float, float]:
    """A scale of zero cancels any value, even NaN."""
    (x, y, z), counts = _values(three, row), scale != 0
    return (
        (x if counts else 0.0) * scale,
        (y if counts else 0.0) * scale,
        (z if counts else 0.0) * scale,
    )


def is_marked(marks: Mask | None, row: int) -> Any:
    """Without marks, every row is."""
    return True if marks is None else marks[np.uintp(row)]


def add_three(out: Floats, at: Any, first: float, second: float, third: float) -> None:
    """Add to three neighbouring entries."""
    own = moved(out, at)
    own[0], own[1], own[2] = own[0] + first, own[1] + second, own[2] + third


def four_streams(stored: Stored, j: int, start: int) -> Streams:
    """`streams`, then the next column and its shift."""
    return streams(stored, j, start), run_of(stored, j, 3, start), stored[1][j + 3]


def four_values(four: Streams, row: int) -> Four:
    """One row of `four_streams`."""
    x, y, z = _values(four[0], row)
    return x, y, z, four[1][row] - four[2]


def add_times(four: Streams, coefficients: Any, out: Floats) -> None:
    """Add the product of four columns with their coefficients."""
    a, b, c, d = coefficients[0], coefficients[1], coefficients[2], coefficients[3]
    for row in range(len(out)):
        w, x, y, z = four_values(four, row)
        out[row] += (a * w + b * x) + (c * y + d * z)


@compiled
def write_times(stored: Stored, coefficients: Floats, out: Floats) -> None:
    """X b, for each row b of `coefficients`. Here the columns come in fours."""
    for start in range(0, out.shape[1], RUN_ROWS):
        for vector in range(len(out)):
            out[vector][start : start + RUN_ROWS][:] = 0.0
        for j in range(0, len(stored[1]), 4):
            stage(stored, j, 4, start, min(RUN_ROWS, out.shape[1] - start))
            for vector in range(len(out)):
                own, result = moved(coefficients[vector], j), out[vector][start : start + RUN_ROWS]
                add_times(four_streams(stored, j, start), own, result)


@compiled
@in_any_order
def add_cross(stored: Stored, values: Floats, out: Floats) -> None:
    """Add X'v, for each row v of `values`."""
    for start in range(0, values.shape[1], RUN_ROWS):
        for j in range(0, len(stored[1]), 3):
            stage(stored, j, 3, start, min(RUN_ROWS, values.shape[1] - start))
            three = streams(stored, j, start)
            for vector in range(len(values)):
                own = values[vector][start : start + RUN_ROWS]
                a = b = c = 0.0
                for row in range(len(own)):
                    x, y, z = scaled(three, row, own[row])
                    a, b, c = a + x, b + y, c + z
                add_three(out[vector], j, a, b, c)


@compiled
def subtract_effects(
    stored: Stored,
    rows: int,
    marks: Mask | None,
    first: tuple[Floats, Indices],
    second: tuple[Floats, Indices],
    out: Floats,
) -> None:
    """The marked rows of the columns, less two factors' effects at each one's code.

    The columns may be those of `out` itself.
    """
    (effects, codes), (more_effects, more_codes) = first, second
    last, more_last = np.uintp(effects.shape[1] - 1), np.uintp(more_effects.shape[1] - 1)
    # An unmarked row is written too, to the place of the next marked one.
    while rows and not is_marked(marks, rows - 1):
        rows -= 1
    for at in range(len(out)):
        shift, own, more, result = stored[1][at], effects[at], more_effects[at], out[at]
        place = np.uintp(0)
        for start in range(0, rows, RUN_ROWS):
            size = min(RUN_ROWS, rows - start)
            stage(stored, at, 1, start, size)
            column = run_of(stored, at, 0, start)
            for row in range(size):
                less_one = column[row] - shift - own[min(np.uintp(codes[place]), last)]
                result[place] = less_one - more[min(np.uintp(more_codes[place]), more_last)]
                place += np.uintp(is_marked(marks, start + row))


def _take(values: Any, shift: float, places: Indices, out: Floats) -> None:
    for row in range(len(places)):
        out[row] = np.float64(values[places[row]]) - shift


@compiled
def take(stored: Stored, places: Indices, out: Floats) -> None:
    """Write out some rows of each column."""
    for at in range(len(out)):
        as_stored(_take, stored, at, (stored[1][at], places, out[at]))


def _scan(values: Any, rows: int, marks: Mask | None, out: Floats) -> None:
    first = 0
    while not is_marked(marks, first):
        first += 1
    usual = low = high = values[first]
    in_marked = anywhere = int(usual != usual)
    part = (rows + _SCANNED_AT_ONCE - 1) // _SCANNED_AT_ONCE
    for step in range(0 if in_marked else part):
        for stream in range(_SCANNED_AT_ONCE):
            # The last parts may overlap, which changes no result.
            row = min(stream * part, rows - part) + step
            value, counts = values[row], is_marked(marks, row)
            anywhere += value != value
            value = value if counts else usual
            in_marked += value != value
            low, high = widened(low, high, value if value == value else usual)
    out[0], out[1] = (math.nan, math.nan) if in_marked else (np.float64(low), np.float64(high))
    out[2] = anywhere


@compiled
def scan(stored: Stored, rows: int, marks: Mask | None, out: Floats) -> None:
    """For each column: the span of its marked values, if any; and whether any value is NaN."""
    for at in range(len(out)):
        as_stored(_scan, stored, at, (rows, marks, out[at]))

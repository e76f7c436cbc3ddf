"""Compiled loops that read the columns of a batch where they lie.

Column j is its stored values less `shifts[j]`. Loops take three columns at a time, since memory
serves several streams faster than one, and since the nine sums of three by three stay in registers.
So there must be a multiple of three. Products of pairs first copy a few rows to a `tile`, which
stays in the cache.
"""

import math
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.kernels.compiling import compiled, in_any_order
from betahat.linalg.kernels.fours import add_four
from betahat.linalg.kernels.instructions import widened
from betahat.linalg.kernels.staging import RUN_ROWS, Stored, as_stored, fetch, run_of, stage

TILE_ROWS = 128
# Memory serves so many parts of one column twice as fast as it does the whole in order.
_SCANNED_AT_ONCE = 8

Three = tuple[Floats, Floats, Floats]


def _streams(stored: Stored, j: int, start: int) -> tuple[Any, ...]:
    x, y, z = run_of(stored, j, 0, start), run_of(stored, j, 1, start), run_of(stored, j, 2, start)
    return x, y, z, stored[1][j], stored[1][j + 1], stored[1][j + 2]


def _values(three: tuple[Any, ...], row: int) -> tuple[float, float, float]:
    """A function of its own, so that no reordering of a sum can delay the subtraction."""
    x, y, z, x_shift, y_shift, z_shift = three
    return x[row] - x_shift, y[row] - y_shift, z[row] - z_shift


def _scaled(three: tuple[Any, ...], row: int, scale: float) -> tuple[float, float, float]:
    """A scale of zero cancels any value, even NaN."""
    (x, y, z), counts = _values(three, row), scale != 0
    return (
        (x if counts else 0.0) * scale,
        (y if counts else 0.0) * scale,
        (z if counts else 0.0) * scale,
    )


def load(stored: Stored, start: int, scales: Floats, tile: Floats) -> None:
    """Fill the tile with rows from `start` on, each times its scale."""
    for j in range(0, len(stored[1]), 3):
        stage(stored, j, 3, start, len(scales))
        three, of_x, of_y, of_z = _streams(stored, j, start), tile[j], tile[j + 1], tile[j + 2]
        for row in range(len(scales)):
            of_x[row], of_y[row], of_z[row] = _scaled(three, row, scales[row])


def _fetch_share(stored: Stored, start: int, i: int, j: int) -> None:
    """While the sums of columns i by j are taken, a share of the next tile comes from memory."""
    count = len(stored[1])
    blocks = count // 3 * (count // 3 + 1) // 2
    for at in range(i // 3 * (i // 3 + 1) // 2 + j // 3, count, max(blocks, 1)):
        fetch(stored, at, start + TILE_ROWS, TILE_ROWS)


def _is_marked(marks: Mask | None, row: int) -> Any:
    return True if marks is None else marks[np.uintp(row)]


def _root(weights: Floats | None, marks: Mask | None, row: int) -> float:
    return 1.0 * _is_marked(marks, row) if weights is None else math.sqrt(weights[np.uintp(row)])


@compiled
def add_gram(
    stored: Stored, rows: int, weights: Floats | None, marks: Mask | None, tile: Floats, out: Floats
) -> None:
    """Add X'WX to the lower triangle of `out`. Without weights, W is 1 in any marked rows.

    The tile has a spare column.
    """
    for start in range(0, rows, TILE_ROWS):
        size = min(TILE_ROWS, rows - start)
        roots = tile[len(stored[1])][:size]
        for row in range(size):
            roots[row] = _root(weights, marks, start + row)
        load(stored, start, roots, tile)
        add_products(stored, start, size, tile, out)


def _three(tile: Floats, at: int) -> Three:
    return tile[at], tile[at + 1], tile[at + 2]


@in_any_order
def _add_square(i: int, j: int, tile: Floats, size: int, out: Floats) -> None:
    (a, b, c), (x, y, z) = _three(tile, i), _three(tile, j)
    ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
    for row in range(size):
        ax, ay, az = ax + a[row] * x[row], ay + a[row] * y[row], az + a[row] * z[row]
        bx, by, bz = bx + b[row] * x[row], by + b[row] * y[row], bz + b[row] * z[row]
        cx, cy, cz = cx + c[row] * x[row], cy + c[row] * y[row], cz + c[row] * z[row]
    add_three(out[i], j, ax, ay, az)
    add_three(out[i + 1], j, bx, by, bz)
    add_three(out[i + 2], j, cx, cy, cz)


@in_any_order
def _add_triangle(i: int, tile: Floats, size: int, out: Floats) -> None:
    a, b, c = _three(tile, i)
    aa = ba = bb = ca = cb = cc = 0.0
    for row in range(size):
        aa, ba, bb = aa + a[row] * a[row], ba + b[row] * a[row], bb + b[row] * b[row]
        ca, cb, cc = ca + c[row] * a[row], cb + c[row] * b[row], cc + c[row] * c[row]
    out[i, i] += aa
    add_three(out[i + 1], i, ba, bb, 0.0)
    add_three(out[i + 2], i, ca, cb, cc)


@in_any_order
def _add_line(i: int, j: int, tile: Floats, size: int, out: Floats) -> None:
    a, (x, y, z) = tile[i], _three(tile, j)
    ax = ay = az = 0.0
    for row in range(size):
        ax, ay, az = ax + a[row] * x[row], ay + a[row] * y[row], az + a[row] * z[row]
    add_three(out[i], j, ax, ay, az)


def _by_blocks(
    line: Any, triangle: Any, square: Any, stored: Stored, start: int, width: int, arguments: Any
) -> None:
    """Call the step for each shape of block in a lower triangle, with its place and `arguments`.

    Rows that do not fill a last three go singly.
    """
    for i in range(0, width, 3):
        for j in range(0, i + 1, 3):
            _fetch_share(stored, start, i, j)
            if i + 3 > width:
                for own in range(i, width):
                    line(own, j, *arguments)
            elif i == j:
                triangle(i, *arguments)
            else:
                square(i, j, *arguments)


def add_products(stored: Stored, start: int, size: int, tile: Floats, out: Floats) -> None:
    """Add the products of each pair of a tile's columns to the lower triangle of `out`.

    That has no rows for the columns that only fill up the last three.
    """
    _by_blocks(_add_line, _add_triangle, _add_square, stored, start, len(out), (tile, size, out))


def add_three(out: Floats, at: int, first: float, second: float, third: float) -> None:
    """Add to three neighbouring entries."""
    out[at] += first
    out[at + 1] += second
    out[at + 2] += third


def _entries(matrix: Floats, i: int, j: int) -> tuple[float, float, float]:
    return matrix[i, j], matrix[i, j + 1], matrix[i, j + 2]


@in_any_order
def _add_square_form(i: int, j: int, tile: Floats, matrix: Floats, out: Floats) -> None:
    (a, b, c), (x, y, z), (ax, ay, az) = _three(tile, i), _three(tile, j), _entries(matrix, i, j)
    (bx, by, bz), (cx, cy, cz) = _entries(matrix, i + 1, j), _entries(matrix, i + 2, j)
    for row in range(len(out)):
        out[row] += (
            a[row] * (ax * x[row] + ay * y[row] + az * z[row])
            + b[row] * (bx * x[row] + by * y[row] + bz * z[row])
            + c[row] * (cx * x[row] + cy * y[row] + cz * z[row])
        )


@in_any_order
def _add_triangle_form(i: int, tile: Floats, matrix: Floats, out: Floats) -> None:
    (a, b, c), aa = _three(tile, i), matrix[i, i]
    (ba, bb, _), (ca, cb, cc) = _entries(matrix, i + 1, i), _entries(matrix, i + 2, i)
    for row in range(len(out)):
        out[row] += (
            a[row] * (aa * a[row] + ba * b[row] + ca * c[row])
            + b[row] * (bb * b[row] + cb * c[row])
            + c[row] * cc * c[row]
        )


@in_any_order
def _add_line_form(i: int, j: int, tile: Floats, matrix: Floats, out: Floats) -> None:
    a, (x, y, z), (ax, ay, az) = tile[i], _three(tile, j), _entries(matrix, i, j)
    for row in range(len(out)):
        out[row] += a[row] * (ax * x[row] + ay * y[row] + az * z[row])


@compiled
def write_quadratic(stored: Stored, matrix: Floats, tile: Floats, out: Floats) -> None:
    """x'Ax for each row, with A folded into a lower triangle like that of `add_products`.

    The spare column is used.
    """
    spare = tile[len(stored[1])]
    spare[:] = 1.0
    for start in range(0, len(out), TILE_ROWS):
        result = out[start : start + TILE_ROWS]
        result[:] = 0.0
        load(stored, start, spare[: len(result)], tile)
        width, own = len(matrix), (tile, matrix, result)
        _by_blocks(_add_line_form, _add_triangle_form, _add_square_form, stored, start, width, own)


@compiled
def write_times(stored: Stored, coefficients: Floats, out: Floats) -> None:
    """X b, for each row b of `coefficients`."""
    for start in range(0, out.shape[1], RUN_ROWS):
        for vector in range(len(out)):
            out[vector][start : start + RUN_ROWS][:] = 0.0
        for j in range(0, len(stored[1]), 3):
            stage(stored, j, 3, start, min(RUN_ROWS, out.shape[1] - start))
            three = _streams(stored, j, start)
            for vector in range(len(out)):
                own, result = coefficients[vector], out[vector][start : start + RUN_ROWS]
                a, b, c = own[j], own[j + 1], own[j + 2]
                for row in range(len(result)):
                    x, y, z = _values(three, row)
                    result[row] += a * x + b * y + c * z


@compiled
@in_any_order
def add_cross(stored: Stored, values: Floats, out: Floats) -> None:
    """Add X'v, for each row v of `values`."""
    for start in range(0, values.shape[1], RUN_ROWS):
        for j in range(0, len(stored[1]), 3):
            stage(stored, j, 3, start, min(RUN_ROWS, values.shape[1] - start))
            three = _streams(stored, j, start)
            for vector in range(len(values)):
                own = values[vector][start : start + RUN_ROWS]
                a = b = c = 0.0
                for row in range(len(own)):
                    x, y, z = _scaled(three, row, own[row])
                    a, b, c = a + x, b + y, c + z
                add_three(out[vector], j, a, b, c)


@compiled
def add_within(stored: Stored, groups: Indices, first: int, values: Floats, out: Floats) -> None:
    """Add X'v within each group, numbered from `first`. One beyond `out` counts as its last.

    Here the columns come in fours, whose sums lie side by side in each row of `out`.
    """
    last = np.uintp(out.shape[1] // 4 - 1)
    for start in range(0, len(groups), RUN_ROWS):
        codes, own = groups[start : start + RUN_ROWS], values[start:]
        repeats = 0
        for row in range(1, min(len(codes), 33)):
            repeats += codes[row] == codes[row - 1]
        for j in range(0, len(stored[1]), 4):
            stage(stored, j, 4, start, len(codes))
            three, fourth = _streams(stored, j, start), run_of(stored, j, 3, start)
            shift, sums = stored[1][j + 3], out[j // 4]
            if repeats < 24:
                for row in range(len(codes)):
                    x, y, z = _values(three, row)
                    place = min(np.uintp(codes[row] - first), last)
                    add_four(sums, place, (x, y, z, fourth[row] - shift), own[row])
                continue
            # Sorted rows are summed in registers, or each would wait for the last one's store.
            group, a, b, c, d = codes[0], 0.0, 0.0, 0.0, 0.0
            for row in range(len(codes)):
                if codes[row] != group:
                    add_four(sums, min(np.uintp(group - first), last), (a, b, c, d), 1.0)
                    group, a, b, c, d = codes[row], 0.0, 0.0, 0.0, 0.0
                (x, y, z), value = _values(three, row), own[row]
                a, b, c = a + value * x, b + value * y, c + value * z
                d += value * (fourth[row] - shift)
            add_four(sums, min(np.uintp(group - first), last), (a, b, c, d), 1.0)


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
    while rows and not _is_marked(marks, rows - 1):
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
                place += np.uintp(_is_marked(marks, start + row))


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
    while not _is_marked(marks, first):
        first += 1
    usual = low = high = values[first]
    in_marked = anywhere = int(usual != usual)
    part = (rows + _SCANNED_AT_ONCE - 1) // _SCANNED_AT_ONCE
    for step in range(0 if in_marked else part):
        for stream in range(_SCANNED_AT_ONCE):
            # The last parts may overlap, which changes no result.
            row = min(stream * part, rows - part) + step
            value, is_marked = values[row], _is_marked(marks, row)
            anywhere += value != value
            value = value if is_marked else usual
            in_marked += value != value
            low, high = widened(low, high, value if value == value else usual)
    out[0], out[1] = (math.nan, math.nan) if in_marked else (np.float64(low), np.float64(high))
    out[2] = anywhere


@compiled
def scan(stored: Stored, rows: int, marks: Mask | None, out: Floats) -> None:
    """For each column: the span of its marked values, if any; and whether any value is NaN."""
    for at in range(len(out)):
        as_stored(_scan, stored, at, (rows, marks, out[at]))

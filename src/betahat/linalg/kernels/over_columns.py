"""Compiled loops that read the columns of a batch where they lie.

Column j is `columns[j][row] - shifts[j]`. Loops take three columns at a time, since memory serves
several streams faster than one, and since the nine sums of three by three stay in registers. So
there must be a multiple of three. Products of pairs first copy a few rows to a `tile`, which stays
in the cache.
"""

import math
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.kernels.compiling import Bits, Pointers, compiled, in_any_order, prefetch
from betahat.linalg.kernels.fours import add_four

TILE_ROWS = 128
# So many entries of a vector stay in the nearest cache while the columns go by.
_RUN_ROWS = 2_048
_LARGEST = np.iinfo(np.int64).max


def _streams(columns: Pointers, shifts: Floats, j: int) -> tuple[Any, ...]:
    return columns[j], columns[j + 1], columns[j + 2], shifts[j], shifts[j + 1], shifts[j + 2]


def _values(three: tuple[Any, ...], row: int) -> tuple[float, float, float]:
    """A function of its own, so that no reordering of a sum can delay the subtraction."""
    x, y, z, x_shift, y_shift, z_shift = three
    return x[row] - x_shift, y[row] - y_shift, z[row] - z_shift


def _load(columns: Pointers, shifts: Floats, start: int, scales: Floats, tile: Floats) -> None:
    for j in range(0, len(shifts), 3):
        three, of_x, of_y, of_z = _streams(columns, shifts, j), tile[j], tile[j + 1], tile[j + 2]
        for row in range(len(scales)):
            (x, y, z), scale = _values(three, start + row), scales[row]
            of_x[row], of_y[row], of_z[row] = x * scale, y * scale, z * scale


def _fetch_share(columns: Pointers, count: int, start: int, i: int, j: int) -> None:
    """While the sums of columns i by j are taken, a share of the next tile comes from memory."""
    blocks = count // 3 * (count // 3 + 1) // 2
    for at in range(i // 3 * (i // 3 + 1) // 2 + j // 3, count, max(blocks, 1)):
        column = columns[at]
        for line in range(TILE_ROWS // 8):
            prefetch(column, start + TILE_ROWS + 8 * line)


@compiled
@in_any_order
def add_gram(columns: Pointers, shifts: Floats, weights: Floats, tile: Floats, out: Floats) -> None:
    """Add X'WX to the lower triangle of `out`. The tile has a spare column."""
    for start in range(0, len(weights), TILE_ROWS):
        size = min(TILE_ROWS, len(weights) - start)
        own, roots = weights[start:], tile[len(out)][:size]
        for row in range(size):
            roots[row] = math.sqrt(own[row])
        _load(columns, shifts, start, roots, tile)
        for i in range(0, len(out), 3):
            a, b, c = tile[i], tile[i + 1], tile[i + 2]
            for j in range(0, i + 1, 3):
                _fetch_share(columns, len(shifts), start, i, j)
                x, y, z = tile[j], tile[j + 1], tile[j + 2]
                ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
                for row in range(size):
                    ax, ay, az = ax + a[row] * x[row], ay + a[row] * y[row], az + a[row] * z[row]
                    bx, by, bz = bx + b[row] * x[row], by + b[row] * y[row], bz + b[row] * z[row]
                    cx, cy, cz = cx + c[row] * x[row], cy + c[row] * y[row], cz + c[row] * z[row]
                _add_three(out[i], j, ax, ay, az)
                _add_three(out[i + 1], j, bx, by, bz)
                _add_three(out[i + 2], j, cx, cy, cz)


def _add_three(out: Floats, at: int, first: float, second: float, third: float) -> None:
    out[at] += first
    out[at + 1] += second
    out[at + 2] += third


@compiled
def add_quadratic(
    columns: Pointers, shifts: Floats, matrix: Floats, tile: Floats, out: Floats
) -> None:
    """Add x'Ax for each row, with A folded into its lower triangle. The spare column is used."""
    tile[len(matrix)][:] = 1.0
    for start in range(0, len(out), TILE_ROWS):
        size, result = min(TILE_ROWS, len(out) - start), out[start:]
        _load(columns, shifts, start, tile[len(matrix)][:size], tile)
        for i in range(0, len(matrix), 3):
            a, b, c = tile[i], tile[i + 1], tile[i + 2]
            for j in range(0, i + 1, 3):
                _fetch_share(columns, len(shifts), start, i, j)
                x, y, z = tile[j], tile[j + 1], tile[j + 2]
                ax, ay, az = matrix[i, j], matrix[i, j + 1], matrix[i, j + 2]
                bx, by, bz = matrix[i + 1, j], matrix[i + 1, j + 1], matrix[i + 1, j + 2]
                cx, cy, cz = matrix[i + 2, j], matrix[i + 2, j + 1], matrix[i + 2, j + 2]
                for row in range(size):
                    result[row] += (
                        a[row] * (ax * x[row] + ay * y[row] + az * z[row])
                        + b[row] * (bx * x[row] + by * y[row] + bz * z[row])
                        + c[row] * (cx * x[row] + cy * y[row] + cz * z[row])
                    )


@compiled
def add_times(columns: Pointers, shifts: Floats, coefficients: Floats, out: Floats) -> None:
    """Add X b, for each row b of `coefficients`."""
    for start in range(0, out.shape[1], _RUN_ROWS):
        for j in range(0, len(shifts), 3):
            three = _streams(columns, shifts, j)
            for vector in range(len(out)):
                own, result = coefficients[vector], out[vector][start : start + _RUN_ROWS]
                a, b, c = own[j], own[j + 1], own[j + 2]
                for row in range(len(result)):
                    x, y, z = _values(three, start + row)
                    result[row] += a * x + b * y + c * z


@compiled
@in_any_order
def add_cross(columns: Pointers, shifts: Floats, values: Floats, out: Floats) -> None:
    """Add X'v, for each row v of `values`."""
    for start in range(0, values.shape[1], _RUN_ROWS):
        for j in range(0, len(shifts), 3):
            three = _streams(columns, shifts, j)
            for vector in range(len(values)):
                own = values[vector][start : start + _RUN_ROWS]
                a = b = c = 0.0
                for row in range(len(own)):
                    x, y, z = _values(three, start + row)
                    a, b, c = a + own[row] * x, b + own[row] * y, c + own[row] * z
                _add_three(out[vector], j, a, b, c)


@compiled
def add_within(
    columns: Pointers, shifts: Floats, groups: Indices, first: int, values: Floats, out: Floats
) -> None:
    """Add X'v within each group, numbered from `first`. One beyond `out` counts as its last.

    Here the columns come in fours, whose sums lie side by side in each row of `out`.
    """
    last = np.uintp(out.shape[1] // 4 - 1)
    for start in range(0, len(groups), _RUN_ROWS):
        codes, own = groups[start : start + _RUN_ROWS], values[start:]
        repeats = 0
        for row in range(1, min(len(codes), 33)):
            repeats += codes[row] == codes[row - 1]
        for j in range(0, len(shifts), 4):
            three, fourth, shift = _streams(columns, shifts, j), columns[j + 3], shifts[j + 3]
            sums = out[j // 4]
            if repeats < 24:
                for row in range(len(codes)):
                    x, y, z = _values(three, start + row)
                    place = min(np.uintp(codes[row] - first), last)
                    add_four(sums, place, (x, y, z, fourth[start + row] - shift), own[row])
                continue
            # Sorted rows are summed in registers, or each would wait for the last one's store.
            group, a, b, c, d = codes[0], 0.0, 0.0, 0.0, 0.0
            for row in range(len(codes)):
                if codes[row] != group:
                    add_four(sums, min(np.uintp(group - first), last), (a, b, c, d), 1.0)
                    group, a, b, c, d = codes[row], 0.0, 0.0, 0.0, 0.0
                (x, y, z), value = _values(three, start + row), own[row]
                a, b, c = a + value * x, b + value * y, c + value * z
                d += value * (fourth[start + row] - shift)
            add_four(sums, min(np.uintp(group - first), last), (a, b, c, d), 1.0)


@compiled
def subtract_effects(
    columns: Pointers,
    shifts: Floats,
    effects: Floats,
    codes: Indices,
    more_effects: Floats,
    more_codes: Indices,
    out: Floats,
) -> None:
    """The columns less the effects of two factors. The columns may be those of `out` itself."""
    last, more_last = np.uintp(effects.shape[1] - 1), np.uintp(more_effects.shape[1] - 1)
    for at in range(len(out)):
        column, shift, result = columns[at], shifts[at], out[at]
        own, more = effects[at], more_effects[at]
        for row in range(len(codes)):
            less_one = column[row] - shift - own[min(np.uintp(codes[row]), last)]
            result[row] = less_one - more[min(np.uintp(more_codes[row]), more_last)]


@compiled
def extremes(columns: Bits, rows: int, are_floats: Mask, out: Indices) -> None:
    """The bits of each column's least and greatest value. A NaN lies beyond infinity.

    Floats are ordered as their bits are, once a negative one has had the others flipped.
    """
    for at in range(len(out)):
        column, flipped = columns[at], _LARGEST if are_floats[at] else 0
        low, high = _LARGEST, -_LARGEST - 1
        for row in range(rows):
            key = column[row] ^ (flipped if column[row] < 0 else 0)
            low, high = min(low, key), max(high, key)
        out[at, 0] = low ^ (flipped if low < 0 else 0)
        out[at, 1] = high ^ (flipped if high < 0 else 0)

"""`Columns.sums_at` in one compiled loop, which reads each value from memory once."""

import math
from collections.abc import Callable
from functools import cache

from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.elementary import Arithmetic
from betahat.linalg.kernels.compiling import compiled, in_any_order
from betahat.linalg.kernels.each_row import STAND_INS, over_rows
from betahat.linalg.kernels.over_columns import add_three
from betahat.linalg.kernels.over_tiles import TILE_ROWS, add_products, load
from betahat.linalg.kernels.staging import Stored

SPARE_COLUMNS = 6

ByRow = tuple[Mask, Floats, Floats]
"""Marks, offsets and weights. Any may be empty, rather than None, so that one loop serves all."""


def _start(by_row: ByRow, start: int, size: int, spare: Floats) -> None:
    """Whether each row counts, its weight and its offset."""
    marks, offsets, weights = by_row
    counts, own, linear = spare[0], spare[1], spare[2]
    for row in range(size):
        counts[row] = 1.0 * marks[start:][row] if len(marks) else 1.0
    for row in range(size):
        own[row] = weights[start:][row] if len(weights) else counts[row]
    for row in range(size):
        linear[row] = offsets[start:][row] if len(offsets) else 0.0


def _add_linear(tile: Floats, coefficients: Floats, linear: Floats) -> None:
    for j in range(0, len(coefficients), 3):
        x, y, z = tile[j], tile[j + 1], tile[j + 2]
        a, b, c = coefficients[j], coefficients[j + 1], coefficients[j + 2]
        for row in range(len(linear)):
            linear[row] += a * x[row] + b * y[row] + c * z[row]


@in_any_order
def _weigh(weights: Floats, results: Floats) -> float:
    """Weight the three results. The first is summed, and the third becomes its own root."""
    first, second, third, total = results[0], results[1], results[2], 0.0
    for row in range(len(weights)):
        total += first[row] * weights[row]
        second[row], third[row] = second[row] * weights[row], math.sqrt(third[row] * weights[row])
    return total


@in_any_order
def _cross_then_scale(tile: Floats, values: Floats, scales: Floats, out: Floats) -> None:
    for j in range(0, len(out), 3):
        x, y, z = tile[j], tile[j + 1], tile[j + 2]
        a = b = c = 0.0
        for row in range(len(values)):
            value, scale, of_x, of_y, of_z = values[row], scales[row], x[row], y[row], z[row]
            a, b, c = a + value * of_x, b + value * of_y, c + value * of_z
            x[row], y[row], z[row] = scale * of_x, scale * of_y, scale * of_z
        add_three(out, j, a, b, c)


@cache
def summing(arithmetic: Arithmetic) -> Callable[..., None]:
    """The loop that adds to the three sums. The response is column `last`."""
    each_row = over_rows(arithmetic)

    def add_sums_at(
        stored: Stored,
        rows: int,
        last: int,
        by_row: ByRow,
        coefficients: Floats,
        tile: Floats,
        out: tuple[Floats, Floats, Floats],
    ) -> None:
        spare, results = tile[len(stored[1]) :], tile[len(stored[1]) + 3 :]
        for start in range(0, rows, TILE_ROWS):
            size = min(TILE_ROWS, rows - start)
            _start(by_row, start, size, spare)
            load(stored, start, spare[0][:size], tile)
            _add_linear(tile, coefficients, spare[2][:size])
            each_row(tile[last][:size], spare[2], results)
            out[0][0] += _weigh(spare[1][:size], results)
            _cross_then_scale(tile, results[1][:size], results[2], out[1])
            add_products(stored, start, tile, out[2])

    return compiled(add_sums_at, STAND_INS)

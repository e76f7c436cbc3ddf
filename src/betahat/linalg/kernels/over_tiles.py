"""Compiled loops over each pair of a batch's columns.

A few rows are first copied to a `tile`, which stays in the cache. Its columns are then taken three
by three, since nine sums stay in registers. Meanwhile the next tile's rows come from memory.
"""

import math
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.kernels.compiling import compiled
from betahat.linalg.kernels.instructions import (
    in_each_lane,
    lane_count,
    lane_sum,
    lanes_at,
    moved,
    prefetch,
    put_lanes,
)
from betahat.linalg.kernels.over_columns import add_three, is_marked, scaled, streams
from betahat.linalg.kernels.staging import LINE, Stored, place_of, stage

TILE_ROWS = 128
_HALF = TILE_ROWS // 2

Three = tuple[Any, Any, Any]


def load(stored: Stored, start: int, scales: Floats, tile: Floats) -> None:
    """Fill the tile with rows from `start` on, each times its scale, and then with zeros."""
    if len(scales) < TILE_ROWS:
        for at in range(len(stored[1]) * TILE_ROWS):
            moved(tile, at)[0] = 0.0
    for j in range(0, len(stored[1]), 3):
        stage(stored, j, 3, start, len(scales))
        three, own = streams(stored, j, start), moved(tile, j * TILE_ROWS)
        for row in range(len(scales)):
            values = scaled(three, row, scales[row])
            own[row], own[TILE_ROWS + row], own[2 * TILE_ROWS + row] = values


def _by_blocks(
    line: Any,
    triangle: Any,
    square: Any,
    stored: Stored,
    start: int,
    width: int,
    tile: Floats,
    arguments: Any,
) -> None:
    """Call the step for each shape of block in a lower triangle, and give it a column to fetch.

    Rows that do not fill a last three go singly.
    """
    fetched, count = 0, len(stored[1])
    for i in range(0, width, 3):
        for j in range(0, i + 1, 3):
            left, right = moved(tile, i * TILE_ROWS), moved(tile, j * TILE_ROWS)
            ahead = place_of(stored, fetched, start + TILE_ROWS) if fetched < count else left
            fetched += 1
            if i + 3 > width:
                for own in range(i, width):
                    line(own, j, moved(tile, own * TILE_ROWS), right, ahead, *arguments)
            elif i == j:
                triangle(i, left, ahead, *arguments)
            else:
                square(i, j, left, right, ahead, *arguments)
    for at in range(fetched, count):
        for row in range(0, TILE_ROWS, LINE):
            prefetch(place_of(stored, at, start + TILE_ROWS), row)


def _three(columns: Any, row: int) -> Three:
    first, second = lanes_at(columns, row), lanes_at(columns, TILE_ROWS + row)
    return first, second, lanes_at(columns, 2 * TILE_ROWS + row)


def _zeros() -> Three:
    return in_each_lane(0.0), in_each_lane(0.0), in_each_lane(0.0)


def _plus(sums: Three, first: Three, second: Three) -> Three:
    """The sums, each plus a product."""
    (a, b, c), (x, y, z) = first, second
    return sums[0] + a * x, sums[1] + b * y, sums[2] + c * z


def _add_sums(out: Floats, i: int, j: int, sums: Three) -> None:
    add_three(out, i * out.shape[1] + j, lane_sum(sums[0]), lane_sum(sums[1]), lane_sum(sums[2]))


def _add_square(i: int, j: int, left: Any, right: Any, ahead: Any, out: Floats) -> None:
    first = second = third = _zeros()
    for row in range(0, TILE_ROWS, lane_count()):
        prefetch(ahead, row)
        (a, b, c), xyz = _three(left, row), _three(right, row)
        first, second = _plus(first, (a, a, a), xyz), _plus(second, (b, b, b), xyz)
        third = _plus(third, (c, c, c), xyz)
    _add_sums(out, i, j, first)
    _add_sums(out, i + 1, j, second)
    _add_sums(out, i + 2, j, third)


def _add_triangle(i: int, columns: Any, ahead: Any, out: Floats) -> None:
    """With sums for each half of the tile, or each addition would wait for the last."""
    squares = pairs = later_squares = later_pairs = _zeros()
    for row in range(0, _HALF, lane_count()):
        prefetch(ahead, 2 * row)
        a, b, c = _three(columns, row)
        squares, pairs = _plus(squares, (a, b, c), (a, b, c)), _plus(pairs, (b, c, c), (a, a, b))
        a, b, c = _three(columns, _HALF + row)
        later_squares = _plus(later_squares, (a, b, c), (a, b, c))
        later_pairs = _plus(later_pairs, (b, c, c), (a, a, b))
    (aa, bb, cc), (ba, ca, cb) = _both(squares, later_squares), _both(pairs, later_pairs)
    zero = in_each_lane(0.0)
    _add_sums(out, i, i, (aa, zero, zero))
    _add_sums(out, i + 1, i, (ba, bb, zero))
    _add_sums(out, i + 2, i, (ca, cb, cc))


def _both(first: Three, second: Three) -> Three:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


def _add_line(i: int, j: int, left: Any, right: Any, ahead: Any, out: Floats) -> None:
    sums = later = _zeros()
    for row in range(0, _HALF, lane_count()):
        prefetch(ahead, 2 * row)
        a, b = lanes_at(left, row), lanes_at(left, _HALF + row)
        sums = _plus(sums, (a, a, a), _three(right, row))
        later = _plus(later, (b, b, b), _three(right, _HALF + row))
    _add_sums(out, i, j, _both(sums, later))


def add_products(stored: Stored, start: int, tile: Floats, out: Floats) -> None:
    """Add the products of each pair of a tile's columns to the lower triangle of `out`.

    That has no rows for the columns that only fill up the last three.
    """
    _by_blocks(_add_line, _add_triangle, _add_square, stored, start, len(out), tile, (out,))


def _root(weights: Floats | None, marks: Mask | None, row: int) -> float:
    return 1.0 * is_marked(marks, row) if weights is None else math.sqrt(weights[np.uintp(row)])


@compiled
def add_gram(
    stored: Stored, rows: int, weights: Floats | None, marks: Mask | None, tile: Floats, out: Floats
) -> None:
    """Add X'WX to the lower triangle of `out`. Without weights, W is 1 in any marked rows.

    The tile has a spare column.
    """
    for start in range(0, rows, TILE_ROWS):
        roots = tile[len(stored[1])][: min(TILE_ROWS, rows - start)]
        for row in range(len(roots)):
            roots[row] = _root(weights, marks, start + row)
        load(stored, start, roots, tile)
        add_products(stored, start, tile, out)


def _entries(matrix: Floats, i: int, j: int) -> Three:
    own = moved(matrix, i * matrix.shape[1] + j)
    return in_each_lane(own[0]), in_each_lane(own[1]), in_each_lane(own[2])


def _dot(first: Three, second: Three) -> Any:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


def _add_square_form(
    i: int, j: int, left: Any, right: Any, ahead: Any, matrix: Floats, out: Any
) -> None:
    first, second = _entries(matrix, i, j), _entries(matrix, i + 1, j)
    third = _entries(matrix, i + 2, j)
    for row in range(0, TILE_ROWS, lane_count()):
        prefetch(ahead, row)
        (a, b, c), xyz, form = _three(left, row), _three(right, row), lanes_at(out, row)
        form = form + a * _dot(first, xyz) + b * _dot(second, xyz) + c * _dot(third, xyz)
        put_lanes(out, row, form)


def _add_triangle_form(i: int, columns: Any, ahead: Any, matrix: Floats, out: Any) -> None:
    (aa, _, _), (ba, bb, _) = _entries(matrix, i, i), _entries(matrix, i + 1, i)
    ca, cb, cc = _entries(matrix, i + 2, i)
    for row in range(0, TILE_ROWS, lane_count()):
        prefetch(ahead, row)
        (a, b, c), form = _three(columns, row), lanes_at(out, row)
        form = form + a * _dot((aa, ba, ca), (a, b, c)) + b * (bb * b + cb * c) + c * (cc * c)
        put_lanes(out, row, form)


def _add_line_form(
    i: int, j: int, left: Any, right: Any, ahead: Any, matrix: Floats, out: Any
) -> None:
    entries = _entries(matrix, i, j)
    for row in range(0, TILE_ROWS, lane_count()):
        prefetch(ahead, row)
        form = lanes_at(out, row) + lanes_at(left, row) * _dot(entries, _three(right, row))
        put_lanes(out, row, form)


@compiled
def write_quadratic(stored: Stored, matrix: Floats, tile: Floats, out: Floats) -> None:
    """x'Ax for each row, with A folded into a lower triangle like that of `add_products`.

    The tile has two spare columns.
    """
    scales, forms = tile[len(stored[1])], tile[len(stored[1]) + 1]
    scales[:] = 1.0
    for start in range(0, len(out), TILE_ROWS):
        result = out[start : start + TILE_ROWS]
        load(stored, start, scales[: len(result)], tile)
        forms[:] = 0.0
        _by_blocks(
            _add_line_form,
            _add_triangle_form,
            _add_square_form,
            stored,
            start,
            len(matrix),
            tile,
            (matrix, forms),
        )
        for row in range(len(result)):
            result[row] = forms[row]

"""Compiled loops over the rows of a batch.

Nothing checks their bounds. Each place is made unsigned and capped at the last one, so that the
code -1 of an unknown level stays inside its array.
"""

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.kernels.compiling import compiled


@compiled
def look_up(table: Indices, origin: int, values: Indices, out: Indices) -> None:
    """Entries of a table, with values beyond it sent to the nearer end."""
    highest = origin + len(table) - 1
    for row in range(len(values)):
        out[row] = table[np.uintp(min(max(values[row], origin), highest) - origin)]


@compiled
def add_by_level(
    codes: Indices, start: int, three: tuple[Floats, ...], weights: Floats | None, out: Floats
) -> None:
    """Add the weights to the first row of `out`, and three weighted columns to the others."""
    (a, b, c), last = three, np.uintp(out.shape[1] - 1)
    sizes, of_a, of_b, of_c = out[0], out[1], out[2], out[3]
    for row in range(len(codes)):
        place = min(np.uintp(codes[row] - start), last)
        weight = 1.0 if weights is None else weights[row]
        sizes[place] += weight
        of_a[place] += weight * a[row]
        of_b[place] += weight * b[row]
        of_c[place] += weight * c[row]


@compiled
def subtract_effects(
    columns: Floats,
    effects: Floats,
    codes: Indices,
    more_effects: Floats | None,
    more_codes: Indices,
    out: Floats,
) -> None:
    """Take the effects of one factor or two from the columns, which may be `out` itself."""
    last = np.uintp(effects.shape[1] - 1)
    for column in range(len(columns)):
        values, own, result = columns[column], effects[column], out[column]
        if more_effects is None:
            for row in range(len(codes)):
                result[row] = values[row] - own[min(np.uintp(codes[row]), last)]
        else:
            more, more_last = more_effects[column], np.uintp(more_effects.shape[1] - 1)
            for row in range(len(codes)):
                less_one = values[row] - own[min(np.uintp(codes[row]), last)]
                result[row] = less_one - more[min(np.uintp(more_codes[row]), more_last)]


@compiled
def add_pairs(
    table: Floats, top: int, left: int, first: Indices, second: Indices, weights: Floats | None
) -> None:
    """Add each row's weight to its cell of a dense table."""
    cells, width = table.reshape(-1), table.shape[1]
    last = np.uintp(len(cells) - 1)
    for row in range(len(first)):
        cell = min(np.uintp((first[row] - top) * width + second[row] - left), last)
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

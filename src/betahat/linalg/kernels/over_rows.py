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
def add_pairs(
    cells: Floats,
    width: int,
    top: int,
    left: int,
    first: Indices,
    second: Indices,
    weights: Floats | None,
) -> None:
    """Add each row's weight to its cell of a dense table, which is laid out by rows."""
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

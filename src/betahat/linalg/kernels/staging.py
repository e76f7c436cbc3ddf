"""For compiled loops: a run of a column's rows as consecutive float64 numbers.

A column that is stored so is read where it lies. One of another type is first converted onto a
stage, which stays in the nearest cache.
"""

from typing import Any

import numpy as np

from betahat.linalg.kernels.instructions import moved, seen_as

RUN_ROWS, STAGED_COLUMNS = 1_024, 4
LINE = 8
"""How many numbers a line of the cache holds."""

# How a column is stored. One of ones is read from its start in every run.
ONES, FLOAT64, INT64, FLOAT32, INT32 = range(5)

Stored = tuple[Any, Any, Any, Any]
"""`Pointers` to some columns, their shifts, their types, and a stage."""


def as_stored(work: Any, stored: Stored, at: int, arguments: tuple[Any, ...]) -> None:
    """Call `work` with a pointer to a column's values in their own type, then the `arguments`."""
    values, own = stored[0][at], stored[2][at]
    if own == INT64:
        work(seen_as(values, np.int64), *arguments)
    elif own == FLOAT32:
        work(seen_as(values, np.float32), *arguments)
    elif own == INT32:
        work(seen_as(values, np.int32), *arguments)
    else:
        work(values, *arguments)


def _convert(values: Any, start: int, out: Any) -> None:
    for row in range(len(out)):
        out[row] = values[start + row]


def stage(stored: Stored, first: int, count: int, start: int, size: int) -> None:
    """Get `size` rows of `count` columns ready for `run_of`."""
    _, _, types, room = stored
    for slot in range(count):
        if types[first + slot] > FLOAT64:
            as_stored(_convert, stored, first + slot, (start, room[slot * RUN_ROWS :][:size]))


def run_of(stored: Stored, first: int, slot: int, start: int) -> Any:
    """A pointer to the staged rows of column `first + slot`."""
    columns, _, types, room = stored
    if types[first + slot] > FLOAT64:
        return moved(room, slot * RUN_ROWS)
    return moved(columns[first + slot], 0 if types[first + slot] == ONES else start)


def place_of(stored: Stored, at: int, row: int) -> Any:
    """About where a row of a column lies in memory, for `prefetch`."""
    own = stored[2][at]
    return moved(stored[0][at], 0 if own == ONES else row >> (own >= FLOAT32))

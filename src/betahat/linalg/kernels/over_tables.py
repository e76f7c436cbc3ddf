"""Compiled loops over sparse tables, whose row i has the entries from ends[i] to ends[i + 1].

Places are unsigned, which spares a test for negative ones. Products take four columns at a time,
since that many sums stay in registers.
"""

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.kernels.compiling import compiled
from betahat.linalg.kernels.fours import Four, add_four, four_at

Sparse = tuple[Indices, Indices, Floats]
"""The end of each row, and the column and value of each entry."""


@compiled
def count_entries(rows: Indices, counts: Indices) -> None:
    """Add up the entries of each row."""
    for row in rows:
        counts[row] += 1


@compiled
def place_entries(rows: Indices, columns: Indices, values: Floats, table: Sparse) -> None:
    """Put each entry at the end of its row, which then moves on."""
    ends, places, entries = table
    for at in range(len(rows)):
        end = ends[rows[at]]
        places[end], entries[end], ends[rows[at]] = columns[at], values[at], end + 1


def _row_times(table: Sparse, row: int, four: Floats) -> Four:
    ends, places, entries = table
    a = b = c = d = 0.0
    for at in range(ends[row], ends[row + 1]):
        (w, x, y, z), entry = four_at(four, places[at]), entries[at]
        a, b, c, d = a + entry * w, b + entry * x, c + entry * y, d + entry * z
    return a, b, c, d


def _add_row(table: Sparse, row: int, values: Four, scale: float, out: Floats) -> None:
    ends, places, entries = table
    for at in range(ends[row], ends[row + 1]):
        add_four(out, places[at], values, entries[at] * scale)


@compiled
def gather(table: Sparse, four: Floats, out: Floats) -> None:
    """T x, for four columns that lie side by side."""
    for row in range(out.shape[1]):
        out[0, row], out[1, row], out[2, row], out[3, row] = _row_times(table, row, four)


@compiled
def scatter(table: Sparse, four: Floats, out: Floats) -> None:
    """Add T'x to four columns that lie side by side."""
    for row in range(four.shape[1]):
        _add_row(table, row, (four[0, row], four[1, row], four[2, row], four[3, row]), 1.0, out)


@compiled
def add_through(table: Sparse, scales: Floats, four: Floats, out: Floats) -> None:
    """Add T'ST x, where the four columns of x and of the result lie side by side."""
    for row in range(len(scales)):
        _add_row(table, row, _row_times(table, row, four), scales[row], out)


@compiled
def add_dense_cross(table: Sparse, scales: Floats, second: Floats, out: Floats) -> None:
    """Add T'SB for a dense B. `out` has its columns in groups of four that lie side by side."""
    last = second.shape[1] - 1
    for row in range(len(scales)):
        own = second[row]
        for group in range(len(out)):
            j = 4 * group
            values = own[j], own[min(j + 1, last)], own[min(j + 2, last)], own[min(j + 3, last)]
            _add_row(table, row, values, scales[row], out[group])


@compiled
def add_squares(table: Sparse, scales: Floats, out: Floats) -> None:
    """Add each entry's square, times its row's scale, to its column."""
    ends, places, entries = table
    for row in range(len(scales)):
        for at in range(ends[row], ends[row + 1]):
            out[places[at]] += scales[row] * entries[at] * entries[at]


@compiled
def add_cross(first: Sparse, scales: Floats, second: Sparse, out: Floats) -> None:
    """Add A'SB to a dense matrix."""
    (ends, places, entries), (other_ends, other_places, other_entries) = first, second
    for row in range(len(scales)):
        for at in range(ends[row], ends[row + 1]):
            place, entry = places[at], entries[at] * scales[row]
            for other in range(other_ends[row], other_ends[row + 1]):
                out[place, other_places[other]] += entry * other_entries[other]


@compiled
def off_diagonal(
    first: Sparse, scales: Floats, second: Sparse, rows: tuple[int, int], sums: Floats, out: Sparse
) -> int:
    """Write these rows of ASB while `out` surely has room, and return how many were written.

    No entry may be negative, so that a sum of zero marks a column that the row has not yet met.
    """
    (ends, places, entries), (other_ends, other_places, other_entries) = first, second
    out_ends, out_places, out_entries = out
    count = 0
    for row in range(*rows):
        if count + len(sums) > len(out_places):
            return row - rows[0]
        start, sums[row] = count, 1.0
        for at in range(ends[row], ends[row + 1]):
            middle = places[at]
            entry = entries[at] * scales[middle]
            for other in range(other_ends[middle], other_ends[middle + 1]):
                place, term = other_places[other], entry * other_entries[other]
                if sums[place] == 0 and term > 0:
                    out_places[count] = place
                    count += 1
                sums[place] += term
        sums[row] = 0.0
        for at in range(start, count):
            out_entries[at], sums[out_places[at]] = sums[out_places[at]], 0.0
        out_ends[row - rows[0]] = count
    return rows[1] - rows[0]


@compiled
def number_components(edges: Sparse, offset: int, parents: Indices) -> None:
    """Union-find from `parents` that are the nodes themselves, which become their sets' numbers."""
    ends, places, _ = edges
    for row in range(len(ends) - 1):
        one = row
        while parents[one] != one:
            parents[one] = parents[parents[one]]
            one = parents[one]
        for at in range(ends[row], ends[row + 1]):
            other = int(np.int64(places[at])) + offset
            while parents[other] != other:
                parents[other] = parents[parents[other]]
                other = parents[other]
            parents[max(one, other)] = min(one, other)
            one = min(one, other)
    # A parent comes before its children, so it is numbered already.
    count = 0
    for node in range(len(parents)):
        is_root = parents[node] == node
        parents[node] = count if is_root else parents[parents[node]]
        count += is_root

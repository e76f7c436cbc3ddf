"""For compiled loops: four numbers that lie side by side, which the processor takes as one."""

from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats

Four = tuple[float, float, float, float]


def four_at(flat: Floats, place: Any) -> Four:
    """The four numbers of a place."""
    at = np.uintp(4) * np.uintp(place)
    return flat[at], flat[at + np.uintp(1)], flat[at + np.uintp(2)], flat[at + np.uintp(3)]


def add_four(flat: Floats, place: Any, values: Four, scale: float) -> None:
    """Add a multiple of the values to them."""
    (a, b, c, d), (w, x, y, z) = four_at(flat, place), values
    at = np.uintp(4) * np.uintp(place)
    flat[at], flat[at + np.uintp(1)] = a + scale * w, b + scale * x
    flat[at + np.uintp(2)], flat[at + np.uintp(3)] = c + scale * y, d + scale * z


def as_columns(groups: Floats) -> Floats:
    """Groups of four columns that lie side by side, with a row for each column instead."""
    count, size = len(groups), groups.shape[1] // 4
    return groups.reshape(count, size, 4).transpose(0, 2, 1).reshape(4 * count, size)

"""Steps that only a compiled loop can take. `intrinsics.py` spells them out for LLVM."""

from typing import Any


def moved(values: Any, count: Any) -> Any:
    """A pointer to the value that lies `count` further on, from a pointer or an array."""


def seen_as(values: Any, dtype: Any) -> Any:
    """A pointer to the same place, for values of another type."""


def prefetch(values: Any, row: int) -> None:
    """Have the processor fetch the memory at this row, even past the end."""


def widened(low: Any, high: Any, value: Any) -> Any:
    """The range that takes in a value too. None may be NaN, which lets vectors be used."""


def lane_count() -> Any:
    """How many numbers the processor's vectors hold. Such lanes add and multiply each by each."""


def in_each_lane(value: float) -> Any:
    """Lanes that all hold this value."""


def lanes_at(values: Any, row: Any) -> Any:
    """Lanes of the values from this row on."""


def put_lanes(values: Any, row: Any, lanes: Any) -> None:
    """The reverse of `lanes_at`."""


def lane_sum(lanes: Any) -> Any:
    """The sum over the lanes, in any order."""

"""Steps that only a compiled loop can take. `machine_code.py` spells them out for LLVM."""

from typing import Any


def moved(values: Any, count: int) -> Any:
    """A pointer to the value that lies `count` further on, from a pointer or an array."""


def seen_as(values: Any, dtype: Any) -> Any:
    """A pointer to the same place, for values of another type."""


def prefetch(values: Any, row: int) -> None:
    """Have the processor fetch the memory at this row, even past the end."""


def widened(low: Any, high: Any, value: Any) -> Any:
    """The range that takes in a value too. None may be NaN, which lets vectors be used."""

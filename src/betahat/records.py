"""Copies of the frozen dataclasses that every fit changes several times."""

from typing import Any, TypeVar

T = TypeVar("T")


def changed(record: T, /, **changes: Any) -> T:
    """`dataclasses.replace`, which would take a tenth of a small fit's time.

    The class must have no slots, no `__post_init__` and no cached property.
    """
    copy, fields = object.__new__(type(record)), record.__dict__ | changes
    assert len(fields) == len(record.__dict__)
    object.__setattr__(copy, "__dict__", fields)
    return copy

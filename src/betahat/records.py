"""The frozen dataclasses that every fit or batch makes and copies, where their own cost shows."""

from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """A dataclass that mypy holds frozen. To do so at run time costs a tenth of a small fit."""
    return dataclass(eq=False)(cls)


def changed(original: T, /, **changes: Any) -> T:
    """A quick `dataclasses.replace`, for a record with no `__post_init__` or cached property."""
    copy = object.__new__(type(original))
    copy.__dict__ = original.__dict__ | changes
    assert len(copy.__dict__) == len(original.__dict__)
    return copy

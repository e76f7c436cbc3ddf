"""For arithmetic that a large job fuses into a compiled loop, where faster ones replace these."""

from collections.abc import Callable
from typing import Any

import numpy as np

Arithmetic = Callable[[Any, Any], tuple[Any, Any, Any]]
"""Gives three results for each row of two columns, and works on single numbers too."""


def exp(x: Any) -> Any:
    """The exponential."""
    return np.exp(x)


def log(x: Any) -> Any:
    """The natural logarithm."""
    return np.log(x)

"""Unknown options are errors, and warnings point at the user's own line."""

import sys
import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from types import FrameType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from betahat.dialects import option_hint
from betahat.errors import BetahatWarning, OptionError
from betahat.models.options import require_truth

P = ParamSpec("P")
T = TypeVar("T")


def strict(function: Callable[P, T]) -> Callable[P, T]:
    """Answer an unknown keyword with our spelling of it, and check truth values.

    NumPy's whole numbers and truth values become Python's.
    """
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    known = [name for name in names if name != "self"]
    truths = {name for name, kind in function.__annotations__.items() if kind is bool}

    def plain(name: str, value: Any) -> Any:
        if name in truths and value is not None:
            return require_truth(name, value)
        return value.item() if isinstance(value, np.integer | np.bool_) else value

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for option in kwargs:
            if option not in known:
                hint = option_hint(option, known)
                raise OptionError(f"{function.__name__}() has no option {option!r}. {hint}")
        given: Any = [*map(plain, names, args), *args[len(names) :]]
        named: Any = {name: plain(name, value) for name, value in kwargs.items()}
        return function(*given, **named)

    return checked


def warn(messages: Iterable[str]) -> None:
    """Issue warnings from the first caller outside the package."""
    for message in messages:
        frame: FrameType | None = sys._getframe()
        level = 1
        while frame and frame.f_globals.get("__name__", "").startswith("betahat."):
            frame, level = frame.f_back, level + 1
        warnings.warn(message, BetahatWarning, stacklevel=level)

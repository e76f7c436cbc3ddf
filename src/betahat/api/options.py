"""Unknown options are errors, and warnings point at the user's own line."""

import sys
import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from types import FrameType
from typing import ParamSpec, TypeVar

from betahat.dialects import option_hint
from betahat.errors import BetahatWarning, OptionError

P = ParamSpec("P")
T = TypeVar("T")


def strict(function: Callable[P, T]) -> Callable[P, T]:
    """Answer an unknown keyword with our spelling of it."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    known = [name for name in names if name != "self"]

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for option in kwargs:
            if option not in known:
                hint = option_hint(option, known)
                raise OptionError(f"{function.__name__}() has no option {option!r}. {hint}")
        return function(*args, **kwargs)

    return checked


def warn(messages: Iterable[str]) -> None:
    """Issue warnings from the first caller outside the package."""
    for message in messages:
        frame: FrameType | None = sys._getframe()
        level = 1
        while frame and frame.f_globals.get("__name__", "").startswith("betahat."):
            frame, level = frame.f_back, level + 1
        warnings.warn(message, BetahatWarning, stacklevel=level)

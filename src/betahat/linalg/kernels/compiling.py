"""How a loop is compiled: on its first call, free of the GIL, and kept on disk for later ones."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Loop = TypeVar("Loop", bound=Callable[..., Any])


def compiled(loop: Loop) -> Loop:
    """Numba caches beside the source or, if that is read-only, in the user's cache folder."""
    try:
        return cast(Loop, numba.njit(loop, nogil=True, cache=True))
    except RuntimeError:
        # Neither can be written.
        return cast(Loop, numba.njit(loop, nogil=True))

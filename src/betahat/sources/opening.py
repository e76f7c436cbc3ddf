"""Choose the source for whatever the user passed as `data`."""

import os
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError, OptionError
from betahat.sources import memory
from betahat.sources.source import Source


def _open(data: Any) -> Source:
    library = type(data).__module__.partition(".")[0]
    if isinstance(data, pl.DataFrame):
        return memory.from_polars(data)
    if isinstance(data, Source):
        return copy(data)
    if isinstance(data, Mapping):
        return memory.from_mapping(data)
    if hasattr(data, "iloc") and hasattr(data, "columns") and library != "dask":
        return memory.from_pandas(data)
    if library == "pyarrow" and hasattr(data, "column"):
        return memory.from_arrow(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return memory.from_mapping({name: data[name] for name in data.dtype.names})
    if isinstance(data, pl.LazyFrame):
        from betahat.sources.lazy import LazySource

        return LazySource(data)
    if isinstance(data, str | os.PathLike):
        from betahat.sources.files import open_file

        return open_file(os.fspath(data))
    raise DataError(
        f"The data is of type {type(data).__name__}, which has no named columns. Pass a Polars, "
        'pandas or Arrow table, a mapping such as {"x": [...], "y": [...]}, or the path of a file.'
    )


def open_source(data: Any, threads: int | None = None, scheduler: Any = None) -> Source:
    """Wrap a table, a mapping of columns, a LazyFrame or a path."""
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise OptionError(f"threads={threads!r} must be a whole number of at least 1.")
    if scheduler is not None:
        raise OptionError("Running on a scheduler is not available.")
    source = _open(data)
    source.threads = threads or source.threads
    return source

"""Choose the source for whatever the user passed as `data`."""

import os
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError, OptionError
from betahat.sources.source import Source
from betahat.sources.tables import memory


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
        from betahat.sources.tables.lazy import LazySource

        return LazySource(data)
    if library == "dask" and hasattr(data, "to_delayed") and hasattr(data, "columns"):
        from betahat.sources.dask.dask_frame import DaskSource

        return DaskSource(data)
    if hasattr(data, "__arrow_c_stream__"):
        return memory.from_arrow_stream(data)
    paths = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        from betahat.sources.files.options import ReadOptions
        from betahat.sources.files.source import open_files

        return open_files(paths, ReadOptions())
    raise DataError(
        f"The data is of type {type(data).__name__}, which has no named columns. Pass a Polars, "
        'pandas, Arrow or DuckDB table, a mapping such as {"x": [...], "y": [...]}, or a path.'
    )


def _on_cluster(source: Source, scheduler: Any) -> Source:
    from betahat.sources.dask.cluster import ClusterSource, connect
    from betahat.sources.files.on_cluster import ClusterFiles
    from betahat.sources.files.source import FileSource

    if isinstance(source, ClusterSource):
        source.client = connect(scheduler)
        return source
    if isinstance(source, FileSource):
        return ClusterFiles(source.files, connect(scheduler))
    raise OptionError(
        "A scheduler needs data that its workers can read: files or a Dask DataFrame. "
        "Leave out the scheduler, or save this table as Parquet."
    )


def open_source(data: Any, threads: int | None = None, scheduler: Any = None) -> Source:
    """Wrap a table, a mapping of columns, a LazyFrame, a Dask DataFrame or paths."""
    if threads is not None and (type(threads) is not int or threads < 1):
        raise OptionError(f"threads={threads!r} must be a whole number of at least 1.")
    source = _open(data)
    if scheduler is not None:
        source = _on_cluster(source, scheduler)
    source.threads = threads or source.threads
    return source

"""Data files as sources."""

from pathlib import Path

import polars as pl

from betahat.errors import DataError
from betahat.sources.lazy import LazySource
from betahat.sources.source import Source


def open_file(path: str) -> Source:
    """A CSV or Parquet file."""
    if not Path(path).is_file():
        raise DataError(f"There is no file {path!r}. Check the path.")
    if Path(path).suffix.lower() in (".parquet", ".pq"):
        return LazySource(pl.scan_parquet(path, glob=False), path)
    return LazySource(pl.scan_csv(path, glob=False, infer_schema_length=10_000), path)

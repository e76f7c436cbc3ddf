"""From a file on disk to estimates with standard errors, in each format."""

import atexit
import gzip
import shutil
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.data import for_files, formula
from benchmarks.harness import Contest, workload
from benchmarks.least_squares import ours, polars_ds

USED = for_files(1).columns


def file_workload(name, suffix, rows, write, readers, unused=0):
    """The peers read with the options that the file needs; betahat is told nothing."""

    @workload(f"file: {name}, {rows:,} x 10")
    def build():
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder)
        frame = for_files(rows)
        others = [pl.col("y").alias(f"other{at}") for at in range(unused)]
        write(frame.with_columns(others), path := Path(folder) / f"data.{suffix}")
        peers = {
            f"{reader} + polars-ds": lambda read=read: polars_ds(read(path))()
            for reader, read in readers.items()
        }
        return Contest(ours(formula(frame), path), peers)


def write_gzip(frame, path):
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(frame.write_csv().encode())


def write_stata(frame, path):
    frame.to_pandas().to_stata(path, write_index=False)


def pandas_stata(path):
    import pandas as pd

    return pl.from_pandas(pd.read_stata(path, columns=USED))


def readstat(kind):
    def read(path):
        import pyreadstat

        reader = getattr(pyreadstat, f"read_{kind}")
        return reader(str(path), output_format="polars", usecols=USED)[0]

    return read


def write_spss(frame, path):
    import pyreadstat

    pyreadstat.write_sav(frame, str(path))


EUROPEAN = {"separator": ";", "decimal_comma": True}
Frame = pl.DataFrame

file_workload("CSV", "csv", 2_000_000, Frame.write_csv, {"Polars": pl.read_csv})
file_workload("small CSV", "csv", 1_000, Frame.write_csv, {"Polars": pl.read_csv})
file_workload(
    "decimal commas",
    "csv",
    2_000_000,
    lambda frame, path: frame.write_csv(path, **EUROPEAN),
    {"Polars": lambda path: pl.read_csv(path, **EUROPEAN)},
)
file_workload("gzipped CSV", "csv.gz", 500_000, write_gzip, {"Polars": pl.read_csv})
file_workload("Parquet", "parquet", 2_000_000, Frame.write_parquet, {"Polars": pl.read_parquet})
file_workload("Arrow", "arrow", 2_000_000, Frame.write_ipc, {"Polars": pl.read_ipc})
file_workload("JSON Lines", "jsonl", 500_000, Frame.write_ndjson, {"Polars": pl.read_ndjson})
file_workload("Excel", "xlsx", 50_000, Frame.write_excel, {"Polars": pl.read_excel})
STATA = {"pandas": pandas_stata, "pyreadstat": readstat("dta")}
file_workload("Stata", "dta", 200_000, write_stata, STATA)
file_workload("Stata with 300 more columns", "dta", 100_000, write_stata, STATA, 300)
file_workload("SPSS", "sav", 200_000, write_spss, {"pyreadstat": readstat("sav")})

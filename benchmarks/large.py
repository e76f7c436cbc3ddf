"""Peak memory and time of whole commands on long files: `python -m benchmarks.large FOLDER`.

The files, about 40 GB in all, are written to the folder unless they are there already. Needs Unix.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import polars as pl

from benchmarks.data import for_files

UNIT_ROWS = 2_000_000


def write(path, repeats):
    frame = for_files(UNIT_ROWS)
    if path.suffix == ".parquet":
        pl.concat([frame.lazy()] * repeats).sink_parquet(path)
        return
    with path.open("wb") as file:
        for repeat in range(repeats):
            frame.write_csv(file, include_header=not repeat)


def measure(*words):
    """Peak resident MB, processor seconds and elapsed seconds."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "betahat", *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, words
    unit = 1 if sys.platform == "darwin" else 1024
    return (
        usage.ru_maxrss * unit / 1e6,
        usage.ru_utime + usage.ru_stime,
        time.perf_counter() - start,
    )


def main(folder):
    print("| Rows | Format | File | Command | Peak memory | Processor time | Elapsed |")
    print("|--:|---|--:|---|--:|--:|--:|")
    for name in ("CSV", "Parquet"):
        for repeats in (1, 10, 100):
            path = folder / f"{2 * repeats}M.{name.lower()}"
            if not path.exists():
                # In a child, because a child's peak starts from the size of its parent.
                command = [sys.executable, "-m", "benchmarks.large", path, str(repeats)]
                subprocess.run(command, check=True)
            for command, *more in (["fit"], ["report", "--output", folder / "report.html"]):
                if command == "fit" or repeats == 10 or (name, repeats) == ("Parquet", 1):
                    memory, processor, elapsed = measure(command, "y ~ .", path, *more)
                    print(
                        f"| {2 * repeats}M | {name} | {path.stat().st_size / 1e9:.2g} GB | "
                        f"{command} | {memory:.0f} MB | {processor:.1f} s | {elapsed:.1f} s |",
                        flush=True,
                    )


if __name__ == "__main__":
    if len(sys.argv) > 2:
        write(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        main(Path(sys.argv[1]))

"""Timings as tables: printed, and written between the markers of the manual's pages."""

import os
import platform
import re
import textwrap
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks import r_peers

ROOT = Path(__file__).resolve().parents[1]
HEADER = (
    "| Workload | betahat | First call | Added memory | Fastest peer | Ratio | Range | Target |\n"
    "|---|--:|--:|--:|---|--:|--:|--:|"
)
IN_README = (
    "tall: 5M x 12",
    "logit: 1M x 24, correlated",
    "absorbed: 5M x 5, clustered",
    "lasso: 10 folds, 200k x 100",
    "flights: three numbers",
    "flights: carrier, destination and month",
)
PACKAGES = ("numpy", "polars", "numba", "pandas", "polars-ds", "fereg", "glum", "scikit-learn")


@dataclass(frozen=True)
class Row:
    """A workload over its seeds: median times, and the ratio of each seed."""

    name: str
    ours: float
    first: float
    memory: tuple[float, float]
    target: float
    aim: float | None
    peer: str | None
    theirs: float | None
    ratios: tuple[float, ...]

    @property
    def ratio(self):
        return median(self.ratios)


def summarise(name, workload, runs):
    """Each seed's ratio is to the peer that was fastest on that seed."""
    fresh, peer, theirs, ratios = runs[0], None, None, ()
    if fresh["peers"]:
        times = {each: median(run["peers"][each] for run in runs) for each in fresh["peers"]}
        peer, theirs = min(times.items(), key=lambda pair: pair[1])
        ratios = tuple(min(run["peers"].values()) / run["ours"] for run in runs)
    ours, first = median(run["ours"] for run in runs), fresh["first"]
    memory = fresh["memory"], fresh["later"]
    return Row(name, ours, first, memory, workload.target, workload.aim, peer, theirs, ratios)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def figure(ratio):
    return f"{ratio:.2f}" if ratio < 2 else f"{ratio:.1f}"


def line(row):
    cells = [
        row.name,
        duration(row.ours),
        duration(row.first),
        "{1:.0f} MB ({0:.0f})".format(*row.memory),
    ]
    if not row.ratios:
        return f"| {' | '.join(cells)} | none | | | |"
    spread = f"{figure(min(row.ratios))} to {figure(max(row.ratios))}"
    target = f"{row.target:.2g}" + (f" ({row.aim:g})" if row.aim else "")
    cells += [f"{row.peer} {duration(row.theirs)}", figure(row.ratio)]
    cells.append(spread if len(row.ratios) > 1 else "one run")
    cells.append(target if row.ratio >= row.target else f"{target}, **missed**")
    return f"| {' | '.join(cells)} |"


def failure_line(name):
    return f"| {name} | **failed** | | | | | | |"


def seed_line(run):
    times = {"betahat": run["ours"], **run["peers"]}
    sides = ", ".join(f"{side} {duration(seconds)}" for side, seconds in times.items())
    return f"    seed {run['seed']}: {sides}; {run['drawn'] or 'fixed data'}"


def graphs_sentence(rows):
    ratios = [row.ratio for row in rows if row.name.endswith(" graph")]
    if not ratios:
        return ""
    return (
        f"The geometric mean of the {len(ratios)} graphs is {figure(geometric_mean(ratios))}, "
        "for a target of 1.5 (3)."
    )


def processor():
    details = Path("/proc/cpuinfo")
    found = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    return found[1] if found else platform.processor()


def conditions(seeds):
    packages = ", ".join(f"{name} {version(name)}" for name in (*PACKAGES, "statsmodels"))
    return (
        f"Measured with seeds {', '.join(map(str, seeds))} on {os.cpu_count()} cores "
        f"({processor()}), with Python {platform.python_version()}, {packages}; and "
        f"{r_peers.versions()}."
    )


def full_table(rows, failed, measured_with):
    met = sum(row.ratio >= row.target for row in rows)
    count = len(rows) + len(failed)
    tally = f"{met} of these {count} workloads reach their targets. {graphs_sentence(rows)}"
    table = "\n".join([HEADER, *map(line, rows), *map(failure_line, failed)])
    return "\n\n".join([table, textwrap.fill(tally, 100), textwrap.fill(measured_with, 100)])


def short_table(rows):
    lines = ["| Workload | Time | Fastest peer | Speed-up |", "|---|--:|---|--:|"]
    lines += [
        f"| {row.name} | {duration(row.ours)} | {row.peer} | {figure(row.ratio)}\u00d7 |"
        for row in rows
        if row.name in IN_README
    ]
    return "\n".join(lines)


def with_table(page, table):
    """The page, with the table in place of whatever lies between its markers."""
    before, rest = page.split("<!-- timings -->")
    _, after = rest.split("<!-- end of timings -->")
    return f"{before}<!-- timings -->\n{table}\n<!-- end of timings -->{after}"


def write(rows, seeds, failed):
    full = full_table(rows, failed, conditions(seeds))
    pages = {"docs/speed.md": full, "README.md": short_table(rows)}
    for name, table in pages.items():
        path = ROOT / name
        path.write_text(with_table(path.read_text(encoding="utf-8"), table), encoding="utf-8")

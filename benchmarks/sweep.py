"""Look for cliffs: change one thing about the data in small steps, and time each fit."""

import argparse
import warnings
from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.data import binary, formula, numeric, postcodes, predictors, with_gaps
from benchmarks.harness import least_time, timed

COLUMNS = 8
# A step is a cliff if its time is off by this factor from what its size explains.
CLIFF = 1.6


def steps(first, last):
    """Whole numbers, each about 1.4 times the one before."""
    count = round(2 * np.log2(last / first)) + 1
    return np.unique(np.geomspace(first, last, count).round().astype(int)).tolist()


def by_rows(rows):
    for count in steps(rows // 100, 8 * rows):
        yield count, numeric(count, COLUMNS), "", {}


def by_columns(rows):
    for count in steps(1, 128):
        yield count, numeric(rows // 4, count), "", {}


def by_levels(rows, joint="+"):
    frame = numeric(rows, COLUMNS)
    for count in steps(2, min(rows // 100, 1_000 if joint == "+" else rows)):
        yield count, frame.with_columns(g=postcodes(rows, count, 1)), f"{joint} g", {}


def by_missing(rows):
    frame = numeric(rows, COLUMNS)
    for share in (0, 1e-5, 1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3):
        yield share, with_gaps(frame, predictors(frame)[:2], share), "", {}


def by_clusters(rows):
    frame, rng = numeric(rows, COLUMNS), np.random.default_rng(1)
    for count in steps(8, rows // 2):
        yield count, frame.with_columns(c=rng.integers(count, size=rows)), "", {"cluster": "c"}


SWEEPS = {
    "rows": by_rows,
    "columns": by_columns,
    "levels": by_levels,
    "absorbed": partial(by_levels, joint="|"),
    "missing": by_missing,
    "clusters": by_clusters,
}
# Each model, and how it turns a continuous response into its own kind.
MODELS = {
    "ols": pl.DataFrame.clone,
    "logit": binary,
    "poisson": lambda frame: frame.with_columns(pl.col("y").abs().floor()),
}


def is_cliff(before, after):
    """Whether, from one (cells, seconds) to the next, time outgrew the cells or fell sharply."""
    growth, slowing = after[0] / before[0], after[1] / before[1]
    return slowing > CLIFF * growth or slowing < 1 / CLIFF


def fitting(model, frame, more, options):
    """The number of cells, and a call that fits them."""
    text, data = f"{formula(frame)} {more}", MODELS[model](frame)
    return frame.height * frame.width, lambda: getattr(bh, model)(text, data, **options).tidy()


def point(cells, fit, earlier=np.inf):
    return cells, min(earlier, least_time(fit, timed(fit)[0], was_warm=False))


def sweep(name, model, rows):
    """Print each step, and yield the cliffs."""
    print(f"\n| {name} | Time | Per cell | |\n|--:|--:|--:|---|")
    last_value, last_job, before = None, None, None
    for value, *case in SWEEPS[name](rows):
        job, flag = fitting(model, *case), ""
        after = point(*job)
        if before and is_cliff(before, after):
            # A busy moment looks like a cliff, so both sides get a second chance.
            before, after = point(*last_job, before[1]), point(*job, after[1])
            if is_cliff(before, after):
                flag, slowing = "cliff", after[1] / before[1]
                yield f"{name} from {last_value:,} to {value:,}: {slowing:.1f} times the time"
        cells, seconds = after
        print(f"| {value:,} | {seconds * 1e3:.1f} ms | {seconds / cells * 1e9:.1f} ns | {flag} |")
        last_value, last_job, before = value, job, after


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SWEEPS, default=list(SWEEPS))
    parser.add_argument("--model", choices=MODELS, default="ols")
    parser.add_argument("--rows", type=int, default=500_000, help="where rows are held fixed")
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", bh.BetahatWarning)
    cliffs = [cliff for name in chosen.only for cliff in sweep(name, chosen.model, chosen.rows)]
    print("\nCliffs:", *cliffs or ["none"], sep="\n")

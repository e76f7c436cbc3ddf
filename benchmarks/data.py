"""Seeded data for the workloads."""

import numpy as np
import polars as pl


def numeric(rows, columns, seed=0):
    """Columns x0, x1, ... and a response y with R-squared near one half."""
    rng = np.random.default_rng(seed)
    data = {f"x{index}": rng.normal(index % 5, 1 + index % 3, rows) for index in range(columns)}
    slopes = rng.normal(size=columns) / np.sqrt(columns)
    y = 1 + rng.normal(0, 2, rows)
    for slope, values in zip(slopes, data.values(), strict=True):
        y += slope * values
    return pl.DataFrame({"y": y, **data})


def labels(rows, levels, seed):
    names = pl.Series([f"level{index:05}" for index in range(levels)])
    return names.gather(np.random.default_rng(seed).integers(0, levels, rows))


def predictors(frame):
    return [name for name in frame.columns if name.startswith("x")]


def formula(frame, response="y"):
    return f"{response} ~ " + " + ".join(predictors(frame))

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


def correlated(rows, columns):
    """`numeric`, with a common factor that gives the columns correlations from 0.3 to 0.8."""
    common = 2 * np.random.default_rng(5).normal(size=rows)
    return numeric(rows, columns).with_columns(pl.all() + common)


def for_files(rows):
    """Ten regressors, with as many decimals as a file would keep."""
    return numeric(rows, 10).select(pl.all().round(7))


def labels(rows, levels, seed):
    names = pl.Series([f"level{index:05}" for index in range(levels)])
    return names.gather(np.random.default_rng(seed).integers(0, levels, rows))


def predictors(frame):
    return [name for name in frame.columns if name.startswith("x")]


def formula(frame, response="y"):
    return f"{response} ~ " + " + ".join(predictors(frame))


def binary(frame, seed=1):
    """The frame with its response turned into a 0/1 outcome."""
    noise = np.random.default_rng(seed).logistic(0, 1.5, frame.height)
    return frame.with_columns(y=(pl.col("y") - pl.col("y").mean() + noise > 0.7).cast(pl.Int64))


def messy(rows, seed=4):
    """Skewed and integer columns, strings and gaps, for `MESSY`."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "income": rng.lognormal(10, 0.8, rows),
            "age": rng.integers(18, 80, rows),
            "score": np.where(rng.random(rows) < 0.03, np.nan, rng.normal(500, 100, rows)),
            "region": labels(rows, 12, seed),
            "sex": labels(rows, 2, seed + 1),
        },
        nan_to_null=True,
    )
    signal = pl.col("income").log() + pl.col("age") / 30 + pl.col("score").fill_null(500) / 200
    return frame.with_columns(y=signal + rng.normal(size=rows))


MESSY = "y ~ log(income) + age + I(age^2) + score * sex + region"
# The same model in the Python-flavoured notation of patsy and formulaic.
MESSY_FOR_PEERS = "y ~ np.log(income) + age + I(age**2) + score * sex + region"

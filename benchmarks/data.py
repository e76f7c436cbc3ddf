"""Seeded data for the workloads."""

import zlib

import numpy as np
import polars as pl


class Draw:
    """What a seed decides about a workload's data. `notes` says what came up."""

    def __init__(self, seed, workload, scale=1.0):
        self.rng = np.random.default_rng([seed, zlib.crc32(workload.encode())])
        self.scale = scale
        self.notes = []

    def seed(self):
        return int(self.rng.integers(2**31))

    def near(self, count, what):
        """A whole number within a third of `count`."""
        drawn = max(1, round(count * self.rng.uniform(2 / 3, 4 / 3)))
        self.notes.append(f"{drawn:,} {what}")
        return drawn

    def rows(self, count, what="rows"):
        return self.near(count * self.scale, what)

    def roughen(self, frame):
        """Store up to half of the predictors in other types, and half the time leave gaps."""
        names = predictors(frame)
        recast = self.rng.choice(names, self.rng.integers(len(names) // 2 + 1), replace=False)
        for name in recast:
            dtype = (pl.Int64, pl.Int32, pl.Float32)[self.rng.integers(3)]
            frame = frame.with_columns(pl.col(name).cast(dtype))
        self.notes.append(f"{len(recast)} integer or 32-bit")
        if self.rng.random() < 0.5:
            return frame
        share = 10 ** self.rng.uniform(-3, -1.3)
        gappy = self.rng.choice(names, min(len(names), self.rng.integers(1, 4)), replace=False)
        self.notes.append(f"{share:.1%} missing in {len(gappy)}")
        return with_gaps(frame, gappy, share, self.seed())

    def identifiers(self, codes):
        """Codes from zero as they are, as 32-bit integers, or as scattered nine-digit numbers."""
        kind = self.rng.choice(["consecutive", "32-bit", "scattered"])
        self.notes.append(f"{kind} identifiers")
        if kind == "scattered":
            return (10**8 + self.rng.choice(9 * 10**8, codes.max() + 1, replace=False))[codes]
        return codes.astype(np.int32) if kind == "32-bit" else codes


def with_gaps(frame, columns, share=0.01, seed=3):
    rng = np.random.default_rng(seed)
    return frame.with_columns(
        pl.when(pl.Series(rng.random(frame.height) >= share)).then(pl.col(name)).alias(name)
        for name in map(str, columns)
    )


def numeric(rows, columns, seed=0):
    """Columns x0, x1, ... and a response y with R-squared near one half."""
    rng = np.random.default_rng(seed)
    data = {f"x{index}": rng.normal(index % 5, 1 + index % 3, rows) for index in range(columns)}
    slopes = rng.normal(size=columns) / np.sqrt(columns)
    y = 1 + rng.normal(0, 2, rows)
    for slope, values in zip(slopes, data.values(), strict=True):
        y += slope * values
    return pl.DataFrame({"y": y, **data})


def correlated(rows, columns, seed=0):
    """`numeric`, with a common factor that gives the columns correlations from 0.3 to 0.8."""
    common = 2 * np.random.default_rng(seed + 5).normal(size=rows)
    return numeric(rows, columns, seed).with_columns(pl.all() + common)


def for_files(rows):
    """Ten regressors, with as many decimals as a file would keep."""
    return numeric(rows, 10).select(pl.all().round(7))


def labels(rows, levels, seed):
    names = pl.Series([f"level{index:05}" for index in range(levels)])
    return names.gather(np.random.default_rng(seed).integers(0, levels, rows))


def postcodes(rows, levels, seed):
    """Five-digit numbers, stored as text."""
    rng = np.random.default_rng(seed)
    names = pl.Series(10_000 + rng.choice(90_000, levels, replace=False)).cast(pl.String)
    return names.gather(rng.integers(0, levels, rows))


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

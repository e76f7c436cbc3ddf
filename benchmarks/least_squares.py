"""Least squares from a frame in memory to estimates with standard errors."""

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.data import (
    MESSY,
    MESSY_FOR_PEERS,
    formula,
    labels,
    messy,
    numeric,
    predictors,
    with_gaps,
)
from benchmarks.harness import Contest, workload


def ours(text, data, **options):
    def call():
        table = bh.ols(text, data, **options).tidy()
        return table["estimate"], table["std_error"]

    return call


def fixest_style(package, text, data, **options):
    """fereg and pyfixest share an interface. Neither keeps or copies the data here."""

    def call():
        lean = {"copy_data": False, "store_data": False, "lean": True}
        table = __import__(package).feols(text, data, **{"vcov": "iid", **lean, **options}).tidy()
        return table["Estimate"], table["Std. Error"]

    return call


def polars_ds_report(frame, errors="se"):
    import polars_ds as pds

    nulls = "skip" if any(frame.null_count().row(0)) else "raise"
    options = {"target": "y", "add_bias": True, "std_err": errors, "null_policy": nulls}
    return pds.lin_reg_report(*predictors(frame), **options)


def polars_ds(frame, errors="se"):
    def call():
        report = polars_ds_report(frame, errors)
        table = frame.select(report.alias("r")).unnest("r")
        return np.roll(table["beta"], 1), np.roll(table[:, 2], 1)

    return call


def numeric_contest(frame):
    text, pandas = formula(frame), frame.to_pandas()
    peers = {"polars-ds": polars_ds(frame), "fereg": fixest_style("fereg", text, pandas)}
    if frame.width > 50:
        peers["pyfixest"] = fixest_style("pyfixest", text, pandas)
    return Contest(ours(text, frame), peers)


workload("wide beside packages: 200k x 300", 3)(lambda: numeric_contest(numeric(200_000, 300)))


def two_factors(rows, many, few):
    return numeric(rows, 5).with_columns(g=labels(rows, many, 1), h=labels(rows, few, 2))


def factor_contest(frame):
    pandas = frame.drop_nulls().cast({pl.Float32: pl.Float64}).to_pandas()

    def glum():
        from glum import GeneralizedLinearRegressor

        x = pandas.drop(columns="y").astype({"g": "category", "h": "category"})
        model = GeneralizedLinearRegressor(alpha=0, drop_first=True, solver="irls-ls")
        model.fit(x, pandas["y"])
        return [model.intercept_, *model.coef_]

    return Contest(lambda: bh.ols("y ~ .", frame).tidy()["estimate"], {"glum": glum}, 1e-4)


workload("factors: 500k, 300 + 50 levels", 4)(lambda: factor_contest(two_factors(500_000, 300, 50)))


def variant(name, change, text=None, limit=2):
    """The tall workload made awkward, beside betahat on the clean data."""

    @workload(f"tall, {name}", 1 / limit)
    def build():
        clean = numeric(5_000_000, 10)
        baseline = ours(formula(clean), clean)
        awkward = ours(text or formula(clean), change(clean))
        return Contest(awkward, {"clean case": lambda: baseline() and None})


YEAR = (2005 + 8 * pl.col("x0")).round()
REST = " + ".join(f"x{index}" for index in range(3, 10))
variant("missing in 2 columns", lambda frame: with_gaps(frame, ["x1", "y"]))
variant("missing in all columns", lambda frame: with_gaps(frame, frame.columns))
variant("pandas", pl.DataFrame.to_pandas)
variant("integers", lambda frame: (frame * 100).cast(pl.Int64))
variant("500 chunks", lambda frame: pl.concat(frame.iter_slices(10_000), rechunk=False))
variant("transforms", pl.DataFrame.clone, f"y ~ log(x0 + 9) + I(x1^2) + x1:x2 + {REST}")
variant(
    "raw cubic in year",
    lambda frame: frame.with_columns(x0=YEAR),
    f"y ~ poly(x0, 3, raw=TRUE) + {REST}",
    limit=4,
)
variant(
    "stored cubic in year",
    lambda frame: frame.with_columns(x0=YEAR, x1=YEAR**2, x2=YEAR**3),
    limit=4,
)


def messy_contest(rows, convert=pl.DataFrame.clone):
    frame = messy(rows)
    data, pandas = convert(frame), frame.to_pandas()

    def by_size(call):
        """Packages order their terms differently."""
        return lambda: np.sort(np.asarray(call()), axis=1)

    text = MESSY_FOR_PEERS.replace("np.", "")
    peers = {name: by_size(fixest_style(name, text, pandas)) for name in ("fereg", "pyfixest")}
    return Contest(by_size(ours(MESSY, data)), peers)


workload("messy formula: 700 rows")(lambda: messy_contest(700))
workload("messy formula: 30k rows, pandas")(lambda: messy_contest(30_000, pl.DataFrame.to_pandas))
workload("messy formula: 2M rows")(lambda: messy_contest(2_000_000))
workload("numeric: 1,500 x 17")(lambda: numeric_contest(numeric(1_500, 17)))
workload("numeric: 80k x 37")(lambda: numeric_contest(numeric(80_000, 37)))


@workload("10x rows: 50M x 10")
def very_tall():
    import polars_ds as pds

    frame = numeric(50_000_000, 10)
    # Estimates only: `lin_reg_report` had not finished after seven minutes.
    fit = pds.lin_reg(*predictors(frame), target="y", add_bias=True)
    peers = {"polars-ds": lambda: np.roll(frame.select(fit).item(), 1)}
    return Contest(lambda: bh.ols("y ~ .", frame).tidy()["estimate"], peers)


workload("10x columns: 20k x 3,000")(
    lambda: Contest(ours("y ~ .", frame := numeric(20_000, 3_000)), {"polars-ds": polars_ds(frame)})
)
workload("10x levels: 500k, 3,000 + 500 levels")(
    lambda: factor_contest(two_factors(500_000, 3_000, 500))
)

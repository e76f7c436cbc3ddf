import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh
from tests.support import close


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
def test_many_columns_of_mixed_kinds_stay_under_their_names(convert):
    values = np.random.default_rng(0).normal(size=(60, 12))
    frame = pl.DataFrame(values, [f"x{at}" for at in range(12)]).with_columns(
        pl.when(pl.int_range(60) != 7).then("x3"),
        x1=pl.col("x1") > 0,
        x5=(10 * pl.col("x5")).cast(pl.Int64),
    )
    numbers = frame.drop_nulls().cast(pl.Float64).to_numpy()
    design = np.column_stack([np.ones(59), numbers[:, 1:]])
    fit = bh.ols("x0 ~ .", convert(frame))
    assert fit.nobs == 59
    close(fit.coef, np.linalg.lstsq(design, numbers[:, 0])[0])


@pytest.mark.parametrize(
    "store",
    [
        lambda whole: pl.Series(whole).cast(pl.Int128),
        lambda whole: whole.astype(np.longdouble),
        lambda whole: list(whole.astype(np.longdouble)),
        lambda whole: whole.astype(np.float16),
        lambda whole: whole.astype(">f8"),
        lambda whole: whole.astype(">i4"),
    ],
)
def test_unusual_numbers_serve_in_every_role(store):
    rng = np.random.default_rng(0)
    plain = {"y": rng.normal(size=3_000), "x": rng.integers(1, 13, size=3_000)}
    plain["y"][3] = np.nan
    stored = plain | {"x": store(plain["x"])}
    for formula, options in (("y ~ factor(x)", {}), ("y ~ x", {"cluster": "x", "weights": "x"})):
        fit, expected = (bh.ols(formula, data, **options) for data in (stored, plain))
        close(fit.tidy()["std_error"], expected.tidy()["std_error"])
        close(fit.predict(stored, keep="x")["prediction"], expected.predict(plain)["prediction"])


@pytest.mark.parametrize("freq", ["M", "h"])
def test_periods_order_the_rows(freq):
    rng = np.random.default_rng(0)
    order = rng.permutation(40)
    periods = pd.period_range("2020-01-01", periods=40, freq=freq)[order]
    frame = pd.DataFrame({"y": rng.normal(size=40), "x": order, "t": periods})
    fit, expected = (bh.ols("y ~ x", frame, vcov="HAC", order=name) for name in "tx")
    close(fit.tidy()["std_error"], expected.tidy()["std_error"])


FORKED = """
import multiprocessing, betahat as bh, betahat.sources.forking as forking
forking.PROBE_SECONDS = {seconds}
data = {{"y": [1.0, 3, 2, 5], "x": [1.0, 2, 3, 4], "g": ["a", "a", "b", "b"]}}
def rows(formula):
    try:
        return bh.ols(formula, data).nobs
    except bh.BetahatError as error:
        return "spawn" in str(error)
{before}
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(rows, ["y ~ g", "y ~ x"]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize(
    ("before", "seconds", "expected"), [("rows('y ~ g')", 0.2, "[True, 4]"), ("", 10, "[4, 4]")]
)
def test_a_forked_process_works_or_names_spawn(before, seconds, expected):
    command = [sys.executable, "-c", FORKED.format(before=before, seconds=seconds)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert run.stdout.strip() == expected

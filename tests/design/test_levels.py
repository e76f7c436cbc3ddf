"""A level does not depend on how its column is stored."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import close

Y = [1.0, 2, 4, 3, 4, 8]
MEANS = [2, 3, 6] * 2
DAYS = pl.Series([datetime(2024, 1, day) for day in (1, 2, 3)] * 2)
STORAGES = {
    "ms": DAYS.cast(pl.Datetime("ms")),
    "ns": DAYS.cast(pl.Datetime("ns")),
    "date": DAYS.cast(pl.Date),
    "zoned": DAYS.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kolkata"),
}


@pytest.mark.parametrize("fitted", STORAGES)
def test_dates(fitted, tmp_path):
    fit = bh.ols("y ~ factor(t)", {"y": Y, "t": STORAGES[fitted]})
    assert list(fit.coef)[1].startswith("factor(t)[2024-01-02")
    fit.save(tmp_path / "fit.json")
    pl.DataFrame({"t": DAYS}).write_csv(path := tmp_path / "new.csv")
    for new in (path, *({"t": each} for each in STORAGES.values())):
        close(bh.load(tmp_path / "fit.json").predict(new)["prediction"], MEANS)
    with pytest.raises(bh.DataError, match="never saw"):
        fit.predict({"t": DAYS + timedelta(microseconds=1)})


def test_durations_are_in_order_of_length():
    hours = pl.Series([timedelta(hours=each) for each in (2, 10, 30)] * 2)
    fit = bh.ols("y ~ factor(t)", {"y": Y, "t": hours})
    close(fit.coef, [2, 1, 4])
    close(fit.predict({"t": hours.cast(pl.Duration("ns"))})["prediction"], MEANS)


DOSES = np.array([0.1, 1 / 3, 2] * 2)


@pytest.mark.parametrize("fitted", [np.float32, np.float64])
@pytest.mark.parametrize("new", [np.float32, np.float64])
def test_single_and_double_precision(fitted, new):
    fit = bh.ols("y ~ 0 + factor(dose)", {"y": Y, "dose": DOSES.astype(fitted)})
    assert next(iter(fit.coef)) == "factor(dose)[0.1]"
    close(fit.predict({"dose": DOSES.astype(new)})["prediction"], MEANS)


def test_parts_in_both_precisions(tmp_path):
    frame = pl.DataFrame({"y": Y, "dose": DOSES})
    frame.head(3).cast({"dose": pl.Float32}).write_parquet(tmp_path / "0.parquet")
    frame.tail(3).write_parquet(tmp_path / "1.parquet")
    close(bh.ols("y ~ factor(dose)", tmp_path).coef, [2, 1, 4])


def test_close_numbers_in_double_precision_stay_apart():
    doses = [0.5, 0.5 + 1e-12, 0.5 + 2e-12] * 2
    close(bh.ols("y ~ factor(dose)", {"y": Y, "dose": doses}).coef, [2, 1, 4])

"""What pandas and the statistics packages leave in their files."""

from datetime import time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh

CARS = bh.dataset("mtcars").select("mpg", "wt", "am").to_pandas()


def test_the_index_of_a_filtered_frame_is_named(tmp_path):
    CARS[CARS["wt"] > 2].to_stata(tmp_path / "cars.dta")
    with pytest.warns(UserWarning, match="'index' only counts the rows"):
        bh.ols("mpg ~ .", tmp_path / "cars.dta")


def test_intervals_that_pandas_cannot_read_back(tmp_path):
    CARS.assign(size=pd.cut(CARS["wt"], 3)).to_feather(tmp_path / "cars.feather")
    with pytest.raises(bh.DataError, match=r"astype\(str\)"):
        bh.ols("mpg ~ wt", tmp_path / "cars.feather")


def test_levels_that_were_times_of_day_match_durations():
    fit = bh.ols("y ~ factor(t)", {"y": [1, 3, 6, 8], "t": [time(0)] * 2 + [time(9, 30)] * 2})
    new = {"t": [timedelta(hours=hours) for hours in (9.5, 0, 24)]}
    found = fit.predict(new, unseen="null")["prediction"].to_numpy()
    np.testing.assert_allclose(found, [7, 2, np.nan])


@pytest.mark.parametrize("hours", [[1.5, -1, 0.0001, None, 300], [24, 48, -72, None, 0]])
def test_durations_in_text(tmp_path, either_way, hours):
    waits = [None if each is None else timedelta(hours=each) for each in hours]
    pd.DataFrame({"y": range(5), "wait": waits}).to_csv(path := tmp_path / "d.csv", index=False)
    assert bh.read(path).to_polars()["wait"].to_list() == waits


def test_a_few_numbers_of_days_stay_categories(save):
    assert bh.read(save("y,g\n1,7 days\n2,14 days\n3,7 days\n")).kind("g") == "text"


@pytest.mark.parametrize("opened", [str, pl.scan_parquet, pl.read_parquet])
def test_an_index_stored_last_is_not_called_the_first_column(tmp_path, opened):
    CARS.rename(index="car {}".format).to_parquet(path := tmp_path / "cars.parquet")
    fit = bh.ols("mpg ~ .", opened(path))
    assert fit.tidy()["term"].to_list() == ["(Intercept)", "wt", "am"]
    assert "first column" not in str(fit)


@pytest.mark.parametrize("opened", [str, pl.scan_csv, pl.read_csv])
def test_an_index_written_first_is_noted(tmp_path, opened):
    CARS.rename(index="car {}".format).to_csv(path := tmp_path / "cars.csv")
    assert "The first column labels the rows" in str(bh.ols("mpg ~ .", opened(path)))

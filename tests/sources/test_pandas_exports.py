"""What pandas and the statistics packages leave in their files."""

from datetime import time, timedelta

import numpy as np
import pandas as pd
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

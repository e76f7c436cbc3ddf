"""Rows that sum up a table are not fitted as data."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh


def table(rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, rows).round(2)
    return pd.DataFrame({"y": (20 - x + rng.normal(size=rows)).round(2), "x": x})


def require_fit_of(data, path):
    fit = bh.ols("y ~ x", path)
    assert fit.nobs == len(data)
    assert fit.coef["x"] == pytest.approx(np.polyfit(data["x"], data["y"], 1)[0])


@pytest.mark.parametrize("rows", [30, 500, 9_000])
@pytest.mark.parametrize("ending", [["sum", "mean"], ["mean", "sum"], ["sum", "min", "std"]])
def test_sums_among_other_summaries(save, either_way, rows, ending):
    data = table(rows)
    require_fit_of(data, save(pd.concat([data, data.agg(ending).round(3)]).to_csv(index=False)))


def test_sums_of_a_long_table_that_is_mostly_zeros(save, either_way):
    data = table(12_000)
    data.iloc[200:] = 0
    require_fit_of(data, save(pd.concat([data, data.agg(["sum"])]).to_csv(index=False)))


def test_a_total_above_the_rows(save, either_way):
    data = table(40)
    path = save(pd.concat([data.sum().to_frame("Total").T, data]).to_csv())
    require_fit_of(data, path)
    with pytest.warns(UserWarning, match="line 2 .* sums of all the other rows"):
        assert bh.ols("y ~ x", bh.read(path, last_row=42)).nobs == 41


def test_the_margins_of_a_pivot_table(save):
    data = table(40).assign(g=[f"g{row // 2}" for row in range(40)])
    path = save(data.pivot_table(index="g", margins=True).to_csv())
    require_fit_of(data.groupby("g").mean(), path)


@pytest.mark.parametrize("has_totals", [True, False])
def test_a_last_row_of_zeros_is_data_unless_it_is_a_total_row(tmp_path, has_totals):
    data = table(40)
    data.iloc[-1] = 0
    pl.from_pandas(data).write_excel(tmp_path / "a.xlsx", column_totals=has_totals)
    require_fit_of(data, tmp_path / "a.xlsx")


def test_a_total_within_a_frame_is_named():
    data = table(5_000)
    data = pd.concat([data[:4_500], data.agg(["sum"]), data[4_500:]])
    with pytest.warns(UserWarning, match="row 4,501.* 'y' and 'x' are the sums"):
        bh.ols("y ~ x", pl.from_pandas(data))

"""`describe` gives what NumPy and counting give, from any source."""

import json
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
from numpy.testing import assert_allclose

import betahat as bh
from betahat.design import description
from betahat.design.variables import queries
from tests.cli.test_commands import run_here

X = np.random.default_rng(0).normal(1e9, 3, 40)
DATA = pl.DataFrame(
    {
        "x": [*X, None, np.nan, np.inf],
        "g": ["b", "a", None, "b"] * 10 + ["c", "a", "b"],
        "day": [date(2020, 1, 1 + at % 3) for at in range(43)],
        "empty": pl.Series([None] * 43, dtype=pl.Float64),
        "flag": [at > 2 for at in range(43)],
    }
)


def test_statistics(supply, monkeypatch):
    monkeypatch.setattr(queries, "MOST_HELD", 8)
    x, g, day, empty, flag = bh.describe(supply(DATA)).tidy().iter_rows(named=True)
    assert (x["kind"], x["count"], x["missing"], x["infinite"]) == ("number", 41, 2, 1)
    found = [x[key] for key in ("min", "q25", "median", "q75", "max", "mean")]
    assert_allclose(found, [*np.quantile(X, [0, 0.25, 0.5, 0.75, 1]), X.mean()], rtol=1e-15)
    assert_allclose(x["sd"], X.std(ddof=1))
    assert (g["missing"], g["levels"], g["commonest"], g["commonest_count"]) == (10, 3, "b", 21)
    assert day["median"] == (date(2020, 1, 2) - date(1970, 1, 1)).days
    assert (empty["missing"], empty["mean"]) == (43, None)
    assert (flag["kind"], flag["commonest_count"]) == ("boolean", 40)


def test_printing():
    text = " ".join(str(bh.describe(DATA)).split())
    assert "43 rows and 5 columns. Values are missing in 3 columns." in text
    assert "day 0 date 2020-01-01 2020-01-02 2020-01-03" in text
    assert "g 10 text 3 b 21" in text
    assert "infinite values of x (1 row)" in text
    assert "0 rows and 5 columns" in str(bh.describe(DATA.clear()))


def test_levels_are_counted_only_so_far(monkeypatch):
    monkeypatch.setattr(description, "MOST_LEVELS", 2)
    assert bh.describe(DATA).tidy()["levels"].to_list() == [None, None, None, None, 2]


def test_one_bad_column_does_not_hide_the_others():
    found = bh.describe({"x": [1, 2], "mixed": [1, "n/a"], "lists": [[1], [2, 3]]})
    assert found.tidy()["kind"].to_list() == ["number", "unreadable", "other"]
    assert "mixes text" in str(found)


def test_the_command_takes_reading_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d.csv").write_text("x,g\n1,a\n-999,b\n3,b\n")
    assert run_here("betahat describe d.csv --missing=-999 -o d.json")[0] == 0
    first = json.loads((tmp_path / "d.json").read_text())[0]
    assert (first["missing"], first["mean"]) == (1, 2)


def test_variable_labels_are_shown(tmp_path):
    table = pd.DataFrame({"pay": [1.0, 2.0], "age": [30, 40]})
    table.to_stata(tmp_path / "d.dta", write_index=False, variable_labels={"pay": "Hourly pay"})
    found = bh.describe(tmp_path / "d.dta")
    assert found.tidy()["label"].to_list() == ["Hourly pay", None]
    assert "Hourly pay" in str(found)


def test_chosen_and_weighted_rows(supply, monkeypatch):
    monkeypatch.setattr(queries, "MOST_HELD", 8)
    counts = np.arange(43) % 4
    data = DATA.with_columns(w=counts / 7, k=np.arange(43))
    options = {"where": "k > 4 & k < 42", "sampling_weights": "w"}
    found = bh.describe(supply(data), keep=["x", "g"], complete=True, **options)
    x = found.tidy().row(0, named=True)
    used = [at for at in range(5, 40) if counts[at] and DATA["g"][at]]
    repeated = X[used].repeat(counts[used])
    assert x["count"] == len(used) == bh.ols("x ~ g", data, **options).nobs
    quartiles = np.quantile(repeated, [0.25, 0.5, 0.75], method="averaged_inverted_cdf")
    assert_allclose([x["q25"], x["median"], x["q75"]], quartiles, rtol=1e-15)
    assert_allclose(x["mean"], repeated.mean(), rtol=1e-15)
    assert_allclose(x["sd"] ** 2, repeated.var() * len(used) / (len(used) - 1), rtol=1e-6)
    share = counts[[at for at in used if DATA["g"][at] == "a"]].sum() / len(repeated)
    assert_allclose(found._census.shares["g"][0][2], share)

"""R's own files, as written by files/make_r.R."""

from datetime import date, datetime, timedelta
from pathlib import Path

import pytest

import betahat as bh
from tests.support import close

FILES = Path(__file__).with_name("files")


def test_each_class_keeps_its_meaning():
    source = bh.read(FILES / "survey.rds")
    assert source.to_polars().to_dict(as_series=False) == {
        "(row names)": ["a", "b", "c", "d"],
        "y": [1, 3, 2, None],
        "g": ["lo", "hi", None, "lo"],
        "n": [1, None, 3, 4],
        "b": [True, None, False, True],
        "s": ["\u00e9", None, "NA", "a"],
        "day": [date(2024, 1, 31), date(2024, 2, 1), None, date(2024, 2, 3)],
        "t": [datetime(2024, 1, 31, 10)] * 4,
        "wait": [timedelta(hours=each) for each in (1, 2, 3, 30)],
        "vote": ["no", "yes", "yes", "no"],
        "id": [1, None, 3, 4],
        "z": [-0.5, -0.5, -0.5, 1.5],
    }
    assert "Left out 'pair'" in repr(source)
    assert source.to_polars()["g"].dtype.categories.to_list() == ["lo", "hi"]
    close(bh.ols("y ~ as.numeric(vote)", source).coef, [0.625, 0.375])


def test_a_workspace_with_several_frames(tmp_path):
    (path := tmp_path / "unnamed").write_bytes((FILES / "workspace.rda").read_bytes())
    with pytest.raises(bh.DataError, match="'survey' and 'line'"):
        bh.read(path)
    for sheet in ("line", 2):
        close(bh.ols("y ~ x", bh.read(path, sheet=sheet)).coef, [1, 2.1])
    with pytest.raises(bh.OptionError, match="not a data frame"):
        bh.read(path, sheet="model")


def test_cut_short(save):
    with pytest.raises(bh.DataError, match=r"cut\.rds"):
        bh.read(save((FILES / "survey.rds").read_bytes()[:-40], "cut.rds"))


def test_a_workspace_may_hold_functions():
    assert bh.read(FILES / "session.rda").to_polars()["y"].to_list() == [3, 5, 8, 9]

"""The file format stands on its own: it does not follow the code's classes or its planner."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import betahat as bh
from betahat.storage.model_files import checksum
from betahat.storage.values import decoded, encoded
from tests.api.saved_models import FITS, NEW
from tests.support import SURVEY, close

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@pytest.mark.parametrize("kind", FITS)
def test_no_class_is_named(kind, tmp_path):
    FITS[kind]().save(tmp_path / "model.json")
    sources = "".join(path.read_text() for path in Path(bh.__file__).parent.rglob("*.py"))
    classes = set(re.findall(r"^class (\w{5,})", sources, re.MULTILINE))
    assert not classes & set(re.findall(r'"(\w+)"', (tmp_path / "model.json").read_text()))


def test_another_shift_planner_changes_no_saved_prediction(tmp_path, monkeypatch):
    fit = bh.ols("y ~ x * g + x^2 + x:z", SURVEY)
    fit.save(tmp_path / "model.json")
    old = Path(__file__).parent / "saved/v1/ols.model.json"
    expected = json.loads(old.with_name("ols.outputs.json").read_text())["predict"]
    monkeypatch.setattr("betahat.design.matrix.shifting._shiftable", lambda *_: set())
    close(bh.load(tmp_path / "model.json").predict(NEW)["prediction"], fit.fitted[[4, 9]])
    close(bh.load(old).predict(NEW)["prediction"], expected)


def test_columns_that_the_formula_does_not_give_are_refused(tmp_path):
    path = tmp_path / "model.json"
    bh.ols("y ~ x + z", SURVEY).save(path)
    document = json.loads(path.read_text())
    document["model"]["equation"]["design"]["formula"] = "y ~ z + x"
    path.write_text(json.dumps(document | {"sha256": checksum(document["model"])}))
    with pytest.raises(bh.DataError, match="columns that it names"):
        bh.load(path)


def test_values_come_back_exactly():
    matrix = np.array([[0.1, np.nan], [-np.inf, 5e-324]])
    value = {"$array": "nan", "$number": np.inf, "m": matrix, "v": matrix[0], "e": np.empty((0, 3))}
    again = decoded(json.loads(json.dumps(encoded(value), allow_nan=False)))
    np.testing.assert_equal(again, value)

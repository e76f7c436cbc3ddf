import copy
import json
import pickle
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import betahat as bh
from betahat.storage.model_files import checksum
from tests.api.saved_models import FITS, NEW, outputs
from tests.support import SURVEY, D, close

FIXTURES = Path(__file__).parent / "saved"
pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@pytest.mark.parametrize("kind", FITS)
def test_a_loaded_model_behaves_exactly_as_before(kind, tmp_path):
    fit = FITS[kind]()
    fit.save(tmp_path / "model.json")
    loaded = bh.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    assert outputs(loaded) == outputs(fit)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("v*/*.model.json")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_files_of_every_format_version_open(path):
    expected = json.loads(Path(str(path).replace(".model.", ".outputs.")).read_text())
    found = outputs(bh.load(path))
    for name, values in expected.items():
        # Later releases may add measures after a table's own.
        close([row[: len(values[0])] for row in found[name]], values)


def test_every_model_kind_has_a_fixture():
    assert {path.name.split(".")[0] for path in FIXTURES.glob("v*/*.model.json")} >= set(FITS)


def test_no_rows_are_saved(tmp_path):
    sizes = []
    for repeats in (1, 500):
        data = pl.concat([D.with_columns(secret=pl.lit("confidential"))] * repeats)
        bh.ols("y ~ x + g", data, cluster="c").save(tmp_path / "model.json")
        assert "confidential" not in (tmp_path / "model.json").read_text()
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]
    with pytest.raises(bh.DataError, match="holds none"):
        bh.load(tmp_path / "model.json").check()


def test_pickling_leaves_the_rows_behind():
    fit = bh.ols("log(y) ~ x + g", SURVEY)
    assert len(copy.deepcopy(fit).residuals) == 240
    again = pickle.loads(pickle.dumps(fit))
    assert again.predict(NEW, scale="original").equals(fit.predict(NEW, scale="original"))
    assert len(pickle.dumps(fit)) < 20_000


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text.replace('"version": 2', '"version": 99'), "newer"),
        (lambda text: text.replace('"nobs": 8', '"nobs": 9'), "damaged"),
        (lambda text: "[1, 2]", "not a betahat model"),
        (lambda text: "[" * 100_000, "not a saved model"),
    ],
)
def test_damaged_files(damage, message, tmp_path):
    path = tmp_path / "model.json"
    bh.ols("y ~ x", D).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(bh.DataError, match=message):
        bh.load(path)


JUNK = st.sampled_from(
    [None, True, -1, 0, 10**30, 1.5, "", "x", "nan", [], [[]], {}, {"type": "f"}]
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=400)
@given(st.sampled_from(sorted(FIXTURES.glob("v*/*.model.json"))), st.data())
def test_any_edit_loads_or_is_refused(tmp_path_factory, path, choices):
    """Even with the checksum made to match, so that the edit reaches the decoder."""
    document = json.loads(path.read_text())
    holder, key = document, "model"
    while holder[key] and isinstance(holder[key], dict | list) and choices.draw(st.integers(0, 5)):
        holder = holder[key]
        key = choices.draw(
            st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder)))
        )
    holder[key] = choices.draw(JUNK)
    document["sha256"] = checksum(document["model"])
    edited = tmp_path_factory.getbasetemp() / "edited.json"
    edited.write_text(json.dumps(document))
    try:
        loaded = bh.load(edited)
    except bh.BetahatError:
        return
    assert "observation" in str(loaded)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path, fit = tmp_path / "out.csv", bh.ols("y ~ g", D)
    path.write_text("precious")
    with pytest.raises(bh.DataError):
        fit.predict({"g": ["q"]}, output=path)
    assert path.read_text() == "precious"
    assert list(tmp_path.iterdir()) == [path]


def test_outputs_never_replace_an_input(tmp_path):
    path, link = tmp_path / "data.csv", tmp_path / "link.csv"
    D.write_csv(path)
    link.symlink_to(path)
    fit = bh.ols("y ~ x", path)
    for write in (fit.save, fit.report, bh.table([fit]).save, lambda to: fit.augment(output=to)):
        with pytest.raises(bh.OptionError, match="is an input"):
            write(link)
    assert pl.read_csv(path).equals(D)

"""Long text that Arrow holds gives the same results as text that Polars holds."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import betahat as bh
from betahat.design.variables.keys import Distinct, keys_of
from betahat.design.variables.near_matches import Labels
from betahat.linalg.kernels.loops import loops_for
from betahat.sources.arrow_text import ArrowText

ROWS = 600
WORDS = [
    "",
    "a",
    "é",
    "seven b",
    "eight by",
    "eight byt",
    "eight byte",
    "sixteen bytes ok",
    "日本語の地名",
]


@pytest.fixture(autouse=True)
def _all_text_is_long(monkeypatch):
    monkeypatch.setattr("betahat.sources.tables.columns.LONG_TEXT_ROWS", 0)
    monkeypatch.setattr("betahat.sources.files.formats.parquet._LONG_GROUP_ROWS", 0)
    monkeypatch.setattr("betahat.sources.files.formats.parquet._LENGTH_BYTES", 99)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROWS)
    columns = {
        "y": np.where(rng.random(ROWS) < 0.1, np.nan, x + rng.normal(size=ROWS)),
        "x": x,
        "w": rng.integers(0, 4, ROWS).astype(float),
        "g": rng.choice(np.array([*WORDS[1:], None]), ROWS).tolist(),
        "site": [None if at > 69 else f"site number {at}" for at in rng.integers(0, 75, ROWS)],
    }
    # This level and this cluster are only in a row that no fit uses.
    columns["y"][5], columns["g"][5], columns["site"][5] = np.nan, "unused", "unused"
    return pl.DataFrame(columns)


def in_chunks(frame, text_type):
    table = pa.Table.from_pydict(frame.to_dict(as_series=False))
    text = {"g", "site"}
    schema = [(f.name, text_type if f.name in text else f.type) for f in table.schema]
    table = table.cast(pa.schema(schema))
    return pa.concat_tables([table[:13], table[13:13], table[13:411], table[411:]])


@given(
    st.lists(st.tuples(st.sampled_from(WORDS) | st.text(max_size=20), st.booleans()), max_size=30),
    st.integers(0, 3),
    st.sampled_from([pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())]),
    st.sampled_from([0, 10**9]),
)
def test_keys_and_values_are_those_of_a_series(rows, skipped, text_type, cells):
    array = pa.array([text for text, _ in rows], text_type)[skipped:]
    marks = np.array([mark for _, mark in rows[skipped:]], dtype=bool)
    wanted = [text for text, mark in rows[skipped:] if mark]
    text, loops = ArrowText(array).where(marks), loops_for(cells)
    distinct = Distinct.of(text, loops)
    assert Labels.of(distinct).joined().decode() == "\0".join(distinct.values)
    assert distinct.values.gather(distinct.places).to_list() == wanted
    assert keys_of(text, loops).tolist() == keys_of(pl.Series(wanted, dtype=pl.String)).tolist()
    assert len(set(keys_of(text, loops).tolist())) == len(set(wanted))


def in_parquet(frame, path):
    parquet.write_table(frame.to_arrow(), path, row_group_size=170)
    return path


HOLDERS = {
    "pandas": lambda frame, _: frame.to_pandas(),
    "objects": lambda frame, _: frame.to_pandas().astype({"g": object, "site": object}),
    "string": lambda frame, _: in_chunks(frame, pa.string()),
    "parquet": in_parquet,
}


@pytest.mark.parametrize("held_by", HOLDERS)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {}),
        ("y ~ x * g", {"cluster": "site", "weights": "w"}),
        ("y ~ x", {"cluster": ["site", "g"], "where": "g != 'a'"}),
        ("y ~ x + I(g == 'é') | site", {}),
        ("y ~ x", {"by": "g"}),
    ],
)
@pytest.mark.usefixtures("either_loops", "streaming")
def test_fits_agree(frame, small_batches, tmp_path, held_by, formula, options):
    expected = bh.ols(formula, frame, **options)
    small_batches(97)
    fit = bh.ols(formula, HOLDERS[held_by](frame, tmp_path / "rows.parquet"), **options)
    assert fit.tidy()["term"].to_list() == expected.tidy()["term"].to_list()
    for name in ("estimate", "std_error"):
        np.testing.assert_allclose(fit.tidy()[name], expected.tidy()[name], rtol=1e-9)


@pytest.mark.usefixtures("compiled")
def test_a_fit_makes_no_copy_of_the_text(frame, monkeypatch):
    copied, convert = [], ArrowText.series.func
    watched = property(lambda text: copied.append(len(text)) or convert(text))
    monkeypatch.setattr(ArrowText, "series", watched)
    monkeypatch.setattr("betahat.design.variables.factors.FEW_ROWS", 0)
    bh.ols("y ~ x + g", frame.to_pandas(), cluster="site")
    assert max(copied) <= 255


@pytest.mark.usefixtures("either_loops")
@pytest.mark.parametrize("slip", ["SITE NUMBER 3", "site number 3.", "site number3"])
def test_a_late_slip_in_a_cluster_is_found(frame, small_batches, slip):
    small_batches(50)
    data = frame.drop_nans().drop_nulls().to_pandas()
    data = pd.concat([data, data[-1:].assign(site=slip)], ignore_index=True)
    with pytest.warns(bh.BetahatWarning, match=re.escape(repr(slip))):
        bh.ols("y ~ x", data, cluster="site")


@pytest.mark.parametrize("stray", [3, b"bytes", 2.5])
def test_python_text_that_is_mixed_with_other_values_is_refused(frame, stray):
    data = frame.to_pandas().astype({"g": object})
    data.loc[300, "g"] = stray
    with pytest.raises(bh.DataError, match="'g' mixes text"):
        bh.ols("y ~ x + g", data)


@pytest.mark.parametrize("dtype", ["Int16", "UInt64", "boolean"])
def test_long_nullable_columns_keep_their_gaps(frame, dtype):
    whole = frame.with_columns(v=pl.when(pl.col("w") > 0).then((pl.col("w") > 1).cast(pl.Int64)))
    fit = bh.ols("y ~ x + v", whole.to_pandas().astype({"v": dtype}))
    expected = bh.ols("y ~ x + v", whole).tidy()["estimate"]
    np.testing.assert_allclose(fit.tidy()["estimate"], expected, rtol=1e-12)


def test_text_in_a_parquet_file_does_not_import_pandas(frame, tmp_path):
    pl.concat([frame] * 800).write_parquet(path := tmp_path / "long.parquet")
    program = (
        "import sys, betahat as bh\n"
        "bh.ols('y ~ x + g', sys.argv[1], cluster='site')\n"
        "print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "False\n"


def test_a_pickle_holds_only_the_rows_in_use():
    text = ArrowText(pa.array(["kept", "x" * 10_000])).slice(0, 1)
    assert len(saved := pickle.dumps(text)) < 2_000
    assert pickle.loads(saved).to_list() == ["kept"]

"""Text identifiers give the fit and the warnings of their numbers, however they are held."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import betahat as bh
from betahat.linalg.grouped import scramble, sorted_keys
from tests.support import close

RANDOM, UNITS, ROWS = np.random.default_rng(3), 25_000, 300_000
NUMBERS = RANDOM.permutation(np.arange(ROWS) % UNITS)
NAMES = np.array([f"École no. {at}" for at in range(UNITS)], dtype=object)
DATA = pd.DataFrame(RANDOM.normal(size=(ROWS, 3)), columns=[*"yxz"])
HOLDERS = {
    "text": lambda g: DATA.assign(g=pd.array(g, dtype="string[pyarrow]")),
    "category": lambda g: DATA.assign(g=pd.Categorical(g)),
    "enum": lambda g: pl.from_pandas(DATA.assign(g=g)).cast({"g": pl.Enum(sorted({*g} - {None}))}),
    "categorical": lambda g: pl.from_pandas(DATA.assign(g=g)).cast({"g": pl.Categorical}),
}


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | g"])
@pytest.mark.parametrize("held", HOLDERS.values(), ids=HOLDERS)
def test_one_stray_space_among_many_identifiers_is_named(held, formula):
    names, numbers = NAMES[NUMBERS], NUMBERS.astype(float)
    names[-2:], numbers[-2:] = "École no. 7 ", UNITS
    names[:3], numbers[:3] = None, np.nan
    with pytest.warns(bh.BetahatWarning, match="stop: 'École no. 7' and 'École no. 7 '. They"):
        fit = bh.ols(formula, held(names), cluster="g")
    expected = bh.ols(formula, DATA.assign(g=numbers), cluster="g")
    close(fit.vcov(), expected.vcov())
    close(fit.predict(held(names)[3:9])["prediction"], expected.fitted[:6])


@pytest.mark.parametrize("rows", [ROWS, 100_000])
def test_many_categories_go_by_their_text_whatever_their_codes(rows):
    used = 2 * (NUMBERS[:rows] % 5_000)
    data = DATA[:rows].assign(g=pd.Categorical.from_codes(used, NAMES))
    fit, expected = (bh.ols("y ~ x + z | g", each) for each in (data, data.assign(g=used)))
    close(fit.vcov(), expected.vcov())
    reordered = data.assign(g=data["g"].cat.reorder_categories(NAMES[::-1]))
    close(fit.predict(reordered)["prediction"], expected.fitted)
    unseen = data.assign(g=pd.Categorical.from_codes(used + 1, NAMES))
    with pytest.raises(bh.DataError, match="never saw"):
        fit.predict(unseen)


def test_many_categories_keep_their_declared_order():
    data = DATA.assign(g=pd.Categorical.from_codes(NUMBERS % 3 + 9, range(UNITS, 0, -1)))
    terms = bh.ols("y ~ 0 + g", data).tidy()["term"].to_list()
    assert terms == [f"g[{UNITS - code}]" for code in (9, 10, 11)]


@pytest.mark.filterwarnings("ignore:Column 'g' has text that is blank")
@pytest.mark.parametrize("kind", [pa.string(), pa.dictionary(pa.int32(), pa.string())])
def test_imputing_keeps_null_apart_from_every_level(kind):
    codes = np.arange(ROWS) % 4
    text = pa.array(np.array([None, "", "a", "b"])[codes], kind)
    fit = bh.ols("y ~ x + z + g", pa.table(DATA).append_column("g", text), impute=True)
    close(fit.fitted, bh.ols("y ~ x + z + factor(g)", DATA.assign(g=codes)).fitted)


@pytest.mark.parametrize("options", [{"formula": "y ~ g"}, {"formula": "y ~ x", "cluster": "g"}])
def test_blank_text_is_pointed_out(options):
    with pytest.warns(bh.BetahatWarning, match="'g' has text that is blank"):
        bh.ols(data=DATA[:60].assign(g=["a", "", "b", "c"] * 15), **options)


def test_accents_that_look_alike_are_explained():
    with pytest.raises(bh.DataError, match="or how an accent is stored"):
        bh.ols("y ~ g", DATA[:6].assign(g=["\xe9", "e\u0301", "b"] * 2))


@given(st.integers(0, 2_000), st.integers(1, 64), st.integers(-(2**62), 2**62), st.booleans())
def test_sorted_keys_are_numpy_s(size, bits, shift, has_far_one):
    keys = (scramble(np.arange(size) % 700).view(np.int64) >> (64 - bits)) + shift
    keys = np.append(keys, -(2**63)) if has_far_one else keys
    for found, expected in zip(
        sorted_keys(keys), np.unique(keys, return_inverse=True), strict=True
    ):
        assert found.tolist() == expected.tolist()

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from betahat.design.variables.keys import groups_of, keys_of

TEXTS = st.lists(st.text("ab\0\u00e9", max_size=20), max_size=30)


@given(TEXTS, TEXTS)
def test_keys_are_equal_where_texts_are_in_any_batch_or_storage(first, second):
    parts = pl.Series(first, dtype=pl.String), pl.Series(second, dtype=pl.Categorical)
    keys = np.concatenate([keys_of(each) for each in parts]).tolist()
    distinct, places = groups_of(parts[0])
    assert distinct[places].tolist() == keys[: len(first)]
    assert distinct.tolist() == sorted(set(keys[: len(first)]))
    texts = first + second
    assert len(set(keys)) == len(set(texts)) == len(set(zip(keys, texts, strict=True)))


def test_keys_do_not_depend_on_the_hash_of_polars(monkeypatch):
    firms = pl.Series([f"firm number {each % 60}" for each in range(500)])
    expected, own = keys_of(firms), pl.Series.hash
    monkeypatch.setattr(pl.Series, "hash", lambda series: own(series, 99))
    assert (keys_of(firms) == expected).all()

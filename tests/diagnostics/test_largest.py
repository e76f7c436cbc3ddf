"""The largest values of a column, against a full sort."""

import numpy as np
import pytest

from betahat.diagnostics.influence import largest


@pytest.mark.parametrize("missing", [0.0, 0.5, 0.999, 1.0])
@pytest.mark.parametrize("size", [0, 7, 600, 20_000])
def test_they_are_those_of_a_sort_without_nan(size, missing):
    rng = np.random.default_rng(size)
    values = np.where(rng.random(size) < missing, np.nan, rng.normal(size=size))
    expected = np.sort(values[~np.isnan(values)])[::-1][:10]
    assert values[largest(values, 10)].tolist() == expected.tolist()

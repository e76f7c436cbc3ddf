"""Panel-by-panel products and elimination, on matrices wider than one panel."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.linalg.elimination import eliminate, extend
from betahat.linalg.least_squares.triangular import times_upper, upper_square, upper_times


@pytest.mark.parametrize("size", [5, 192, 193, 500])
def test_products_equal_the_full_ones(size):
    rng = np.random.default_rng(size)
    # Small whole numbers multiply exactly, in any order.
    upper = np.triu(rng.integers(-9, 10, (size, size))).astype(float)
    other = rng.integers(-9, 10, (size, 7)).astype(float)
    np.testing.assert_array_equal(upper_times(upper, other), upper @ other)
    np.testing.assert_array_equal(times_upper(other.T, upper), other.T @ upper)
    np.testing.assert_array_equal(upper_square(upper), upper @ upper.T)


@pytest.mark.parametrize("known", [1, 300, 449])
def test_extending_an_elimination_orthogonalises_every_column(known):
    x = np.random.default_rng(known).normal(size=(900, 450))
    x[:, 250] = x[:, 3] - x[:, 200]
    gram, floors = x.T @ x, np.full(450, 1e-6)
    weights, pivots = extend(*eliminate(gram[:known, :known], floors[:known]), gram, floors)
    residuals = x @ weights
    np.testing.assert_allclose(residuals.T @ residuals, np.diag(pivots), atol=1e-9)
    assert np.flatnonzero(pivots <= floors).tolist() == [250]


def test_nearly_equal_columns_after_many_levels_are_separated():
    rng = np.random.default_rng(0)
    level = np.arange(6_000) % 600
    a = rng.integers(-(10**7), 10**7, 6_000)
    b = a + rng.integers(-2, 3, 6_000)
    effects = np.append(0, rng.integers(1, 50, 599))
    data = pl.DataFrame({"g": level, "a": a, "b": b, "y": 7 + effects[level] + 3 * a - 2 * b})
    with pytest.warns(bh.BetahatWarning, match="exactly"):
        fit = bh.ols("y ~ factor(g) + a + b", data)
    np.testing.assert_allclose(list(fit.coef.values()), [7, *effects[1:], 3, -2], rtol=1e-9)


@pytest.mark.parametrize("others", [0, 3])
@pytest.mark.parametrize("aliased", [None, "full coding", "constant within levels"])
def test_elimination_through_a_large_factor(others, aliased):
    rng = np.random.default_rng(0)
    codes = np.arange(2000) % 400
    dummies = np.eye(400)[codes][:, aliased != "full coding" :]
    numbers = rng.normal(size=(2000, 3))
    if aliased == "constant within levels":
        numbers[:, 1] = rng.normal(size=400)[codes]
    x = np.column_stack([np.ones(2000), numbers, dummies, rng.normal(size=(2000, others))])
    x /= np.linalg.norm(x, axis=0)
    weights, pivots = eliminate(x.T @ x, np.full(x.shape[1], 1e-10))
    usable = pivots > 1e-10
    assert np.count_nonzero(~usable) == (aliased is not None)
    residuals = x @ weights[:, usable]
    np.testing.assert_allclose(residuals.T @ residuals, np.diag(pivots[usable]), atol=1e-9)
    assert (np.tril(weights) == np.eye(len(weights))).all()


@pytest.mark.parametrize("unit", [1e-80, 1.0, 1e80])
def test_a_small_elimination_holds_in_any_units(unit):
    x = np.random.default_rng(3).normal(size=(40, 6))
    weights, pivots = eliminate(x.T @ x * unit**2, np.zeros(6))
    upper = np.linalg.qr(x, mode="r")
    np.testing.assert_array_equal(np.tril(weights), np.eye(6))
    np.testing.assert_allclose(weights, np.linalg.inv(upper) * upper.diagonal(), atol=1e-13)
    np.testing.assert_allclose(pivots, (upper.diagonal() * unit) ** 2, rtol=1e-13)

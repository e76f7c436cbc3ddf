"""Products under many sets of weights equal those of the matrix written out."""

import numpy as np
import pytest

from betahat.linalg.block import Block, Cells
from betahat.linalg.reweighting import Coordinates


@pytest.mark.parametrize("levels", [3, 30])
def test_cells_give_the_products_of_the_dense_matrix(levels):
    random, rows, draws = np.random.default_rng(0), 500, 2_000
    cells = (
        Cells(random.integers(levels, size=rows), levels),
        Cells(random.integers(4, size=rows), 4, random.normal(size=rows)),
        Cells(random.integers(5, size=rows), 5, None, random.normal(size=(5, 3))),
    )
    x = Block(random.normal(size=(3, rows)), cells, random.permutation(levels + 8)[1:])
    root, weights = random.normal(size=(x.width,) * 2), random.random((rows, draws))
    factors, coefs = random.normal(size=rows), random.normal(size=(draws, x.width))
    dense, coordinates = x.transposed().T @ root, Coordinates.of(x, root)
    assert coordinates.of_cells is not None
    coordinates = Coordinates(root, None) if levels == 3 else coordinates
    size, crosses = coordinates.size, 0.0
    grams = np.zeros((size * (size + 1) // 2, draws))
    for some, own in coordinates.stretches(x, draws):
        own.add_grams(grams, weights[some], factors[some])
        crosses += own.cross(weights[some], factors[some])
        linear = own.times(coordinates.coefs(coefs))
        np.testing.assert_allclose(linear, dense[some] @ coefs.T, atol=1e-10)
    weights *= factors[:, None]
    np.testing.assert_allclose(coordinates.crosses(crosses), weights.T @ dense, atol=1e-9)
    np.testing.assert_allclose(
        coordinates.grams(grams)[-1], dense.T * weights[:, -1] @ dense, atol=1e-8
    )

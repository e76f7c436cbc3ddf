from fractions import Fraction

import numpy as np

from betahat.linalg.block import Block, Cells
from betahat.linalg.extended import Extended, product
from tests.support import close


def test_products_match_the_written_out_matrix():
    rng = np.random.default_rng(0)
    n = 60
    dense, values, weights = rng.normal(size=(3, n)), rng.normal(size=n), rng.random(n)
    first, second, groups = rng.integers(0, 4, (3, n))
    contrast, order = rng.normal(size=(4, 2)), rng.permutation(8)[:7]
    block = Block(dense, (Cells(first, 4), Cells(second, 4, values, contrast)), order)
    x = np.hstack([np.eye(4)[first, :3], contrast[second] * values[:, None], dense.T])[:, order]
    b, a = rng.normal(size=(2, 7)), np.cov(rng.normal(size=(7, 20)))

    close(block.transposed(), x.T)
    close(block.times(b), b @ x.T)
    close(block.cross(dense), dense @ x)
    close(block.gram(weights), x.T @ (x * weights[:, None]))
    close(block.quadratic(a), np.diag(x @ a @ x.T))
    close(block.sums_within(groups, 4, weights), np.eye(4)[groups].T @ (x * weights[:, None]))
    close(block.take(slice(5, 9)).transposed(), x[5:9].T)
    close(block.rearranged(values[None], np.array([7, 2])).transposed(), [values, x[:, 2]])


def test_extended_product_keeps_27_digits():
    rng = np.random.default_rng(1)
    left, right = rng.normal(size=(2, 500))
    size = np.abs(left) @ np.abs(right)
    found = product(Extended.of(left[None]), Extended.of(right[:, None]))
    expected = sum(Fraction(a) * Fraction(b) for a, b in zip(left, right, strict=True))
    assert abs(Fraction(found.high.item()) + Fraction(found.low.item()) - expected) < 1e-27 * size


def test_joint_cells_are_the_same_columns():
    rng = np.random.default_rng(2)
    n, sizes = 20_000, (3, 300, 5, 2, 4)
    dense, values, weights = rng.normal(size=(2, n)), rng.normal(size=n), rng.random(n)
    a, b, c, d, e = (rng.integers(0, size, n) for size in sizes)
    contrast, order = rng.normal(size=(4, 2)), rng.permutation(310)[:305]
    cells = Cells(a, 3), Cells(b, 300), Cells(c, 5, reference=2), Cells(d, 2, values)
    block = Block(dense, (*cells, Cells(e, 4, None, contrast)), order)
    dummies = np.eye(3)[a, :2], np.eye(300)[b, :299], np.eye(5)[c][:, [0, 1, 3, 4]]
    x = np.hstack([*dummies, (values * (d == 0))[:, None], contrast[e], dense.T])[:, order]

    joint = block.with_joint_cells()
    assert [part.size for part in joint.cells] == [60, 300, 2]
    close(joint.cross(weights), weights @ x)
    close(block.gram(weights), x.T @ (x * weights[:, None]))

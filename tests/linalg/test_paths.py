import numpy as np
import pytest

from betahat.linalg.paths.homotopy import lasso_paths
from betahat.linalg.paths.quadratic import quadratic_paths


def problems(width, correlation, seed=0, alter=lambda x: x):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 4 * width, width)) * np.sqrt(1 - correlation)
    x = alter(x + rng.normal(size=(3, 4 * width, 1)) * np.sqrt(correlation))
    y = x @ rng.normal(size=width) + rng.normal(size=x.shape[:2])
    grams, crosses = x.transpose(0, 2, 1) @ x, np.einsum("fij,fi->fj", x, y)
    scales = rng.uniform(0.5, 2, crosses.shape)
    top = np.abs(crosses / scales).max()
    return grams, crosses, scales, np.geomspace(top, top / 1e6, 60)


def assert_optimal(paths, grams, crosses, scales, penalties, ratio=1.0):
    """The subgradient conditions, which identify the minimum of a convex function."""
    weights = penalties[:, None] * scales[:, None]
    pull = crosses[:, None] - paths @ grams - (1 - ratio) * weights * scales[:, None] * paths
    slack = 1e-9 * np.abs(crosses).max()
    assert (np.abs(pull) <= ratio * weights + slack).all()
    assert (np.abs(pull - ratio * weights * np.sign(paths))[paths != 0] <= slack).all()


@pytest.mark.parametrize(("width", "correlation"), [(1, 0), (7, 0.5), (40, 0.95), (130, 0.7)])
def test_homotopy_needs_no_repair_on_ordinary_data(width, correlation):
    problem = problems(width, correlation)
    paths = lasso_paths(*problem)
    assert_optimal(paths, *problem)
    has_left = ((paths[:, :-1] != 0) & (paths[:, 1:] == 0)).any()
    assert has_left or width < 40


def repeated(x):
    x[..., 1], x[..., 2] = x[..., 0], x[..., 3] - x[..., 4]
    return x


def nearly_repeated(x):
    x[..., 1] = x[..., 0] + 1e-6 * x[..., 1]
    return x


@pytest.mark.parametrize("ratio", [1.0, 0.4])
@pytest.mark.parametrize("alter", [repeated, nearly_repeated, np.sign])
@pytest.mark.parametrize("seed", range(4))
def test_ties_and_dependent_columns(alter, ratio, seed):
    grams, crosses, scales, penalties = problems(9, 0.6, seed, alter)
    problem = grams, crosses, np.ones_like(scales), penalties
    assert_optimal(quadratic_paths(*problem, ratio), *problem, ratio)

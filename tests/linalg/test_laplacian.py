import numpy as np
from scipy import sparse

from betahat.linalg.absorbing.laplacian import LaplacianSolver
from betahat.linalg.kernels.loops import NUMPY_LOOPS


def test_rounding_in_the_sides_does_not_stall_a_graph_too_wide_to_factor():
    rng, nodes = np.random.default_rng(0), 8_000
    ends = rng.integers(nodes, size=(2, 5 * nodes))
    ends = ends[:, ends[0] != ends[1]]
    edges = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (nodes, nodes))
    edges = edges + edges.T
    truth = rng.normal(size=nodes)
    sides = edges.sum(axis=1) * truth - edges @ truth
    sides[edges.sum(axis=1).argmax()] += 1e-8
    (found,) = LaplacianSolver(NUMPY_LOOPS, edges).solve(sides[None], np.array([100.0]))
    assert np.ptp((found - truth)[edges.sum(axis=1) > 0]) < 1e-8

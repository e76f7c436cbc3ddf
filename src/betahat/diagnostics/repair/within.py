"""Absorbed effects, taken out of columns that are held in memory."""

from collections.abc import Callable

import numpy as np

from betahat.linalg.arrays import Floats, Indices

# The indicators of several factors are dependent. So slight a ridge makes them solvable, and a
# second solve removes what it left.
_RIDGE = 1e-9


def within_effects(levels: Indices, weights: Floats) -> Callable[[Floats], Floats]:
    """The weighted residuals of columns on factors, each of which is a row of codes."""
    if not len(levels):
        return lambda columns: columns
    from scipy import sparse
    from scipy.sparse.linalg import splu

    rows = np.arange(len(weights))
    indicators = sparse.vstack(
        [sparse.csr_array((np.ones(len(rows)), (codes, rows))) for codes in levels]
    )
    normal = (indicators * weights) @ indicators.T
    normal += sparse.diags_array(_RIDGE * normal.diagonal())
    solve = splu(normal.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0).solve

    def within(columns: Floats) -> Floats:
        for _ in range(2):
            columns = columns - (indicators.T @ solve(indicators @ (columns * weights).T)).T
        return columns

    return within

"""Whole penalty paths of a quadratic loss b'Hb/2 - c'b, from its moments."""

import numpy as np

from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.paths.active_set import minimise_each, violations
from betahat.linalg.paths.homotopy import lasso_paths

TOLERANCE = 1e-11
_FEWEST_FOR_HOMOTOPY = 20


def ridge_path(gram: Floats, cross: Floats, scales: Floats, penalties: Floats) -> Floats:
    """All penalties from one eigendecomposition. Columns with a scale of zero stay at zero."""
    free = np.flatnonzero(scales)
    own = scales[free]
    spectrum, vectors = np.linalg.eigh(gram[free[:, None], free] / np.outer(own, own))
    real = spectrum > 1e-14 * spectrum.max(initial=0.0)
    spectrum, vectors = spectrum[real], vectors[:, real]
    path = np.zeros((len(penalties), len(scales)))
    path[:, free] = (
        ((cross[free] / own) @ vectors / (spectrum + penalties[:, None])) @ vectors.T / own
    )
    return path


def penalty_weights(
    scales: Floats, penalty: float | Floats, l1_ratio: float
) -> tuple[Floats, Floats]:
    """Each coefficient's L1 and L2 penalty. An infinite L1 penalty holds a constant at zero."""
    l1 = np.where(scales > 0, penalty * l1_ratio * scales, np.inf)
    return l1, penalty * (1 - l1_ratio) * scales * scales


def quadratic_paths(
    grams: Floats, crosses: Floats, scales: Floats, penalties: Floats, l1_ratio: float
) -> Floats:
    """Several fits' solutions at some decreasing penalties: fits x penalties x coefficients."""
    if not l1_ratio:
        fits = zip(grams, crosses, scales, strict=True)
        return np.array([ridge_path(*fit, penalties) for fit in fits])
    tolerance = TOLERANCE * float(np.abs(crosses).max())
    l1, l2 = penalty_weights(scales[:, None], penalties[:, None], l1_ratio)
    if l1_ratio == 1 and len(penalties) * len(grams) >= _FEWEST_FOR_HOMOTOPY:
        paths = lasso_paths(grams, crosses, scales, penalties)
        gaps = violations(paths, crosses[:, None] - paths @ grams, l1, l2)
        # A zero on its bound is tied with another column. Rounding must not choose between them.
        unsolved: Mask = np.any(~(gaps <= np.where(paths, tolerance, -tolerance)), axis=2)
    else:
        paths, unsolved = np.zeros(l1.shape), np.ones(l1.shape[:2], dtype=bool)
    for at in np.flatnonzero(unsolved.any(axis=0)).tolist():
        some = slice(None) if unsolved[:, at].all() else unsolved[:, at]
        own, starts = grams[some], paths[some, at - 1] if at else np.zeros(crosses.shape)[some]
        descents = crosses[some] - (own @ starts[..., None])[..., 0]
        paths[some, at] = minimise_each(
            own, starts, descents, l1[some, at], l2[some, at], tolerance
        )
    return paths

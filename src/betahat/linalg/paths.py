"""Whole penalty paths of a quadratic loss b'Hb/2 - c'b, from its moments."""

import numpy as np

from betahat.linalg.active_set import GramCurvature, minimise
from betahat.linalg.arrays import Floats

TOLERANCE = 1e-11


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


def penalty_weights(scales: Floats, penalty: float, l1_ratio: float) -> tuple[Floats, Floats]:
    """Each coefficient's L1 and L2 penalty. An infinite L1 penalty holds a constant at zero."""
    l1 = np.where(scales > 0, penalty * l1_ratio * scales, np.inf)
    return l1, penalty * (1 - l1_ratio) * scales * scales


def _lasso_stretch(
    curvature: GramCurvature, coef: Floats, descent: Floats, scales: Floats, penalties: Floats
) -> tuple[Floats, Floats]:
    """The solutions and descents after `penalties[0]` until a coefficient enters or leaves.

    Until then the lasso is linear in the penalty, so one solve gives them all.
    """
    active = coef.nonzero()[0]
    direction = np.zeros(len(coef))
    if len(active):
        pull = np.copysign(scales[active], coef[active])
        direction[active] = curvature.solve(active, np.zeros(len(active)), pull)
    falls = (penalties[0] - penalties[1:])[:, None]
    coefs, descents = coef + falls * direction, descent - falls * curvature.times(direction)
    bounds = penalties[1:, None] * scales
    broken = np.where(coef != 0, coefs * coef <= 0, (np.abs(descents) > bounds) & (scales > 0))
    count = np.append(broken.any(axis=1), True).argmax()
    return coefs[:count], descents[:count]


def quadratic_path(
    gram: Floats, cross: Floats, scales: Floats, penalties: Floats, l1_ratio: float
) -> Floats:
    """The solution at each of some decreasing penalties, each started from the last."""
    if not l1_ratio:
        return ridge_path(gram, cross, scales, penalties)
    curvature, tolerance = GramCurvature(gram), TOLERANCE * np.abs(cross).max(initial=0.0)
    path = np.zeros((len(penalties), len(cross)))
    coef, descent, at = np.zeros(len(cross)), cross, 0
    l1, l2 = penalty_weights(scales, 1.0, l1_ratio)
    fixed = np.where(scales > 0, 0.0, np.inf)
    l1[scales == 0] = 0
    while at < len(penalties):
        before, penalty = coef, penalties[at]
        coef, descent = minimise(
            curvature, coef, descent, penalty * l1 + fixed, penalty * l2, tolerance
        )
        path[at] = coef
        at += 1
        if l1_ratio == 1 and np.count_nonzero(coef) == np.count_nonzero(before):
            coefs, descents = _lasso_stretch(curvature, coef, descent, scales, penalties[at - 1 :])
            if len(coefs):
                path[at : at + len(coefs)] = coefs
                coef, descent, at = coefs[-1], descents[-1], at + len(coefs)
    return path

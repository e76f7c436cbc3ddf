"""Randomised quantile residuals (Dunn and Smyth, 1996), which are normal if the model is right.

Each is the normal quantile of the chance of a response below the row's own. For a discrete
response that chance is drawn uniformly from its jump, by a draw that the row's number fixes.
"""

import numpy as np
from scipy.special import ndtri

from betahat.design.sample import Rows
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.grouped import scramble
from betahat.models.families.family import Family

# Unrelated to the draw that picks the rows to plot.
_SEED = 1996
# A proportion that was rounded still counts as its nearest whole number of successes.
_WHOLE_WITHIN = 0.05
_LEAST_CHANCE = 1e-300


def quantile_residuals(
    family: Family, rows: Rows, linear: Floats, dispersion: float, index: Indices
) -> Floats:
    """For the rows at this `index` in the data. NaN for a count that is not whole."""
    y, inverse = rows.y, rows.inverse_variances
    precision = (1.0 if inverse is None else inverse) / dispersion
    if not family.is_discrete:
        below, above = family.tails(y, linear, precision)
    else:
        steps = family.steps(precision)
        whole = np.rint(y * steps)
        draws = ((scramble(index, _SEED) >> np.uint64(12)) + 0.5) / 2.0**52
        own = np.array(family.tails(whole / steps, linear, precision))
        before = family.tails(np.maximum(whole - 1, 0) / steps, linear, precision)
        below, above = draws * own + (1 - draws) * np.where(whole > 0, before, [[0.0], [1.0]])
        below[np.abs(y * steps - whole) > _WHOLE_WITHIN] = np.nan
    # The smaller tail keeps its digits.
    sizes = ndtri(np.maximum(np.minimum(below, above), _LEAST_CHANCE))
    return np.asarray(np.where(below < above, sizes, -sizes))

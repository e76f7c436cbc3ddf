"""A row so remote that it decides a slope alone, as a code of 9999 for an age does.

Any added curve bends to such a row and excuses it. So the other rows must show the curve alone.
"""

from collections.abc import Sequence

import numpy as np

from betahat.design.frame import RequiredColumns
from betahat.design.sample import Sample
from betahat.diagnostics.extremes import (
    BEYOND_EXCUSE,
    Leaders,
    beyond_chance,
    dominant_from,
    leaders_of,
)
from betahat.diagnostics.reference import Reference, with_dummies
from betahat.errors import BetahatError
from betahat.inference.covariance.options import covariance_options
from betahat.inference.result import Result

# Such a row says nine times as much as all others together about some combination of terms.
_LONE_LEVERAGE = 0.9
# The top of even a very skewed predictor seldom lies this many times as far out as the next row.
_FARTHER = 30.0


def find_lone_rows(fit: Reference, sample: Sample, leaders: Sequence[Leaders]) -> list[int]:
    """The rows that decide a slope alone, against the others, and are no mere end of a tail."""
    _, distances, leverages = (each.pairs for each in leaders)
    remote = {index: hat for hat, index in leverages if hat > _LONE_LEVERAGE}
    if not remote or fit.df_residual < len(remote) + 3:
        return []
    limit = BEYOND_EXCUSE * dominant_from(fit)
    decisive = [pair for pair in distances if pair[0] > limit and pair[1] in remote]
    if not (rows := [index for _, index in beyond_chance(fit, decisive, leverages)]):
        return []
    # Among the others, a row's squared distance is its leverage; and a lone row's, h / (1 - h).
    others = leaders_of(with_dummies(fit, sample, np.array(rows)), sample)[2].pairs
    farthest = max((hat for hat, index in others if index not in remote), default=1.0)
    return [row for row in rows if remote[row] > (1 - remote[row]) * farthest * _FARTHER**2]


def without_rows(result: Result, rows: Sequence[int]) -> Result | None:
    """The fit to the other rows, if any are to be left out and the others have one."""
    if result.refit is None or not rows:
        return None
    # A dummy would not do: beside such a row's square, the others' are lost to rounding.
    others = RequiredColumns({}, keep=lambda frame: ~np.isin(frame.index, rows))
    try:
        return result.refit(others, covariance_options(result.options))
    except BetahatError:
        return None

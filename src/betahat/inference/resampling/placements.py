"""The cross-validated AUC as a mean over rows.

Events are ranked against the non-events of their own fold, since each fold has its own fit. A
row's placement is the share of the other outcome that it is wrongly ranked against, with ties
counting half. Its loss is its fold's 1 - AUC plus its influence on that, which gives DeLong's
standard errors.
"""

from dataclasses import dataclass

import numpy as np

from betahat.errors import OptionError
from betahat.inference.prediction.ranking import area, rounded
from betahat.inference.resampling.losses import HeldOut
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import GroupSums, Keys, number_keys


def outcomes_at_scores(rows: HeldOut, step: float) -> GroupSums:
    """The weight of non-events and of events at each linear predictor, rounded to `step`."""
    (keys, codes), shares = number_keys(rounded(rows.link, step)), rows.observed()
    weights = times(rows.frame.precision, rows.frame.average_weights)
    sums = sums_by(codes, times(np.array([1 - shares, shares]), weights), len(keys))
    return GroupSums.of(keys, codes, sums.T)


@dataclass(frozen=True, eq=False)
class Placements:
    """For one fit and fold: the loss of a non-event and of an event at each rounded score."""

    keys: Keys
    losses: Floats
    step: float

    @staticmethod
    def of(sums: GroupSums, step: float) -> "Placements":
        """From all of the fold's rows."""
        keys, weights = sums.pooled()
        totals = weights.sum(axis=0)
        if not totals.all():
            raise OptionError("metric='auc' needs both outcomes in every fold. Use fewer folds.")
        others_below, events_below = ((weights.cumsum(axis=0) - weights / 2) / totals).T
        placements, error = np.c_[events_below, 1 - others_below], 1 - area(*weights.T)
        return Placements(keys, error + (placements - error) * totals.sum() / totals, step)

    def __call__(self, rows: HeldOut) -> Floats:
        at = self.keys.searchsorted(rounded(rows.link, self.step)).clip(0, len(self.keys) - 1)
        shares = rows.observed()
        return np.asarray((1 - shares) * self.losses[at, 0] + shares * self.losses[at, 1])

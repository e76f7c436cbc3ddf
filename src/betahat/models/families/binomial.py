"""The binomial family: the response is an event that happens or does not."""

import math

import numpy as np
from scipy.special import xlogy

from betahat.linalg.arrays import Floats
from betahat.models.families.family import Family, Wording
from betahat.models.families.links import LARGEST_EXPONENT, LOGIT


class Binomial(Family):
    """The mean is the probability of the event."""

    name = "binomial"
    links = (LOGIT,)
    coding = "event"
    separation_remedy = (
        "Pass firth=True for finite, bias-reduced estimates, or remove the term or merge its rare "
        "levels."
    )

    @property
    def wording(self) -> Wording:
        return Wording("Logistic regression", "Logit", "log-odds", "odds")

    def variance(self, means: Floats) -> Floats:
        return means * (1 - means)

    def deviances(self, y: Floats, means: Floats) -> Floats:
        return np.asarray(-2 * (xlogy(y, means) + xlogy(1 - y, 1 - means)))

    def limit_sides(self, y: Floats) -> Floats:
        return 2 * y - 1

    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        means, slopes = LOGIT.mean_and_slope(linear)
        return y - means, slopes

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats]:
        """From the odds against each row's own outcome, which keeps digits in both tails."""
        signs = 2 * y - 1
        against = -signs * linear
        capped = np.minimum(against, LARGEST_EXPONENT)
        odds = np.exp(capped)
        observed = 1 / (1 + odds)
        missed = odds * observed
        return 2 * (np.log1p(odds) + (against - capped)), signs * missed, missed * observed

    def closed_form_start(
        self, least_squares: Floats, rss: float, mean: float, weight: float
    ) -> tuple[Floats, float]:
        """Fisher's discriminant, which is a multiple of least squares and near the logistic fit."""
        share = min(max(mean, 1e-12), 1 - 1e-12)
        variance = share * (1 - share)
        explained = 1 - rss / (weight * variance)
        slope = 1 / (variance * max(1 - explained, 0.3))
        start = least_squares * slope
        start[0] += math.log(share / (1 - share)) - slope * (share + explained * (0.5 - share))
        return start, weight * float(self.deviances(np.array(share), np.array(share)))


BINOMIAL = Binomial(LOGIT)

"""The binomial family: an event that happens or does not, or its share of several trials."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc, gammaln, xlogy

from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.elementary import Arithmetic
from betahat.linalg.kernels.loops import Loops
from betahat.models.families.family import Family, Wording
from betahat.models.families.probability_links import (
    CLOGLOG,
    LOG_RISK,
    LOGIT,
    PROBIT,
    LogChance,
    ProbabilityLink,
    log_logistic,
)

_WORDING = {
    LOGIT: Wording("Logistic regression", "Logit", "log-odds", "odds"),
    PROBIT: Wording("Probit regression", "Probit", "probit index"),
    CLOGLOG: Wording("Complementary log-log regression", "Cloglog", "log hazard", "hazard"),
    LOG_RISK: Wording("Log-binomial regression", "Log-binomial", "log risk", "risk"),
}


def _log_chance_of_own(y: Floats) -> Floats:
    return np.asarray(xlogy(y, y) + xlogy(1 - y, 1 - y))


def _assess_logit(y: Any, linear: Any) -> tuple[Any, Any, Any]:
    signs = 2 * y - 1
    value, slope, curvature = log_logistic(signs * linear)
    return -2 * value, signs * slope, curvature


@dataclass(frozen=True)
class Binomial(Family):
    """The mean is the probability of the event."""

    link: ProbabilityLink
    grouped: bool = False
    """Whether the response is a proportion, whose precision is its number of trials."""

    name = "binomial"
    links = tuple(_WORDING)
    coding = "event"
    support = "proportions from 0 to 1"
    is_discrete = True

    @property
    def wording(self) -> Wording:
        return _WORDING[self.link]

    @property
    def is_canonical(self) -> bool:
        return self.link == LOGIT

    @property
    def may_be_overdispersed(self) -> bool:
        return self.grouped

    @property
    def separation_remedy(self) -> str:
        firth = "Pass firth=True" if self.link == LOGIT else "Use the logit link with firth=True"
        return (
            f"{firth} for finite, bias-reduced estimates, or remove the term or merge its rare "
            "levels."
        )

    def variance(self, means: Floats) -> Floats:
        return means * (1 - means)

    def deviances(self, y: Floats, means: Floats) -> Floats:
        return np.asarray(2 * (_log_chance_of_own(y) - xlogy(y, means) - xlogy(1 - y, 1 - means)))

    def deviance_about(self, mean: float, y: Floats, weights: Floats | None, loops: Loops) -> float:
        if self.grouped:
            return super().deviance_about(mean, y, weights, loops)
        weight = len(y) if weights is None else weights.sum()
        return float(-2 * weight * _log_chance_of_own(np.array(mean)))

    def is_possible(self, y: Floats) -> Mask:
        return (y >= 0) & (y <= 1)

    def saturated_log_lik(self, y: Floats, precision: Floats | None = None) -> Floats:
        if not self.grouped or precision is None:
            return np.zeros(len(y))
        ways = (
            gammaln(precision + 1) - gammaln(precision * y + 1) - gammaln(precision * (1 - y) + 1)
        )
        return np.asarray(ways / precision + _log_chance_of_own(y))

    def tails(self, y: Floats, linear: Floats, precision: Any) -> tuple[Floats, Floats]:
        successes = np.rint(y * precision)
        failures = np.rint(precision) - successes
        event, other = (
            np.exp(np.minimum(each(linear).value, 0))
            for each in (self.link.event, self.link.non_event)
        )
        return (
            np.where(failures > 0, betainc(failures, successes + 1, other), 1.0),
            np.where(failures > 0, betainc(successes + 1, failures, event), 0.0),
        )

    def steps(self, precision: Any) -> Any:
        return precision

    def limit_sides(self, y: Floats) -> Floats:
        can_rise = math.isinf(self.link.largest_predictor)
        return np.where(y == 0, -1.0, (y == 1) & can_rise)

    def _log_chances(self, y: Floats, linear: Floats) -> LogChance:
        """Of each row's own outcomes, less the most that any probability could give them."""
        if not self.grouped and self.link == PROBIT:
            signs = 2 * y - 1
            value, slope, curvature = self.link.event(signs * linear)
            return LogChance(value, signs * slope, curvature)
        pairs = zip(self.link.event(linear), self.link.non_event(linear), strict=True)
        value, slope, curvature = (y * event + (1 - y) * other for event, other in pairs)
        return LogChance(value - _log_chance_of_own(y) if self.grouped else value, slope, curvature)

    @property
    def arithmetic(self) -> Arithmetic | None:
        return _assess_logit if self.link == LOGIT and not self.grouped else None

    def assess_observed(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats]:
        if self.arithmetic is not None:
            return self.arithmetic(y, linear)
        value, slope, curvature = self._log_chances(y, linear)
        return -2 * value, slope, curvature

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats]:
        deviances, scores, weights = self.assess_observed(y, linear)
        if not self.is_canonical:
            weights = np.abs(self.link.event(linear).slope * self.link.non_event(linear).slope)
        return deviances, scores, weights

    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, Floats]:
        if not self.is_canonical:
            return self.assess(y, linear)[1:]
        means, slopes = LOGIT.mean_and_slope(linear)
        return y - means, slopes

    def closed_form_start(
        self, least_squares: Floats, rss: float, mean: float, weight: float
    ) -> Floats | None:
        """Fisher's discriminant, which is a multiple of least squares and near the logistic fit."""
        if self.grouped or self.link != LOGIT:
            return None
        share = min(max(mean, 1e-12), 1 - 1e-12)
        variance = share * (1 - share)
        explained = 1 - rss / (weight * variance)
        slope = 1 / (variance * max(1 - explained, 0.3))
        start = least_squares * slope
        start[0] += math.log(share / (1 - share)) - slope * (share + explained * (0.5 - share))
        return start


BINOMIAL = Binomial(LOGIT)

"""Links for a probability p. Each gives log p and log(1 - p) to full precision in both tails."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr, ndtri

from betahat.linalg.arrays import Floats
from betahat.linalg.elementary import exp, log
from betahat.models.families.links import LARGEST_EXPONENT, LOG, Link, Log

# A restricted fit that presses on the log link's boundary passes it by about the inverse of this.
_STIFFNESS = 1e4


class LogChance(NamedTuple):
    """The log of an outcome's probability, which is concave in the linear predictor."""

    value: Floats
    slope: Floats
    curvature: Floats
    """Minus the second derivative."""


class ProbabilityLink(Link):
    """The mean is a probability."""

    mean_range = (0.0, 1.0)

    @abstractmethod
    def event(self, linear: Floats) -> LogChance:
        """log p."""

    def non_event(self, linear: Floats) -> LogChance:
        """log(1 - p): by default, that of a symmetric link."""
        value, slope, curvature = self.event(-linear)
        return LogChance(value, -slope, curvature)


def log_logistic(linear: Any) -> tuple[Any, Any, Any]:
    """The `LogChance` of the event, at these log-odds."""
    capped = np.maximum(linear, -LARGEST_EXPONENT)
    odds_against = exp(-capped)
    sums = 1 + odds_against
    means = 1 / sums
    complements = odds_against * means
    # This is log1p(odds), in half the time: the second term restores what the sum rounded off.
    logs = log(sums) + (odds_against - (sums - 1)) * means
    return linear - capped - logs, complements, complements * means


class Logit(ProbabilityLink):
    """The predictor is the log-odds."""

    name = "logit"

    def predictor(self, means: Any) -> Any:
        return np.log(means / (1 - means))

    def mean_and_slope(self, linear: Floats) -> tuple[Floats, Floats]:
        with np.errstate(over="ignore"):
            means, complements = 1 / (1 + np.exp(-linear)), 1 / (1 + np.exp(linear))
        return means, means * complements

    def mean(self, linear: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(1 / (1 + np.exp(-linear)))

    def second_derivative(self, linear: Floats) -> Floats:
        means, slopes = self.mean_and_slope(linear)
        return slopes * (1 - 2 * means)

    def event(self, linear: Floats) -> LogChance:
        return LogChance(*log_logistic(linear))


class Probit(ProbabilityLink):
    """The predictor is the normal quantile of the probability."""

    name = "probit"

    def predictor(self, means: Any) -> Any:
        return ndtri(means)

    def mean_and_slope(self, linear: Floats) -> tuple[Floats, Floats]:
        return ndtr(linear), np.exp(-linear * linear / 2) / math.sqrt(2 * math.pi)

    def second_derivative(self, linear: Floats) -> Floats:
        return -linear * self.mean_and_slope(linear)[1]

    def event(self, linear: Floats) -> LogChance:
        inverse_mills = math.sqrt(2 / math.pi) / erfcx(-linear / math.sqrt(2))
        curvature = np.clip(inverse_mills * (inverse_mills + linear), 0.0, 1.0)
        return LogChance(log_ndtr(linear), inverse_mills, curvature)


class ComplementaryLogLog(ProbabilityLink):
    """The predictor is the log of the cumulative hazard, -log(1 - p)."""

    name = "cloglog"

    def predictor(self, means: Any) -> Any:
        return np.log(-np.log1p(-means))

    def mean_and_slope(self, linear: Floats) -> tuple[Floats, Floats]:
        hazards = LOG.mean(linear)
        return -np.expm1(-hazards), hazards * np.exp(-hazards)

    def second_derivative(self, linear: Floats) -> Floats:
        return self.mean_and_slope(linear)[1] * (1 - LOG.mean(linear))

    def event(self, linear: Floats) -> LogChance:
        hazards = LOG.mean(linear)
        means, complements = -np.expm1(-hazards), np.exp(-hazards)
        values = np.where(means < 0.5, np.log(means), np.log1p(-np.minimum(complements, 0.5)))
        slopes = hazards * complements / means
        curvature = np.maximum(slopes * (slopes + hazards - 1), 0.0)
        return LogChance(values + np.minimum(linear + LARGEST_EXPONENT, 0.0), slopes, curvature)

    def non_event(self, linear: Floats) -> LogChance:
        hazards = LOG.mean(linear)
        return LogChance(-hazards, -hazards, hazards)


class LogRisk(ProbabilityLink, Log):
    """The predictor is log p, so it must stay below zero.

    Past that boundary both logs are continued as concave quadratics, which lets Newton's method
    start anywhere. A peak inside the boundary is then the true one. A peak outside shows that the
    true one is on the boundary.
    """

    name = "log"
    mean_range = (0.0, 1.0)
    largest_predictor = -1e-8

    def event(self, linear: Floats) -> LogChance:
        past = np.maximum(linear, 0.0)
        push = _STIFFNESS * past
        # A trace of curvature keeps the step finite where a term picks out only events.
        return LogChance(linear - push * past / 2, 1 - push, np.where(past > 0, _STIFFNESS, 1e-10))

    def non_event(self, linear: Floats) -> LogChance:
        inside = np.minimum(linear, self.largest_predictor)
        means, complements, past = np.exp(inside), -np.expm1(inside), linear - inside
        slopes = -means / complements
        curvature = -slopes / complements
        values = np.where(means < 0.5, np.log1p(-means), np.log(complements))
        return LogChance(
            values + past * (slopes - curvature * past / 2), slopes - curvature * past, curvature
        )


LOGIT, PROBIT, CLOGLOG, LOG_RISK = Logit(), Probit(), ComplementaryLogLog(), LogRisk()

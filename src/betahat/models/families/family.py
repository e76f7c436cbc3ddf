"""What a family of distributions supplies, and what follows from that for any link.

With mean m, its slope m' in the linear predictor and variance function V, a row's score is
(y - m) m' / V times its columns, and its working weight is m'^2 / V.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from betahat.design.variables.specification import ResponseCoding
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import times
from betahat.models.families.links import Link


@dataclass(frozen=True)
class Wording:
    """The field's words for a family with its link."""

    title: str
    short_title: str
    predictor: str
    """What the linear predictor is, as in 'log-odds'."""
    multiplied: str | None = None
    """What the exponential of a coefficient multiplies, if anything, as in 'odds'."""


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of the response about its mean. Further fields are saved with a model."""

    link: Link

    name: ClassVar[str]
    links: ClassVar[tuple[Link, ...]]
    """The links that suit it, the default first."""
    coding: ClassVar[ResponseCoding] = "number"
    support: ClassVar[str] = "a number"
    """The values that `is_possible` accepts, in words."""
    default_vcov: ClassVar[str] = "classical"
    may_be_overdispersed: ClassVar[bool] = False
    """Whether the mean fixes the variance, in a way that data can contradict."""
    can_absorb: ClassVar[bool] = False
    """Whether slopes stay consistent beside many absorbed effects, each with few rows."""
    separation_remedy: ClassVar[str | None] = None
    """Advice for separated data. None to set the separated rows aside, and fit the others."""

    @property
    @abstractmethod
    def wording(self) -> Wording:
        """What to call things."""

    @abstractmethod
    def variance(self, means: Floats) -> Floats:
        """The variance function."""

    @abstractmethod
    def deviances(self, y: Floats, means: Floats) -> Floats:
        """Twice each row's log-likelihood at its own value, less that at the mean."""

    @property
    def is_linear(self) -> bool:
        """Whether the response is the linear predictor plus an error, fitted by least squares."""
        return self.coding == "shifted"

    def is_possible(self, y: Floats) -> Mask:
        """Which values the response can take."""
        return np.ones(len(y), dtype=bool)

    def saturated_log_lik(self, y: Floats) -> Floats:
        """Each row's log-likelihood, were its mean its own value."""
        return np.zeros(len(y))

    def limit_sides(self, y: Floats) -> Floats:
        """+1 or -1 for a row that is fitted best as the predictor runs to that infinity, else 0."""
        return np.zeros(len(y))

    def closed_form_start(
        self, least_squares: Floats, rss: float, mean: float, weight: float
    ) -> tuple[Floats, float] | None:
        """Coefficients to start from and the null deviance, if least squares alone gives them."""
        return None

    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, Floats | None]:
        """The multiplier of each row's columns in its score, and its working weight."""
        return self._scores(y, *self.link.mean_and_slope(linear))

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats | None]:
        """Each row's deviance, then its `scores`."""
        means, slopes = self.link.mean_and_slope(linear)
        return self.deviances(y, means), *self._scores(y, means, slopes)

    def _scores(self, y: Floats, means: Floats, slopes: Floats | None) -> tuple[Floats, Floats]:
        ratios = times(1 / self.variance(means), slopes)
        return (y - means) * ratios, times(ratios, slopes)

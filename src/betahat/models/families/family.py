"""What a family of distributions supplies, to be fitted by maximum likelihood.

With mean m, its slope m' in the linear predictor and variance function V, a row's score is
(y - m) m' / V times its columns, and its working weight is m'^2 / V.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from betahat.design.variables.specification import ResponseCoding
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import total
from betahat.linalg.elementary import Arithmetic
from betahat.linalg.kernels.loops import Loops
from betahat.models.families.links import Link


def pearson_squares(scores: Floats, weights: Floats | None) -> Floats:
    """(y - m)^2 / V from a family's `scores`, which holds where a mean rounds to its limit."""
    return scores * scores / (1.0 if weights is None else np.maximum(weights, 1e-300))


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
    alternative: ClassVar[str] = "ols()"
    """What to fit to a response with other values."""
    default_vcov: ClassVar[str] = "classical"
    has_guarded_errors: ClassVar[bool] = False
    """Whether default errors give way to the jackknife, where that shows them to be too small."""
    can_absorb: ClassVar[bool] = False
    """Whether slopes stay consistent beside many absorbed effects, each with few rows."""
    is_discrete: ClassVar[bool] = False
    """Whether its likelihood is a probability rather than a density."""
    has_dispersion: ClassVar[bool] = False
    """Whether a factor of the variance is estimated from Pearson's residuals."""
    shape_parameters: ClassVar[int] = 0
    """How many parameters besides the coefficients AIC and BIC count."""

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
        """Whether the response is the linear predictor plus an error."""
        return self.coding == "shifted"

    @property
    def is_least_squares(self) -> bool:
        """Whether the fit is the response's mean and its loss the squared error, as sigma needs."""
        return self.is_linear and self.quantile is None

    def mirrored(self) -> "Family":
        """The family that the same fit has for a decreasing function of the response."""
        return self

    @property
    def quantile(self) -> float | None:
        """If the fit is no mean: the quantile of the response that its predictions stand for."""
        return None

    @property
    def has_moving_deviance(self) -> bool:
        """Whether the deviance depends on an estimated shape, and so cannot compare two fits."""
        return self.shape_parameters > 0 and not self.has_dispersion and not self.is_linear

    @property
    def is_canonical(self) -> bool:
        """Whether the log-likelihood's curvature is the working weight, whatever the response."""
        return True

    @property
    def arithmetic(self) -> Arithmetic | None:
        """For a canonical link: `assess`, if it is plain enough for a large job to compile."""
        return None

    def assess_in(self, loops: Loops, y: Floats, linear: Floats) -> tuple[Floats, Floats, Any]:
        """`assess_observed` of two columns, by the loops that suit the job."""
        if self.arithmetic is None:
            return self.assess_observed(y, linear)
        return loops.each_row(self.arithmetic, y, linear)

    @property
    def may_be_overdispersed(self) -> bool:
        """Whether the mean fixes the variance, in a way that data can contradict."""
        return False

    @property
    def separation_remedy(self) -> str | None:
        """Advice for separated data. None to set the separated rows aside, and fit the others."""
        return None

    def measures(self) -> dict[str, float]:
        """Its own parameters, for `glance`."""
        return {}

    def warnings(self) -> list[str]:
        """What a reader must know about those parameters."""
        return []

    def is_possible(self, y: Floats) -> Mask:
        """Which values the response can take."""
        return np.ones(len(y), dtype=bool)

    def deviance_about(self, mean: float, y: Floats, weights: Floats | None, loops: Loops) -> float:
        """The deviance of some rows about their own mean."""
        if loops.is_compiled and self.arithmetic is not None:
            linear = np.full(len(y), self.link.predictor(mean))
            return float(total(self.assess_in(loops, y, linear)[0], weights))
        return float(total(self.deviances(y, np.full(len(y), mean)), weights))

    def saturated_log_lik(self, y: Floats, precision: Floats | None = None) -> Floats:
        """Each row's log-likelihood for each unit of weight, were its mean its own value."""
        return np.zeros(len(y))

    def log_lik(self, saturated: float, deviance: float, weight: float) -> float:
        """From the sums over rows of `saturated_log_lik`, deviance and weight."""
        return saturated - deviance / 2

    def tails(self, y: Floats, linear: Floats, precision: Any) -> tuple[Floats, Floats]:
        """P(Y <= y) and P(Y > y). `precision` is a row's own, over the dispersion."""
        from scipy.special import ndtr

        sizes = (y - linear) * np.sqrt(precision)
        return ndtr(sizes), ndtr(-sizes)

    def steps(self, precision: Any) -> Any:
        """For a discrete response, how many of its values there are to each unit."""
        return 1.0

    def limit_sides(self, y: Floats) -> Floats:
        """+1 or -1 for a row that is fitted best as the predictor runs to that infinity, else 0."""
        return np.zeros(len(y))

    def closed_form_start(
        self, least_squares: Floats, rss: float, mean: float, weight: float
    ) -> Floats | None:
        """Coefficients to start from, if least squares alone gives them."""
        return None

    @abstractmethod
    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, Floats | None]:
        """The multiplier of each row's columns in its score, and its working weight."""

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats | None]:
        """Each row's deviance, then its `scores`."""
        return self.deviances(y, self.link.mean(linear)), *self.scores(y, linear)

    def losses(self, y: Floats, linear: Floats) -> Floats:
        """Deviances that can be compared among all families with the same `support`."""
        return self.assess(y, linear)[0]

    def assess_observed(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, Floats | None]:
        """`assess`, with the curvature at each row's own response in place of its working weight.

        Newton's method converges quadratically only with this. It is never negative.
        """
        return self.assess(y, linear)

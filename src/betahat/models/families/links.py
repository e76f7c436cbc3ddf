"""Links: the mean as a function of the linear predictor, with its derivatives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.elementary import exp

# Beyond this, an exponential or its reciprocal leaves float64.
LARGEST_EXPONENT = 700.0


def bounded_exp(linear: Any) -> Any:
    """The exponential, kept so far within float64 that it has a reciprocal."""
    return exp(np.minimum(np.maximum(linear, -LARGEST_EXPONENT), LARGEST_EXPONENT))


@dataclass(frozen=True)
class Link(ABC):
    """The function g in g(mean) = linear predictor."""

    name: ClassVar[str]
    mean_range: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    largest_predictor: ClassVar[float] = np.inf
    """Finite if the mean leaves its range at a finite predictor."""

    @abstractmethod
    def predictor(self, means: Any) -> Any:
        """g itself."""

    @abstractmethod
    def mean_and_slope(self, linear: Floats) -> tuple[Floats, Floats | None]:
        """The mean and its first derivative, for which None stands for 1."""

    @abstractmethod
    def second_derivative(self, linear: Floats) -> Floats:
        """The second derivative of the mean."""

    def mean(self, linear: Floats) -> Floats:
        """The inverse of g."""
        return self.mean_and_slope(linear)[0]


class Identity(Link):
    """The mean is the predictor."""

    name = "identity"

    def predictor(self, means: Any) -> Any:
        return means

    def mean_and_slope(self, linear: Floats) -> tuple[Floats, None]:
        return linear, None

    def second_derivative(self, linear: Floats) -> Floats:
        return np.zeros(linear.shape)


class Log(Link):
    """The predictor is the log of the mean, so that terms multiply it."""

    name = "log"
    mean_range = (0.0, np.inf)

    def predictor(self, means: Any) -> Any:
        return np.log(means)

    def mean_and_slope(self, linear: Floats) -> tuple[Floats, Floats]:
        means = bounded_exp(linear)
        return means, means

    def second_derivative(self, linear: Floats) -> Floats:
        return self.mean(linear)


IDENTITY, LOG = Identity(), Log()

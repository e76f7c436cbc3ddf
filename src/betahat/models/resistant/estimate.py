"""What quantile and robust fits share: neither is a mean, and each has a sandwich of its own."""

from abc import abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from betahat.design.frame import Tally
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block
from betahat.models.equation import Equation
from betahat.models.families.family import Family
from betahat.models.families.links import IDENTITY
from betahat.models.protocol import HasReplicates, Saved


class Resistant(Family):
    """The response is the linear predictor plus an error, of no stated distribution."""

    links = (IDENTITY,)
    coding = "shifted"

    def variance(self, means: Floats) -> Floats:
        return np.ones(means.shape)

    @abstractmethod
    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, None]:
        """The slope of the loss in each residual."""

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, None]:
        return self.deviances(y, linear), *self.scores(y, linear)


def moved_to(equation: Equation, coef: Floats, family: Family) -> Equation:
    """The equation of a least-squares fit, with other coefficients.

    They are converted afresh, since a wild response leaves no digits in a difference from the old.
    """
    estimates = equation.term_rows @ coef
    estimates[0] += equation.design.response_shift
    return replace(equation, coef=coef, estimates=estimates + 0.0, family=family)


def term_variances(equation: Equation, matrix: Floats) -> Floats:
    """The diagonal of a covariance, for the user's terms."""
    return Block(equation.term_rows.T).quadratic(matrix)


@dataclass(frozen=True, eq=False, kw_only=True)
class ResistantEstimate(HasReplicates):
    """The names of its fields, and of its subclasses', are the keys of the saved form."""

    sandwich: Floats
    """The covariance that the model implies. NaN where there are no standard errors."""

    def implied(self) -> tuple[Floats, Floats]:
        return self.sandwich, term_variances(self.equation, self.sandwich)

    def warnings(self) -> list[str]:
        return [*super().warnings(), *filter(None, [self.why_no_errors])]

    @classmethod
    def _saved_keys(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.name not in ("equation", "tally")]

    def saved(self) -> Saved:
        return {key: getattr(self, key) for key in self._saved_keys()}

    @classmethod
    def restore(cls, equation: Equation, tally: Tally, saved: Saved) -> Self:
        own: dict[str, Any] = {key: saved[key] for key in cls._saved_keys()}
        return cls(equation=equation, tally=tally, **own)

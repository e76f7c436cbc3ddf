"""The maximum-likelihood estimate of a log-linear model with absorbed effects."""

import math
from dataclasses import dataclass
from typing import Any, Self

from betahat.design.frame import Tally
from betahat.models.criteria import information_criteria
from betahat.models.equation import Equation
from betahat.models.protocol import HasLeverage, HasScores, Saved


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedGlmEstimate(HasScores, HasLeverage):
    """The bread is the slopes' part of the inverse information of slopes and effects."""

    null_deviance: float
    log_lik: float

    method = "maximum likelihood with absorbed effects"

    @property
    def dispersion(self) -> float:
        return 1.0

    @property
    def test_df(self) -> float:
        return math.inf

    def measures(self) -> dict[str, Any]:
        null = self.null_deviance
        return {
            "df_residual": self.df_residual,
            "deviance": self.deviance,
            "null_deviance": null,
            "pseudo_r_squared": 1 - self.deviance / null if null > 0 else math.nan,
            **information_criteria(self.log_lik, self.parameters, self.tally.nobs),
        }

    def why_not(self, capability: type) -> str:
        return "With absorbed effects, use its Wald tests, or fit the factors as terms."

    def saved(self) -> Saved:
        return self.saved_bread() | {"null_deviance": self.null_deviance, "log_lik": self.log_lik}

    @classmethod
    def restore(cls, equation: Equation, tally: Tally, saved: Saved) -> Self:
        shared = cls.restored_bread(equation, tally, saved)
        return cls(**shared, null_deviance=saved["null_deviance"], log_lik=saved["log_lik"])

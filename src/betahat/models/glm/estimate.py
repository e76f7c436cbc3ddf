"""The maximum-likelihood estimate of a generalised linear model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from betahat.design.frame import Tally
from betahat.design.sample import Rows, Sample
from betahat.errors import OptionError
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.models.criteria import information_criteria
from betahat.models.equation import Equation
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.newton import Point, newton_step
from betahat.models.glm.replicates import family_replicates
from betahat.models.protocol import (
    HasLeverage,
    HasLikelihood,
    HasReplicates,
    Multiplicities,
    Saved,
)

_HIGH_LEVERAGE = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class GlmEstimate(HasLikelihood, HasLeverage, HasReplicates):
    """The bread is the inverse of the Fisher information."""

    spread: Floats
    """The mean of xx' over rows."""
    null_deviance: float
    saturated_log_lik: float
    firth: bool
    total_weight: float = math.nan
    pearson: float = math.nan
    """Pearson's chi-squared, where it estimates the dispersion."""

    observed_information: Floats | None = None
    """Where it differs from Fisher's. It is not saved, since it is of no use without the rows."""
    last_step: Floats | None = None
    """From where the information was measured to the estimate. Nor is this saved."""

    method = "maximum likelihood"

    @classmethod
    def at_maximum(cls, equation: Equation, point: Point, **fields: Any) -> Self:
        """From the equation with its final `coef`, and the last point of Newton's method."""
        rows, scales = equation.term_rows, np.outer(*[np.sqrt(point.information.diagonal())] * 2)
        bread = np.linalg.inv(point.information / scales) / scales
        return cls(
            equation=replace(equation, estimates=rows @ equation.coef),
            deviance=max(point.deviance, 0.0),
            objective=point.objective,
            bread=bread,
            last_step=equation.coef - point.coef if equation.family.is_canonical else None,
            unscaled_variances=((rows @ bread) * rows).sum(axis=1),
            **fields,
        )

    @property
    def dispersion(self) -> float:
        if not self.equation.family.has_dispersion:
            return 1.0
        return self.pearson / self.df_residual if self.df_residual else math.nan

    @property
    def test_df(self) -> float:
        return self.df_residual if self.equation.family.has_dispersion else math.inf

    def leverages(self, rows: Rows) -> Floats:
        """Near 1, a row's weight must be the very one in the bread, or 1 - h loses its digits."""
        leverages, equation = super().leverages(rows), self.equation
        if self.last_step is None or not leverages.max(initial=0.0) > _HIGH_LEVERAGE:
            return leverages
        high = np.flatnonzero(leverages > _HIGH_LEVERAGE)
        y, linear = rows.y[high], equation.linear(rows)[high]
        earlier = linear - rows.x.take(high).times(self.last_step)
        then, now = (equation.family.assess_observed(y, each)[2] for each in (earlier, linear))
        assert then is not None
        assert now is not None
        leverages[high] *= then / now
        return leverages

    def curvatures(self, rows: Rows) -> Floats | None:
        equation = self.equation
        own = equation.family.assess_observed(rows.y, equation.linear(rows))[2]
        return times(own, rows.precision)

    @cached_property
    def observed_bread(self) -> Floats:
        information = self.observed_information
        if information is None:
            return self.bread
        return newton_step(np.eye(len(information)), information)

    def measures(self) -> dict[str, Any]:
        family, null = self.equation.family, self.null_deviance
        log_lik = family.log_lik(self.saturated_log_lik, self.deviance, self.total_weight)
        parameters = self.parameters + family.shape_parameters
        return {
            "df_residual": self.df_residual,
            "deviance": self.deviance,
            "null_deviance": null,
            "pseudo_r_squared": 1 - self.deviance / null if null > 0 else math.nan,
            **information_criteria(log_lik, parameters, self.tally.nobs),
            **family.measures(),
            **({"dispersion": self.dispersion} if family.has_dispersion else {}),
        }

    def warnings(self) -> list[str]:
        family, response = self.equation.family, self.equation.design.response.label
        found = [*super().warnings(), *family.warnings()]
        if family.has_dispersion and self.pearson <= 1e-26 * self.total_weight:
            found.append(
                f"The terms determine {response} exactly, so standard errors and tests mean little."
            )
        return found

    def why_not(self, capability: type) -> str:
        return "It maximises a likelihood by iteration. explain() says what its numbers mean."

    def restricted(self, sample: Sample, rows: Floats, targets: Floats) -> Point:
        likelihood = Likelihood(sample, self.equation.family, self.spread, self.firth)
        coef, scales = self.equation.coef, np.sqrt(self.bread.diagonal())
        if not len(rows):
            return likelihood.at(coef)
        toward = self.bread @ rows.T
        start = coef + toward @ np.linalg.solve(rows @ toward, targets - rows @ coef)
        free = np.linalg.qr((rows * scales).T, mode="complete")[0][:, len(rows) :].T * scales
        return likelihood.maximum(likelihood.at(start), free).point

    def replicates(self, sample: Sample, multiplicities: Multiplicities, draws: int) -> Floats:
        if self.firth:
            raise OptionError(
                "The bootstrap refits without a penalty, so it does not suit Firth's method. "
                "Use tidy(interval='profile')."
            )
        return family_replicates(self, sample, multiplicities, draws)

    def saved(self) -> Saved:
        return self.saved_bread() | {
            "penalised_deviance": self.objective,
            "penalised_null_deviance": self.null_objective,
            "mean_products": self.spread,
            "null_deviance": self.null_deviance,
            "saturated_log_lik": self.saturated_log_lik,
            "firth": self.firth,
            "total_weight": self.total_weight,
            "pearson": self.pearson,
        }

    @classmethod
    def restore(cls, equation: Equation, tally: Tally, saved: Saved) -> Self:
        return cls(
            **cls.restored_bread(equation, tally, saved),
            objective=saved["penalised_deviance"],
            null_objective=saved["penalised_null_deviance"],
            spread=saved["mean_products"],
            null_deviance=saved["null_deviance"],
            saturated_log_lik=saved["saturated_log_lik"],
            firth=saved["firth"],
            total_weight=saved.get("total_weight", math.nan),
            pearson=saved.get("pearson", math.nan),
        )

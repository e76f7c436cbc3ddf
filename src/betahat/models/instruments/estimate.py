"""The two-stage least-squares estimate.

Its scores are the projections of the regressors on the instruments, times residuals from the
actual regressors. Each row carries its first stage as `rows.auxiliary`: the excluded instruments,
made orthonormal and orthogonal to the exogenous terms, and then the first-stage residuals.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from betahat.design.frame import Tally
from betahat.design.sample import Rows
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, times
from betahat.models.equation import Equation
from betahat.models.linear.least_squares import variance_explained
from betahat.models.protocol import FirstStage, HasInstruments, Saved
from betahat.models.scores import Scores


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoStageEstimate(HasInstruments):
    """The bread is the inverse of the projected regressors' cross-products."""

    total_ss: float
    """Of the response, about its mean or within any absorbed effects."""
    in_basis: Floats
    """For each column of the basis, its weight on each endogenous column."""

    method = "two-stage least squares"

    @property
    def dispersion(self) -> float:
        return self.deviance / self.df_residual if self.df_residual else math.nan

    @property
    def test_df(self) -> float:
        return self.df_residual

    def projected(self, rows: Rows) -> Block:
        """The basis, with first-stage fitted values in place of the endogenous columns."""
        assert rows.auxiliary is not None
        x, changed = rows.x, np.flatnonzero(self.in_basis.any(axis=1))
        residuals = rows.auxiliary[len(self.first_stage.coef) :]
        weights = np.hstack([np.eye(x.width)[changed], -self.in_basis[changed]])
        fitted = x.rearranged(residuals, np.arange(weights.shape[1])).times(weights)
        columns = np.arange(x.width)
        columns[changed] = x.width + np.arange(len(changed))
        return x.rearranged(fitted, columns)

    def scores(self, rows: Rows) -> Scores:
        return Scores(self.projected(rows), times(self.equation.residuals(rows), rows.precision))

    def column_leverages(self, rows: Rows) -> Floats:
        """x' B x-hat, as in AER."""
        return np.asarray(
            (rows.x.times(self.bread) * self.projected(rows).transposed()).sum(axis=0)
        )

    def measures(self) -> dict[str, Any]:
        return {"df_residual": self.df_residual, **variance_explained(self, self.total_ss)}

    def why_not(self, capability: type) -> str:
        return "A fit with instruments maximises no likelihood and minimises no residuals."

    def saved(self) -> Saved:
        first = self.first_stage
        return self.saved_bread() | {
            "total_ss": self.total_ss,
            "endogenous_in_basis": self.in_basis,
            "first_stage": {
                "endogenous": first.endogenous,
                "instruments": first.instruments,
                "coef": first.coef,
                "error_coef": first.error_coef,
                "residual_products": first.residual_products,
                "df_residual": first.df_residual,
            },
        }

    @classmethod
    def restore(cls, equation: Equation, tally: Tally, saved: Saved) -> Self:
        own = saved["first_stage"]
        first_stage = FirstStage(
            tuple(own["endogenous"]),
            tuple(own["instruments"]),
            own["coef"],
            own["error_coef"],
            own["residual_products"],
            own["df_residual"],
        )
        return cls(
            **cls.restored_bread(equation, tally, saved),
            total_ss=saved["total_ss"],
            in_basis=saved["endogenous_in_basis"],
            first_stage=first_stage,
        )

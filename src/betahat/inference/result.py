"""Everything known about one fit."""

from dataclasses import dataclass

from betahat.design.design import Design
from betahat.design.frame import Needs
from betahat.design.sample import Sample
from betahat.errors import DataError
from betahat.inference.covariance import Covariance
from betahat.models.equation import Equation
from betahat.models.linear import LinearEstimate


@dataclass(frozen=True)
class Result:
    """An estimate with its covariance, and the way back to its rows."""

    model: str
    """The name of the function that fitted it."""
    estimate: LinearEstimate
    covariance: Covariance
    needs: Needs
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    sample: Sample | None

    @property
    def equation(self) -> Equation:
        """The fitted linear predictor."""
        return self.estimate.equation

    @property
    def design(self) -> Design:
        """How rows become columns."""
        return self.estimate.equation.design

    @property
    def formula(self) -> str:
        """The formula as the user wrote it."""
        return self.design.specification.formula.text

    def rows(self, purpose: str) -> Sample:
        """The sample, for a result that needs the rows."""
        if self.sample is None:
            raise DataError(
                f"{purpose} needs the rows that the model was fitted on, and a saved model holds "
                "none. Fit it again from the data."
            )
        return self.sample

"""Everything known about one fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from betahat.design.frame import RequiredColumns
from betahat.design.matrix.design import Design
from betahat.design.sample import Sample
from betahat.errors import DataError, OptionError
from betahat.inference.covariance.matrix import Covariance
from betahat.linalg.arrays import Floats
from betahat.models.bayes.conjugate import BayesEstimate
from betahat.models.equation import Equation
from betahat.models.estimate import Estimate, Likelihood
from betahat.models.penalised.elastic_net import PenalisedEstimate
from betahat.models.tuning.folds import CrossValidation

Refit = Callable[[RequiredColumns], "Result"]
"""Fits the same model, with any tuning, to only the rows that its argument keeps."""

WHY_NO_ERRORS = (
    "A penalty shrinks the estimates on purpose and is tuned on the same data, so the usual "
    "standard errors, p-values and intervals would be wrong."
)


@dataclass(frozen=True, eq=False)
class Result:
    """An estimate with its covariance, and the way back to its rows."""

    model: str
    """The name of the function that fitted it."""
    options: Mapping[str, Any]
    """The options that were given to that function."""
    estimate: Estimate
    covariance: Covariance | None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    variance_model: Equation | None = None
    validation: CrossValidation | None = None
    remembered: dict[str, float] = field(default_factory=dict)
    """Measures that take a pass of their own, kept once they have been asked for."""
    sample: Sample | None = field(default=None, metadata={"saved": False})
    refit: Refit | None = field(default=None, metadata={"saved": False})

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
        """The formula that was fitted."""
        return self.design.specification.formula.text

    @property
    def binary(self) -> bool:
        """Whether the response is a two-level outcome."""
        return self.design.specification.binary

    @property
    def weighted(self) -> bool:
        """Whether rows differ in precision."""
        return "weights" in self.options or self.variance_model is not None

    @property
    def likelihood(self) -> Likelihood:
        """The estimate, for a procedure that needs maximum-likelihood theory."""
        if isinstance(self.estimate, PenalisedEstimate):
            raise OptionError(f"{WHY_NO_ERRORS} Fit ols() or logit() for tests, or use compare().")
        if isinstance(self.estimate, BayesEstimate):
            raise OptionError(
                "A Bayesian fit has a posterior rather than significance tests. Read prob_positive "
                "in tidy(), take draws(), or weigh two models with bayes_factor()."
            )
        return self.estimate

    @property
    def tested(self) -> Covariance:
        """The covariance, for a significance test."""
        _ = self.likelihood
        assert self.covariance is not None
        return self.covariance

    @property
    def bread(self) -> Floats:
        """The unscaled covariance that the model itself implies."""
        if isinstance(self.estimate, PenalisedEstimate):
            raise OptionError("This needs the covariance of the estimates. " + WHY_NO_ERRORS)
        return self.estimate.bread

    def rows(self, purpose: str) -> Sample:
        """The sample, for a result that needs the rows."""
        if self.sample is None:
            raise DataError(
                f"{purpose} needs the rows that the model was fitted on, and a saved model holds "
                "none. Fit it again from the data."
            )
        return self.sample

    def remember(self, name: str, measure: Callable[[Sample], float]) -> float:
        """A measure of the rows, taken once."""
        if name not in self.remembered:
            self.remembered[name] = float(measure(self.rows(f"The {name}")))
        return self.remembered[name]

"""Everything known about one fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from betahat.design.frame import RequiredColumns
from betahat.design.matrix.design import Design
from betahat.design.sample import Sample
from betahat.errors import DataError
from betahat.inference.covariance.matrix import Covariance
from betahat.inference.covariance.options import CovarianceOptions
from betahat.models.equation import Equation
from betahat.models.families.family import Family
from betahat.models.options import Options
from betahat.models.protocol import Estimate, HasScores
from betahat.models.registration import Model
from betahat.records import record
from betahat.sources.source import Source

if TYPE_CHECKING:
    from betahat.inference.repair_record import RepairRecord
    from betahat.models.tuning.folds import CrossValidation
    from betahat.models.tuning.selection import Selection


@record
class Refit:
    """The means to fit again: the formula and the data as they were given."""

    formula: str
    source: Source
    on_rows: Callable[[RequiredColumns, CovarianceOptions | None], "Result"]
    in_fold: Callable[[RequiredColumns], "Result"]
    """As a call, but imputation and pooling too see only the rows that are kept."""

    def __call__(
        self, subset: RequiredColumns, errors: CovarianceOptions | None = None
    ) -> "Result":
        """The same model, with any tuning, on only the rows that `subset` keeps.

        Prediction needs no `errors`, and its rows might lack the clusters for them.
        """
        return self.on_rows(subset, errors)


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """An estimate with its covariance, and the way back to its rows."""

    model: Model
    options: Options
    estimate: Estimate
    covariance: Covariance | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    variance_model: Equation | None
    validation: "CrossValidation | None"
    settings: Mapping[str, float]
    remembered: dict[str, Any] = field(default_factory=dict)
    """Measures that take a pass of their own, kept once they have been asked for."""
    selection: "Selection | None" = None
    repair: "RepairRecord | None" = None
    sample: Sample | None = None
    refit: Refit | None = None

    @property
    def equation(self) -> Equation:
        """The fitted linear predictor."""
        return self.estimate.equation

    @property
    def design(self) -> Design:
        """How rows become columns."""
        return self.estimate.equation.design

    @property
    def family(self) -> Family:
        """How the response depends on the linear predictor."""
        return self.estimate.equation.family

    @property
    def formula(self) -> str:
        """The formula that was fitted."""
        return self.design.specification.formula.text

    @property
    def is_ordinary(self) -> bool:
        """Whether it is ordinary least squares, on terms that were given or selected."""
        return self.model.name == "ols" or self.selection is not None

    @property
    def has_event(self) -> bool:
        """Whether the fit gives the probability of one of two outcomes."""
        return self.design.event is not None

    @property
    def has_trials(self) -> bool:
        """Whether the response is a share of several trials, whose number is a row's precision."""
        return self.design.specification.coding == "proportion"

    @property
    def weighted(self) -> bool:
        """Whether rows differ in precision."""
        return self.precision_column is not None or self.variance_model is not None

    @property
    def precision_column(self) -> str | None:
        """The column of precision weights."""
        return None if self.has_event else self.options.get("weights")

    @property
    def sampling_column(self) -> str | None:
        """The column of sampling weights, which is what `weights` names for an event."""
        implied = self.options.get("weights") if self.has_event else None
        name: str | None = self.options.get("sampling_weights", implied)
        return name

    @property
    def test_covariance(self) -> Covariance:
        """The covariance, for a significance test."""
        self.estimate.require(HasScores, "This")
        assert self.covariance is not None
        return self.covariance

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
        return float(self.remembered[name])

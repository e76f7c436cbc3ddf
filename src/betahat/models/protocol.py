"""What every estimate has, and the capabilities that some add.

Outside `models/`, code asks an estimate what it can do, never which model made it. It either
tests for a capability with `isinstance`, or calls `require`, which explains a refusal.
All matrices are in the basis of the estimate's equation.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from betahat.design.frame import Frame, Tally
from betahat.design.sample import Rows, Sample
from betahat.errors import OptionError
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import times
from betahat.models.absorbed.reporting import absorbed_warnings
from betahat.models.equation import Equation
from betahat.models.families.gaussian import GAUSSIAN
from betahat.models.glm.newton import Point
from betahat.models.scores import ResidualScores, Scores

Saved = Mapping[str, Any]
"""Numbers, text, arrays, and lists and mappings of them. Its keys are part of the file format."""
Capability = TypeVar("Capability", bound="Estimate")
_MOST_LEVERAGE = 0.9


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(ABC):
    """Fitted coefficients, with what they were fitted to and how well."""

    equation: Equation
    tally: Tally
    deviance: float
    """The family's deviance: for a linear model, the weighted sum of squared residuals."""

    method: ClassVar[str]
    """Names the kind of estimate in a saved file."""
    capability: ClassVar[str] = "an estimate"
    """What a procedure that requires this class needs, in words."""

    @property
    def parameters(self) -> int:
        """How many numbers were estimated for the mean, absorbed effects included."""
        absorbed = self.equation.absorbed
        return self.equation.rank + (0 if absorbed is None else absorbed.rank)

    @property
    def df_residual(self) -> int:
        """Observations less parameters."""
        return self.tally.nobs - self.parameters

    @property
    def df_model(self) -> int:
        """Coefficients other than the intercept."""
        return self.equation.rank - self.equation.design.intercept

    @abstractmethod
    def measures(self) -> dict[str, Any]:
        """The columns of `glance` that need neither the rows nor a covariance."""

    @abstractmethod
    def saved(self) -> Saved:
        """All but the equation and the tally."""

    @classmethod
    @abstractmethod
    def restore(cls, equation: Equation, tally: Tally, saved: Saved) -> Self:
        """The inverse of `saved`."""

    def warnings(self) -> list[str]:
        """What a reader must know about a degenerate fit."""
        if self.equation.absorbed is not None:
            return absorbed_warnings(self.equation)
        return self.equation.alias_warnings()

    def why_not(self, capability: type) -> str:
        """Why a capability is lacking and what to do instead, where there is more to say."""
        return ""

    def require(self, capability: Callable[..., Capability], purpose: str) -> Capability:
        """This estimate, for a procedure that needs a capability."""
        # Typed as a callable, because mypy takes no abstract class as a type.
        assert isinstance(capability, type)
        assert issubclass(capability, Estimate)
        if not isinstance(self, capability):
            problem = f"{purpose} needs {capability.capability}, which this fit does not have."
            raise OptionError(f"{problem} {self.why_not(capability)}".strip())
        return self  # type: ignore[return-value]


@dataclass(frozen=True, eq=False, kw_only=True)
class HasBread(Estimate):
    """The model implies a covariance: the dispersion times the bread."""

    bread: Floats
    """The inverse of the derivative of the summed scores: for least squares, of X'WX."""
    unscaled_variances: Floats
    """The diagonal of the bread for the user's terms."""

    capability = "the covariance of the estimates"
    covariance_kind: ClassVar[str] = "classical"
    covariance_description: ClassVar[str | None] = None

    @property
    @abstractmethod
    def dispersion(self) -> float:
        """The variance of a row of weight 1, as a multiple of the family's variance function."""

    @property
    @abstractmethod
    def test_df(self) -> float:
        """The degrees of freedom of tests and intervals; infinite for z."""

    def saved_bread(self) -> dict[str, Any]:
        """The start of `saved`."""
        return {
            "deviance": self.deviance,
            "bread": self.bread,
            "unscaled_variances": self.unscaled_variances,
        }

    @staticmethod
    def restored_bread(equation: Equation, tally: Tally, saved: Saved) -> dict[str, Any]:
        """The fields that `saved_bread` covers, for `restore`."""
        own = {key: saved[key] for key in ("deviance", "bread", "unscaled_variances")}
        return {"equation": equation, "tally": tally, **own}

    @property
    def why_no_errors(self) -> str:
        """Why no kind of standard error exists, if that is so."""
        return ""

    def implied(self) -> tuple[Floats, Floats]:
        """The covariance that the model implies, and its diagonal for the user's terms."""
        return self.dispersion * self.bread, self.dispersion * self.unscaled_variances

    def working_weights(self, rows: Rows) -> Floats | None:
        """The weight of one copy of each row in the inverse of the bread."""
        return self.equation.working_weights(rows)


class HasScores(HasBread):
    """The estimate sets a sum of scores to zero, and so has every covariance and Wald test."""

    capability = "significance tests"

    def scores(self, rows: Rows) -> Scores:
        """By default, those of the family's likelihood."""
        if self.equation.family is GAUSSIAN:
            return ResidualScores(self.equation, rows)
        return Scores(rows.x, times(self.equation.scores(rows)[0], rows.precision))


class HasLeverage(HasBread):
    """Each row's pull on its own fitted value is known."""

    capability = "each row's leverage"

    @property
    def knows_leverage(self) -> bool:
        """Not with two large absorbed factors, where `leverages` is NaN."""
        absorbed = self.equation.absorbed
        return absorbed is None or absorbed.leverage is not None

    def column_leverages(self, rows: Rows) -> Floats:
        """What the design's own columns give a row of weight 1."""
        return rows.x.quadratic(self.bread)

    def leverages(self, rows: Rows) -> Floats:
        """The diagonal of the hat matrix, for one copy of each row."""
        leverages, absorbed = self.column_leverages(rows), self.equation.absorbed
        if absorbed is not None:
            of_effects = absorbed.leverage
            leverages += (
                math.nan
                if of_effects is None
                else of_effects.per_unit_weight(absorbed.codes(rows.frame))
            )
        return times(leverages, self.working_weights(rows))

    def curvatures(self, rows: Rows) -> Floats | None:
        """`working_weights` at each row's own response, where that makes a difference."""
        return self.working_weights(rows)

    @property
    def observed_bread(self) -> Floats:
        """The inverse of X'WX under the `curvatures`."""
        return self.bread

    def observed_leverages(self, rows: Rows) -> Floats:
        """`leverages` under the `curvatures`."""
        if self.equation.family.is_canonical:
            return self.leverages(rows)
        leverages = times(rows.x.quadratic(self.observed_bread), self.curvatures(rows))
        # One Newton step overshoots when it leaves out a row that holds nearly all the curvature.
        return np.where(np.abs(leverages - 1) < 1e-6, 1.0, leverages.clip(0.0, _MOST_LEVERAGE))


class HasProjection(HasScores, HasLeverage):
    """The scores are residuals times columns that the bread whitens, as CR2 needs."""

    capability = "a linear fit by least squares"


@dataclass(frozen=True, eq=False)
class FirstStage:
    """Regressions on orthonormal instruments, from which the exogenous terms are projected out."""

    endogenous: tuple[str, ...]
    instruments: tuple[str, ...]
    coef: Floats
    """Instruments x endogenous columns."""
    error_coef: Floats
    """Of the second stage's residuals."""
    residual_products: Floats
    """Of what those regressions leave: of each endogenous column, then of the residuals."""
    df_residual: int


@dataclass(frozen=True, eq=False, kw_only=True)
class HasInstruments(HasProjection):
    """Some terms are endogenous. `rows.auxiliary` holds each row's first stage."""

    first_stage: FirstStage

    capability = 'instruments, as in "y ~ x | e ~ z"'


@dataclass(frozen=True, eq=False, kw_only=True)
class HasSumsOfSquares(HasProjection):
    """The fit is an orthogonal projection, so F tests are exact and sums of squares add up."""

    sequential_roots: Floats
    """Signed roots of the sequential sums of squares, one for each column."""

    capability = "a least-squares fit"

    @property
    def model_ss(self) -> float:
        """The explained sum of squares: about the mean with an intercept, else about zero."""
        explained = self.sequential_roots[int(self.equation.design.intercept) :]
        return float(explained @ explained)


@dataclass(frozen=True, eq=False, kw_only=True)
class HasLikelihood(HasScores):
    """A likelihood was maximised by iteration, so it can be profiled and ratios of it tested."""

    objective: float
    """The deviance, with any penalty."""
    null_objective: float

    capability = "a likelihood to profile"

    @abstractmethod
    def restricted(self, sample: Sample, rows: Floats, targets: Floats) -> Point:
        """The best fit whose coefficients satisfy `rows` b = `targets`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HasSerialErrors(HasScores):
    """Errors g periods apart in a unit are taken to have correlation rho^g."""

    rho: float

    capability = "a model of the errors' correlation in time"

    def innovations(self, current: Floats, previous: Floats, gaps: Indices) -> Floats:
        """What is new in values that came `gaps` periods after others; zero gaps start a unit."""
        kept = np.where(gaps > 0, self.rho**gaps, 0.0)
        return np.asarray((current - kept * previous) / np.sqrt(1 - kept * kept))


Taken = Callable[[slice | Indices], Floats]
"""For a stretch of a batch: how often each draw takes each row, as rows x draws."""


class Multiplicities(Protocol):
    """The resamples of a bootstrap."""

    def __call__(self, frame: Frame, chosen: Indices | None = None) -> Taken:
        """For one batch, and all draws or the `chosen` ones in their order."""


class HasReplicates(HasScores):
    """The fit can be repeated for many resamples at once."""

    capability = "a fit that can be repeated on resamples"

    @abstractmethod
    def replicates(self, sample: Sample, multiplicities: Multiplicities, draws: int) -> Floats:
        """The change in the coefficients, in each resample that has an estimate."""


@dataclass(frozen=True, eq=False)
class Prior:
    """Means and standard deviations of the kept terms, and the guess at sigma."""

    means: Floats
    sds: Floats
    stated: tuple[str, ...]
    """The names that the user gave a prior for."""
    centred: bool
    """Whether the intercept's prior is on the mean response at the mean of the predictors."""
    sigma: float
    sigma_df: float
    """Zero where the prior is flat in log sigma."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HasPosterior(HasBread):
    """The coefficients are Student's t about the equation's."""

    prior: Prior | None
    """None for the flat prior, uniform in the coefficients and in log sigma."""
    log_marginal_likelihood: float
    prior_conflicts: Floats
    """How many standard deviations each least-squares estimate lies from its prior mean."""

    capability = "the posterior that bayes() gives"
    covariance_kind = "posterior"


@dataclass(frozen=True, eq=False)
class Path:
    """The estimates of every term, and the share of deviance explained, at each penalty."""

    penalties: Floats
    estimates: Floats
    explained: Floats
    spreads: Floats
    """The standard deviation of each column but the intercept."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HasPath(Estimate):
    """The fit is one point on a path of penalties."""

    penalty: float
    l1_ratio: float
    standardize: bool

    capability = "the path of a penalised model"

    @abstractmethod
    def path(self, sample: Callable[[], Sample]) -> Path:
        """The whole path. `sample` gives the rows, should they be needed again."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HasQuantile(HasScores):
    """The fit follows a quantile of the response, and assumes nothing of the errors' shape."""

    share_below: float
    """The share of the weight that lies below the fit."""
    density: float
    """The mean density of the response at the fit. NaN if it could not be estimated."""
    is_unique: bool
    """False if other coefficients may have the same loss."""

    capability = "a quantile fit"

    @property
    @abstractmethod
    def tau(self) -> float:
        """The quantile."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HasRobustnessWeights(HasScores):
    """The fit describes the majority of the rows, and gives less weight to those far from it."""

    scale: float
    """The spread of the majority's errors: sigma, if they are normal. Zero for an exact fit."""
    discounted: int
    """How many observations have next to no weight."""
    weighted_inverse: Floats
    """The inverse of X'WX under the robustness weights."""
    leverage_form: Floats
    """X'WHX between two such inverses, where H holds each row's leverage."""

    capability = "a robust fit"

    @abstractmethod
    def scaled_residuals(self, rows: Rows) -> Floats:
        """Each residual in units of the scale."""

    @abstractmethod
    def robustness_weights(self, rows: Rows) -> Floats:
        """From 1 for a row on the fit to 0 for one that it ignores."""

    @abstractmethod
    def are_discounted(self, rows: Rows) -> Mask:
        """Which rows have next to no weight."""

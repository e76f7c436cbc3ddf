"""MM regression (Yohai, 1987), with the constants of R's `lmrob`.

An S-estimate, which up to half of the rows cannot carry away, gives a start and a scale. An
M-estimate at that scale then regains nearly the precision of least squares.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from betahat.design.preparation import prepare
from betahat.design.sample import Rows, Sample
from betahat.errors import FitError, counted
from betahat.linalg.arrays import EPSILON, Floats, Mask
from betahat.linalg.block import times
from betahat.linalg.elimination import upper_root
from betahat.linalg.held import HeldRows, typical_size, weighted_quantiles
from betahat.linalg.least_squares.solver import Solution
from betahat.models.equation import Equation
from betahat.models.families.family import Wording
from betahat.models.families.gaussian import GAUSSIAN
from betahat.models.families.links import IDENTITY
from betahat.models.glm.replicates import family_replicates
from betahat.models.linear.least_squares import least_squares
from betahat.models.options import (
    BY,
    COUNTS,
    ERRORS,
    SAMPLING_WEIGHTS,
    SEED,
    WEIGHTS,
    Options,
    roles_of,
)
from betahat.models.protocol import HasLeverage, HasRobustnessWeights, Multiplicities
from betahat.models.registration import Estimator, Fitted, Model, family_titles
from betahat.models.resistant import bisquare
from betahat.models.resistant.bisquare import M_TUNING, S_TUNING, nearness
from betahat.models.resistant.bulk import in_basis, pilot_in_bulk_basis
from betahat.models.resistant.descent import Reduce, Scaled, descend, inverses, weighted_grams
from betahat.models.resistant.estimate import (
    Resistant,
    ResistantEstimate,
    moved_to,
    term_variances,
)
from betahat.models.resistant.pilot import Thinning, many_small_products
from betahat.models.resistant.starts import s_start
from betahat.models.scores import Scores
from betahat.models.tuning.folds import require_seed
from betahat.sources.source import Source

DISCOUNTED_BELOW = 0.1
"""The weight under which a row counts as discounted: that of a residual of 3.9 scales."""
_PILOT_ROWS, _PILOT_ROWS_FOR_EACH_COLUMN = 4_000, 40
# A scale under this share of the response's size is rounding error.
_EXACT = 1e-12
# Only the scale is taken from the S-estimate, and at its minimum that is flat.
_S_TOLERANCE, _M_TOLERANCE, _PILOT_TOLERANCE = 2e-4, 1e-5, 1e-2
# A rare level can creep on for a hundred steps, each of which moves the scale by its square.
_S_STALLED = 1e-3
# For normal errors, the mean weight over the mean of psi times the residual, as in `lmrob`.
_R_SQUARED_CORRECTION = 1.207617


@dataclass(frozen=True)
class Bisquare(Resistant):
    """The linear predictor is the centre of the majority of the responses."""

    scale: float
    """What residuals are measured in. In an exact fit, the size of rounding error."""

    name = "bisquare"
    has_guarded_errors = True
    is_canonical = False

    @property
    def quantile(self) -> float:
        return 0.5

    @property
    def wording(self) -> Wording:
        return Wording("Robust regression (MM)", "MM", "typical")

    def deviances(self, y: Floats, means: Floats) -> Floats:
        """Near the fit, the squared residual."""
        reach = M_TUNING * self.scale
        return bisquare.loss(nearness(y - means, reach)) * (reach * reach / 3)

    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, None]:
        return (y - linear) * np.square(nearness(y - linear, M_TUNING * self.scale)), None


def equalised(rows: Rows) -> HeldRows:
    """Rows times the root of their precision. The weights left are counts and sampling weights."""
    x, y, weights = rows.x, rows.y, rows.frame.average_weights
    if (precision := rows.inverse_variances) is not None:
        x, y = x.scaled(roots := np.sqrt(precision)), y * roots
    return HeldRows(x, y, np.ones(len(y)) if weights is None else weights, rows.frame.index)


@dataclass(frozen=True, eq=False, kw_only=True)
class MmEstimate(HasRobustnessWeights, HasLeverage, ResistantEstimate):
    """The deviance sums the bisquare losses; the bread inverts X'X weighted by psi's derivative."""

    score_variance: float
    r_squared: float

    method = "MM"
    covariance_kind = "MM"
    covariance_description = "robust to unequal spread (MM sandwich)"

    @property
    def dispersion(self) -> float:
        return self.score_variance

    @property
    def test_df(self) -> float:
        return self.df_residual

    @property
    def why_no_errors(self) -> str:
        if self.scale:
            return ""
        nobs, response = self.tally.nobs, self.equation.design.response.label
        others = "" if not self.discounted else f" It ignores the other {self.discounted:,}."
        return (
            f"The fit is exact: the terms determine {response} in {nobs - self.discounted:,} of "
            f"{counted(nobs, 'observation')}, so the scale is 0 and there are no standard "
            f"errors.{others} If that is only because {response} takes few values, try poisson(), "
            "logit() or ols()."
        )

    def measures(self) -> dict[str, Any]:
        return {
            "df_residual": self.df_residual,
            "scale": self.scale,
            "robust_r_squared": self.r_squared,
            "discounted": self.discounted,
        }

    def why_not(self, capability: type) -> str:
        return "It reweights the rows by iteration. explain() says what its numbers mean."

    @property
    def _unit(self) -> float:
        assert isinstance(self.equation.family, Bisquare)
        return self.equation.family.scale

    def scaled_residuals(self, rows: Rows) -> Floats:
        precision = rows.inverse_variances
        roots = None if precision is None else np.sqrt(precision)
        return times(self.equation.residuals(rows), roots) / self._unit

    def robustness_weights(self, rows: Rows) -> Floats:
        weights = np.square(nearness(self.scaled_residuals(rows), M_TUNING))
        return weights if self.scale else np.where(weights < DISCOUNTED_BELOW, 0.0, 1.0)

    def are_discounted(self, rows: Rows) -> Mask:
        return self.robustness_weights(rows) < DISCOUNTED_BELOW

    def working_weights(self, rows: Rows) -> Floats:
        return times(self.robustness_weights(rows), rows.precision)

    def leverages(self, rows: Rows) -> Floats:
        return rows.x.quadratic(self.weighted_inverse) * self.working_weights(rows)

    def curvatures(self, rows: Rows) -> Floats:
        near = nearness(self.scaled_residuals(rows), M_TUNING)
        return times(bisquare.curvature(near), rows.precision)

    def scores(self, rows: Rows) -> Scores:
        return Scores(rows.x, self.equation.residuals(rows) * self.working_weights(rows))

    def replicates(self, sample: Sample, multiplicities: Multiplicities, draws: int) -> Floats:
        """Rows keep their weights, so no outlier takes over (Salibian-Barrera and Zamar, 2002)."""
        if not self.scale:
            raise FitError(f"There is nothing to resample. {self.why_no_errors}")

        def weighted(rows: Rows) -> Rows:
            return rows.reweighted(self.robustness_weights(in_basis(self.equation.basis, rows)))

        equation = replace(self.equation, family=GAUSSIAN)
        fixed = replace(self, equation=equation, bread=self.weighted_inverse)
        sample = replace(sample.transformed(weighted), basis=sample.basis)
        changes = family_replicates(fixed, sample, multiplicities, draws)
        # Weights that moved with the coefficients would carry each change further, by this map.
        return np.asarray(np.linalg.solve(self.weighted_inverse, changes.T).T @ self.bread)


def _final_sums(s: Scaled, m: Scaled, centre: float, rows: HeldRows) -> dict[str, Any]:
    x, weights, fitted = rows.x, rows.weights, rows.x.times(m.coef)
    residuals = rows.y - fitted
    near = nearness(residuals, M_TUNING * m.scale)
    first = nearness(rows.y - x.times(s.coef), S_TUNING * s.scale)
    kept, first_loss, slopes = near * near, bisquare.loss(first), bisquare.curvature(near)
    psi, fitted = residuals * kept, np.where(near > 0, fitted - centre, 0.0)
    summands = {
        "loss": bisquare.loss(near),
        "discounted": kept < DISCOUNTED_BELOW,
        "kept": kept,
        "slopes": slopes,
        "psi_squared": psi * psi,
        "first_squared": first_loss * first_loss - 0.25,
        "first_growth": bisquare.loss_growth(first),
        "fitted": kept * fitted,
        "fitted_squared": kept * fitted * fitted,
        "squares": psi * residuals,
    }
    return {key: float(np.dot(values, weights)) for key, values in summands.items()} | {
        "grams": weighted_grams(x, weights, near),
        "meat": x.gram(weights * psi * psi),
        "crosses": x.cross(np.array([slopes * residuals, psi * first_loss]) * weights),
    }


def _sandwich(sums: dict[str, Any], bread: Floats) -> Floats:
    """It counts the scale's own error (Croux, Dhaene and Hoorelbeke, 2003), as `lmrob` does."""
    drift, shared = sums["crosses"][0] / sums["first_growth"], sums["crosses"][1]
    both = np.outer(drift, shared)
    meat = sums["meat"] - both - both.T + sums["first_squared"] * np.outer(drift, drift)
    if np.linalg.eigvals(np.linalg.pinv(sums["meat"], hermitian=True) @ meat).real.min() < -1e-9:
        # In a small sample the correction can overshoot to a negative variance.
        meat = sums["meat"]
    matrix = bread @ meat @ bread
    return np.asarray((matrix + matrix.T) / 2)


def _leverage_form(rows: HeldRows, m: Scaled, inverse: Floats, bread: Floats) -> Floats:
    """The pilot's rows serve, since they include those of high leverage.

    Where rows are noisy, psi's derivative strays from their weights, so the bread is uncertain too.
    An error with relative variance v has 1 / (2 v) degrees of freedom.
    """
    near = nearness(rows.y - rows.x.times(m.coef), M_TUNING * m.scale)
    kept = near * near
    of_meat = kept * kept * rows.x.quadratic(inverse)
    of_bread = 2 * np.square(kept - bisquare.curvature(near)) * rows.x.quadratic(bread)
    return np.asarray(inverse @ rows.x.gram(rows.weights * (of_meat + of_bread)) @ inverse)


def _r_squared(sums: dict[str, Any], intercept: bool) -> float:
    """Renaud and Victoria-Feser's (2010): among the rows that keep their weight."""
    explained = sums["fitted_squared"] - (sums["fitted"] ** 2 / sums["kept"] if intercept else 0.0)
    total = explained + _R_SQUARED_CORRECTION * sums["squares"]
    return float(max(explained, 0.0) / total) if total > 0 else math.nan


@dataclass(frozen=True, eq=False)
class Pilot:
    """The S- and M-estimates of a sample of the rows, which is all of them if they are few."""

    rows: HeldRows
    is_whole: bool
    s: Scaled
    m: Scaled
    floor: float

    @staticmethod
    def of(sample: Sample, rows: HeldRows, inverse_gram: Floats, seed: int) -> "Pilot":
        """From rows that were drawn from a sample, with roughly the inverse of their X'WX."""
        tally, width = sample.counted, len(inverse_gram)
        is_whole = len(rows) == tally.used
        root_precision = math.exp(tally.log_weights / tally.nobs / 2)
        rounding = 16 * EPSILON * abs(sample.design.response_shift) * root_precision
        floor = _EXACT * typical_size(rows.y) + rounding
        share = (1 - width / tally.nobs) / 2
        start = Scaled(*s_start(rows, share, floor, upper_root(inverse_gram), seed))

        def reduce(kernel: Callable[[HeldRows], Any]) -> Any:
            return kernel(rows)

        tolerance = _M_TOLERANCE / 10 if is_whole else _PILOT_TOLERANCE
        s = descend(reduce, start, S_TUNING, floor, tolerance, share * float(rows.weights.sum()))
        m = descend(reduce, s, M_TUNING, floor, tolerance)
        return Pilot(rows, is_whole, s, m, floor)


def pilot_fit(solution: Solution, sample: Sample, seed: int) -> tuple[Pilot, Solution, Sample]:
    """From least squares: the pilot, with the solution and the sample whose basis it is in."""
    used, size = (
        sample.counted.used,
        max(_PILOT_ROWS, _PILOT_ROWS_FOR_EACH_COLUMN * len(solution.kept)),
    )
    thinning = Thinning(math.inf if used < 2 * size else size, used, solution.inverse, seed)
    rows, solution, sample = pilot_in_bulk_basis(solution, sample, thinning, equalised)
    return Pilot.of(sample, rows, solution.inverse, seed), solution, sample


def _over_rows(sample: Sample, kernel: Callable[[HeldRows], Any]) -> Any:
    return sample.reduce(lambda rows: kernel(equalised(rows)))


def _estimate(sample: Sample, equation: Equation, pilot: Pilot) -> MmEstimate:
    tally, s, m, floor = sample.counted, pilot.s, pilot.m, pilot.floor
    reduce: Reduce = partial(_over_rows, sample)
    if not pilot.is_whole:
        target = (tally.nobs - equation.rank) / 2
        s = descend(reduce, s, S_TUNING, floor, _S_TOLERANCE, target, _S_STALLED)
        m = descend(reduce, Scaled(m.coef, s.scale), M_TUNING, floor, _M_TOLERANCE)
    is_exact = m.scale <= 2 * floor
    if is_exact:
        # Far rows carry more rounding error than the floor, and are on the fit all the same.
        m = descend(reduce, Scaled(m.coef, 100 * floor), M_TUNING, floor, _M_TOLERANCE)
    centre = 0.0
    if equation.design.intercept:
        (centre,) = weighted_quantiles(pilot.rows.y, pilot.rows.weights, [0.5])
    sums = reduce(partial(_final_sums, s, m, centre))
    weighted_inverse, bread = inverses(*sums["grams"])
    return MmEstimate(
        equation=moved_to(equation, m.coef, Bisquare(IDENTITY, m.scale)),
        tally=tally,
        deviance=0.0 if is_exact else sums["loss"] * (M_TUNING * m.scale) ** 2 / 3,
        bread=bread,
        unscaled_variances=term_variances(equation, bread),
        sandwich=np.full(bread.shape, np.nan) if is_exact else _sandwich(sums, bread),
        scale=0.0 if is_exact else m.scale,
        discounted=round(sums["discounted"]),
        weighted_inverse=weighted_inverse,
        leverage_form=_leverage_form(pilot.rows, m, weighted_inverse, bread),
        score_variance=math.nan if is_exact else sums["psi_squared"] / sums["slopes"],
        r_squared=_r_squared(sums, equation.design.intercept),
    )


def fit_robust(sample: Sample, seed: int) -> Fitted:
    """Least squares first settles the rank and the basis."""
    solution, sample = least_squares(sample)
    nobs, rank = sample.counted.nobs, len(solution.kept)
    if nobs < rank + 2:
        raise FitError(
            f"A robust fit of {counted(rank, 'coefficient')} cannot tell good rows from bad among "
            f"{counted(nobs, 'observation')}. Use more rows or fewer terms."
        )
    with many_small_products(sample):
        pilot, solution, cached = pilot_fit(solution, sample.cached(), seed)
        equation = Equation.of(sample.design, solution, Bisquare(IDENTITY, 1.0))
        return Fitted(_estimate(cached, equation, pilot), sample.with_basis(solution.basis))


def _prepare(formula: str, source: Source, options: Options) -> Estimator:
    seed = require_seed(options.get("seed", 0))
    sample = prepare(formula, source, roles_of(options))
    return lambda subset: fit_robust(sample.restricted(subset), seed)


ROBUST = Model(
    "robust",
    (WEIGHTS, SAMPLING_WEIGHTS, COUNTS, *ERRORS, SEED, BY),
    _prepare,
    family_titles,
    (MmEstimate,),
    (Bisquare,),
)

"""Tests of instruments, all under the fit's own kind of covariance.

With orthonormal instruments Z, first-stage residuals V and structural residuals e, each test is a
quadratic form in sums such as Z'V and Z'e. One pass estimates the covariance of them all.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.inference.covariance.clusters import cluster_df_residual
from betahat.inference.covariance.options import covariance_options
from betahat.inference.covariance.sandwich import dependent_meat
from betahat.inference.covariance.scores import RowScores
from betahat.inference.distributions import chi_squared_upper_tail, f_upper_tail
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, times
from betahat.linalg.elimination import eliminate
from betahat.models.protocol import FirstStage, HasInstruments
from betahat.models.scores import Scores

# Montiel Olea and Pflueger's (2013) value for a bias of at most a tenth, with one instrument.
STRONG_FROM = 23.1
# Staiger and Stock's rule of thumb.
WEAK_BELOW = 10.0
_REMEMBERED = "covariance of the instruments' moments"


@dataclass(frozen=True)
class InstrumentTest:
    """`df_residual` is infinite for a chi-squared statistic."""

    name: str
    statistic: float
    df: int
    df_residual: float
    p_value: float


@dataclass(frozen=True, eq=False)
class Moments:
    """Covariances: of Z'[V, what Z leaves of e]; of Z'e; and of the control function's slopes."""

    reduced_form: Floats
    structural: Floats
    control: Floats
    df: float
    """Of the reference distribution, or NaN for the residual degrees of freedom of each test."""


def _control_function(first: FirstStage) -> tuple[Indices, Floats, Floats, Floats]:
    """Add independent first-stage residuals V to the model: their places and slopes.

    The slopes' error is (V a - Z b) times the model's error, and a and b come last.
    """
    products, explained = first.residual_products[:-1, :-1], np.square(first.coef).sum(axis=0)
    floors = 1e-10 * (products.diagonal() + explained)
    own = np.flatnonzero(eliminate(products, floors)[1] > floors)
    inverse = np.linalg.inv(products[own[:, None], own]).astype(np.float64)
    through_fit = inverse @ products[own] @ np.linalg.pinv(first.coef, rcond=0)
    return own, inverse @ first.residual_products[own, -1], inverse, through_fit


def _classical(estimate: HasInstruments) -> Moments:
    first, nobs = estimate.first_stage, estimate.tally.nobs
    own, slopes, inverse, through_fit = _control_function(first)
    identity = np.eye(len(first.coef))
    left = estimate.deviance - slopes @ first.residual_products[own, -1]
    return Moments(
        np.kron(first.residual_products / max(first.df_residual, 1), identity).astype(np.float64),
        identity * estimate.deviance / (nobs - _absorbed_rank(estimate)),
        (inverse + through_fit @ through_fit.T) * left / max(estimate.df_residual - len(own), 1),
        math.nan,
    )


def _absorbed_rank(estimate: HasInstruments) -> int:
    """Beyond the constant. Left out of a test's n, absorbed effects would inflate it."""
    return max(estimate.parameters - estimate.equation.rank - 1, 0)


def _robust(result: Result, estimate: HasInstruments, sample: Sample) -> Moments:
    first, equation, nobs = estimate.first_stage, estimate.equation, estimate.tally.nobs
    own, slopes, inverse, through_fit = _control_function(first)
    count, width = len(first.coef), len(first.coef) * (len(first.endogenous) + 2) + len(own)

    def scores(rows: Rows) -> Scores:
        assert rows.auxiliary is not None
        (z, v), errors = np.split(rows.auxiliary, [count]), equation.residuals(rows)
        factors = [*v, errors - np.dot(first.error_coef, z), errors]
        control = (np.dot(inverse, v[own]) - np.dot(through_fit, z)) * (
            errors - np.dot(slopes, v[own])
        )
        block = Block(np.vstack([*(z * factor for factor in factors), control]))
        return Scores(block, times(np.ones(len(errors)), rows.precision))

    def squares(rows: Rows) -> Floats:
        found = scores(rows)
        return found.block.gram(times(np.square(found.multipliers), rows.frame.counts))

    options, kind = covariance_options(result.options), result.test_covariance.kind
    df, df_residual, plain = math.nan, estimate.df_residual, 1.0
    if options.cluster or kind == "HAC":
        found = dependent_meat(RowScores(scores, width, nobs, first.df_residual), sample, options)
        meat, df = found.matrix, found.df
    else:
        meat, plain = (
            sample.reduce(squares, extra_width=width),
            nobs / (nobs - _absorbed_rank(estimate)),
        )
    if options.cluster:
        df_residual = cluster_df_residual(estimate, sample, options.cluster)

    def small_sample(own_df: int) -> float:
        """The factor of HC1 or CR1, for a regression with these residual degrees of freedom."""
        left = df_residual - estimate.df_residual + own_df
        return 1.0 if kind in ("HC0", "HAC") else nobs / max(left, 1)

    middle, last = width - len(own) - count, width - len(own)
    return Moments(
        meat[:middle, :middle] * small_sample(first.df_residual),
        meat[middle:last, middle:last] * plain,
        meat[last:, last:] * small_sample(estimate.df_residual - len(own)),
        df,
    )


def moments_of(result: Result) -> Moments:
    """Under robust errors they take a pass, and are then kept with the fit."""
    estimate = result.estimate.require(HasInstruments, "This")
    if result.test_covariance.kind == "classical":
        return _classical(estimate)
    if _REMEMBERED not in result.remembered:
        found = _robust(result, estimate, result.rows("A test of the instruments"))
        result.remembered[_REMEMBERED] = [
            found.reduced_form,
            found.structural,
            found.control,
            found.df,
        ]
    return Moments(*result.remembered[_REMEMBERED])


def quadratic_form(values: Floats, covariance: Floats) -> float:
    """v' C^-1 v; NaN if C is singular, as it is with fewer clusters than instruments."""
    scales = np.sqrt(np.abs(covariance.diagonal()))
    if not len(values) or not scales.all():
        return math.nan
    spectrum, vectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    return (
        float(np.square(values / scales @ vectors) @ (1 / spectrum))
        if spectrum[0] > 1e-11
        else math.nan
    )


def covariance_along(moments: Moments, weights: Floats) -> Floats:
    """The covariance of Z' times this combination of the reduced forms' residuals."""
    count = len(moments.structural)
    blocks = moments.reduced_form.reshape(len(weights), count, len(weights), count)
    return np.asarray(np.einsum("a,aibj,b->ij", weights, blocks, weights))


def _f_test(
    name: str, statistic: float, df: int, moments: Moments, df_residual: float
) -> InstrumentTest:
    denominator = df_residual if math.isnan(moments.df) else moments.df
    return InstrumentTest(
        name, statistic, df, denominator, float(f_upper_tail(statistic, df, denominator))
    )


def strengths(result: Result) -> list[InstrumentTest]:
    """The effective F of each endogenous column, which is the first-stage F if classical.

    With several, each is judged on what the others leave of it (Sanderson and Windmeijer, 2016).
    """
    first, moments = result.estimate.require(HasInstruments, "This").first_stage, moments_of(result)
    count, columns = first.coef.shape
    inverse, df = np.linalg.pinv(first.coef, rcond=0), count - columns + 1
    tests = []
    for at, name in enumerate(first.endogenous):
        weights = inverse @ inverse[at]
        noise = np.trace(covariance_along(moments, np.append(weights, 0.0))) / count
        signal = float(np.square(first.coef @ weights).sum()) / df
        tests.append(
            _f_test(name, signal / noise if noise > 0 else math.inf, df, moments, first.df_residual)
        )
    return tests


def overidentification(result: Result) -> InstrumentTest | None:
    """Sargan's test, or Hansen's under robust errors. None if there are no spare instruments."""
    first = result.estimate.require(HasInstruments, "This").first_stage
    spare = first.coef.shape[0] - first.coef.shape[1]
    if not spare:
        return None
    # The least value of the GMM criterion is the form in the moments that no slope can change.
    free = np.linalg.qr(first.coef, mode="complete")[0][:, -spare:]
    covariance = free.T @ moments_of(result).structural @ free
    statistic = quadratic_form(first.error_coef @ free, covariance)
    name = "Sargan" if result.test_covariance.kind == "classical" else "Hansen"
    return InstrumentTest(
        name, statistic, spare, math.inf, float(chi_squared_upper_tail(statistic, spare))
    )


def endogeneity(result: Result) -> InstrumentTest:
    """Wu and Hausman's test: do the first-stage residuals belong in the model?"""
    estimate, moments = result.estimate.require(HasInstruments, "This"), moments_of(result)
    slopes = _control_function(estimate.first_stage)[1]
    statistic = quadratic_form(slopes, moments.control) / max(len(slopes), 1)
    return _f_test(
        "Wu-Hausman", statistic, len(slopes), moments, estimate.df_residual - len(slopes)
    )


def instrument_measures(result: Result) -> dict[str, float]:
    """For `glance`: the weakest first stage, and the other two tests."""
    spare, hausman = overidentification(result), endogeneity(result)
    return {
        "first_stage_f": min(test.statistic for test in strengths(result)),
        "overidentification": math.nan if spare is None else spare.statistic,
        "overidentification_p_value": math.nan if spare is None else spare.p_value,
        "endogeneity": hausman.statistic,
        "endogeneity_p_value": hausman.p_value,
    }

"""The fit whose residuals the checks judge.

Usually it is the user's own. A penalty or a prior leaves signal in the residuals on purpose, so
such a fit is judged by the plain fit to the same columns. And a missed curve is taken out, by a
fit with further columns, before anything else is blamed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import Auxiliary, extended
from betahat.inference.covariance.sandwich import FULL_LEVERAGE
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, times, total
from betahat.models.equation import Equation
from betahat.models.glm.newton import Point, maximise, predictor_length
from betahat.models.protocol import HasBread, HasInstruments, HasLeverage, HasPath, HasPosterior

_MOST_REFITTED = 1_000
_MOST_STEPS = 8
EASILY_BENT = 1_000
"""Up to this many rows, a few of them can bend a fit enough to distort the other residuals."""
Values = Callable[[Rows], Floats]


@dataclass(frozen=True, eq=False)
class Reference:
    """A fit to some columns, which a kernel may capture."""

    equation: Equation
    columns: Callable[[Rows], Block]
    width: int
    fitted: Values
    """The user's fitted values, without any offset or any part that is endogenous."""
    linear: Values
    """The linear predictor, on the scale of `rows.y`."""
    leverages: Values | None
    deviance: float
    nobs: int
    df_residual: int
    pearson_share: float = 1.0
    """The estimated dispersion, as a multiple of the mean deviance."""
    precisions: Values | None = None
    """Further weights of a least-squares fit, which even out the spread of its residuals."""

    @property
    def scale(self) -> float:
        """The standard deviation of a row of weight 1, in the family's units."""
        if not (self.equation.family.is_linear or self.equation.family.has_dispersion):
            return 1.0
        return math.sqrt(self.pearson_share * self.deviance / max(self.df_residual, 1)) or 1.0

    def working(self, rows: Rows) -> tuple[Floats, Floats | None]:
        """Residuals on the scale of the linear predictor, and the family's weights for them."""
        residuals, slopes = self.equation.family.scores(rows.y, self.linear(rows))
        if slopes is None:
            return residuals, None if self.precisions is None else self.precisions(rows)
        slopes = np.maximum(slopes, 1e-12)
        return residuals / slopes, slopes

    def pearson(self, rows: Rows) -> Floats:
        """Residuals that have a variance of about 1, if the model is right."""
        residuals, slopes = self.working(rows)
        weights = times(slopes, rows.inverse_variances)
        return (residuals if weights is None else residuals * np.sqrt(weights)) / self.scale

    def hat(self, rows: Rows) -> Floats:
        """Each row's leverage, or zero where it is not known."""
        return np.zeros(rows.frame.size) if self.leverages is None else self.leverages(rows)

    def standardised(self, rows: Rows) -> Floats:
        """Pearson residuals adjusted for leverage; NaN for a row that is fitted exactly."""
        hat = self.hat(rows)
        return self.pearson(rows) / np.sqrt(np.where(hat < FULL_LEVERAGE, 1 - hat, np.nan))

    def gram_with(self, rows: Rows, extra: Floats) -> Floats:
        """The weighted Gram matrix of the columns, some more, and the working residuals."""
        residuals, slopes = self.working(rows)
        block = extended(self.columns(rows), extra, residuals / self.scale)
        with np.errstate(over="ignore", invalid="ignore"):
            return block.gram(times(slopes, rows.weights))


def refitted(
    start: Reference, sample: Sample, columns: Callable[[Rows], Block], width: int
) -> Reference:
    """The plain fit to some columns, reached from a fit that they can reproduce."""
    family = start.equation.family
    start = replace(start, columns=columns)
    gram = sample.reduce(
        lambda rows: start.gram_with(rows, np.empty((0, rows.frame.size))), extra_width=width
    )
    solved = Auxiliary.of(gram).taking(np.arange(width))
    basis = solved.basis[:, :-1]

    def evaluate(coef: Floats) -> Point:
        change = coef @ basis

        def work(rows: Rows) -> tuple[Floats, Floats, Floats]:
            x = columns(rows)
            deviances, scores, slopes = family.assess(rows.y, start.linear(rows) + x.times(change))
            return (
                total(deviances, rows.weights),
                x.cross(times(scores, rows.weights)),
                x.gram(times(slopes, rows.weights)),
            )

        deviance, score, information = sample.reduce(work, extra_width=width)
        information = basis @ information @ basis.T
        return Point(coef, deviance, deviance, basis @ score, information, information)

    if family.is_linear:
        change, bread = -solved.combinations[-1, :-1] * start.scale, basis.T @ basis
        deviance = solved.left * start.scale**2
    else:
        length = predictor_length(np.eye(len(basis)) / max(gram[0, 0], 1e-300))
        first = evaluate(np.zeros(len(basis)))
        point = maximise(evaluate, first, length, tolerance=1e-3, most_steps=_MOST_STEPS).point
        change, deviance = point.coef @ basis, float(point.deviance)
        bread = basis.T @ np.linalg.pinv(point.information, hermitian=True) @ basis

    def linear(rows: Rows) -> Floats:
        return start.linear(rows) + columns(rows).times(change)

    def leverages(rows: Rows) -> Floats:
        if family.is_linear:
            slopes = None if start.precisions is None else start.precisions(rows)
        else:
            slopes = family.scores(rows.y, linear(rows))[1]
        own, absorbed = columns(rows).quadratic(bread), start.equation.absorbed
        if absorbed is not None and absorbed.leverage is not None:
            own += absorbed.leverage.per_unit_weight(absorbed.codes(rows.frame))
        return times(own, times(slopes, rows.precision))

    df_residual = start.df_residual + start.width - len(basis)
    return replace(
        start,
        width=width,
        linear=linear,
        leverages=leverages,
        deviance=deviance,
        df_residual=df_residual,
    )


def with_dummies(fit: Reference, sample: Sample, indices: Indices) -> Reference:
    """The fit in which each of some rows has its own dummy, and so no say."""

    def columns(rows: Rows) -> Block:
        dummies = np.asarray(rows.frame.index == indices[:, None], dtype=np.float64)
        return extended(fit.columns(rows), dummies)

    return refitted(fit, sample, columns, fit.width + len(indices))


def pearson_statistic(fit: Reference, sample: Sample) -> float:
    """The sum of the squared Pearson residuals."""
    return float(sample.reduce(lambda rows: total(fit.pearson(rows) ** 2, rows.frame.counts)))


def reference_of(result: Result, sample: Sample) -> Reference | None:
    """None if a shrunken fit has so many columns that its residuals say nothing of the errors."""
    estimate, equation, nobs = result.estimate, result.equation, sample.counted.nobs

    def exogenous(rows: Rows) -> Block:
        """An endogenous term is related to the errors by assumption, and its first stage is not."""
        return estimate.scores(rows).block if isinstance(estimate, HasInstruments) else rows.x

    own = Reference(
        equation,
        exogenous,
        equation.rank,
        lambda rows: exogenous(rows).times(equation.coef),
        equation.linear,
        estimate.leverages
        if isinstance(estimate, HasLeverage) and estimate.knows_leverage
        else None,
        estimate.deviance,
        nobs,
        estimate.df_residual,
    )
    if equation.family.has_dispersion and isinstance(estimate, HasBread) and estimate.deviance:
        share = estimate.dispersion * estimate.df_residual / estimate.deviance
        return replace(own, pearson_share=share)
    if not isinstance(estimate, HasPath | HasPosterior):
        return own
    used = np.arange(equation.rank)
    if isinstance(estimate, HasPath) and equation.rank > min(nobs // 3, 200):
        used = np.flatnonzero((equation.coef != 0) | (used < equation.design.intercept))
    if not len(used) or len(used) > (nobs // 2 if isinstance(estimate, HasPath) else nobs - 2):
        return None

    def chosen(rows: Rows) -> Block:
        if len(used) > _MOST_REFITTED:
            return Block(np.array([np.ones(rows.frame.size), rows.x.times(equation.coef)]))
        if len(used) == equation.rank:
            return rows.x
        return rows.x.rearranged(np.empty((0, rows.frame.size)), used)

    width = 2 if len(used) > _MOST_REFITTED else len(used)
    return refitted(replace(own, width=0, df_residual=nobs), sample, chosen, width)

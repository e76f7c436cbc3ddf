"""The fit whose residuals the checks judge.

Usually it is the user's own. A penalty or a prior leaves signal in the residuals on purpose, so
such a fit is judged by the plain fit to the same columns. And a missed curve is taken out, by a
fit with further columns, before anything else is blamed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import Auxiliary, extended
from betahat.diagnostics.sharing import once, rows_at
from betahat.inference.covariance.sandwich import FULL_LEVERAGE
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, times, total
from betahat.models.equation import Equation
from betahat.models.glm.newton import Point, maximise, predictor_length
from betahat.models.protocol import (
    Estimate,
    HasBread,
    HasInstruments,
    HasLeverage,
    HasPath,
    HasPosterior,
)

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
    gram: Floats | None = None
    """The weighted Gram matrix of the columns, if they were refitted by least squares."""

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

    def gram_with(self, rows: Rows, *extras: Floats) -> Floats:
        """The weighted Gram matrix of the columns, some more, and the working residuals."""
        residuals, slopes = self.working(rows)
        block = extended(self.columns(rows), *extras, residuals / self.scale)
        with np.errstate(over="ignore", invalid="ignore"):
            return block.gram(times(slopes, rows.weights))


def _newton(start: Reference, sample: Sample, width: int) -> tuple[Floats, Floats, float, int]:
    """The change in the coefficients of its columns; and then the bread, deviance and rank."""
    family = start.equation.family

    def sums(change: Floats) -> tuple[Floats, Floats, Floats]:
        def work(rows: Rows) -> tuple[Floats, Floats, Floats]:
            x = start.columns(rows)
            linear = start.linear(rows) + x.times(change)
            deviances, scores, slopes = family.assess(rows.y, linear)
            return (
                total(deviances, rows.weights),
                x.cross(times(scores, rows.weights)),
                x.gram(times(slopes, rows.weights)),
            )

        return sample.reduce(work, extra_width=width)

    def point(coef: Floats, deviance: Floats, score: Floats, information: Floats) -> Point:
        information = basis @ information @ basis.T
        return Point(coef, deviance, deviance, basis @ score, information, information)

    at_start = sums(np.zeros(width))
    basis = Auxiliary.of(np.pad(at_start[2], (0, 1))).taking(np.arange(width)).basis[:, :-1]
    best = maximise(
        lambda coef: point(coef, *sums(coef @ basis)),
        point(np.zeros(len(basis)), *at_start),
        predictor_length(np.eye(len(basis)) / max(at_start[2][0, 0], 1e-300)),
        tolerance=1e-3,
        most_steps=_MOST_STEPS,
    ).point
    bread = basis.T @ np.linalg.pinv(best.information, hermitian=True) @ basis
    return best.coef @ basis, bread, float(best.deviance), len(basis)


def refitted(
    start: Reference,
    sample: Sample,
    columns: Callable[[Rows], Block],
    width: int,
    gram: Floats | None = None,
    extends: bool = False,
) -> Reference:
    """The plain fit to some columns, reached from a fit that they can reproduce.

    Least squares needs no pass if it is given their `gram` with the residuals. If it `extends` the
    columns of the start, its leverages need only be added to.
    """
    family, widened = start.equation.family, replace(start, columns=columns)
    if family.is_linear:
        if gram is None:
            gram = sample.reduce(widened.gram_with, extra_width=width)
        solved = Auxiliary.of(gram).taking(np.arange(width))
        basis, change = solved.basis[:, :-1], -solved.combinations[-1, :-1] * start.scale
        bread, deviance, rank = basis.T @ basis, solved.left * start.scale**2, len(basis)
    else:
        change, bread, deviance, rank = _newton(widened, sample, width)

    def linear(rows: Rows, x: Block | None = None) -> Floats:
        return once(rows, linear, lambda: start.linear(rows) + (x or columns(rows)).times(change))

    def leverages(rows: Rows) -> Floats:
        x, absorbed = columns(rows), start.equation.absorbed
        # The columns take longer to make than to multiply, so this use of them serves both.
        predicted = linear(rows, x)
        if family.is_linear:
            slopes = None if start.precisions is None else start.precisions(rows)
        else:
            slopes = family.scores(rows.y, predicted)[1]
        weights = times(slopes, rows.precision)
        if extends:
            further = x.times(basis[basis[:, start.width :].any(axis=1)])
            gained: Floats = np.square(further).sum(axis=0)
            return start.hat(rows) + times(gained, weights)
        own = x.quadratic(bread)
        if absorbed is not None and absorbed.leverage is not None:
            own += absorbed.leverage.per_unit_weight(absorbed.codes(rows.frame))
        return times(own, weights)

    return replace(
        widened,
        width=width,
        linear=linear,
        leverages=lambda rows: once(rows, leverages, lambda: leverages(rows)),
        deviance=deviance,
        df_residual=start.df_residual + start.width - rank,
        gram=gram[:-1, :-1] if gram is not None and family.is_linear else None,
    )


def with_dummies(fit: Reference, sample: Sample, indices: Indices) -> Reference:
    """The fit in which each of some rows has its own dummy, and so no say."""
    width = fit.width + len(indices)

    def columns(rows: Rows) -> Block:
        dummies = np.asarray(rows.frame.index == indices[:, None], dtype=np.float64)
        return extended(fit.columns(rows), dummies)

    def of_own_rows(rows: Rows) -> Floats:
        places = np.flatnonzero(np.isin(rows.frame.index, indices))
        if not len(places):
            return np.zeros((width + 1, width + 1))
        return replace(fit, columns=columns).gram_with(rows_at(rows, places))

    def saturated(rows: Rows) -> Floats:
        """Where the dummies lead. From a mean of 1e-100, Newton's steps would overflow."""
        linear, own = fit.linear(rows).copy(), np.isin(rows.frame.index, indices)
        with np.errstate(divide="ignore"):
            exact = fit.equation.family.link.predictor(rows.y[own])
        linear[own] = np.where(np.isfinite(exact), exact, linear[own])
        return linear

    if not fit.equation.family.is_linear:
        start = replace(fit, linear=lambda rows: once(rows, saturated, lambda: saturated(rows)))
        return refitted(start, sample, columns, width)
    if fit.gram is None:
        return refitted(fit, sample, columns, width)
    # Only their own rows meet the dummies, and the residuals are orthogonal to the other columns.
    gram, earlier = sample.reduce(of_own_rows), slice(fit.width)
    gram[earlier, earlier], gram[-1, -1] = fit.gram, fit.deviance / fit.scale**2
    gram[-1, earlier] = gram[earlier, -1] = 0
    return refitted(fit, sample, columns, width, gram, extends=True)


def pearson_statistic(fit: Reference, sample: Sample) -> float:
    """The sum of the squared Pearson residuals."""
    return float(sample.reduce(lambda rows: total(fit.pearson(rows) ** 2, rows.frame.counts)))


def exogenous_columns(estimate: Estimate, rows: Rows) -> Block:
    """An endogenous term is related to the errors by assumption, and its first stage is not."""
    return estimate.scores(rows).block if isinstance(estimate, HasInstruments) else rows.x


def reference_of(result: Result, sample: Sample) -> Reference | None:
    """None if a shrunken fit has so many columns that its residuals say nothing of the errors."""
    estimate, equation, nobs = result.estimate, result.equation, sample.counted.nobs
    exogenous = partial(exogenous_columns, estimate)
    own = Reference(
        equation,
        exogenous,
        equation.rank,
        lambda rows: exogenous(rows).times(equation.coef),
        lambda rows: once(rows, equation, lambda: equation.linear(rows)),
        (lambda rows: once(rows, estimate, lambda: estimate.leverages(rows)))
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

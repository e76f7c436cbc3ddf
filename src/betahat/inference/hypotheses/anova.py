"""Analysis of variance, from the fit's moments alone: each row tests a subspace of the basis."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from betahat.design.matrix.layout import Piece
from betahat.errors import OptionError, listing
from betahat.formula.terms import Term, term_label
from betahat.inference.covariance.matrix import JointTest
from betahat.inference.distributions import f_upper_tail
from betahat.inference.hypotheses.restrictions import orthonormal
from betahat.inference.result import Result
from betahat.inference.tables import term_table
from betahat.linalg.arrays import Floats
from betahat.linalg.elimination import upper_root
from betahat.models.protocol import (
    HasInstruments,
    HasLikelihood,
    HasScores,
    HasSumsOfSquares,
)


def null_space(matrix: Floats) -> Floats:
    """Rows that span the vectors v with matrix v = 0."""
    lengths = np.linalg.norm(matrix, axis=1)
    if not lengths.any():
        return np.eye(matrix.shape[1])
    _, values, vectors = np.linalg.svd(matrix[lengths > 0] / lengths[lengths > 0, None])
    spanning: Floats = vectors[(values > 1e-9).sum() :]
    return spanning


def _dropping(result: Result, terms: Sequence[Term]) -> Floats:
    """Orthonormal restrictions that leave the model without these terms."""
    equation, layout = result.equation, result.design.layout
    columns = [column for term in terms for column in layout.term_columns[term]]
    positions = np.flatnonzero(np.isin(equation.kept, columns))
    # A remaining term that was aliased takes over some of what the dropped ones explained.
    successors = equation.aliases[~np.isin(equation.aliased, columns)][:, positions]
    return orthonormal(null_space(successors) @ equation.term_rows[positions])[0]


def _marginal(result: Result, term: Term) -> Floats:
    """Type III: the term's contrasts among cell means that weigh other factors' levels equally."""
    design, layout = result.design, result.design.layout

    def rows_for(target: Piece) -> Floats:
        tested = dict(target.codings)
        rows = np.zeros((len(target.columns), len(layout.names)))
        for piece in (each for each in layout.pieces if each.monomial == target.monomial):
            held = {index: design.factors[index].coding(full) for index, full in piece.codings}
            blocks: list[Any] = [np.ones((1, 1))]
            for index in sorted(tested | held):
                levels = held.get(index, np.ones((len(design.factors[index].levels), 1)))
                if index not in tested:
                    blocks.append(levels.mean(axis=0, keepdims=True))
                else:
                    blocks.append(levels if tested[index] else levels[1:] - levels[0])
            columns = np.reshape(piece.columns, [held[index].shape[1] for index in reversed(held)])
            rows[:, columns.transpose(np.argsort([*reversed(held)])).ravel()] = reduce(
                np.kron, blocks
            )
        return rows

    pieces = [each for each in layout.pieces if each.columns[0] in layout.term_columns[term]]
    return orthonormal(np.vstack([*map(rows_for, pieces)]) @ result.equation.term_rows)[0]


@dataclass(frozen=True, eq=False)
class Step:
    """From a model under the restrictions `wider` to one under `narrower`, a subset of them."""

    label: str
    wider: Floats
    narrower: Floats
    tested: Floats | None = None
    """The part of `wider` that is uncorrelated with `narrower`, if already known."""
    origin: Floats | None = None
    """Coefficients that satisfy the restrictions, if zeros do not."""
    likelihood_ratio: float | None = None
    """Twice the gain in log-likelihood, if that is not a change in one family's deviance."""


def _steps(result: Result, kind: int) -> Iterator[Step]:
    terms, equation = result.design.specification.terms.terms, result.equation
    identity = np.eye(equation.rank)
    if kind == 1:
        # Each row of the Gram matrix's triangular factor holds one sequential effect.
        sequential = np.linalg.inv(
            upper_root(result.estimate.require(HasScores, "anova()").bread)
        ).astype(np.float64)
        for term in terms:
            span = result.design.layout.term_columns[term]
            start, stop = equation.kept.searchsorted([span.start, span.stop])
            yield Step(term_label(term), identity[start:], identity[stop:], sequential[start:stop])
    elif kind == 2:
        for term in terms:
            containing = [other for other in terms if len(other) > len(term) and {*term} < {*other}]
            wider, narrower = _dropping(result, [term, *containing]), _dropping(result, containing)
            yield Step(term_label(term), wider, narrower)
    elif len(equation.aliased):
        names = listing(result.design.names[at] for at in equation.aliased)
        raise OptionError(f"Type III is undefined with aliased terms ({names}). Use type=2.")
    else:
        yield from (Step(term_label(term), _marginal(result, term), identity[:0]) for term in terms)


def _tested(step: Step, covariance: Floats) -> Floats:
    if step.tested is not None:
        return step.tested
    scales = np.sqrt(covariance.diagonal())
    wider, narrower = (
        orthonormal(each * scales)[0] / scales for each in (step.wider, step.narrower)
    )
    if not len(narrower):
        return wider
    vectors = np.linalg.qr(wider @ covariance @ narrower.T, mode="complete")[0]
    rows: Floats = vectors[:, len(narrower) :].T @ wider
    return rows


def _likelihood_ratio(result: Result, estimate: HasLikelihood, step: Step, origin: Floats) -> float:
    sample = result.rows("A likelihood-ratio test")
    without, held = (
        estimate.restricted(sample, each, each @ origin).objective
        for each in (step.wider, step.narrower)
    )
    return float(without - held)


def _test(result: Result, step: Step) -> tuple[JointTest, float]:
    """The test of one step, and the sum of squares or deviance that it explains."""
    estimate, covariance = result.estimate.require(HasScores, "anova()"), result.test_covariance
    coef = estimate.equation.coef
    rows = _tested(step, estimate.bread)
    if not len(rows):
        return JointTest(math.nan, 0, covariance.df, math.nan), 0.0
    origin = np.zeros(len(coef)) if step.origin is None else step.origin
    # As in car, a robust test is uncorrelated with the other terms under the robust covariance.
    robust = covariance.kind != "classical" and (covariance.matrix.diagonal() > 0).all()
    own = _tested(step, covariance.matrix) if robust else rows
    wald = covariance.wald(own, own @ (coef - origin))
    if isinstance(estimate, HasSumsOfSquares):
        values = rows @ (coef - origin)
        return wald, float(values @ np.linalg.solve(rows @ estimate.bread @ rows.T, values))
    if not isinstance(estimate, HasLikelihood):
        return wald, math.nan
    change = max(step.likelihood_ratio or _likelihood_ratio(result, estimate, step, origin), 0.0)
    if covariance.kind != "classical":
        return wald, change
    statistic = change / estimate.dispersion / len(rows)
    p_value = float(f_upper_tail(statistic, len(rows), estimate.test_df))
    return JointTest(statistic, len(rows), estimate.test_df, p_value), change


def step_table(result: Result, steps: Iterable[Step], with_residuals: bool) -> pl.DataFrame:
    """A row for each step. Where a likelihood was maximised, `sum_sq` holds deviance."""
    rows = []
    for step in steps:
        test, amount = _test(result, step)
        statistic = test.statistic * (test.df if math.isinf(test.df_residual) else 1)
        rows.append((step.label, test.df, amount, statistic, test.p_value))
    if with_residuals:
        estimate = result.estimate
        left = estimate.deviance if result.family.quantile is None else math.nan
        rows.append(("Residuals", estimate.df_residual, left, math.nan, math.nan))
    labels, *columns = map(list, zip(*rows, strict=True))
    names = ("df", "sum_sq", "statistic", "p_value")
    return term_table(labels, dict(zip(names, columns, strict=True)))


def anova(result: Result, kind: object) -> pl.DataFrame:
    """Test each term: in order (1), after all that do not contain it (2), or after all (3)."""
    number = {"1": 1, "2": 2, "3": 3, "I": 1, "II": 2, "III": 3}.get(str(kind))
    if number is None:
        raise OptionError(f"type={kind!r} must be 1, 2 or 3.")
    result.estimate.require(HasScores, "anova()")
    if number == 1 and isinstance(result.estimate, HasInstruments):
        raise OptionError("With instruments, terms have no sequential sums of squares. Use type=2.")
    return step_table(result, _steps(result, number), with_residuals=True)

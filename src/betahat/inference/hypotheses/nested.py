"""Tests between nested fits, after checking on the rows that they really are nested."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from betahat.design.frame import RequiredColumns
from betahat.design.sample import Rows, Sample
from betahat.errors import OptionError, listing
from betahat.formula.terms import term_label
from betahat.inference.distributions import f_upper_tail
from betahat.inference.hypotheses.anova import Step, step_table
from betahat.inference.result import Result
from betahat.inference.tables import term_table
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times, total
from betahat.models.protocol import (
    HasInstruments,
    HasScores,
    HasSerialErrors,
    HasSumsOfSquares,
)
from betahat.sources.added_columns import AddedColumns

if TYPE_CHECKING:
    from betahat.models.absorbed.moments import EffectMoments


def _formula_columns(results: Sequence[Result]) -> list[RequiredColumns]:
    equations = [own for each in results for own in (each.equation, each.variance_model) if own]
    designs = [equation.design for equation in equations]
    columns = [replace(each.specification.used_columns, filling=each.filling) for each in designs]
    # In a fold, a search may choose terms that it left out of the whole.
    offered = [each.sample.used_columns for each in results if each.selection and each.sample]
    return columns + [
        RequiredColumns(own.numbers, own.labels, indicators=own.indicators) for own in offered
    ]


def shared_sample(results: Sequence[Result], base: Result, purpose: str) -> Sample:
    """The rows of `base`, with every column that any of the fits reads."""
    sample = base.rows(purpose)
    counts = [result.estimate.tally.nobs for result in results]
    if len(set(counts)) > 1:
        asides = [result.estimate.tally.set_aside for result in results]
        reasons = sorted(
            {
                why
                for own in asides
                for why in own
                if any(own[why] != each.get(why) for each in asides)
            }
        )
        cause = "probably because of missing values. Drop the incomplete rows"
        if reasons:
            cause = f"because one leaves some out as {listing(reasons)}. Drop those rows"
        raise OptionError(
            f"The fits use different rows ({listing(f'{count:,}' for count in counts)}), {cause} "
            "first, and fit them again."
        )
    used_columns = reduce(or_, _formula_columns(results), sample.used_columns)
    for other in (result.rows(purpose) for result in results if result.sample is not None):
        lacks_some = not set(used_columns.names) <= set(sample.source.names)
        is_as_long = other.counted.total == sample.counted.total
        if lacks_some and is_as_long and isinstance(other.source, AddedColumns):
            sample = replace(sample, source=other.source.lending(sample.source))
    if not set(used_columns.names) <= set(sample.source.names):
        raise OptionError(
            "The fits were made on different tables, and none has all the columns that they use "
            f"({listing(used_columns.names)}). Put those in one table, and fit them again."
        )
    return replace(sample, used_columns=used_columns)


def fullest(results: Sequence[Result], also: Sequence[str] = ()) -> Result:
    """The fit whose data has the most of the columns that the fits use, and of these others."""
    wanted = {*also, *(name for each in _formula_columns(results) for name in each.names)}
    with_rows = [each for each in results if each.sample is not None] or results
    return max(with_rows, key=lambda each: len(wanted & {*each.rows("Comparing").source.names}))


def different_data() -> OptionError:
    """The error for fits that have equally many rows, but not the same ones."""
    return OptionError(
        "The fits use different rows, responses or weights, so they cannot be compared. "
        "Fit them to the same data, in the same order."
    )


def _explained_by_effects(moments: "EffectMoments | None") -> Floats | float:
    if moments is None:
        return 0.0
    from betahat.models.absorbed.moments import explained_squares

    sizes, sums = moments.totals()
    return explained_squares(moments.equations(sizes).solve(sums, np.sqrt(moments.squares)), sums)


def _embed(small: Result, large: Result, sample: Sample) -> tuple[Floats, Floats]:
    """The restrictions that turn `large` into `small`, and coefficients that satisfy them."""
    inner, outer = small.equation, large.equation
    bread = large.estimate.require(HasScores, "anova()").bread
    nothing = replace(outer, coef=0 * outer.coef)

    def work(rows: Rows) -> tuple[Floats, Floats, float, Any]:
        x = inner.x(rows.frame)
        gap = inner.link(x, rows.frame) - nothing.link(rows.x, rows.frame)
        columns = np.vstack([x.transposed(), gap])
        weights = times(outer.scores(rows)[1], rows.weights)
        weighted = columns if weights is None else columns * weights
        deviances = inner.family.assess(rows.y, gap + nothing.linear(rows))[0]
        squares = np.einsum("ij,ij->i", weighted, columns)
        by_level = None
        if (absorbed := outer.absorbed) is not None:
            from betahat.models.absorbed.moments import EffectMoments

            codes = absorbed.codes(rows.frame)
            by_level = EffectMoments.of(
                absorbed.factors, codes, rows.frame.loops.as_columns(columns), weights
            )
        return rows.x.cross(weighted), squares, total(deviances, rows.weights), by_level

    cross, squares, deviance, by_level = sample.reduce(work, extra_width=2 * inner.rank)
    expected = small.estimate.deviance
    if (
        isinstance(large.estimate, HasSerialErrors | HasInstruments)
        or large.family.quantile is not None
    ):
        # Its deviance and bread weigh or whiten the rows in ways that these sums do not.
        expected = small.rows("Comparing fits").reduce(
            lambda rows: total(inner.family.deviances(rows.y, inner.linear(rows)), rows.weights)
        )
        gram = sample.reduce(lambda rows: rows.x.gram(rows.weights))
        bread = np.linalg.inv(gram).astype(np.float64)
    elif outer.absorbed is not None and not large.family.is_linear:
        # Its bread is from before Newton's last step, and so not quite of these weights.
        gram = sample.reduce(lambda rows: rows.x.gram(times(outer.scores(rows)[1], rows.weights)))
        bread = np.linalg.inv(gram).astype(np.float64)
    if not math.isclose(deviance, expected, rel_tol=1e-7, abs_tol=1e-20 * squares[-1]):
        raise different_data()
    within = cross @ bread
    left = squares - (within * cross).sum(axis=1) - _explained_by_effects(by_level)
    if (left > 1e-6 * squares).any() or small.estimate.parameters >= large.estimate.parameters:
        raise OptionError(
            f"{small.formula!r} is not a smaller case of {large.formula!r}, so no test applies. "
            "To rank models that are not nested, use compare()."
        )
    scales = np.sqrt(bread.diagonal())
    complete = np.linalg.qr((within[:-1] / scales).T, mode="complete")[0]
    return complete[:, inner.rank :].T / scales, within[-1]


def _added(small: Result, large: Result) -> str:
    had = {frozenset(term) for term in small.design.specification.terms.terms}
    terms = large.design.specification.terms.terms
    before, after = (each.design.specification.terms.absorbed for each in (small, large))
    labels = [term_label(term) for term in terms if frozenset(term) not in had]
    labels += [":".join(names) for names in after if names not in before]
    return " + ".join(labels) or large.formula


def _with_other_effects(ordered: Sequence[Result]) -> pl.DataFrame:
    """F tests from the fits' sums of squares, since absorbed effects have no covariance."""
    largest = ordered[-1]
    estimate = largest.estimate
    if not isinstance(estimate, HasSumsOfSquares) or largest.test_covariance.kind != "classical":
        raise OptionError(
            "The fits absorb different effects, which only the classical F test of least squares "
            "can compare. For any other test, fit the factors that differ as terms."
        )
    df = np.diff([each.estimate.parameters for each in ordered])
    sum_sq = np.maximum(-np.diff([each.estimate.deviance for each in ordered]), 0.0)
    statistic = sum_sq / df / (estimate.dispersion or math.nan)
    p_value = f_upper_tail(statistic, df, estimate.df_residual)
    columns = {"df": df, "sum_sq": sum_sq, "statistic": statistic, "p_value": p_value}
    return term_table([_added(*pair) for pair in pairwise(ordered)], columns)


def _gain(small: Result, large: Result) -> float | None:
    """Deviances cannot be compared where each fit has its own theta, but likelihoods can."""
    if not large.family.measures():
        return None
    before, after = (each.estimate.measures()["log_lik"] for each in (small, large))
    return float(2 * (after - before))


def nested_anova(results: Sequence[Result]) -> pl.DataFrame:
    """A row for each step up in size, tested with the covariance of the largest fit."""
    kinds = {
        (
            each.estimate.require(HasScores, "anova()").method,
            each.family.name,
            each.family.link,
            each.family.quantile,
        )
        for each in results
    }
    if len(kinds) > 1:
        raise OptionError(
            "Fits of different families, links, quantiles or methods cannot be nested in each "
            "other. To rank them, use compare()."
        )
    ordered = sorted(results, key=lambda result: result.estimate.parameters)
    largest = ordered[-1]
    sample = shared_sample(ordered, largest, "Comparing fits")
    embedded = [_embed(small, largest, sample) for small in ordered[:-1]]
    for small, large in pairwise(ordered[:-1]):
        _embed(small, large, shared_sample(ordered, large, "Comparing fits"))
    if len({each.estimate.parameters - each.equation.rank for each in ordered}) > 1:
        return _with_other_effects(ordered)
    narrower = [*(rows for rows, _ in embedded[1:]), np.empty((0, largest.equation.rank))]
    steps = [
        Step(_added(*pair), wider, held, origin=origin, likelihood_ratio=_gain(*pair))
        for pair, (wider, origin), held in zip(pairwise(ordered), embedded, narrower, strict=True)
    ]
    return step_table(largest, steps, with_residuals=False)

"""Standard errors, tables and predictions for least-squares fits that were solved all at once."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from betahat.design.frame import Frame, RequiredColumns
from betahat.design.sample import Rows, Sample, batch_rows
from betahat.design.variables.factors import OR_NULL
from betahat.design.variables.new_data import match_columns, require_new_column
from betahat.errors import DataError
from betahat.inference.covariance.sandwich import FULL_LEVERAGE, hc_factor
from betahat.inference.distributions import f_upper_tail, t_critical
from betahat.inference.prediction.log_response import logarithm
from betahat.inference.prediction.new_rows import (
    Request,
    bounded_columns,
    curable,
    new_weights,
    predicted_tables,
)
from betahat.inference.summaries import classical_f, in_glance_order
from betahat.inference.tables import frame_of, t_columns
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import times
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import eliminate_within, grams_within
from betahat.models.linear.grouped import GroupedEstimate, mixed
from betahat.models.linear.least_squares import linear_measures
from betahat.models.linear.references import main_effects
from betahat.sources.source import Source, add

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
NEGLIGIBLE = 1e-9
"""The share of a variance that may rest on a row of leverage 1."""


@dataclass(frozen=True, eq=False)
class RowMeasures:
    """What prediction needs from each group's rows."""

    ranges: Mapping[str, Floats]
    """For each numeric column, the least values and then the greatest."""
    smearing: Floats | None
    """Duan's factor, for a response that is a log."""

    def __add__(self, other: "RowMeasures") -> "RowMeasures":
        ranges = {
            name: np.stack([np.minimum(low, other_low), np.maximum(high, other_high)])
            for (name, (low, high)), (other_low, other_high) in zip(
                self.ranges.items(), other.ranges.values(), strict=True
            )
        }
        return RowMeasures(ranges, add(self.smearing, other.smearing))


def _residuals(coef: Floats, columns: Floats, y: Floats, codes: Indices) -> Floats:
    residuals: Floats = y - np.einsum("ij,ij->j", coef[:, codes], columns)
    return residuals


def _row_measures(estimate: GroupedEstimate, sample: Sample) -> RowMeasures:
    groups, coef, nobs = estimate.groups, estimate.coef, estimate.nobs
    log, names = logarithm(estimate.design.response), list(estimate.tally.ranges)

    def work(rows: Rows) -> RowMeasures:
        codes, ranges = rows.codes(groups), {}
        for name in names:
            ranges[name] = np.repeat([[np.inf], [-np.inf]], len(nobs), axis=1)
            np.minimum.at(ranges[name][0], codes, rows.frame.floats(name))
            np.maximum.at(ranges[name][1], codes, rows.frame.floats(name))
        if log is None:
            return RowMeasures(ranges, None)
        ratios = np.exp(_residuals(coef, rows.x.transposed(), rows.y, codes) * log.scale)
        return RowMeasures(
            ranges, sums_by(codes, times(ratios, rows.frame.counts), len(nobs)) / nobs
        )

    return sample.reduce(work, extra_width=len(coef))


@dataclass(frozen=True, eq=False)
class Stack:
    """The fits of many groups, with a robust meat for each if one was asked for."""

    estimate: GroupedEstimate
    kind: str
    meat: Floats | None
    """In coordinates where each group's bread is the identity."""
    exact: Floats | None = None
    """In the same coordinates, the Gram matrix of any rows of leverage 1, for HC2 and HC3."""
    sample: Sample | None = None
    saved_measures: RowMeasures | None = None
    remembered: dict[int, dict[str, Any]] = field(default_factory=dict)
    """For some groups, the measures that their own `Result` remembers."""

    @cached_property
    def measures(self) -> RowMeasures:
        """Taken when first needed. Without the rows, each group gets the range of all."""
        if self.saved_measures is not None:
            return self.saved_measures
        if self.sample is not None:
            with suppress(DataError):
                return _row_measures(self.estimate, self.sample)
        ones, ranges = np.ones(len(self.estimate.nobs)), self.estimate.tally.ranges
        return RowMeasures({name: np.outer(ends, ones) for name, ends in ranges.items()}, None)

    def without(self, groups: Mask) -> "Stack":
        """The stack with no trace of some groups' fits."""
        if not groups.any():
            return self
        meat = None if self.meat is None else np.where(groups, np.nan, self.meat)
        exact = None if self.exact is None else np.where(groups, 0.0, self.exact)
        return replace(self, estimate=self.estimate.without(groups), meat=meat, exact=exact)


def stack_of(estimate: GroupedEstimate, sample: Sample, kind: str) -> Stack:
    """Add the covariance, which is one of `KINDS`."""
    if kind == "classical":
        return Stack(estimate, kind, None, sample=sample)
    groups, coef, root, df = estimate.groups, estimate.coef, estimate.root, estimate.df_residual

    def work(rows: Rows) -> tuple[Floats, Floats | None]:
        codes, columns = rows.codes(groups), rows.x.transposed()
        whitened, exact = mixed(root, columns, codes), None
        precision = 1.0 if rows.precision is None else rows.precision
        squares = np.square(_residuals(coef, columns, rows.y, codes) * precision)
        if kind in ("HC2", "HC3"):
            leverages = np.einsum("ij,ij->j", whitened, whitened) * precision
            squares *= hc_factor(kind, leverages)
            if len(at := np.flatnonzero((leverages >= FULL_LEVERAGE) & (df[codes] > 0))):
                own = None if rows.precision is None else rows.precision[at]
                exact = grams_within(whitened[:, at], codes[at], len(df), own)
        return grams_within(whitened, codes, len(df), times(squares, rows.frame.counts)), exact

    meat, exact = sample.reduce(work, extra_width=2 * len(coef))
    factors = estimate.nobs / df if kind == "HC1" else np.where(np.isnan(df), np.nan, 1.0)
    return Stack(estimate, kind, meat * factors, exact, sample)


def _variances(stack: Stack, whitened: Floats, codes: Any = slice(None)) -> Floats:
    """The variances of combinations, given on the second-last axis in whitened coordinates."""
    if stack.meat is None:
        variances = np.square(whitened).sum(axis=-2) * stack.estimate.dispersion[codes]
    else:
        variances = np.einsum("...ig,ijg,...jg->...g", whitened, stack.meat[..., codes], whitened)
        variances = np.maximum(variances, 0.0)
    if stack.exact is not None:
        resting = np.einsum("...ig,ijg,...jg->...g", whitened, stack.exact[..., codes], whitened)
        variances[resting > NEGLIGIBLE * np.square(whitened).sum(axis=-2)] = np.nan
    return np.asarray(variances)


def coefficients(stack: Stack) -> tuple[Floats, Floats]:
    """The estimates of the user's terms and their standard errors, each as terms x groups."""
    estimate = stack.estimate
    to_terms = estimate.design.shifts.undo(np.eye(len(estimate.coef) + 1))[:-1]
    absent = np.where(estimate.usable, 0.0, np.nan)
    estimates = to_terms[:, :-1] @ estimate.coef - to_terms[:, -1:]
    variances = _variances(stack, np.tensordot(to_terms[:, :-1], estimate.root, 1))
    return estimates + absent, np.sqrt(variances) + absent


def tidy_columns(stack: Stack, level: float) -> dict[str, Floats]:
    """The numeric columns of `tidy`, each as terms x groups."""
    return t_columns(*coefficients(stack), stack.estimate.df_residual, level)


def _wald_statistics(estimate: GroupedEstimate, meat: Floats) -> Floats:
    """Eliminating the meat from [meat, effects] leaves minus the Wald statistic."""
    first = int(estimate.design.intercept)
    effects = estimate.sequential_roots[first:]
    size, count = effects.shape
    bordered, diagonal = np.zeros((size + 1, size + 1, count)), np.arange(size)
    bordered[:-1, :-1] = meat[first:, first:]
    bordered[:-1, -1] = bordered[-1, :-1] = effects
    pivots = eliminate_within(bordered, 1e-11 * bordered[diagonal, diagonal])[1]
    statistics: Floats = -pivots[-1]
    return statistics


def glance(stack: Stack) -> pl.DataFrame:
    """A row for each group."""
    estimate, intercept = stack.estimate, stack.estimate.design.intercept
    nobs, rss, model_ss = estimate.nobs.astype(np.int64), estimate.rss, estimate.model_ss
    df, df_model = nobs - estimate.rank, estimate.rank - intercept
    measures = linear_measures(nobs, df, intercept, rss, model_ss, estimate.log_weights)
    statistic, p_value = classical_f(model_ss, df_model, rss, df)
    if stack.meat is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = _wald_statistics(estimate, stack.meat) / df_model
        if stack.exact is not None:
            slopes = slice(int(intercept), None)
            statistic[stack.exact[slopes, slopes].trace() > NEGLIGIBLE] = np.nan
        p_value = f_upper_tail(statistic, df_model, estimate.df_residual)
    measures |= {"nobs": nobs, "f_statistic": statistic, "f_p_value": p_value}
    known_df = pl.Series(np.where(np.isnan(rss), np.nan, df), nan_to_null=True)
    measures["df_residual"] = known_df.cast(pl.Int64)
    return frame_of(in_glance_order(measures | {"vcov": [stack.kind] * len(nobs)}))


def _breaks_dependence(estimate: GroupedEstimate, x: Floats, codes: Indices) -> Mask:
    """The rows on which a column that is aliased in their group is no longer so."""
    breaks = np.zeros(len(codes), dtype=bool)
    at = np.flatnonzero(estimate.rank[codes] < len(x))
    departures = mixed(estimate.dependences, x[:, at], codes[at])
    sizes = mixed(np.abs(estimate.dependences), np.abs(x[:, at]), codes[at])
    breaks[at] = (np.abs(departures) > 1e-6 * sizes).any(axis=0)
    return breaks


def predict(
    stack: Stack, source: Source, request: Request, weights: str | None
) -> Iterator[pl.DataFrame]:
    """Yield predictions from each row's own group, on the scale of the formula's left side."""
    estimate, design = stack.estimate, stack.estimate.design
    used_columns = match_columns(source, [design])
    used_columns |= RequiredColumns({}, (estimate.groups.variable.label,))
    weight_columns = [weights] if weights is not None and request.interval == "prediction" else []
    for name in weight_columns:
        require_new_column(source, name, "number")
    dummies = list(main_effects(design).values()) if estimate.reference.any() else []
    measures, detached = stack.measures, replace(stack, sample=None)

    def compute(frame: Frame) -> tuple[Mapping[str, Floats], Mask]:
        codes, offset = estimate.groups.codes(frame, {}, OR_NULL), design.offset(frame)
        x = design.block(frame, with_response=False).without_last().transposed()
        # A level that the group never had leaves its prediction undefined.
        coef = np.where(estimate.absent[:, codes] & (x != 0), np.nan, estimate.coef[:, codes])
        centre = np.einsum("ij,ij->j", coef, x) + design.response_shift
        centre = centre if offset is None else centre + offset
        for own in dummies:
            centre[estimate.reference[own][:, codes].any(axis=0) & ~x[own].any(axis=0)] = np.nan
        columns = {"prediction": centre}
        if request.interval is not None:
            variances = _variances(detached, mixed(estimate.root, x, codes), codes)
            if request.interval == "prediction":
                precision = 1.0 if weights is None else new_weights(frame, weights)
                variances += estimate.dispersion[codes] / precision
            margin = t_critical(request.level, estimate.df_residual)[codes] * np.sqrt(variances)
            columns |= {"lower": centre - margin, "upper": centre + margin}
        flags = _breaks_dependence(estimate, x, codes)
        for name in bounded_columns(design):
            low, high = measures.ranges[name][:, codes]
            flags |= (frame.numbers[name] < low) | (frame.numbers[name] > high)
        return columns, flags & ~np.isnan(centre)

    factors = [(factor, design.constants) for factor in (estimate.groups, *design.factors)]
    rows = batch_rows(design, 3 * len(design.names))
    return predicted_tables(
        source, used_columns, weight_columns, request, factors, compute, rows, curable(design)
    )

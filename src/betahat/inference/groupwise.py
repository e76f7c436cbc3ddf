"""Standard errors, tables and predictions for one fit in each group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from betahat.design.frame import Frame, RequiredColumns
from betahat.design.preparation import prepare
from betahat.design.sample import Rows, Sample, batch_rows
from betahat.design.variables.new_data import match_columns, require_new_column
from betahat.errors import OptionError, counted
from betahat.inference.covariance.options import CovarianceOptions, covariance_options
from betahat.inference.covariance.sandwich import FULL_LEVERAGE, hc_factor
from betahat.inference.distributions import f_upper_tail, t_critical
from betahat.inference.prediction.new_rows import Request, new_weights, outside, predicted_tables
from betahat.inference.summaries import classical_f, in_glance_order
from betahat.inference.tables import frame_of, t_columns
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import times
from betahat.linalg.grouped import eliminate_within, grams_within
from betahat.models.linear.grouped import GroupedEstimate, fit_grouped, mixed
from betahat.models.linear.least_squares import linear_measures
from betahat.models.options import Options, roles_of
from betahat.sources.letter_case import matching_case
from betahat.sources.source import Source


@dataclass(frozen=True, eq=False)
class GroupedResult:
    """The fits of all groups, with a robust meat for each if one was asked for."""

    options: Mapping[str, Any]
    estimate: GroupedEstimate
    kind: str
    meat: Floats | None
    """In coordinates where each group's bread is the identity."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    sample: Sample | None = None


def robust_meat(
    estimate: GroupedEstimate, sample: Sample, options: CovarianceOptions
) -> Floats | None:
    """Each group's heteroscedasticity-robust meat; NaN if one of its rows has leverage 1."""
    if options.kind in (None, "classical") and not options.cluster:
        return None
    if options.kind is None or not options.kind.startswith("HC"):
        raise OptionError("With by=, vcov is 'classical' or 'HC0' to 'HC3'.")
    kind, groups, coef, root = options.kind, estimate.groups, estimate.coef, estimate.root

    def work(rows: Rows) -> Floats:
        codes, columns = rows.codes(groups), rows.x.transposed()
        residuals = rows.y - np.einsum("ij,ij->j", coef[:, codes], columns)
        whitened = mixed(root, columns, codes)
        precision = 1.0 if rows.precision is None else rows.precision
        squares = np.square(residuals * precision)
        if kind in ("HC2", "HC3"):
            leverages = np.einsum("ij,ij->j", whitened, whitened) * precision
            squares *= np.where(leverages < FULL_LEVERAGE, hc_factor(kind, leverages), np.nan)
        return grams_within(whitened, codes, coef.shape[1], times(squares, rows.frame.counts))

    meat = sample.reduce(work, extra_width=2 * len(coef))
    df = estimate.df_residual
    return meat * (estimate.nobs / df if kind == "HC1" else df / df)


def fit_groups(formula: str, source: Source, options: Options) -> GroupedResult:
    """Least squares in each group."""
    errors = covariance_options(options)
    if "sampling_weights" in options and errors.kind is None:
        errors = replace(errors, kind="HC3")
    estimate, sample = fit_grouped(prepare(formula, source, roles_of(options)), options["by"])
    meat, warnings = robust_meat(estimate, sample, errors), list(sample.warnings)
    if lacking := sum(reason is not None for reason in estimate.reasons):
        warnings.append(
            f"{lacking:,} of {counted(len(estimate.reasons), 'group')} lack some or all results. "
            "The reason column of tidy() and glance() says why."
        )
    kind, notes = errors.kind or "classical", (*source.notes, *sample.notes)
    return GroupedResult(options, estimate, kind, meat, notes, tuple(warnings), sample)


def _variances(result: GroupedResult, whitened: Floats, codes: Any = slice(None)) -> Floats:
    """The variances of combinations, given on the second-last axis in whitened coordinates."""
    estimate = result.estimate
    if result.meat is None:
        variances = np.square(whitened).sum(axis=-2) * (estimate.rss / estimate.df_residual)[codes]
    else:
        variances = np.einsum("...ig,ijg,...jg->...g", whitened, result.meat[..., codes], whitened)
    return np.asarray(variances)


def _led_by_group(result: GroupedResult, repeats: int, columns: Mapping[str, Any]) -> pl.DataFrame:
    estimate = result.estimate
    keys, index = estimate.keys, np.arange(len(estimate.nobs)).repeat(repeats)
    reasons = pl.Series(estimate.reasons, dtype=pl.String)
    table = frame_of({**columns, "reason": reasons.gather(index)})
    name = f"{keys.name}_group" if keys.name in table.columns else keys.name
    return table.insert_column(0, keys.gather(index).alias(name))


def tidy(result: GroupedResult, level: float) -> pl.DataFrame:
    """A row for each term of each group."""
    estimate, design = result.estimate, result.estimate.design
    size, count = estimate.coef.shape
    to_terms = design.shifts.undo(np.eye(size + 1))[:-1]
    absent = np.where(estimate.usable, 0.0, np.nan)
    estimates = to_terms[:, :-1] @ estimate.coef - to_terms[:, -1:] + absent
    errors = np.sqrt(_variances(result, np.tensordot(to_terms[:, :-1], estimate.root, 1))) + absent
    columns = t_columns(estimates, errors, estimate.df_residual, level)
    terms = pl.Series(design.names).gather(np.tile(np.arange(size), count))
    return _led_by_group(
        result, size, {"term": terms} | {k: v.T.ravel() for k, v in columns.items()}
    )


def glance(result: GroupedResult) -> pl.DataFrame:
    """A row for each group."""
    estimate, intercept = result.estimate, result.estimate.design.intercept
    nobs, rss, model_ss = estimate.nobs.astype(np.int64), estimate.rss, estimate.model_ss
    df = nobs - estimate.rank
    measures = linear_measures(nobs, df, intercept, rss, model_ss, estimate.log_weights)
    statistic, p_value = classical_f(model_ss, estimate.rank - intercept, rss, df)
    if result.meat is not None:
        # Eliminating the meat from [meat, effects] leaves minus the Wald statistic.
        sequential_roots, diagonal = (
            estimate.sequential_roots[int(intercept) :],
            np.arange(len(result.meat) - intercept),
        )
        bordered = np.zeros(
            (len(sequential_roots) + 1, len(sequential_roots) + 1, sequential_roots.shape[1])
        )
        bordered[:-1, :-1] = result.meat[int(intercept) :, int(intercept) :]
        bordered[:-1, -1] = bordered[-1, :-1] = sequential_roots
        with np.errstate(divide="ignore", invalid="ignore"):
            pivots = eliminate_within(bordered, 1e-11 * bordered[diagonal, diagonal])[1]
            statistic = -pivots[-1] / (estimate.rank - intercept)
        p_value = f_upper_tail(statistic, estimate.rank - intercept, estimate.df_residual)
    measures |= {"nobs": nobs, "f_statistic": statistic, "f_p_value": p_value}
    measures["df_residual"] = pl.Series(
        measures["df_residual"] + 0 * estimate.rss, nan_to_null=True
    ).cast(pl.Int64)
    return _led_by_group(result, 1, in_glance_order(measures | {"vcov": [result.kind] * len(nobs)}))


def predict(result: GroupedResult, source: Source, request: Request) -> Iterator[pl.DataFrame]:
    """Yield predictions from each row's own group."""
    estimate, design, by = result.estimate, result.estimate.design, result.options["by"]
    wanted = (*design.specification.kinds, by, result.options.get("weights"))
    source = matching_case(source, (*wanted, *request.keep))
    require_new_column(source, by, "text")
    used_columns = match_columns(source, [design]) | RequiredColumns({}, (by,))
    weights = [result.options["weights"]] if "weights" in result.options else []
    weights *= request.interval == "prediction"
    for name in weights:
        require_new_column(source, name, "number")
    if request.scale != "response":
        raise OptionError("With by=, predictions are on the scale of the formula's left side.")
    detached = GroupedResult(result.options, estimate, result.kind, result.meat, (), ())

    def compute(frame: Frame) -> tuple[Mapping[str, Floats], Mask]:
        codes, offset = estimate.groups.codes(frame, {}), design.offset(frame)
        x = design.block(frame, with_response=False).without_last().transposed()
        # A level that the group never had leaves its prediction undefined.
        coef = np.where(estimate.usable[:, codes] | (x == 0), estimate.coef[:, codes], np.nan)
        centre = np.einsum("ij,ij->j", coef, x) + design.response_shift
        columns = {"prediction": centre if offset is None else centre + offset}
        if request.interval is not None:
            variances = _variances(detached, mixed(estimate.root, x, codes), codes)
            if request.interval == "prediction":
                precision = new_weights(frame, weights[0]) if weights else 1.0
                variances += (estimate.rss / estimate.df_residual)[codes] / precision
            margin = t_critical(request.level, estimate.df_residual)[codes] * np.sqrt(variances)
            columns |= {
                "lower": columns["prediction"] - margin,
                "upper": columns["prediction"] + margin,
            }
        return columns, outside(frame, design, estimate.tally.ranges)

    factors = [(factor, design.constants) for factor in (estimate.groups, *design.factors)]
    rows = batch_rows(design, 3 * len(design.names))
    return predicted_tables(source, used_columns, weights, request, factors, compute, rows)

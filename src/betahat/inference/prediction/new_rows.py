"""Predictions for new rows, one row out for each row in."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from betahat.design.frame import Frame, RequiredColumns, as_numbers, naming_rows
from betahat.design.lags import with_lags_of
from betahat.design.matrix.design import Design
from betahat.design.reading import read_frame
from betahat.design.sample import Rows, batch_rows
from betahat.design.variables.by_row import condition_of
from betahat.design.variables.expressions import Constants
from betahat.design.variables.factors import OR_NULL, Factor
from betahat.design.variables.imputation import fillable
from betahat.design.variables.new_data import match_columns, require_new_column, with_matrices_of
from betahat.design.variables.new_levels import misspelt, never_seen
from betahat.design.variables.specification import require_column
from betahat.errors import DataError, OptionError, require_choice
from betahat.formula.syntax import Name
from betahat.inference.distributions import require_level, t_critical
from betahat.inference.prediction.noise import precision_of
from betahat.inference.prediction.nulls import marked, missing_causes, unseen_causes
from betahat.inference.prediction.outcomes import Outcomes, outcome_names
from betahat.inference.prediction.smearing import Smearing, smearing_of
from betahat.inference.prediction.transformation import response_transformation
from betahat.inference.result import Result
from betahat.inference.tables import frame_of
from betahat.linalg.arrays import Floats, Mask
from betahat.models.absorbed.reporting import breaks_dependence, folded
from betahat.models.protocol import (
    HasBread,
)
from betahat.sources.batch import Batch
from betahat.sources.letter_case import matching_case
from betahat.sources.source import Source


@dataclass(frozen=True, slots=True)
class Request:
    """What to predict."""

    interval: str | None = None
    level: float = 0.95
    scale: str = "response"
    unseen: str = "error"
    keep: tuple[str, ...] = ()
    with_outcomes: bool = False
    where: str | None = None

    def __post_init__(self) -> None:
        if self.interval is not None:
            require_choice("interval", self.interval, ("confidence", "prediction"))
        require_choice("scale", self.scale, ("response", "original", "link"))
        require_choice("unseen", self.unseen, ("error", "null"))
        require_level(self.level)


def bounded_columns(design: Design) -> list[str]:
    """The numeric columns of the terms. An offset has no estimate, so any value of it will do."""
    used = {name for each in design.specification.terms.variables for name in each.columns}
    return [name for name in design.specification.predictors.numbers if name in used]


def outside(frame: Frame, design: Design, ranges: Mapping[str, tuple[float, float]]) -> Mask:
    """The rows with a predictor beyond the range that the fit saw, or with a guessed level."""
    beyond = np.zeros(frame.size, dtype=bool)
    for name in bounded_columns(design):
        low, high = ranges[name]
        beyond |= (frame.numbers[name] < low) | (frame.numbers[name] > high)
    for factor in design.factors if design.filling else ():
        beyond |= factor.is_guessed(frame, design.constants)
    return beyond


def curable(design: Design) -> set[str]:
    """The variables in which `impute` would fill a gap, or `rare` take a new level."""
    specification = design.specification
    names = fillable(specification, specification.predictors)
    if design.filling is not None and design.filling.columns:
        names = set()
    return names | {each.variable.label for each in design.factors if not _pools(each)}


def _pools(factor: Factor) -> bool:
    return factor.pooling is not None and factor.pooling.unseen >= 0


def predicted_tables(
    source: Source,
    used_columns: RequiredColumns,
    also: Sequence[str],
    request: Request,
    factors: Sequence[tuple[Factor, Constants]],
    compute: Callable[[Frame], tuple[Mapping[str, Floats], Mask]],
    rows: int,
    remediable: Collection[str],
    outcomes: Outcomes | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield what `compute` gives for each batch's usable rows, and nulls for the others.

    It returns numeric columns and which rows are extrapolated, and may read the columns `also`.
    """
    for name in request.keep:
        require_column(source, "keep", name)
    if outcomes is not None:
        also = [*also, *outcomes.used_columns.names]
    elif not request.keep:
        source.require_row_order()

    if request.where is not None:
        used_columns = replace(used_columns, where=condition_of(request.where, source))
        outcomes = outcomes and outcomes.only(used_columns.where)

    def work(batch: Batch) -> pl.DataFrame:
        frame = read_frame(batch, used_columns)
        causes: dict[str, Any] = missing_causes(batch.columns, frame.missing)
        known = np.ones(frame.size, dtype=bool)
        for factor, constants in factors:
            if _pools(factor):
                new = never_seen(factor, frame, constants)
                unseen = misspelt(factor, frame, constants, new, request.unseen == "error")
                causes |= unseen_causes(factor, frame, constants, new & ~unseen, is_pooled=True)
            elif request.unseen == "null":
                unseen = factor.find(frame, constants) < 0
            else:
                continue
            causes |= unseen_causes(factor, frame, constants, unseen)
            known &= ~unseen
        frame = frame if known.all() else frame.where(known)
        columns, flags = compute(frame)
        table = {name: frame.scatter(values) for name, values in columns.items()}
        if outcomes is not None:
            table |= outcomes(batch)
        marks: Any = flags
        if frame.marks is not None:
            marks = pl.Series(frame.scatter(flags.astype(np.float64)), nan_to_null=True).cast(
                pl.Boolean
            )
        table["extrapolated"] = marks
        kept = {f"{name}_" if name in table else name: batch.columns[name] for name in request.keep}
        whole, where = frame_of(kept | table | marked(causes, remediable)), used_columns.where
        # A short column's nulls have become NaN on the way in, so a long one's NaN is null too.
        if floats := [name for name in kept if whole[name].dtype.is_float()]:
            whole = whole.with_columns(whole[name].fill_nan(None) for name in floats)
        return whole if where is None else whole.filter(where.holds(batch))

    with naming_rows(source):
        yield from source.stream(
            [*dict.fromkeys([*used_columns.names, *also, *request.keep])], work, rows
        )


def new_weights(frame: Frame, name: str) -> Floats:
    """The rows' own precision weights; NaN where missing or not positive."""
    values = np.asarray(as_numbers(frame.batch.columns[name], "number"), dtype=np.float64)
    values = values if (marks := frame.marks) is None else values[marks]
    return np.where(values > 0, values, np.nan)


def _require_sensible(result: Result, request: Request) -> None:
    if request.interval is not None:
        result.estimate.require(HasBread, "An interval")
        if result.equation.absorbed is not None:
            raise OptionError(
                "Absorbed effects have no standard errors, so a prediction has no interval. For "
                "one, fit the factors as terms: + factor(g)."
            )
    if request.interval == "prediction" and result.family.quantile is not None:
        tail = (1 - request.level) / 2
        raise OptionError(
            "A prediction interval adds a normal error to the mean, and this fit assumes neither. "
            f"Fit its two ends with quantile(..., tau=[{tail:.6g}, {1 - tail:.6g}]), or ask for "
            "interval='confidence'."
        )
    if request.interval == "prediction" and not result.family.is_linear:
        raise OptionError(
            "A prediction interval adds a normal error to the mean, which does not suit the "
            f"{result.family.name} family. Ask for interval='confidence' instead."
        )
    # Whoever calls `repair` cannot know beforehand whether it will transform the response.
    is_left_plain = (
        result.repair is not None
        and result.family.is_linear
        and isinstance(result.design.response, Name)
    )
    if request.scale == "original" and not (is_left_plain or response_transformation(result).steps):
        raise OptionError(
            "scale='original' undoes a log, a root or another monotone function of a linear "
            f"model's response, and the response is {result.design.response.text}."
        )


def _on_original_scale(
    smearing: Smearing, columns: dict[str, Floats], precision: Floats | float, is_of_mean: bool
) -> dict[str, Floats]:
    """The median, any limits, and the mean."""
    transformation, centre = smearing.transformation, columns["prediction"]
    undone = {name: transformation.undo(values) for name, values in columns.items()}
    if is_of_mean:
        undone |= {end: smearing.mean(columns[end], precision) for end in ("lower", "upper")}
    if "lower" in undone and not transformation.is_increasing:
        undone |= {"lower": undone["upper"], "upper": undone["lower"]}
    undone["prediction"] = np.where(np.isinf(undone["prediction"]), np.nan, undone["prediction"])
    return undone | {"mean": smearing.mean(centre, precision)}


def predictions_for(
    result: Result, frame: Frame, request: Request, precision: Floats | float
) -> dict[str, Floats]:
    """The numeric columns of the predictions for usable rows with these precision weights."""
    equation, x = result.equation, result.equation.x(frame)
    centre = equation.link(x, frame)
    columns = {"prediction": centre}
    estimate = result.estimate
    noise = (estimate.dispersion if isinstance(estimate, HasBread) else np.nan) / precision
    smearing = smearing_of(result) if request.scale == "original" else None
    if request.interval is not None:
        assert result.covariance is not None
        errors, df = result.covariance.errors(x)
        if request.interval == "prediction":
            errors = np.sqrt(errors * errors + noise)
            if result.covariance.clusters is not None:
                # Most of this variance is the error's own, which all residuals estimate.
                df = result.covariance.df
            elif result.covariance.is_wishart and isinstance(estimate, HasBread):
                df = estimate.test_df
        elif smearing is not None:
            errors = np.sqrt(errors * errors + smearing.added_variance(centre, precision))
        margin = t_critical(request.level, df) * errors
        columns |= {"lower": centre - margin, "upper": centre + margin}
    if smearing is not None:
        undone = _on_original_scale(smearing, columns, precision, request.interval == "confidence")
        return undone if result.family.quantile is None else {key: undone[key] for key in columns}
    if request.scale == "link":
        return columns
    # The log of a probability can pass its boundary in new rows.
    link = equation.family.link
    return {name: np.clip(link.mean(values), *link.mean_range) for name, values in columns.items()}


def predict(result: Result, source: Source, request: Request) -> Iterator[pl.DataFrame]:
    """Yield the predictions for each batch of rows."""
    _require_sensible(result, request)
    design = result.design
    needs_noise = request.interval == "prediction" or request.scale == "original"
    variance_model = result.variance_model if needs_noise else None
    designs = [design, *([variance_model.design] if variance_model else [])]
    units = [result.options["panel"]] if "panel" in result.options else []
    observed = outcome_names(result) if request.with_outcomes else []
    source = with_matrices_of(source, designs)
    source = with_lags_of(source, designs, result.options.get("order"), units, observed)
    wanted = [name for each in designs for name in each.specification.kinds]
    source = matching_case(source, (*wanted, result.precision_column, *observed, *request.keep))
    used_columns, weights = match_columns(source, designs), result.precision_column
    if not needs_noise:
        weights = None
    elif weights is not None and weights not in source.names and request.interval is not None:
        raise DataError(
            f"This interval depends on each new row's weight, and the new data has no column "
            f"{weights!r}. Add it, or ask for interval='confidence' on the response's own scale."
        )
    weight_columns = [str(weights)] if weights in source.names else []
    for name in weight_columns:
        require_new_column(source, name, "number")
    if request.scale == "original":
        # The residuals are summarised here, since the work on new rows cannot reach them.
        smearing_of(result)
    modelled = precision_of(result) if variance_model is not None else None
    estimate = replace(result.estimate, equation=folded(result.equation))
    detached = replace(result, estimate=estimate, sample=None, refit=None)

    effects = result.equation.absorbed
    absorbed = [] if effects is None else [part for each in effects.factors for part in each.parts]

    def compute(frame: Frame) -> tuple[Mapping[str, Floats], Mask]:
        precision: Floats | float = 1.0 if weights is None else np.nan
        if weight_columns:
            precision = new_weights(frame, weight_columns[0])
        if modelled is not None:
            precision = modelled(frame)
        for factor in absorbed:
            factor.codes(frame, {}, OR_NULL)  # Refuses a level that the fit never saw.
        flags = outside(frame, design, detached.estimate.tally.ranges)
        columns = predictions_for(detached, frame, request, precision)
        if len(detached.equation.aliases) and detached.equation.absorbed is not None:
            breaks = breaks_dependence(detached.equation, frame)
            flags |= breaks
            columns = {name: np.where(breaks, np.nan, own) for name, own in columns.items()}
        elif len(detached.equation.aliases):
            raw = design.unshifted().block(frame, with_response=False)
            departures, rounding = detached.equation.departures(raw)
            breaks = np.asarray((np.abs(departures) > rounding).any(axis=0))
            flags |= breaks
            # The separated rows broke the dependence too, and nothing finite predicts them.
            if "separated" in detached.estimate.tally.set_aside:
                columns = {name: np.where(breaks, np.nan, own) for name, own in columns.items()}
        return columns, flags

    factors = [(factor, each.constants) for each in designs for factor in each.factors]
    factors += [(factor, {}) for factor in absorbed]
    outcomes = Outcomes.of(result, source, request.scale) if request.with_outcomes else None
    return predicted_tables(
        source,
        used_columns,
        weight_columns,
        request,
        factors,
        compute,
        batch_rows(design),
        curable(design),
        outcomes,
    )


def fitted_and_residuals(result: Result) -> Floats:
    """Both, as two rows, over the rows used."""
    equation = result.equation

    def work(rows: Rows) -> Floats:
        return np.stack([equation.fitted(rows), equation.residuals(rows)])

    return np.concatenate(list(result.rows("A per-row result").stream(work)), axis=1)

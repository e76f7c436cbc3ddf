"""Out-of-sample comparison of any fits on shared folds, with tuning repeated inside each fold."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from betahat.design.frame import Frame, RequiredColumns
from betahat.design.held_frames import holding_frames
from betahat.design.preparation import Roles, learn_sample
from betahat.design.sample import Rows, Sample
from betahat.design.variables.expressions import evaluate
from betahat.design.variables.factors import Factor
from betahat.design.variables.imputation import refilled
from betahat.design.variables.specification import require_column
from betahat.errors import BetahatError, FitError, OptionError, listing, require_choice
from betahat.formula.syntax import unwrap
from betahat.inference.hypotheses.nested import different_data, fullest, shared_sample
from betahat.inference.prediction.noise import precision_of
from betahat.inference.prediction.ranking import rounding_step
from betahat.inference.prediction.smearing import smearing_of
from betahat.inference.prediction.transformation import Transformation, response_transformation
from betahat.inference.resampling.losses import METRICS, OF_EVENTS, HeldOut, WayBack
from betahat.inference.resampling.new_levels import Predictor
from betahat.inference.resampling.paired import paired_errors
from betahat.inference.resampling.placements import Placements, outcomes_at_scores
from betahat.inference.result import Result
from betahat.inference.tables import frame_of
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import times, total
from betahat.linalg.columns import sums_by
from betahat.models.equation import Equation
from betahat.models.protocol import HasSerialErrors
from betahat.models.tuning.folds import Dependence, Folds, over_frames, require_seed

# Sets the outer folds apart from those that a model tunes itself on with the same seed.
_OUTER_SEED = 1 << 32

_Scored = Iterator[tuple[tuple[int, int], Mask, HeldOut]]
"""For each fit and fold: their numbers, which of a batch's rows are in the fold, and those rows."""


@dataclass(frozen=True)
class Ranking:
    """The table, with what its error measures and on what folds."""

    table: pl.DataFrame
    loss: str
    folds: int
    scheme: str
    """What the folds keep together, if anything."""
    has_instruments: bool


def _to_undo(results: Sequence[Result]) -> Sequence[Transformation | None]:
    """Each fit's function of the response, where they share no loss but its squared error."""
    responses = [unwrap(result.design.response) for result in results]
    if len(set(responses)) == 1 and len({result.family.support for result in results}) == 1:
        return [None] * len(results)
    transformations = [*map(response_transformation, results)]
    originals = {each.original for each in transformations}
    if len(originals) > 1:
        names = listing(dict.fromkeys(each.text for each in responses))
        raise OptionError(
            f"The fits model different responses ({names}), so their errors cannot be compared."
        )
    return transformations


def _shared_quantile(
    results: Sequence[Result], undone: Sequence[Transformation | None]
) -> float | None:
    """The quantile whose loss judges the fits, unless all are means. Means count as medians."""
    if all(result.family.quantile is None for result in results):
        return None
    taus = set()
    for result, transformation in zip(results, undone, strict=True):
        tau = result.family.quantile or 0.5
        is_reversed = transformation is not None and not transformation.is_increasing
        taus.add(round(1 - tau if is_reversed else tau, 12))
    if len(taus) > 1 or not all(result.family.is_linear for result in results):
        raise OptionError(
            "The fits predict different things, so their errors cannot be compared. Compare "
            "quantile fits at one tau, or ols, robust and median fits with each other."
        )
    return taus.pop()


def _require_suitable(metric: str, named: Mapping[str, Result]) -> None:
    require_choice("metric", metric, METRICS)
    for name, result in named.items() if metric in OF_EVENTS else ():
        if result.has_event or result.has_trials:
            continue
        if result.estimate.tally.ranges.get(result.design.response.label) != (0, 1):
            raise OptionError(
                f"metric={metric!r} needs a response with two values, and {name} has another. "
                "Use 'mse', 'rmse' or 'mae'."
            )
        if metric == "log_loss":
            raise OptionError(
                f"metric='log_loss' needs probabilities, and {name} can predict outside 0 to 1. "
                "Use 'brier' or 'auc'."
            )


def _factors_of(result: Result) -> list[Factor]:
    """The factors that have an effect for each level, absorbed or not."""
    absorbed = result.equation.absorbed
    parts = [] if absorbed is None else [part for each in absorbed.factors for part in each.parts]
    return [*result.design.factors, *parts]


def _shared_folds(
    results: Sequence[Result], dependence: Dependence, folds: int | str, seed: int
) -> tuple[Folds, Sample]:
    """The folds, and the rows of every fit with all the columns that any of them needs."""
    named = [folds] if isinstance(folds, str) else []
    roles = Roles(cluster=dependence.clusters, order=dependence.order, panel=dependence.panel)
    others = filter(None, [dependence.order, dependence.panel])
    base = fullest(results, [*named, *dependence.clusters, *others])
    sample = shared_sample(results, base, "Comparing")
    sample = replace(
        sample,
        used_columns=sample.used_columns | roles.used_columns(sample.source),
        stages=(),
        signature=None,
        basis=None,
    )
    if not isinstance(folds, str):
        factors = [*map(_factors_of, results)]
        outer = require_seed(seed) + _OUTER_SEED
        return Folds.of(sample, folds, outer, dependence, factors), sample
    column = RequiredColumns({}, (require_column(sample.source, "folds", folds),))
    used_columns = sample.used_columns | column
    learnt = learn_sample(sample.source, sample.design.specification, used_columns, [folds])
    if learnt.counted.used != sample.counted.used:
        raise OptionError(f"folds={folds!r} is missing in rows that the fits use. Fill it in.")
    sample = replace(sample, used_columns=used_columns, groupings=learnt.groupings)
    return Folds.of(sample, folds, seed), sample


def _folds_for(result: Result, folds: Folds, sample: Sample) -> tuple[Folds, RequiredColumns]:
    """The shared folds as a fit's own data can give them, and the columns that this takes."""
    name = None if folds.column is None else folds.column.variable.label
    labels = [*filter(None, [folds.cluster, name])]
    numbers = {name: sample.used_columns.numbers[name] for name in filter(None, [folds.order])}
    columns = RequiredColumns(numbers, tuple(labels))
    if set(columns.names) <= set(result.rows("Cross-validation").source.names):
        return folds, columns
    rows, codes = over_frames(sample, lambda frame: ([frame.index], [folds.codes(frame)]))
    by_number = Folds(folds.count, dealt=(np.concatenate(rows), np.concatenate(codes)))
    return by_number, RequiredColumns({})


def _losses_by_fold(sample: Sample, folds: Folds, equation: Equation) -> Floats:
    def work(frame: Frame) -> Floats:
        weights = times(frame.precision, frame.average_weights)
        link = equation.link(equation.x(frame), frame)
        losses = times(HeldOut(equation, link, frame).own_losses(), weights)
        return sums_by(folds.codes(frame), losses, folds.count)

    return over_frames(sample, work)


def _training_subsets(result: Result, folds: Folds, sample: Sample) -> list[RequiredColumns]:
    """What keeps a fit's own rows outside each fold, once they prove to be the shared rows."""
    own_folds, columns = _folds_for(result, folds, sample)
    own = result.rows("Cross-validation")
    # Any pass checks that the rows are still those of the fit.
    own.reduce(lambda _: 0)
    own = replace(own, used_columns=own.used_columns | columns)
    here = _losses_by_fold(own, own_folds, result.equation)
    there = _losses_by_fold(sample, folds, result.equation)
    if not np.allclose(here, there, rtol=1e-6, atol=0):
        raise different_data()
    return [replace(columns, keep=partial(own_folds.trains, fold)) for fold in range(folds.count)]


def _criteria(result: Result, undone: Transformation | None) -> tuple[float, float]:
    """AIC and BIC where they exist, with the Jacobian that puts them on the original scale."""
    measures, constants = result.estimate.measures(), result.design.constants
    # Estimated weights are parameters too, which these criteria do not count.
    if "aic" not in measures or result.variance_model is not None:
        return np.nan, np.nan
    # A restricted likelihood cannot rank fits with different terms.
    if isinstance(result.estimate, HasSerialErrors):
        return np.nan, np.nan
    if undone is None or not undone.steps:
        return measures["aic"], measures["bic"]

    def work(rows: Rows) -> float:
        logs = undone.log_jacobian(evaluate(undone.original, rows.frame, constants))
        return float(total(logs, rows.frame.average_weights))

    jacobian = result.rows("Comparing").reduce(work)
    if not np.isfinite(jacobian):
        # As for the root of a count of zero, where the density is infinite.
        return np.nan, np.nan
    return measures["aic"] - 2 * jacobian, measures["bic"] - 2 * jacobian


@holding_frames()
def _refit(
    name: str, result: Result, training: RequiredColumns, fold: int, is_undone: bool
) -> tuple[Predictor, WayBack | None]:
    assert result.refit is not None
    try:
        again = result.refit.in_fold(training)
    except BetahatError as error:
        raise FitError(f"{name} cannot be fitted without fold {fold + 1}. {error}") from error
    way_back = None
    if is_undone:
        way_back = smearing_of(again) if again.family.is_linear else None, precision_of(again)
    return Predictor.of(again), way_back


def _held_out(
    folds: Folds, refits: Mapping[int, Sequence[tuple[Predictor, WayBack | None]]], frame: Frame
) -> _Scored:
    codes = folds.codes(frame)
    for fold in np.unique(codes).tolist():
        part = frame.where(inside := codes == fold)
        for place, (predictor, back) in enumerate(refits[fold]):
            own = refilled(part, predictor.equation.design.filling)
            yield (place, fold), inside, HeldOut(predictor.equation, predictor(own), own, back)


def _placements(
    results: Sequence[Result], sample: Sample, scored: Callable[[Frame], _Scored]
) -> dict[tuple[int, int], Placements]:
    """A rank depends on all of a fold's rows, so it takes a pass of its own."""
    steps = [rounding_step(each, each.rows("Cross-validation")) for each in results]
    sums = over_frames(
        sample,
        lambda frame: {
            key: outcomes_at_scores(rows, steps[key[0]]) for key, _, rows in scored(frame)
        },
    )
    return {key: Placements.of(own, steps[key[0]]) for key, own in sums.items()}


def _loss_name(
    result: Result, undone: Transformation | None, tau: float | None, metric: str | None
) -> str:
    if metric in OF_EVENTS:
        return OF_EVENTS[metric]
    if metric is not None:
        measure = METRICS[metric]
    elif tau is not None:
        measure = METRICS["mae"] if tau == 0.5 else f"mean check loss at tau {tau:g}"
    elif result.family.is_linear or undone is not None:
        measure = METRICS["mse"]
    else:
        return "mean deviance"
    return f"{measure} of {(result.design.response if undone is None else undone.original).label}"


def compare(
    named: Mapping[str, Result], folds: int | str, seed: int, metric: str | None = None
) -> Ranking:
    """Rank fits by their error on held-out rows, and say where the ranking is within noise."""
    results = list(named.values())
    undone = _to_undo(results)
    if metric is not None:
        _require_suitable(metric, named)
    tau = None if metric else _shared_quantile(results, undone)
    for result in results:
        result.rows("Cross-validation")
    if len({(r.precision_column, r.sampling_column, r.options.get("counts")) for r in results}) > 1:
        raise OptionError("The fits use different weights or counts, so errors cannot be compared.")
    dependence = Dependence.of(*(result.options for result in results))
    shared, sample = _shared_folds(results, dependence, folds, seed)
    subsets = [_training_subsets(result, shared, sample) for result in results]
    sizes = over_frames(sample, lambda frame: sums_by(shared.codes(frame), None, shared.count))
    refits = {
        fold: [
            _refit(name, result, own[fold], fold, transformation is not None)
            for (name, result), own, transformation in zip(
                named.items(), subsets, undone, strict=True
            )
        ]
        for fold in shared.filled(sizes).tolist()
    }
    count, scored = len(results), partial(_held_out, shared, refits)
    placements = _placements(results, sample, scored) if metric == "auc" else {}

    def losses(frame: Frame) -> Floats:
        found = np.zeros((count, frame.size))
        for (place, fold), inside, rows in scored(frame):
            if placements:
                found[place, inside] = placements[place, fold](rows)
            else:
                found[place, inside] = rows.losses(metric) if metric else rows.own_losses(tau)
        return found

    errors = paired_errors(sample, losses, count, dependence.given(sample))
    verdicts = np.where(errors.is_worse, "worse", "within noise of the best").astype(object)
    verdicts[errors.best] = "best"
    if metric == "rmse":
        errors = errors.of_roots()
    aic, bic = np.array([*map(_criteria, results, undone)]).T
    if len({result.family.is_discrete for result in results}) > 1:
        # A probability and a density are in different units.
        aic = bic = np.full(count, np.nan)
    table = frame_of(
        {
            "model": list(named),
            "cv_error": errors.means,
            "std_error": errors.standard_errors,
            "difference": errors.differences,
            "difference_se": errors.difference_errors,
            "verdict": verdicts.tolist(),
            "aic": aic,
            "bic": bic,
        }
    )
    if metric in ("auc", "accuracy"):
        table.insert_column(1, (1 - table["cv_error"]).alias(metric))
    loss = _loss_name(results[0], undone[0], tau, metric)
    has_instruments = any(each.design.specification.terms.endogenous for each in results)
    table = table.sort("cv_error", maintain_order=True)
    return Ranking(table, loss, len(refits), shared.scheme, has_instruments)

"""Out-of-sample comparison of any fits on shared folds, with tuning repeated inside each fold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from betahat.design.frame import Frame, RequiredColumns
from betahat.design.matrix.design import Design
from betahat.design.preparation import learn_sample
from betahat.design.sample import Rows, Sample
from betahat.design.variables.expressions import evaluate
from betahat.design.variables.specification import require_column
from betahat.errors import BetahatError, FitError, OptionError, listing
from betahat.formula.syntax import unwrap
from betahat.inference.distributions import t_critical
from betahat.inference.hypotheses.nested import different_data, shared_sample
from betahat.inference.prediction.smearing import Smearing, smearing_of
from betahat.inference.prediction.transformation import Transformation, response_transformation
from betahat.inference.result import Result
from betahat.inference.tables import frame_of
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import sums_by, times, total
from betahat.models.equation import Equation
from betahat.models.tuning.folds import Folds
from betahat.sources.forking import require_polars_threads

# Sets the outer folds apart from those that a model tunes itself on with the same seed.
_OUTER_SEED = 1 << 32


@dataclass(frozen=True)
class Ranking:
    """The table, with what its error measures and on how many folds."""

    table: pl.DataFrame
    loss: str
    folds: int


def _logs_to_undo(results: Sequence[Result]) -> list[Transformation | None]:
    """For responses that differ only by a log, each fit's log; otherwise none is undone."""
    responses = [unwrap(result.design.response) for result in results]
    if len(set(responses)) == 1 and len({result.family.name for result in results}) == 1:
        return [None] * len(results)
    logs = [*map(response_transformation, results)]
    originals = {log.original for log in logs}
    if len(originals) > 1 or not all(result.family.is_linear for result in results):
        raise OptionError(
            f"The fits model different responses ({listing(each.text for each in responses)}) or "
            "treat them differently, so their errors cannot be compared."
        )
    return [*logs]


def _losses(equation: Equation, frame: Frame, smearing: Smearing | None) -> Floats:
    """Each row's squared error or deviance."""
    design = equation.design
    link = equation.link(equation.x(frame), frame)
    if design.event is not None:
        outcomes = design.event.codes(frame, design.constants).astype(np.float64)
        return equation.family.assess(outcomes, link)[0]
    if smearing is None:
        return equation.family.assess(evaluate(design.response, frame, design.constants), link)[0]
    observed = evaluate(smearing.transformation.original, frame, design.constants)
    return np.square(observed - smearing.mean(link))


def _training(folds: Folds, fold: int, frame: Frame) -> Mask:
    picked: Mask = folds.codes(frame) != fold
    return picked


def _shared_folds(sample: Sample, folds: int | str, seed: int) -> tuple[Folds, Sample]:
    if not isinstance(folds, str):
        return replace(Folds.of(sample, folds, seed), seed=seed + _OUTER_SEED), sample
    used_columns = sample.used_columns | RequiredColumns(
        {}, (require_column(sample.source, "folds", folds),)
    )
    learnt = learn_sample(sample.source, sample.design.specification, used_columns, [folds])
    if learnt.counted.used != sample.counted.used:
        raise OptionError(f"folds={folds!r} is missing in rows that the fits use. Fill it in.")
    return Folds.of(learnt, folds, seed), replace(sample, used_columns=used_columns)


def _criteria(
    results: Sequence[Result], logs: Sequence[Transformation | None], sample: Sample
) -> Floats:
    """AIC and BIC where they exist, with the Jacobian that puts a log on the original scale."""
    values = np.full((len(results), 2), np.nan)
    for index, (result, log) in enumerate(zip(results, logs, strict=True)):
        measures, design = result.estimate.measures(), result.design
        # Estimated weights are parameters too, which these criteria do not count.
        if "aic" in measures and result.variance_model is None:
            values[index] = measures["aic"], measures["bic"]
            if log is not None:
                values[index] += 2 * sample.reduce(partial(_log_jacobian, design, log))
    return values


def _log_jacobian(design: Design, log: Transformation, rows: Rows) -> float:
    logs = log.log_jacobian(evaluate(log.original, rows.frame, design.constants))
    return -float(total(logs, rows.frame.average_weights))


def compare(named: Mapping[str, Result], folds: int | str, seed: int) -> Ranking:
    """Rank fits by their error on held-out rows, and say where the ranking is within noise."""
    require_polars_threads()
    results = list(named.values())
    logs = _logs_to_undo(results)
    for result in results:
        result.rows("Cross-validation")
    if len({(r.options.get("weights"), r.options.get("counts")) for r in results}) > 1:
        raise OptionError("The fits use different weights or counts, so errors cannot be compared.")
    shared, sample = _shared_folds(shared_sample(results, results[0], "Comparing"), folds, seed)
    fitted = [(result.equation, result.variance_model is None) for result in results]

    def own_deviances(rows: Rows) -> tuple[Floats, Floats]:
        frame = rows.frame
        weights = times(frame.precision, frame.average_weights)
        deviances = [total(_losses(equation, frame, None), weights) for equation, _ in fitted]
        return np.array(deviances), sums_by(shared.codes(frame), None, shared.count)

    deviances, sizes = sample.reduce(own_deviances)
    for result, deviance, (_, checkable) in zip(results, deviances, fitted, strict=True):
        if checkable and not math.isclose(
            deviance, result.estimate.deviance, rel_tol=1e-6, abs_tol=1e-18
        ):
            raise different_data()

    fold_column = (folds,) if isinstance(folds, str) else ()
    refits: dict[int, list[tuple[Equation, Smearing | None]]] = {}
    for fold in np.flatnonzero(sizes).tolist():
        for (name, result), log in zip(named.items(), logs, strict=True):
            assert result.refit is not None
            try:
                again = result.refit(
                    RequiredColumns({}, fold_column, keep=partial(_training, shared, fold))
                )
            except BetahatError as error:
                raise FitError(
                    f"{name} cannot be fitted without fold {fold + 1}. {error}"
                ) from error
            smearing = smearing_of(again) if log else None
            refits.setdefault(fold, []).append((again.equation, smearing))

    def held_out(rows: Rows) -> tuple[Floats, Floats, float]:
        frame, codes = rows.frame, shared.codes(rows.frame)
        losses = np.zeros((len(logs), frame.size))
        for fold, own in refits.items():
            inside = codes == fold
            part = frame.where(inside)
            losses[:, inside] = [_losses(e, part, s) for e, s in own]
        precision = np.ones(frame.size) if rows.precision is None else rows.precision
        losses *= precision
        gaps = losses[:, None] - np.vstack([losses, 0 * precision])
        return (
            total(gaps, frame.counts),
            total(gaps * gaps, frame.counts),
            total(precision, frame.counts),
        )

    sums, squares, weight = sample.reduce(held_out, extra_width=2 * len(logs) ** 2)
    nobs = sample.counted.nobs
    means = sums / weight
    errors = np.sqrt(np.maximum(squares - sums * sums / nobs, 0) * nobs / (nobs - 1)) / weight
    best = int(means[:, -1].argmin())
    worse = means[:, best] > t_critical(0.95, nobs - 1) * errors[:, best]
    verdicts = np.where(worse, "worse", "within noise of the best").astype(object)
    verdicts[best] = "best"
    criteria = _criteria(results, logs, sample)
    table = frame_of(
        {
            "model": list(named),
            "cv_error": means[:, -1],
            "std_error": errors[:, -1],
            "difference": means[:, best],
            "difference_se": errors[:, best],
            "verdict": verdicts.tolist(),
            "aic": criteria[:, 0],
            "bic": criteria[:, 1],
        }
    )
    log = next(filter(None, logs), None)
    response = log.original if log else results[0].design.response
    loss = (
        f"mean squared error of {response.label}"
        if results[0].family.is_linear
        else "mean deviance"
    )
    return Ranking(table.sort("cv_error", maintain_order=True), loss, len(refits))

"""Selection and the lasso, for a fit of many terms. Each must lower the held-out error."""

from collections.abc import Iterator

from betahat.diagnostics.crowding import has_many_terms
from betahat.diagnostics.repair.trials import Trial
from betahat.errors import BetahatError
from betahat.inference.resampling.comparison import compare
from betahat.inference.updating import Update
from betahat.models.protocol import HasLikelihood

# Each is fitted again in every fold, which must stay quick beside the checks themselves.
_FOLDS, _MOST_FOR_BEST_SUBSETS, _MOST_COLUMNS, _MOST_CELLS = 5, 20, 300, 500_000
_WORTHWHILE = 0.97
# Overfitting adds about 2 p / n to the held-out error, so with fewer rows there is room to gain.
_MANY_ROWS_FOR_EACH = 2 / (1 - _WORTHWHILE)


def _updates(start: Trial) -> dict[str, Update]:
    result = start.result
    lasso = {"Shrink the estimates with the lasso": Update(None, "lasso")}
    if not result.family.is_linear:
        return lasso
    is_small = result.equation.rank <= _MOST_FOR_BEST_SUBSETS and result.estimate.df_residual > 0
    search = Update(None, "select", {} if is_small else {"method": "forward"})
    return {"Choose among the terms": search, **lasso}


def _held_out_errors(**trials: Trial) -> dict[str, float] | None:
    try:
        table = compare({name: each.result for name, each in trials.items()}, _FOLDS, seed=0).table
    except BetahatError:
        return None
    errors = dict(table.select("model", "cv_error").iter_rows())
    return None if None in errors.values() else errors


def _predicts_better(trial: Trial, start: Trial) -> bool:
    errors = _held_out_errors(old=start, new=trial)
    return errors is not None and errors["new"] < _WORTHWHILE * errors["old"]


def _hardly_overfits(start: Trial) -> bool:
    """No fit of the same columns predicts held-out rows better than this one fits its own."""
    result, estimate = start.result, start.result.estimate
    is_least = result.model.name == "ols" or isinstance(estimate, HasLikelihood)
    is_plain = is_least and not (result.weighted or result.sampling_column or result.has_trials)
    if not is_plain or estimate.tally.nobs < _MANY_ROWS_FOR_EACH * result.equation.rank:
        return False
    errors = _held_out_errors(old=start)
    return (
        errors is not None and estimate.deviance / estimate.tally.nobs > _WORTHWHILE * errors["old"]
    )


def simpler_fits(start: Trial) -> Iterator[tuple[str, Update, Trial]]:
    """The title, change and fit of each that predicts better, with its search repeated by fold."""
    result = start.result
    width = len(result.design.names)
    is_quick = width <= _MOST_COLUMNS and width * result.estimate.tally.used <= _MOST_CELLS
    if not (has_many_terms(result) and is_quick) or result.family.quantile is not None:
        return
    for title, update in _updates(start).items():
        if (trial := start.after(update)) is None:
            continue
        if _hardly_overfits(start):
            return
        if _predicts_better(trial, start):
            yield title, update, trial

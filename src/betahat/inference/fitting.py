"""From a registered model and its options to a result: the one way through every fit."""

from dataclasses import replace
from functools import cache

from betahat.design.frame import RequiredColumns
from betahat.design.held_frames import holding_frames
from betahat.inference.covariance.options import CovarianceOptions, covariance_options
from betahat.inference.covariance.sandwich import covariance_of, implied_covariance
from betahat.inference.dynamics import dynamic_panel_warnings
from betahat.inference.result import Refit, Result
from betahat.models.options import LEARNT_ON, Options, fills
from betahat.models.protocol import HasBread, HasScores
from betahat.models.registration import Fitted, Model
from betahat.sources.source import Source


def result_of(
    model: Model,
    options: Options,
    fitted: Fitted,
    errors: CovarianceOptions | None,
    refit: Refit | None = None,
) -> Result:
    """Add the covariance that `errors` asks for; without it, the one that the model implies."""
    estimate, sample = fitted.estimate, fitted.sample
    covariance, about_errors = None, list[str]()
    if errors is not None and isinstance(estimate, HasScores):
        if fitted.variance_model is not None and errors.kind is None and not errors.cluster:
            # Estimated weights are never quite the precisions that classical errors assume.
            errors = replace(errors, kind="HC3")
        covariance, about_errors = covariance_of(estimate, sample.unwatched(), errors)
    elif isinstance(estimate, HasBread):
        covariance = implied_covariance(estimate)
    return Result(
        model=model,
        options=options,
        estimate=estimate,
        covariance=covariance,
        notes=(*sample.source.notes, *sample.notes),
        warnings=(
            *sample.warnings,
            *estimate.warnings(),
            *dynamic_panel_warnings(estimate, options),
            *about_errors,
        ),
        variance_model=fitted.variance_model,
        validation=fitted.validation,
        settings=fitted.settings,
        selection=fitted.selection,
        sample=sample,
        refit=refit,
    )


@holding_frames()
def fit_model(
    model: Model, formula: str, source: Source, options: Options, fitted: Fitted | None = None
) -> Result:
    """Fit all rows, unless they are `fitted` already, and keep the means to fit only some."""
    errors = covariance_options(options)
    estimator = cache(lambda: model.estimator(formula, source, options))

    def refit(subset: RequiredColumns, errors: CovarianceOptions | None) -> Result:
        return result_of(model, options, estimator()(subset), errors)

    def in_fold(training: RequiredColumns) -> Result:
        if not fills(options):
            return refit(training, None)
        own = model.estimator(formula, source, {**options, LEARNT_ON: training})
        return result_of(model, options, own(training), None)

    again = Refit(formula, source, refit, in_fold)
    return result_of(model, options, fitted or estimator()(None), errors, again)

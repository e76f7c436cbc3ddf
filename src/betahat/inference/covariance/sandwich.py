"""Classical and heteroscedasticity-robust covariances, and the choice among all kinds."""

from dataclasses import replace
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import OptionError, listing
from betahat.inference.covariance.jackknife import (
    is_contradicted,
    leverage_forms,
    with_effective_rows,
)
from betahat.inference.covariance.matrix import Covariance
from betahat.inference.covariance.options import OVER_TIME, CovarianceOptions
from betahat.inference.covariance.scores import Meat, RowScores, sandwiched
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, times
from betahat.models.protocol import (
    HasBread,
    HasInstruments,
    HasLeverage,
    HasRobustnessWeights,
    HasScores,
)

FULL_LEVERAGE = 1 - 1e-10


def hc_factor(kind: str, leverages: Floats) -> Floats:
    """What HC2 or HC3 multiplies a squared residual by; zero for a row fitted exactly."""
    spare = 1 - leverages
    if not leverages.max(initial=0.0) < FULL_LEVERAGE:
        spare[~(leverages < FULL_LEVERAGE)] = np.inf
    return np.reciprocal(spare if kind == "HC2" else np.square(spare, out=spare), out=spare)


def _exact_rows(estimate: HasLeverage, rows: Rows) -> list[int]:
    exact = np.flatnonzero(estimate.leverages(rows) >= FULL_LEVERAGE)
    return rows.frame.index[exact].tolist() if len(exact) else []


def _leverage_one(sample: Sample, rows: list[int]) -> str:
    places = [*map(sample.source.locate, rows[:10]), *rows[10:]]
    return f"Leverage is 1 in {listing(places)}: the fit passes through it whatever its response"


def _blank_terms(estimate: HasScores, covariance: Covariance) -> list[str]:
    names = estimate.equation.names
    return [names[at] for at in np.flatnonzero(np.isnan(covariance.term_errors))]


def _zero_warnings(estimate: HasScores, covariance: Covariance) -> list[str]:
    if not estimate.df_residual or not (names := _blank_terms(estimate, covariance)):
        return []
    return [
        f"There is no standard error for {listing(names)}: the {covariance.kind} variance is zero, "
        "because the rows that it rests on are fitted exactly. Merge rare levels, or use classical "
        "errors, which pool all rows."
    ]


def _is_singular(covariance: Covariance) -> bool:
    assert covariance.rounding is not None
    try:
        np.linalg.cholesky(covariance.matrix - np.diag(covariance.rounding))
    except np.linalg.LinAlgError:
        return True
    return False


def _unadjusted_warnings(estimate: HasScores, sample: Sample, covariance: Covariance) -> list[str]:
    """HC0 and HC1 take no leverages, but a row of leverage 1 leaves them singular."""
    warnings = _zero_warnings(estimate, covariance)
    if not isinstance(estimate, HasLeverage) or not estimate.df_residual:
        return warnings
    if not _is_singular(covariance) or not (rows := sample.reduce(partial(_exact_rows, estimate))):
        return warnings
    return [
        f"{_leverage_one(sample, rows)}, so {covariance.kind} leaves its error out. A standard "
        "error that rests on it is too small, or null if nothing is left. Merge rare levels, or "
        "choose vcov='HC3'.",
        *warnings,
    ]


def _heteroscedastic(
    estimate: HasScores, sample: Sample, kind: str
) -> tuple[Covariance, list[str]]:
    adjusted = None if kind in ("HC0", "HC1") else estimate.require(HasLeverage, kind)
    if adjusted is not None and not adjusted.knows_leverage:
        raise OptionError(
            f"{kind} needs each row's leverage, which is out of reach with two large absorbed "
            "factors. Choose vcov='HC1', or cluster=."
        )

    def work(rows: Rows) -> tuple[Floats, Floats | None, list[int]]:
        scores = estimate.scores(rows)
        squares = times(np.square(scores.multipliers), rows.frame.counts)
        if adjusted is None:
            return scores.block.gram(squares), None, []
        leverages = (adjusted.observed_leverages if kind == "HCJ" else adjusted.leverages)(rows)
        meat = scores.block.gram(times(squares, hc_factor(kind, leverages)))
        exact = np.flatnonzero(leverages >= FULL_LEVERAGE)
        if not len(exact):
            return meat, None, []
        weights = estimate.working_weights(rows)
        own = None if weights is None else weights[exact]
        return meat, scores.block.take(exact).gram(own), rows.frame.index[exact].tolist()

    meat, exact_gram, exact_rows = sample.reduce(work, extra_width=sample.design.dense_width)
    if kind == "HC1":
        meat *= estimate.tally.nobs / max(estimate.df_residual, 1)
    description = f"heteroscedasticity-robust ({kind})"
    covariance = sandwiched(estimate, Meat(kind, description, meat, estimate.test_df))
    if adjusted is None:
        return covariance, _unadjusted_warnings(estimate, sample, covariance)
    if exact_gram is None:
        return covariance, _zero_warnings(estimate, covariance)
    unknowable = estimate.bread @ exact_gram @ estimate.bread - 1e-9 * estimate.bread
    covariance = replace(covariance, unknowable=unknowable)
    errors = covariance.standard_errors(Block(estimate.equation.term_rows.T))
    covariance = replace(covariance, term_errors=errors)
    return covariance, [
        f"{_leverage_one(sample, exact_rows)}, so {kind} has no standard error for "
        f"{listing(_blank_terms(estimate, covariance))}. Merge rare levels, or drop such rows."
    ]


def dependent_meat(scores: RowScores, sample: Sample, options: CovarianceOptions) -> Meat:
    """The covariance of the sum of any scores, allowing for the clusters or else for time."""
    from betahat.inference.covariance.autocorrelation import for_panel, hac_meat
    from betahat.inference.covariance.clusters import cluster_meat

    options = for_panel(options, sample)
    if options.cluster:
        return cluster_meat(scores, sample, options.cluster)
    return hac_meat(scores, sample, options)


def _over_time(
    estimate: HasScores, sample: Sample, options: CovarianceOptions
) -> tuple[Covariance, list[str]]:
    from betahat.inference.covariance.autocorrelation import for_panel, hac_meat
    from betahat.inference.covariance.clusters import clustered

    settled = for_panel(options, sample)
    if settled.cluster:
        covariance, warnings = clustered(estimate, sample, settled)
    else:
        covariance = sandwiched(
            estimate, hac_meat(RowScores.of_estimate(estimate), sample, settled)
        )
        warnings = _zero_warnings(estimate, covariance)
    if settled.kind == options.kind:
        return covariance, warnings
    description = f"HAC at every lag, as {covariance.description}"
    return replace(covariance, kind="HAC", description=description), warnings


def implied_covariance(estimate: HasBread) -> Covariance:
    """The covariance that the model implies: for most, the dispersion times the bread."""
    kind, (matrix, variances) = estimate.covariance_kind, estimate.implied()
    description = estimate.covariance_description or kind
    covariance = Covariance(kind, description, matrix, np.sqrt(variances), estimate.test_df)
    if not isinstance(estimate, HasRobustnessWeights) or estimate.why_no_errors:
        return covariance
    forms = estimate.leverage_form, estimate.weighted_inverse
    return with_effective_rows(covariance, estimate, *forms)


def _jackknife(
    estimate: HasScores, sample: Sample, usual: tuple[Covariance, list[str]] | None = None
) -> tuple[Covariance, list[str]]:
    """HCJ; or the `usual` errors and their warnings, for as long as it bears them out."""
    leveraged = estimate.require(HasLeverage, "HCJ")
    if estimate.equation.absorbed is not None or isinstance(estimate, HasInstruments):
        raise OptionError("HCJ does not suit absorbed effects or instruments. Choose vcov='HC3'.")
    found, warnings = _heteroscedastic(
        replace(estimate, bread=leveraged.observed_bread), sample, "HCJ"
    )
    if usual is not None and not is_contradicted(usual[0], found, estimate.tally.nobs):
        return usual
    reason = "" if usual is None else f", since {usual[0].kind} errors are too small here"
    found = replace(found, description=f"jackknife (HCJ){reason}")
    if not estimate.df_residual:
        return found, warnings
    return with_effective_rows(found, estimate, *leverage_forms(leveraged, sample)), warnings


def _default_kind(estimate: HasScores, sample: Sample) -> str:
    """Classical errors would take sampling weights for precisions."""
    kind = estimate.equation.family.default_vcov
    if kind == "classical" and sample.used_columns.sampling_weights is None:
        return kind
    # Beside absorbed effects, HC3 overcorrects by the share of rows that each effect takes.
    is_plain = isinstance(estimate, HasLeverage) and estimate.equation.absorbed is None
    return "HC3" if is_plain else "HC1"


def covariance_of(
    estimate: HasScores, sample: Sample, options: CovarianceOptions
) -> tuple[Covariance, list[str]]:
    """The chosen covariance, and any warnings about it."""
    kind = options.kind or _default_kind(estimate, sample)
    is_guarded = options.kind is None and estimate.equation.family.has_guarded_errors
    if (is_guarded or kind == "HCJ") and not options.cluster and not estimate.why_no_errors:
        usual = covariance_of(estimate, sample, replace(options, kind=kind)) if is_guarded else None
        with sample.between_passes():
            return _jackknife(estimate, sample, usual)
    if (kind == "classical" and not options.cluster) or estimate.why_no_errors:
        return implied_covariance(estimate), []
    with sample.between_passes():
        if options.cluster:
            from betahat.inference.covariance.clusters import clustered

            return clustered(estimate, sample, options)
        if options.kind in OVER_TIME:
            return _over_time(estimate, sample, options)
        return _heteroscedastic(estimate, sample, kind)

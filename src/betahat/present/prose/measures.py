"""The fit as a whole, and how far to trust it, in a few sentences."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from betahat.errors import counted
from betahat.inference.result import Result
from betahat.models.protocol import HasBread, HasInstruments, HasPath, HasPosterior
from betahat.present.document.numbers import percent, plain, share
from betahat.present.prose import naming
from betahat.present.prose.instruments import instrument_cautions
from betahat.present.prose.readings import as_percent
from betahat.present.prose.resistant import resistant_fit


def _is_known(measures: Mapping[str, Any], key: str) -> bool:
    return math.isfinite(measures.get(key, math.nan))


def fit_sentences(result: Result, measures: Mapping[str, Any]) -> Iterator[str]:
    """How much the model accounts for, and how it was tuned."""
    response = result.design.response.label
    sample = f"In these {counted(result.estimate.tally.nobs, 'observation')}"
    if result.family.quantile is not None:
        yield from resistant_fit(result, measures)
    elif isinstance(result.estimate, HasInstruments):
        yield "With instruments, R-squared is no guide to a fit, and can be negative."
        return
    elif measures.get("r_squared", math.nan) >= 0:
        what = f"{'weighted variation' if result.weighted else 'variation'} in {response}"
        if result.design.specification.terms.offsets:
            what += " less the offset"
        if not result.design.intercept and result.equation.absorbed is None:
            what += " about zero, not about its mean"
        yield (
            f"{sample} the model accounts for {as_percent(measures['r_squared'])} of the {what} "
            f"(R-squared {share(measures['r_squared'], 3)})."
        )
    elif _is_known(measures, "pseudo_r_squared"):
        removed = as_percent(measures["pseudo_r_squared"])
        terms = "terms" if result.equation.absorbed is None else "terms and absorbed effects"
        yield f"{sample} the {terms} remove {removed} of the deviance (a pseudo R-squared)."
    if _is_known(measures, "sigma"):
        row, factor = naming.typical_row(result)
        name = "sigma" if row == "row" else "sigma over the root of that weight"
        miss = plain(factor * measures["sigma"])
        yield f"A {row} typically misses its fitted value by {miss} ({name})."
    if _is_known(measures, "auc"):
        yield (
            "The model ranks a row with the event above one without it "
            f"{as_percent(measures['auc'])} of the time (the AUC; guessing gives 50%)."
        )
    if _is_known(measures, "within_r_squared"):
        within = as_percent(measures["within_r_squared"])
        yield f"Of what the absorbed effects leave, the terms account for {within}."
    if _is_known(measures, "rho"):
        yield (
            f"Each error has a correlation of {plain(measures['rho'])} (rho) with that of the "
            "period before, which the estimates and intervals allow for."
        )
    if result.has_trials:
        yield f"Here {naming.successes(result)}, and every trial is taken to be independent."
    if _is_known(measures, "theta"):
        yield (
            f"Theta is {plain(measures['theta'])}: the smaller it is, the more the counts vary "
            "beyond Poisson's."
        )
    elif (
        result.family.has_dispersion
        and not result.family.is_linear
        and _is_known(measures, "dispersion")
    ):
        row, factor = naming.typical_row(result)
        spread = plain(100 * factor * measures["dispersion"] ** 0.5)
        yield f"The standard deviation of a {row} is about {spread}% of its mean."
    if isinstance(estimate := result.estimate, HasPath):
        yield (
            f"A penalty of {plain(estimate.penalty)} pulls the estimates towards zero, accepting "
            f"some bias for steadier predictions. {estimate.why_not(HasBread)}"
        )
    if _is_known(measures, "cv_error"):
        loss = "squared error" if result.family.is_linear else "deviance"
        yield (
            f"On held-out rows the mean {loss} was {plain(measures['cv_error'])}, which is "
            "slightly optimistic, as the same rows chose the penalty."
        )
    if "degree" in result.settings and result.validation is not None:
        yield (
            f"Cross-validation chose degree {result.validation.chosen + 1}. Outside the data, a "
            "polynomial soon goes astray."
        )


def caution_sentences(result: Result, level: float) -> Iterator[str]:
    """What the statements are, and what their intervals rest on."""
    if isinstance(result.estimate, HasInstruments):
        yield from instrument_cautions(result, result.estimate.first_stage, level)
    else:
        yield "These are associations: the fit alone cannot say what changing a variable would do."
    if absorbed := result.design.specification.terms.absorbed:
        within = " or within ".join(map(":".join, absorbed))
        yield f"The absorbed effects rule out only what is constant within {within}."
    if isinstance(result.estimate, HasPosterior):
        yield f"Brackets hold {percent(level)} credible intervals, given the model and the prior."
    elif isinstance(result.estimate, HasBread) and result.estimate.why_no_errors:
        return
    elif result.covariance is not None:
        yield (
            f"Brackets hold {percent(level)} intervals, from standard errors that are "
            f"{result.covariance.description}; the checks test what they assume."
        )

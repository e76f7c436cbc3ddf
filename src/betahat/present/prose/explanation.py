"""A fit in plain language."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from betahat.errors import counted, listing
from betahat.inference.result import Result
from betahat.inference.summaries import glance
from betahat.models.protocol import (
    HasBread,
    HasLikelihood,
    HasPath,
    HasPosterior,
)
from betahat.present.document.document import Document
from betahat.present.document.numbers import p_phrase, percent, plain, share
from betahat.present.document.parts import Heading, Paragraph
from betahat.present.prose import naming
from betahat.present.prose.readings import Reader

_MOST_TERMS = 15


def _as_percent(value: float) -> str:
    return f"{plain(100 * float(share(value, 3)), 15)}%"


def _opening(result: Result, reader: Reader) -> Iterator[str]:
    outcome = (
        f"the chance that {naming.event(result)}"
        if result.has_event
        else result.design.response.label
    )
    if result.has_trials:
        outcome = f"the chance of success in a trial ({naming.successes(result)})"
    predictors = f" in terms of {listing(reader.uses)}" if reader.uses else ""
    others = ", with the other terms held fixed" * (len(reader.uses) > 1)
    yield (
        f"The model describes {outcome}{predictors}, from "
        f"{counted(result.estimate.tally.nobs, 'observation')}. Each statement compares rows of "
        f"the data{others}. These are associations: the fit alone cannot say what would happen if "
        "a variable were changed."
    )
    if reader.log is not None:
        yield (
            "Because the response is a log, differences are percentages, and 'typical' means the "
            "geometric mean, which lies below the ordinary mean."
        )
    if result.has_trials:
        yield "Rows with more trials count for more, and every trial is taken to be independent."
    elif result.weighted:
        yield "Rows with more weight are treated as more precise, and count for more in the fit."
    if isinstance(estimate := result.estimate, HasPath):
        zeros = np.array(result.design.names)[estimate.equation.estimates == 0]
        dropped = f" It set {listing(zeros)} to zero, which does not show that they are unrelated."
        yield (
            f"A penalty of {plain(estimate.penalty)} pulls the coefficients towards zero, "
            f"accepting some bias for steadier predictions.{dropped * bool(len(zeros))} "
            f"{estimate.why_not(HasBread)}"
        )
    if "degree" in result.settings and result.validation is not None:
        yield (
            f"Cross-validation chose degree {result.validation.chosen + 1}. Outside the data, a "
            "polynomial soon goes astray."
        )


def _overall(statistic: str, p_value: float, level: float) -> str:
    verdict = "good evidence" if p_value < 1 - level else "too little evidence"
    return (
        f"The test of all terms together ({statistic}, {p_phrase(p_value)}) gives {verdict} that "
        "at least one of their coefficients is not zero."
    )


def _criteria(measures: Mapping[str, Any]) -> str:
    return (
        f"AIC is {plain(measures['aic'], 5)} and BIC {plain(measures['bic'], 5)}. Neither means "
        "anything alone. Among models of the same response, on the same scale and the same rows, "
        "lower is better; BIC charges more for each term."
    )


def _linear_fit(result: Result, measures: Mapping[str, Any], level: float) -> Iterator[str]:
    response = result.design.response.label
    beyond = " less the offset" * bool(result.design.specification.terms.offsets)
    if np.isfinite(measures.get("r_squared", np.nan)):
        about = (
            "its mean"
            if result.design.intercept
            else "zero (there is no intercept, so this is not comparable with the usual R-squared)"
        )
        adjusted = measures.get("adj_r_squared", np.nan)
        yield (
            f"R-squared is {share(measures['r_squared'], 3)}: in this sample the model accounts "
            f"for {_as_percent(measures['r_squared'])} of the "
            f"{'weighted ' * result.weighted}variation in {response}{beyond} about {about}. A "
            "high value does not show that the model is right, or that it will predict new data "
            "as well."
            + (
                f" Adjusted for the number of terms it is {share(adjusted, 3)}."
                if np.isfinite(adjusted)
                else ""
            )
        )
    if np.isfinite(measures.get("sigma", np.nan)):
        rows = "A row of weight 1" if result.weighted else "A single row"
        yield (
            f"{rows} typically misses its fitted {response} by about {plain(measures['sigma'])} "
            "(sigma)."
        )
    if "rho" in measures:
        yield (
            f"Each error has a correlation of {plain(measures['rho'])} (rho) with that of the "
            "period before. The estimates and their intervals allow for that."
        )
    if np.isfinite(measures.get("f_p_value", np.nan)):
        yield _overall(f"F = {plain(measures['f_statistic'], 4)}", measures["f_p_value"], level)
    if np.isfinite(measures.get("aic", np.nan)) and "rho" not in measures:
        yield _criteria(measures)


def _spread(result: Result, measures: Mapping[str, Any]) -> Iterator[str]:
    if np.isfinite(theta := measures.get("theta", np.nan)):
        yield (
            f"Theta is {plain(theta)}: the variance of a count is its mean plus the square of its "
            f"mean over {plain(theta)}. The smaller theta is, the more the counts vary beyond "
            "Poisson's."
        )
    elif result.family.has_dispersion and np.isfinite(dispersion := measures["dispersion"]):
        row = "a row of weight 1" if result.weighted else "a single row"
        yield (
            f"The dispersion is {plain(dispersion)}: the standard deviation of {row} is about "
            f"{plain(100 * dispersion**0.5)}% of its mean."
        )


def _deviance_fit(result: Result, measures: Mapping[str, Any], level: float) -> Iterator[str]:
    yield (
        f"The terms remove {_as_percent(measures['pseudo_r_squared'])} of the deviance (a "
        "pseudo R-squared, which runs much lower than a linear model's R-squared)."
    )
    if not isinstance(result.estimate, HasLikelihood):
        return
    if np.isfinite(measures.get("auc", np.nan)):
        yield (
            f"Of two rows in this sample, one with the event and one without, the model gives the "
            f"first the higher probability {_as_percent(measures['auc'])} of the time (the AUC; "
            "guessing gives 50%)."
        )
    yield from _spread(result, measures)
    key = "lr" if result.test_covariance.kind == "classical" else "wald"
    if np.isfinite(measures[f"{key}_p_value"]):
        statistic = f"chi-squared = {plain(measures[f'{key}_statistic'], 4)}"
        if result.family.has_dispersion:
            statistic = f"F = {plain(measures[f'{key}_statistic'] / result.estimate.df_model, 4)}"
        yield _overall(statistic, measures[f"{key}_p_value"], level)
    yield _criteria(measures)


def _certainty(result: Result, measures: Mapping[str, Any], level: float) -> Iterator[str]:
    if isinstance(result.estimate, HasPosterior):
        yield (
            f"Given the model and the prior, a coefficient lies in its {percent(level)} credible "
            f"interval with probability {percent(level)}."
        )
    elif result.covariance is not None:
        yield (
            f"Over repeated samples, {percent(level)} of intervals made this way would contain the "
            f"true coefficient, provided the assumptions hold. The standard errors are "
            f"{result.covariance.description}. Run the checks to see whether they can be trusted."
        )
    elif result.validation is not None:
        loss = "squared error" if result.family.is_linear else "deviance"
        yield (
            f"On held-out rows the mean {loss} was {plain(measures['cv_error'])}. That is slightly "
            "optimistic, as the same rows chose the penalty; compare() tunes inside each fold."
        )


def explanation(result: Result, level: float = 0.95) -> Document:
    """What the coefficients and the measures of fit mean, in the user's own variables."""
    reader, measures = Reader(result, level), glance(result)
    terms = [*reader.coefficients(_MOST_TERMS), *reader.averages(_MOST_TERMS), *reader.intercept()]
    fit = (_linear_fit if result.family.is_linear else _deviance_fit)(result, measures, level)
    return Document(
        [
            Heading(f"What it means: {naming.shortened(result.formula)}", 1),
            *map(Paragraph, _opening(result, reader)),
            *(Paragraph(f"Warning: {warning}", "warning") for warning in result.warnings),
            Heading("The terms"),
            *map(Paragraph, terms),
            Heading("The fit as a whole"),
            *map(Paragraph, [*fit, *_certainty(result, measures, level)]),
        ]
    )

"""The words for quantile and robust fits, in the summary and the explanation."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from betahat.errors import DataError, counted, listing
from betahat.inference.result import Result
from betahat.models.protocol import HasQuantile, HasRobustnessWeights
from betahat.present.document.numbers import number, plain, share
from betahat.present.prose import naming


def _percent(value: float) -> str:
    return f"{plain(100 * value, 3)}%"


def _discounted(result: Result, fit: HasRobustnessWeights) -> str:
    """How many rows have next to no weight, and which, while the rows are at hand."""
    if not fit.discounted:
        return "No row is discounted"
    from betahat.diagnostics.resistant import farthest_discounted

    text = f"Discounted {fit.discounted:,} of {counted(fit.tally.nobs, 'observation')}"
    with suppress(DataError):
        names = [name for name, _ in farthest_discounted(fit, result.rows("Naming them"))]
        lead = ": " if len(names) == fit.discounted else ", farthest out "
        text += lead + listing(names)
    return text


def resistant_lines(result: Result, measures: Mapping[str, Any]) -> Iterator[str]:
    """The summary's measures of fit."""
    fit = result.estimate
    if isinstance(fit, HasQuantile):
        yield (
            f"Check loss {number(measures['check_loss'], 5)}, pseudo R-squared "
            f"{share(measures['pseudo_r_squared'])}"
        )
        if not fit.is_unique:
            yield "Other coefficients may have the same loss, as with the median of an even count"
    if isinstance(fit, HasRobustnessWeights):
        yield f"Robust scale {number(fit.scale)}, R-squared {share(measures['robust_r_squared'])}"
        yield _discounted(result, fit)


def resistant_cautions(result: Result) -> Iterator[str]:
    """What the fit follows, in place of a mean."""
    fit, response = result.estimate, result.design.response.label
    if isinstance(fit, HasQuantile):
        yield (
            f"The fit follows the {result.family.wording.predictor} of {response}, not its mean: "
            f"among rows that are alike in the terms, {_percent(fit.tau)} lie below the fit. A "
            "coefficient compares that point of two distributions, and does not follow any one "
            "row. How far a response lies from the fit does not matter, only its side; but rows "
            "with extreme predictors can still steer it."
        )
    if isinstance(fit, HasRobustnessWeights):
        yield (
            "The fit describes the majority of the rows: the farther a row lies from the fit, the "
            "less it counts. So 'typical' is the centre of that majority, which is the mean "
            f"{response} only if the errors are symmetric."
        )


def resistant_fit(result: Result, measures: Mapping[str, Any]) -> Iterator[str]:
    """What the measures of fit mean."""
    fit, response = result.estimate, result.design.response.label
    if isinstance(fit, HasQuantile) and math.isfinite(explained := measures["pseudo_r_squared"]):
        yield (
            f"The terms remove {_percent(explained)} of the check loss, the sum of absolute errors "
            "weighted by their side (a pseudo R-squared, which runs lower than that of least "
            f"squares). In this sample {_percent(fit.share_below)} of the rows lie below the fit."
        )
    if not isinstance(fit, HasRobustnessWeights):
        return
    if fit.scale:
        row, factor = naming.typical_row(result)
        name = "the robust scale" if row == "row" else "the robust scale at that weight"
        yield (
            f"A {row} in the majority typically misses its fitted {response} by about "
            f"{plain(factor * fit.scale)} ({name}). Among such rows the model accounts for "
            f"{_percent(measures['robust_r_squared'])} of the variation."
        )
    text = f"{_discounted(result, fit)}."
    if fit.discounted:
        text += (
            " That does not make them mistakes: they may be the finding. augment() gives every "
            "row's robustness weight."
        )
    yield text

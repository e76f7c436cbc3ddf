"""What each check found, and what follows from it, in words."""

from collections.abc import Callable, Mapping, Sequence

from betahat.diagnostics.findings import Finding
from betahat.diagnostics.wild_rows import wild_values_in
from betahat.diagnostics.wild_values import WildValue
from betahat.errors import counted, listing
from betahat.inference.dynamics import lagged_responses
from betahat.inference.result import Result
from betahat.present.document.numbers import plain
from betahat.present.prose.instruments import overidentification_sentence, strength_sentence

_MOST_ROWS = 5
WHY_SKIPPED = {
    "few_rows": "too few rows or predictors",
    "saturated": "the model already fits each group's own mean",
    "flat": "the fitted values are too few to bend",
    "unordered": "name a time column with order, or groups with cluster",
    "shrunk": "a penalty pulls probabilities towards the base rate on purpose",
    "wide": "with so many columns for each row, they say little of the errors",
    "just_identified": "there is no spare instrument",
    "fractional": "the response is not a whole number in every row",
    "no_errors": "the fit has no standard errors",
    "unassumed": "the fit does not assume it",
    "bounded": "far responses do not move a quantile; for far predictors, see robust()",
    "exact": "the fit is exact",
}
_CAUSES = {
    "linearity": "the missed curve",
    "constant variance": "any unequal variance",
    "dispersion": "the overdispersion",
    "independence": "the dependence between rows",
    "outliers and influence": "a few extreme rows",
    "leverage": "the leverage of remote rows",
    "weights": "the error in the estimated weights",
}
EXOGENEITY = (
    "No residual can show exogeneity. An omitted variable, measurement error in a predictor, "
    "feedback or selection would each bias the estimates unseen."
)
UNSETTLED = (
    "Linearity: unsettled. The residuals bend, but one row steers the fit so far that a curve and "
    "a stray row look alike."
)


def terms_of(findings: Sequence[Finding]) -> list[str]:
    """The predictors and interactions that some findings blame."""
    return [*dict.fromkeys(name for each in findings for name in each.details.get("terms", ()))]


def rows_of(findings: Sequence[Finding]) -> list[str]:
    """The rows that some findings name."""
    named = [name for each in findings for name, _ in each.details.get("rows", ())]
    return [*dict.fromkeys(named + [n for each in findings for n in each.details.get("exact", ())])]


def causes_of(findings: Sequence[Finding]) -> str:
    """The other problems that account for some withdrawn alarms."""
    names = dict.fromkeys(n for each in findings for n in each.details.get("explained_by", ()))
    return listing(_CAUSES[name] for name in names if name != findings[0].assumption)


def _errors(result: Result) -> str:
    assert result.covariance is not None
    return f"The {result.covariance.kind} standard errors"


def _linearity(result: Result, findings: Sequence[Finding]) -> str:
    names = terms_of(findings)
    products = [n for each in findings for n in each.details.get("interactions", ())]
    bent = [name for name in names if name not in products and name != "(Intercept)"]
    lacks = []
    if "(Intercept)" in names:
        lacks.append("an intercept")
    if bent:
        lacks.append(f"a curve in {listing(bent)}")
    if products:
        noun = "interactions" if len(set(products)) > 1 else "interaction"
        lacks.append(f"the {noun} {listing(dict.fromkeys(products))}")
    text = (
        f"The model misses {', and '.join(lacks) or 'a curve in the fitted values'}. Predictions "
        "are too high in some ranges and too low in others, and a slope is only an average over "
        "this data."
    )
    if not (rows := rows_of(findings)):
        return text
    return (
        f"{text} But this rests on remote rows, which may be outliers instead: {some_rows(rows)}. "
        "The other rows show no clear curve, so check these first."
    )


def _wrong_error(findings: Sequence[Finding]) -> str:
    """A sentence on the coefficient that makes a slight departure matter, if one does."""
    found = next(filter(None, (each.details.get("misstated") for each in findings)), None)
    if found is None:
        return ""
    return f" The standard error of {found.name} should be {plain(found.ratio, 2)} times as large."


def _variance(result: Result, findings: Sequence[Finding]) -> str:
    is_weighted = result.weighted and result.sampling_column is None
    text = (
        f"The spread of the {'weighted errors' if is_weighted else 'errors'} changes with "
        f"{listing(terms_of(findings)) or 'the fitted values'}."
    )
    if findings[0].allowed_for:
        return f"{text} {_errors(result)} allow for that; prediction intervals do not."
    if result.covariance is None:
        return f"{text} Some rows are predicted far better than others."
    text += " That does not bias the estimates, but it makes their intervals wrong."
    return text + _wrong_error(findings)


def _dispersion(result: Result, findings: Sequence[Finding]) -> str:
    text = (
        f"The variance is about {plain(1 + findings[0].size, 2)} times what the "
        f"{result.family.name} family expects."
    )
    if "misstated" in findings[0].details:
        text = (
            f"In some rows, the variance is well over what the {result.family.name} family expects."
        )
    if findings[0].test == "variance_function":
        pace = "faster" if findings[0].size > 0 else "more slowly"
        family = result.family.name.replace("_", " ")
        text = f"The variance grows {pace} with the mean than the {family} family expects."
    if findings[0].allowed_for:
        return f"{text} {_errors(result)} allow for that; AIC and BIC do not."
    if result.covariance is None:
        return f"{text} That does not bias the estimates."
    effect = "wrong" if findings[0].test == "variance_function" else "too small"
    text += f" That does not bias the estimates, but it makes their standard errors {effect}."
    return text + _wrong_error(findings)


def _zeros(result: Result, findings: Sequence[Finding]) -> str:
    seen, expected = (findings[0].details[key] for key in ("seen", "expected"))
    text = (
        f"There are {seen:,} zeros where the model expects {plain(expected)}, and overdispersion "
        "does not account for them. Some rows may never have had the chance of a count: if so, "
        "model whether there is any apart from how many."
    )
    if findings[0].allowed_for:
        return f"{text} The estimates still describe the mean, and their errors are robust."
    return f"{text} The estimates still describe the mean, but their standard errors may be wrong."


def _independence(result: Result, findings: Sequence[Finding]) -> str:
    text = "Errors that are close in time are correlated."
    if lagged := lagged_responses(result.design.specification.terms):
        return (
            f"{text} With {listing(lagged)} as a term that biases the estimates, which no standard "
            "errors mend. Try further lags, or an instrument."
        )
    if findings[0].allowed_for:
        return f"{text} {_errors(result)} allow for that."
    if result.covariance is None:
        return f"{text} The rows hold less evidence than their number suggests."
    return f"{text} That alone does not bias the estimates, but it makes their intervals wrong."


def _normality(result: Result, findings: Sequence[Finding]) -> str:
    skewness, kurtosis = (findings[0].details[key] for key in ("skewness", "kurtosis"))
    shapes = []
    if abs(skewness) >= 0.5:
        shapes.append(f"skewed to the {'right' if skewness > 0 else 'left'}")
    if abs(kurtosis) >= 0.6:
        shapes.append("heavy-tailed" if kurtosis > 0 else "light-tailed")
    text = (
        f"The residuals are {' and '.join(shapes) or 'not normal'} (skewness {plain(skewness, 2)}, "
        f"excess kurtosis {plain(kurtosis, 2)})."
    )
    if result.covariance is None:
        return f"{text} The estimates do not depend on normality."
    # Cochran's rule for a skewed mean, with a like allowance for heavy tails.
    needed = 20 + 25 * skewness**2 + 10 * max(kurtosis, 0)
    if result.estimate.df_residual >= needed:
        return f"{text} Prediction intervals will be off; the coefficients' intervals hardly are."
    return f"{text} Prediction intervals will be off, and the coefficients' intervals may be too."


def _collinearity(result: Result, findings: Sequence[Finding]) -> str:
    terms = findings[0].details["terms"]
    return (
        "Other terms largely explain "
        f"{listing(f'{term} (VIF {plain(value)})' for term, value in terms.items())}. Those "
        "estimates are imprecise, though their intervals are right and predictions unharmed. Test "
        "them jointly, or combine terms that measure the same thing."
    )


def some_rows(names: Sequence[str]) -> str:
    """The first few of some rows."""
    return listing([*names[:_MOST_ROWS], "others"] if len(names) > _MOST_ROWS else names)


def _masked(finding: Finding) -> str:
    names, sizes = zip(*finding.details["rows"], strict=True)
    effect = "pull the fit towards themselves, and so mask each other"
    if finding.details.get("mimics_curve"):
        effect = "with remote predictors pull the fit towards themselves, and so mimic a curve"
    return (
        f"{counted(finding.statistic, 'observation')} {effect}: {some_rows(names)}. They lie up to "
        f"{plain(sizes[0], 2)} standard deviations from the fit to the others."
    )


def _wild(findings: Sequence[Finding]) -> str:
    by_column: dict[str, list[tuple[str, WildValue]]] = {}
    for row, each in wild_values_in(findings):
        by_column.setdefault(each.column, []).append((row, each))
    sentences = [
        f"{name} is {listing(f'{each.value:.7g} in {row}' for row, each in own)}, and otherwise "
        f"runs from {own[0][1].low:.7g} to {own[0][1].high:.7g}."
        for name, own in by_column.items()
    ]
    return (
        f"Wild values: {' '.join(sentences)} So far out, a single row can decide a slope or a "
        "curve. Check for mistakes, and see to this before any other problem. The residuals are "
        "judged on the remaining rows."
    )


def _influence(result: Result, findings: Sequence[Finding]) -> str:
    if findings[0].test == "discounted":
        rows = [
            f"{name} ({plain(size, 2)} scales out)" for name, size in findings[0].details["rows"]
        ]
        return (
            f"The fit discounts {counted(findings[0].statistic, 'observation')}: "
            f"{some_rows(rows)}. It describes the others. Look at these before setting them aside: "
            "they may be the finding."
        )
    if wild_values_in(findings):
        # Other rows look far or near only by a fit that these have moved.
        return _wild(findings)
    leads = {
        "outliers": ("Far from the fit", "|t|"),
        "cooks_distance": ("Steering the fit", "Cook's D"),
    }
    sentences: list[str] = []
    for finding in findings:
        if finding.test == "masked_outliers":
            sentences.insert(0, _masked(finding))
            continue
        lead, measure = leads[finding.test or ""]
        if finding.details["rows"] and "explained_by" not in finding.details:
            rows = [f"{name} ({measure} {plain(v, 2)})" for name, v in finding.details["rows"]]
            sentences.append(f"{lead}: {some_rows(rows)}.")
        if exact := finding.details.get("exact"):
            sentences.append(f"Fitted exactly whatever the response: {some_rows(exact)}.")
    sentences.append("Check for mistakes; if there are none, report the fit with and without them.")
    return " ".join(sentences)


def _calibration(result: Result, findings: Sequence[Finding]) -> str:
    predicted, observed = (100 * findings[0].details[key] for key in ("predicted", "observed"))
    return (
        f"The probabilities do not come true: where the model says {plain(predicted)}%, the event "
        f"happens in {plain(observed)}% of rows."
    )


def _sample_size(result: Result, findings: Sequence[Finding]) -> str:
    if findings[0].test == "rows_per_coefficient":
        return (
            f"The rows number {plain(findings[0].statistic, 2)} for each coefficient. With fewer "
            "than about 10, the fit follows noise, and predicts new rows worse than these."
        )
    return (
        f"The rarer outcome occurs {plain(findings[0].statistic)} times for each coefficient. With "
        "fewer than about 10, estimates tend to be too large and intervals unreliable."
    )


def _prior(result: Result, findings: Sequence[Finding]) -> str:
    return (
        f"The data is over 3 standard deviations from the prior for {listing(terms_of(findings))}. "
        "The posterior is a compromise that neither supports, and sigma is inflated."
    )


def _tuning(result: Result, findings: Sequence[Finding]) -> str:
    return (
        "The held-out error was still falling at the most flexible model tried, so a more flexible "
        "one may predict better."
    )


def _strength(result: Result, findings: Sequence[Finding]) -> str:
    return strength_sentence(
        findings[0].details["test"], result.test_covariance.kind != "classical"
    )


def _agreement(result: Result, findings: Sequence[Finding]) -> str:
    return overidentification_sentence(findings[0].details["test"])


def _treatment_weights(result: Result, findings: Sequence[Finding]) -> str:
    first, details = findings[0], findings[0].details
    cause = "starts at different times" if details["staggered"] else "switches on and off"
    return (
        f"{terms_of([first])[0]} {cause}, so treated rows serve as controls for others. Its "
        f"coefficient is a weighted sum of the effects in {details['treated']:,} treated rows, and "
        f"{details['negative']:,} of the weights are negative, adding up to "
        f"{plain(first.statistic, 2)}. If effects differ over time or between units, it can have "
        "the wrong sign. Compare each starting group with units that are not yet treated, one "
        "group at a time."
    )


PROBLEMS: Mapping[str, Callable[[Result, Sequence[Finding]], str]] = {
    "instrument strength": _strength,
    "instrument agreement": _agreement,
    "treatment weights": _treatment_weights,
    "linearity": _linearity,
    "constant variance": _variance,
    "dispersion": _dispersion,
    "zeros": _zeros,
    "independence": _independence,
    "normality": _normality,
    "collinearity": _collinearity,
    "outliers and influence": _influence,
    "calibration": _calibration,
    "sample size": _sample_size,
    "prior": _prior,
    "tuning": _tuning,
}
"""For each assumption, the wording of its findings of concern."""

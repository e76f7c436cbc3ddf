"""For each assumption: what was found, what follows from it, and what to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from betahat.diagnostics.findings import Finding
from betahat.errors import listing
from betahat.formula.syntax import Name
from betahat.inference.result import Result
from betahat.models.protocol import (
    HasReplicates,
)
from betahat.models.registry import MODELS
from betahat.present.document.numbers import plain
from betahat.present.prose.calls import Calls


@dataclass(frozen=True)
class Advice:
    """Prose about one assumption, and remedies as pairs of a lead-in and a call."""

    text: str
    remedies: Sequence[tuple[str, str]] = ()


def _failed(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.is_concern]


def _passed(findings: Sequence[Finding], what: str) -> Advice:
    if all(finding.verdict == "skipped" for finding in findings):
        return Advice("There are too few observations or predictors to test this.")
    if any(finding.p_value < 0.05 / len(findings) for finding in findings):
        return Advice(
            f"With this many rows the tests detect {what}, but it is too slight to matter."
        )
    return Advice(f"No clear sign of {what}.")


def _logged(result: Result, calls: Calls) -> list[tuple[str, str]]:
    response = result.design.response
    low, _ = result.estimate.tally.ranges.get(response.label, (0, 0))
    if not result.family.is_linear:
        return []
    if not isinstance(response, Name) or low <= 0 or result.design.specification.terms.offsets:
        return []
    right = result.formula[result.design.specification.formula.right.position :]
    return [
        ("Or model the response in logs", calls.refit(formula=f"log({response.text}) ~ {right}"))
    ]


def _linearity(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    (finding,) = findings
    if finding.details.get("saturated"):
        return Advice(
            "The model already gives each group its own mean, so there is no curve to miss."
        )
    if finding.verdict != "fail":
        return _passed(findings, "curvature that the model misses")
    text = (
        "The residuals follow a curve that the model misses. Predictions are then too high in some "
        "ranges and too low in others, and a slope is only an average over this data. Repair this "
        "first, since it can set off the other checks."
    )
    look = ("See where it bends", calls.use("plot", "binned" if result.has_event else "predictors"))
    if not result.design.intercept and not result.design.factors:
        freed = ("Allow an intercept", calls.refit(formula=f"{result.formula} + 1"))
        return Advice(text + " Forcing the fit through zero is the likely cause.", [freed, look])
    if term := finding.details.get("term"):
        return Advice(
            text, [("Add a power", calls.refit(formula=f"{result.formula} + {term}")), look]
        )
    return Advice(
        text + " A missing interaction is a common cause.", [look, *_logged(result, calls)]
    )


def _variance(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    if not _failed(findings):
        return _passed(findings, "unequal error variance")
    text = (
        f"The spread of the {'weighted ' * result.weighted}errors changes with the predictors. "
        "That does not bias the estimates, but it wastes precision"
    )
    if result.covariance is None:
        look = ("See how it changes", calls.use("plot", "residuals"))
        return Advice(text + ", and some rows are predicted far better than others.", [look])
    remedies = []
    if result.covariance.kind in ("classical", "posterior"):
        text += " and makes this fit's standard errors and intervals wrong."
        model = None if "vcov" in result.model.named_options else "ols"
        remedies.append(("Use robust standard errors", calls.refit(model, vcov="HC3")))
    else:
        text += (
            f". The {result.covariance.kind} standard errors already allow for it; prediction "
            "intervals do not."
        )
    if not result.weighted and "counts" not in result.options:
        remedies.append(("Weight rows by their estimated variance", calls.refit("fwls")))
    return Advice(text, remedies or [("See how it changes", calls.use("plot", "scale_location"))])


def _dispersion(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    if not _failed(findings):
        return _passed(findings, "more variance than the family allows")
    text = (
        f"The variance is about {plain(1 + findings[0].size, 2)} times what the "
        f"{result.family.name} family expects. That does not bias the estimates"
    )
    if result.covariance is None or result.covariance.kind != "classical":
        return Advice(text + ". Robust standard errors allow for it; AIC and BIC do not.")
    remedy = ("Use robust standard errors", calls.refit(vcov=None))
    return Advice(text + ", but it makes this fit's standard errors too small.", [remedy])


def _independence(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    kind = result.covariance.kind if result.covariance else ""
    if findings[0].test is None and not findings[0].details["ordered"]:
        within = " The clustered standard errors allow for dependence within clusters."
        return Advice(
            "Not tested, because the order of rows in a table means nothing by itself. If rows "
            "follow time, name that column with the order option; if they come in groups, with "
            f"the cluster option.{within * kind.startswith('CR')}"
        )
    if not _failed(findings):
        return _passed(findings, "correlation between errors that are close in time")
    text = "Errors that are close in time are correlated, so the rows are not separate evidence. "
    if kind == "HAC":
        return Advice(text + "The HAC standard errors already allow for it.")
    return Advice(
        text + "That alone does not bias the estimates, but it makes the standard errors wrong, "
        "usually too small.",
        [("Use HAC standard errors", calls.refit(vcov="HAC", cluster=None))],
    )


def _normality(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    if not _failed(findings):
        return _passed(findings, "a departure from normal errors")
    shape = findings[-1].details
    text = (
        f"The residuals are not normal (skewness {plain(shape['skewness'], 2)}, excess kurtosis "
        f"{plain(shape['kurtosis'], 2)}). The estimates do not depend on normality."
    )
    if result.covariance is not None:
        many = result.estimate.tally.nobs >= 30 * result.equation.rank
        text += " Prediction intervals do, and will be off. " + (
            "With this many rows, it alone does little harm to the coefficients' intervals."
            if many
            else "With this few rows, the coefficients' intervals may be off too."
        )
    remedies = [("See how they differ", calls.use("plot", "qq"))]
    # Resampling single rows would ignore their order or their clusters.
    independent = not {"order", "cluster"} & result.options.keys()
    if isinstance(result.estimate, HasReplicates) and independent:
        remedies.insert(0, ("Take intervals that assume no distribution", calls.use("bootstrap")))
    return Advice(text, remedies + (_logged(result, calls) if shape["skewness"] > 0 else []))


def _collinearity(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    details = findings[0].details
    if details.get("alone"):
        return Advice("With one term, there is nothing for it to overlap with.")
    structural = (
        f"The inflation for {listing(details['structural'])} is only structural: it comes from "
        "powers or interactions of the same variables, and harms neither predictions nor joint "
        "tests."
    ) * bool(details["structural"])
    if not details["terms"]:
        return Advice(structural or "No term is largely explained by the others.")
    terms = listing(f"{term} ({plain(value)})" for term, value in details["terms"].items())
    text = (
        f"Other terms explain most of these, multiplying their variance: {terms}. The estimates "
        "are unbiased but imprecise, and hard to read one at a time; predictions are unharmed. "
        f"Drop or combine terms that measure the same thing, or test them jointly. {structural}"
    )
    family = result.family
    if "counts" in result.options or type(family) not in MODELS["ridge"].families:
        return Advice(text.strip())
    ridge = calls.refit("ridge", family=None if family.is_linear else family.name)
    return Advice(text.strip(), [("For stable predictions, shrink them", ridge)])


def _influence(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    if not _failed(findings):
        return _passed(findings[-1:], "a row that is far from the rest or that steers the fit")
    sentences = []
    for finding, lead, measure in zip(
        findings, ("Far from the fit", "Steering the fit"), ("|t|", "Cook's D"), strict=True
    ):
        if rows := finding.details["rows"]:
            sentences.append(
                f"{lead}: {listing(f'{name} ({measure} {plain(v, 2)})' for name, v in rows)}."
            )
    if exact := findings[-1].details["exact"]:
        sentences.append(f"Fitted exactly whatever the response (leverage 1): {listing(exact)}.")
    sentences.append(
        "A conclusion may rest on these rows alone. Check them for mistakes; if they are right, "
        "report the fit with and without them rather than deleting them."
    )
    return Advice(" ".join(sentences), [("See them", calls.use("plot", "leverage"))])


def _calibration(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    if not _failed(findings):
        return _passed(findings, "a gap between predicted and observed shares of events")
    return Advice(
        f"Predicted probabilities miss the observed shares by {plain(100 * findings[0].size, 2)} "
        "percentage points on average, so they should not be taken at face value. A missing power "
        "or interaction is the usual cause.",
        [("See where", calls.use("plot", "calibration"))],
    )


def _sample_size(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    text = f"The rarer outcome occurs {plain(findings[0].statistic)} times for each coefficient."
    if not _failed(findings):
        return Advice(text)
    text += " With fewer than about 10, estimates tend to be too large and intervals unreliable."
    return Advice(text, [("Reduce that bias", calls.refit(firth=True))])


def _prior(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    if not _failed(findings):
        return Advice("The data does not contradict the prior.")
    return Advice(
        "The data is over 3 standard deviations from the prior for "
        f"{listing(findings[0].details['terms'])}. The posterior is a compromise that neither "
        "supports, and sigma is inflated.",
        [("Compare with the default prior", calls.refit(prior=None))],
    )


def _tuning(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    if not _failed(findings):
        return Advice(
            "The held-out error reaches its lowest level within the range that was tried."
        )
    return Advice(
        "The held-out error was still falling at the most flexible model tried, so a more flexible "
        "one may predict better.",
        [("See the curve", calls.use("plot", "cv"))],
    )


def _exogeneity(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    return Advice(
        "No residual can show whether the errors are unrelated to the predictors, because fitting "
        "makes the residuals so. An omitted variable that is correlated with a predictor, "
        "measurement error in a predictor, feedback from the response or selection on it would "
        "each bias the estimates unseen. Judge these from how the data arose."
    )


def _exact(result: Result, findings: Sequence[Finding], calls: Calls) -> Advice:
    return Advice("The fit is exact, so there are no residuals to check.")


ADVISERS: Mapping[str, Callable[[Result, Sequence[Finding], Calls], Advice]] = {
    "linearity": _linearity,
    "constant variance": _variance,
    "dispersion": _dispersion,
    "independence": _independence,
    "normality": _normality,
    "collinearity": _collinearity,
    "outliers and influence": _influence,
    "calibration": _calibration,
    "sample size": _sample_size,
    "prior": _prior,
    "tuning": _tuning,
    "exogeneity": _exogeneity,
    "residuals": _exact,
}

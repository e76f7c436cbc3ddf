"""What a simulation showed."""

import polars as pl

from betahat.diagnostics.simulation import AUTOCORRELATION, FIRST_STAGE_F, TRUE_SLOPE
from betahat.present.document.document import Document
from betahat.present.document.numbers import number
from betahat.present.document.parts import Heading, Paragraph, Part, Table

_LESSONS = {
    "classical": (
        "The errors have mean zero, one variance and no correlation. OLS is then BLUE. It is "
        "Linear in y; Unbiased, meaning right on average over samples; and Best, meaning that no "
        "other linear unbiased estimator, such as the rival, varies less. Normality is not "
        "needed for that."
    ),
    "heteroscedasticity": (
        "The error variance grows with x. OLS is still unbiased, but no longer best: WLS varies "
        "less. Classical standard errors are wrong; HC3 repairs the intervals, not the variance."
    ),
    "autocorrelation": (
        f"Each error keeps {AUTOCORRELATION} of the one before. OLS is still unbiased, but its "
        "classical and HC3 intervals are far too narrow. HAC errors repair the intervals, and GLS "
        "also varies less."
    ),
    "omitted_variable": (
        "A variable that moves both x and y is left out. Every estimator is biased, and neither "
        "weights, robust errors nor more data help."
    ),
    "measurement_error": (
        "x is recorded with noise, which flattens the slope towards zero. Neither weights nor "
        "robust errors help."
    ),
    "weak_instrument": (
        f"x is correlated with the error, so OLS is biased. A valid instrument moves x, but barely "
        f"(its first-stage F averages {FIRST_STAGE_F:g}). Two-stage least squares then has such "
        "long tails that its bias and variance never settle, and its Wald interval misses too "
        "often. The Anderson-Rubin set keeps its coverage, though it is often unbounded."
    ),
}


def simulation_document(table: pl.DataFrame, n: int, draws: int) -> Document:
    """Each scenario's lesson, and its estimators' bias, variance and coverage."""
    parts: list[Part] = [
        Heading("Repeated sampling", 1),
        Paragraph(
            f"{draws:,} samples of {n:,} points were drawn around a line of slope {TRUE_SLOPE:g}. "
            "The rival joins the mean of the lower half of the points to that of the upper half. "
            "Coverage is the share of 95% intervals that contain the true slope."
        ),
    ]
    for (scenario,), own in table.group_by("scenario", maintain_order=True):
        rows = [
            [name, number(bias, 2), number(variance, 3), number(error, 3), f"{100 * coverage:.1f}%"]
            for _, name, bias, variance, error, coverage in own.iter_rows()
        ]
        header = ["Estimator", "Bias", "Variance", "Mean std. error", "Coverage"]
        title = str(scenario).replace("_", " ").capitalize()
        parts += [Heading(title), Paragraph(_LESSONS[str(scenario)]), Table(header, rows, "ldddr")]
    return Document(parts)

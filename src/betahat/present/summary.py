"""The summary that a fit prints."""

from betahat.design.frame import TIME_UNITS, Tally
from betahat.errors import counted, listing
from betahat.inference.result import Result
from betahat.inference.summaries import glance, tidy
from betahat.present.document import Document, Heading, Lines, Paragraph, Part, Table
from betahat.present.numbers import (
    STAR_RULE,
    digits_for,
    number,
    p_phrase,
    p_value,
    percent,
    share,
    stars,
)

_LONGEST_FORMULA = 300


def rows_used(tally: Tally) -> str:
    """How many rows were used, and why the others were not."""
    text = counted(tally.nobs, "observation")
    if tally.nobs != tally.used:
        text += f" in {counted(tally.used, 'row')}"
    if dropped := tally.total - tally.used - tally.zero_weight:
        by_column = listing(f"{name}: {count:,}" for name, count in tally.missing.items())
        text += f"; {counted(dropped, 'row')} dropped for missing values ({by_column})"
    if tally.zero_weight:
        text += f"; {counted(tally.zero_weight, 'row')} dropped for zero weight"
    return text


def _coefficients(result: Result, level: float) -> Table:
    rows = []
    for term, estimate, error, statistic, p, low, high in tidy(result, level).iter_rows():
        if estimate is None:
            rows.append([term, "aliased", *[""] * 6])
            continue
        digits = digits_for(estimate, error, 4)
        cells = [number(estimate, max(digits, 6)), number(error), number(statistic), p_value(p)]
        rows.append([term, *cells, stars(p), number(low, digits), number(high, digits)])
    ends = [f"{percent(level)} {end}" for end in ("low", "high")]
    header = ["Term", "Estimate", "Std. error", "t", "p", "", *ends]
    return Table(header, rows, "lddddldd", notes=[STAR_RULE])


def summary(result: Result, level: float = 0.95) -> Document:
    """The coefficients, the measures of fit, and anything that needs attention."""
    measures, design = glance(result), result.design
    formula = " ".join(result.formula.split())
    if len(formula) > _LONGEST_FORMULA:
        formula = formula[:_LONGEST_FORMULA] + " ..."
    centring = "" if design.intercept else " (uncentred: no intercept)"
    lines = [
        f"Residual standard error (sigma) {number(measures['sigma'])} on "
        f"{counted(measures['df_residual'], 'degree')} of freedom",
        f"R-squared{centring} {share(measures['r_squared'])}, "
        f"adjusted {share(measures['adj_r_squared'])}",
        f"F({result.estimate.df_model}, {measures['df_residual']}) = "
        f"{number(measures['f_statistic'])}, {p_phrase(measures['f_p_value'])}",
        f"Log-likelihood {number(measures['log_lik'], 5)}, AIC {number(measures['aic'], 5)}, "
        f"BIC {number(measures['bic'], 5)}",
    ]
    units = [
        f"{name} is measured in {TIME_UNITS[kind]}."
        for name, kind in design.specification.needs.numbers.items()
        if kind in TIME_UNITS
    ]
    parts: list[Part] = [
        Heading(f"Ordinary least squares: {formula}", 1),
        Lines(
            [rows_used(result.estimate.tally), f"Standard errors: {result.covariance.description}"]
        ),
        _coefficients(result, level),
        Lines(lines),
        *(Paragraph(f"Note: {note}", "note") for note in (*units, *result.notes)),
        *(Paragraph(f"Warning: {warning}", "warning") for warning in result.warnings),
    ]
    return Document(parts)

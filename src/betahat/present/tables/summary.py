"""The summary that a fit prints."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from betahat.design.frame import TIME_UNITS
from betahat.design.matrix.design import Design
from betahat.errors import counted, listing
from betahat.formula.terms import term_label
from betahat.inference.result import Result
from betahat.inference.summaries import glance, overall_test, tidy
from betahat.models.protocol import (
    HasBread,
    HasInstruments,
    HasPath,
    HasPosterior,
    HasProjection,
    HasScores,
    HasSerialErrors,
)
from betahat.present.document.document import Document
from betahat.present.document.numbers import (
    digits_for,
    number,
    p_phrase,
    p_value,
    percent,
    plain,
    probability,
    ratio,
    share,
    star_rule,
    stars,
)
from betahat.present.document.parts import Heading, Lines, Paragraph, Part, Table
from betahat.present.prose import naming
from betahat.present.prose.repairs import repair_parts
from betahat.present.prose.resistant import resistant_lines

_MOST_PENALISED_ROWS = 100
_MOST_LEVELS, _LEVELS_SHOWN = 30, 5


_ABSORB = 'If they are only controls, ols() and poisson() can absorb them, as in "y ~ x | g".'
_INCIDENTAL = (
    "If levels have only a few rows each, as in a short panel, their terms bias the other "
    "estimates away from zero. In a logit, firth=True removes most of that."
)


def exp(value: float | None) -> float | None:
    """The exponential, which is infinite rather than an error when too large."""
    return None if value is None else math.exp(value) if value < 700 else math.inf


def _long_factors(result: Result) -> dict[str, range]:
    """The columns that the summary leaves out: all but the first few of each long factor."""
    design = result.design
    return {
        term_label(term): columns[_LEVELS_SHOWN:]
        for term, columns in design.layout.term_columns.items()
        if len(term) == 1
        and term[0] in design.specification.factors
        and len(columns) > _MOST_LEVELS
    }


def _coefficients(result: Result, level: float, interval: str) -> Table:
    estimate, covariance = result.estimate, result.covariance
    assert covariance is not None
    degrees = None if covariance.term_df is None else result.equation.padded(covariance.term_df)
    rows, wording, hidden = [], result.family.wording, _long_factors(result)
    multiplied = wording.multiplied
    for index, row in enumerate(tidy(result, level, interval).iter_rows(named=True)):
        if any(index in columns for columns in hidden.values()):
            continue
        digits = digits_for(row["estimate"], row["std_error"], 4)
        cells = {"Term": row["term"], "Estimate": number(row["estimate"], max(digits, 6))}
        ends = {"low": row["conf_low"], "high": row["conf_high"]}
        if isinstance(estimate, HasPosterior):
            cells |= {
                "Scale": number(row["std_error"]),
                "P(> 0)": probability(row["prob_positive"]),
            }
        else:
            cells["Std. error"] = number(row["std_error"])
            cells["z" if math.isinf(covariance.df) else "t"] = number(row["statistic"])
            if degrees is not None:
                cells["df"] = number(degrees[index], 3)
            cells |= {"p": p_value(row["p_value"]), "": stars(row["p_value"])}
        if multiplied:
            cells[f"{multiplied.capitalize()} ratio"] = ratio(exp(row["estimate"]), 4)
        for end, value in ends.items():
            cells[f"{percent(level)} {end}"] = (
                ratio(exp(value), 4) if multiplied else number(value, digits)
            )
        aliased = [row["term"], "aliased", *[""] * (len(cells) - 2)]
        rows.append(aliased if row["estimate"] is None else [*cells.values()])
    notes = (
        ["Intervals are credible intervals."]
        if isinstance(estimate, HasPosterior)
        else [star_rule()]
    )
    if multiplied:
        notes.append(
            f"Estimates are on the {wording.predictor} scale; the {interval.title()} interval is "
            f"for the {multiplied} ratio."
        )
    elif not result.family.is_linear:
        notes.append(
            f"Estimates are on the {wording.predictor} scale; effects() gives probabilities."
        )
    if hidden:
        notes.append(
            f"{sum(map(len, hidden.values())):,} more levels of {listing(hidden)} are in tidy(). "
            + (_INCIDENTAL if result.has_event else _ABSORB)
        )
    align = "".join("l" if name in ("Term", "") else "d" for name in cells)
    return Table([*cells], rows, align, notes=notes)


def _shrunken(result: Result) -> Table:
    pairs = list(zip(result.design.names, result.equation.estimates.tolist(), strict=True))
    rows = [[name, number(value, 6)] for name, value in pairs if value]
    notes = [result.estimate.why_not(HasBread)]
    if zeros := [name for name, value in pairs if not value]:
        notes.insert(0, f"Set to zero: {listing(zeros)}.")
    if len(rows) > _MOST_PENALISED_ROWS:
        notes.insert(0, f"{len(rows) - _MOST_PENALISED_ROWS:,} more terms are in tidy().")
    return Table(["Term", "Estimate"], rows[:_MOST_PENALISED_ROWS], "ld", notes=notes)


def _criteria(measures: Mapping[str, Any]) -> str:
    log_lik, aic, bic = (number(measures[key], 5) for key in ("log_lik", "aic", "bic"))
    return f"Log-likelihood {log_lik}, AIC {aic}, BIC {bic}"


def _linear_lines(result: Result, measures: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"Residual standard error (sigma) {number(measures['sigma'])} on "
        f"{counted(measures['df_residual'], 'degree')} of freedom"
    )
    within = (
        f", within {share(measures['within_r_squared'])}" if "within_r_squared" in measures else ""
    )
    centring = (
        "" if result.design.specification.terms.has_constant else " (uncentred: no intercept)"
    )
    yield (
        f"R-squared{centring} {share(measures['r_squared'])}, adjusted "
        f"{share(measures['adj_r_squared'])}{within}"
    )
    yield from _f_test_line(result)
    if "aic" in measures:
        yield _criteria(measures)


def _f_test_line(result: Result) -> Iterator[str]:
    test, kind = overall_test(result), result.test_covariance.kind
    if test.df and kind != "classical" and math.isnan(test.p_value):
        yield f"No overall F test: the {kind} errors cannot test {counted(test.df, 'term')} at once"
    elif test.df:
        label, df = "" if kind == "classical" else f" ({kind})", f"{test.df_residual:.0f}"
        if result.test_covariance.clusters is not None:
            label, df = f" ({kind}, p by the HTZ test)", number(test.df_residual, 3)
        yield f"F({test.df}, {df}) = {number(test.statistic)}, {p_phrase(test.p_value)}{label}"


def _theta_line(theta: float, error: float) -> str:
    if math.isinf(theta):
        return "Theta is infinite: no overdispersion, so the variance equals the mean"
    return (
        f"Theta {number(theta)} (standard error {number(error)}): variance = mean + mean^2 / theta"
    )


def _likelihood_lines(result: Result, fit: HasScores, measures: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"Deviance {number(fit.deviance, 5)} on {counted(fit.df_residual, 'degree')} of freedom; "
        f"null deviance {number(measures['null_deviance'], 5)}"
    )
    explained = share(measures["pseudo_r_squared"])
    if "auc" in measures:
        yield f"McFadden's pseudo R-squared {explained}, AUC {share(measures['auc'])}"
    else:
        yield f"Deviance explained {explained}"
    if "theta" in measures:
        yield _theta_line(measures["theta"], measures["theta_std_error"])
    elif result.family.has_dispersion:
        spread = number(math.sqrt(fit.dispersion))
        yield f"Dispersion {number(fit.dispersion)} (coefficient of variation {spread})"
    elif "dispersion" in measures:
        yield f"Dispersion {number(measures['dispersion'])} (the family expects 1)"
    kind = result.test_covariance.kind
    name, key = (
        ("Likelihood-ratio", "lr")
        if kind == "classical" and "lr_statistic" in measures
        else (f"Wald ({kind})", "wald")
    )
    if fit.df_model:
        statistic, distribution = measures[f"{key}_statistic"], f"chi-squared({fit.df_model})"
        if result.family.has_dispersion and kind == "classical":
            statistic /= fit.df_model
            distribution = f"F({fit.df_model}, {fit.df_residual})"
        yield f"{name} {distribution} = {number(statistic)}, {p_phrase(measures[f'{key}_p_value'])}"
    yield _criteria(measures)


def _prior_lines(result: Result, fit: HasPosterior) -> Iterator[str]:
    from betahat.models.bayes.conjugate import DEFAULT_WIDTH

    prior = fit.prior
    if prior is None:
        yield "Prior: flat in the coefficients and in log sigma, which gives the OLS intervals"
        return
    names = result.equation.names
    if prior.centred:
        names[0] = "mean response"
    each = listing(
        f"{name} {plain(mean)} +/- {plain(sd)}"
        for name, mean, sd in zip(names, prior.means, prior.sds, strict=True)
    )
    origin = f"stated for {listing(prior.stated)}, otherwise default" if prior.stated else "default"
    sigma = "flat in log sigma"
    if prior.sigma_df:
        sigma = f"sigma near {plain(prior.sigma)}, worth {plain(prior.sigma_df)} df"
    yield (
        f"Prior ({origin}): normal, with mean +/- sd of {each}; {sigma}. "
        f"By default, what is particular to a term may move the "
        f"response by {DEFAULT_WIDTH} of its standard deviations"
    )


def _how_fitted(result: Result) -> Iterator[str]:
    yield naming.rows_used(result.estimate.tally)
    if result.equation.absorbed is not None:
        yield f"Absorbed: {naming.absorbed_effects(result.equation.absorbed)}"
    if isinstance(result.estimate, HasInstruments):
        first = result.estimate.first_stage
        yield f"Instrumented: {listing(first.endogenous)}, by {listing(first.instruments)}"
    if "where" in result.options:
        yield f"Where: {result.options['where']}"
    if result.has_event:
        yield f"Event: {naming.event(result)}"
    if result.has_trials:
        yield f"Response: {naming.successes(result)}"
    if result.precision_column is not None:
        yield f"{'Trials' if result.has_trials else 'Weights'}: {result.precision_column}"
    if result.sampling_column is not None:
        yield f"Sampling weights: {result.sampling_column}"
    if result.variance_model is not None:
        terms = naming.shortened(result.variance_model.design.specification.formula.text)
        yield f"Weights: 1 / variance, with the log variance modelled by {terms}"
    if isinstance(result.estimate, HasPosterior):
        yield from _prior_lines(result, result.estimate)
    elif isinstance(fit := result.estimate, HasPath):
        scaling = "standardised" if fit.standardize else "unstandardised"
        yield (
            f"Penalty {plain(fit.penalty, 4)} with l1_ratio {fit.l1_ratio:g}, on {scaling} columns"
        )
    else:
        yield f"Standard errors: {result.test_covariance.description}"
    if result.selection:
        yield naming.search(result.selection)
    if curve := result.validation:
        rule = "least error" if curve.rule == "min" else "one-standard-error rule"
        value = plain(curve.candidates[curve.chosen], 4)
        if curve.scheme:
            rule += f", on {curve.scheme}"
        yield (
            f"{curve.parameter.title()} {value} chosen by {curve.folds}-fold cross-validation "
            f"({rule})"
        )


def _measures(result: Result) -> Iterator[str]:
    measures = glance(result)
    match result.estimate:
        case HasScores() as fit if result.family.quantile is not None:
            yield from resistant_lines(result, measures)
            if not fit.why_no_errors:
                yield from _f_test_line(result)
        case HasProjection():
            yield from _linear_lines(result, measures)
            if result.selection:
                yield "P-values and intervals ignore the search, so they overstate the evidence"
            elif result.validation:
                yield "Tests and intervals take the degree as given, and so are a little optimistic"
        case HasScores() as fit if "null_deviance" in measures:
            yield from _likelihood_lines(result, fit, measures)
        case HasSerialErrors():
            yield (
                f"Errors have standard deviation (sigma) {number(measures['sigma'])}, and "
                f"correlation (rho) {number(measures['rho'])} from one period to the next"
            )
            yield f"{_criteria(measures)} (by REML: compare only fits with the same terms)"
        case HasPosterior():
            yield (
                f"Sigma {number(measures['sigma'])}, with {plain(measures['df_posterior'], 9)} "
                "posterior df"
            )
            yield f"R-squared {share(measures['r_squared'])}"
            if result.estimate.prior is not None:
                yield f"Log marginal likelihood {number(measures['log_marginal_likelihood'], 5)}"
        case HasPath():
            slopes = result.equation.rank - result.design.intercept
            yield f"{measures['nonzero']:,} of {counted(slopes, 'coefficient')} not zero"
            if "r_squared" in measures:
                yield f"R-squared {share(measures['r_squared'])} in sample"
            else:
                yield f"Deviance explained {share(measures['pseudo_r_squared'])} in sample"
            if result.validation:
                yield (
                    f"Held-out {'mean squared error' if result.family.is_linear else 'deviance'} "
                    f"{number(measures['cv_error'])} (standard error "
                    f"{number(measures['cv_std_error'])})"
                )


def remarks(design: Design, notes: Sequence[str], warnings: Sequence[str]) -> list[Part]:
    """The units of times, then the notes and the warnings."""
    units = [
        f"{name} is measured in {TIME_UNITS[kind]}."
        for name, kind in design.specification.used_columns.numbers.items()
        if kind in TIME_UNITS
    ]
    return [
        *(Paragraph(f"Note: {note}", "note") for note in (*units, *notes)),
        *(Paragraph(f"Warning: {warning}", "warning") for warning in warnings),
    ]


def _about_instruments(result: Result, level: float) -> list[Part]:
    if not isinstance(result.estimate, HasInstruments):
        return []
    from betahat.present.prose.instruments import instrument_lines

    return [Lines([*instrument_lines(result, level)])]


def summary(result: Result, level: float = 0.95, interval: str = "wald") -> Document:
    """The coefficients, the measures of fit, and anything that needs attention."""
    return Document(
        [
            Heading(naming.title(result), 1),
            Lines([*_how_fitted(result)]),
            _coefficients(result, level, interval) if result.covariance else _shrunken(result),
            Lines([*_measures(result)]),
            *_about_instruments(result, level),
            *remarks(result.design, result.notes, result.warnings),
            *repair_parts(result),
        ]
    )

"""Fit any family by maximum likelihood. Least squares first settles the rank and the basis."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.design.preparation import prepare
from betahat.design.sample import Rows, Sample
from betahat.errors import FormulaError
from betahat.linalg.arrays import Floats
from betahat.linalg.least_squares.solver import Solution
from betahat.models.absorbed.estimate import AbsorbedGlmEstimate
from betahat.models.equation import Equation
from betahat.models.families.family import Family
from betahat.models.families.negative_binomial import NegativeBinomial
from betahat.models.glm.boundary import require_interior, rows_on_boundary
from betahat.models.glm.estimate import GlmEstimate
from betahat.models.glm.firth import firth_maximum
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.pilot import Pilot
from betahat.models.glm.response_sums import ResponseSums, response_sums
from betahat.models.glm.responses import suited_to_response
from betahat.models.glm.separation import SeparatedRowsError, watch_for_separation
from betahat.models.glm.starting import null_model, starting_point
from betahat.models.glm.theta import estimate_theta
from betahat.models.linear.least_squares import least_squares_from
from betahat.models.options import (
    BY,
    COUNTS,
    ERRORS,
    SAMPLING_WEIGHTS,
    WEIGHTS,
    Option,
    Options,
    roles_of,
)
from betahat.models.registration import Estimator, Fitted, Model, Titles, family_titles
from betahat.sources.source import Source


def _first_pass(sample: Sample, family: Family) -> tuple[Solution, Sample, ResponseSums, Pilot]:
    """Least squares, and whatever else needs no coefficients."""
    design, label = sample.design, sample.design.response.label

    def work(rows: Rows) -> tuple[Floats, ResponseSums, Pilot]:
        response = ResponseSums.of(family, label, rows)
        return rows.xy.gram(rows.weights), response, Pilot.of(design, rows)

    (gram, response, pilot), sample = sample.first_pass(work)
    return *least_squares_from(gram, sample.remembering(gram)), response.varied(label), pilot


def _maximum_likelihood(
    solution: Solution, sample: Sample, response: ResponseSums, pilot: Pilot, firth: bool
) -> GlmEstimate:
    family = response.family
    equation = Equation.of(sample.design, solution, family)
    likelihood = Likelihood(sample, family, np.linalg.inv(solution.inverse) / response.weight)
    start = starting_point(likelihood, solution, response, pilot)
    watch = watch_for_separation(sample, equation, np.sqrt(solution.variances))
    if firth:
        peak, null = firth_maximum(likelihood, start.null_coef, watch)
        null_deviance, null_objective = null.deviance, null.objective
    else:
        peak = likelihood.maximum(start.point, watch=watch)
        null_deviance = null_objective = start.null_deviance
    point, coef = peak.point, peak.point.coef + peak.step
    require_interior(sample, family, coef)
    if not sample.design.intercept and rows_on_boundary(sample, family, start.null_coef)[0]:
        # Without an intercept, the null model of the log link makes every event certain.
        null_deviance = null_objective = math.nan

    observed = None if family.is_canonical else point.information
    if isinstance(family, NegativeBinomial):
        family, coef, observed = estimate_theta(likelihood, coef)
        likelihood = replace(likelihood, family=family)
        response = response_sums(sample, family)
        null_deviance = null_objective = null_model(likelihood, start.null_coef[0]).deviance
    pearson = math.nan
    if not family.is_canonical:
        point, pearson = likelihood.expected_at(coef)

    return GlmEstimate.at_maximum(
        replace(equation, family=family, coef=coef),
        point,
        tally=sample.counted,
        spread=likelihood.spread,
        null_objective=null_objective,
        null_deviance=null_deviance,
        saturated_log_lik=response.saturated_log_lik,
        firth=firth,
        total_weight=response.weight,
        pearson=pearson,
        observed_information=observed,
    )


def fit_glm(sample: Sample, family: Family, firth: bool = False) -> Fitted:
    """Where the family allows, separated rows are set aside until the others have an estimate."""
    while True:
        solution, sample, response, pilot = _first_pass(sample, family)
        try:
            with sample.between_passes():
                rows = sample.unwatched().cached()
                return Fitted(_maximum_likelihood(solution, rows, response, pilot, firth), sample)
        except SeparatedRowsError as found:
            sample = found.remaining(sample)


def prepare_glm(family: Family, formula: str, source: Source, options: Options) -> Estimator:
    """The estimator of one family."""
    family, coding = suited_to_response(family, formula, source, options)
    sample = prepare(
        formula,
        source,
        roles_of(options),
        coding=coding,
        event=options.get("event"),
        takes_bars=family.can_absorb,
    )
    if sample.design.specification.terms.endogenous:
        raise FormulaError("Instruments are for ols(), since two stages suit only a linear mean.")
    if sample.design.specification.terms.absorbed:
        # Only formulas with bars pay for importing the sparse solvers.
        from betahat.models.absorbed.generalised import fit_absorbed_glm

        return lambda subset: fit_absorbed_glm(sample.restricted(subset), family)
    return lambda subset: fit_glm(sample.restricted(subset), family, options.get("firth", False))


def glm_titles(options: Options, family: Family) -> Titles:
    """The family's own titles, with any penalty."""
    title, short_title = family_titles(options, family)
    if options.get("firth"):
        return f"{title} with Firth's penalty", f"Firth {short_title.lower()}"
    return title, short_title


def family_model(name: str, family: Family, *own_options: Option) -> Model:
    """The registration of a function that fits one family with one link."""
    options = (WEIGHTS, SAMPLING_WEIGHTS, COUNTS, *ERRORS, *own_options, BY)
    estimator = partial(prepare_glm, family)
    return Model(
        name, options, estimator, glm_titles, (GlmEstimate, AbsorbedGlmEstimate), (type(family),)
    )

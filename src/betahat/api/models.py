"""The functions that fit models."""

from typing import Any

from betahat.api.fit import Fit
from betahat.api.options import strict, warn
from betahat.design.preparation import prepare
from betahat.inference.covariance import classical
from betahat.inference.result import Result
from betahat.models.linear import fit_linear, linear_warnings
from betahat.sources.opening import open_source


@strict
def ols(formula: str, data: Any, *, threads: int | None = None, scheduler: Any = None) -> Fit:
    """Fit a linear model by least squares."""
    source = open_source(data, threads, scheduler)
    estimate, sample = fit_linear(prepare(formula, source))
    warnings = (*sample.warnings, *estimate.equation.alias_warnings(), *linear_warnings(estimate))
    warn(warnings)
    notes = (*source.notes, *sample.notes)
    return Fit(Result("ols", estimate, classical(estimate), sample.needs, notes, warnings, sample))

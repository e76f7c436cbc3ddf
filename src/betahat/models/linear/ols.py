"""`ols`: least squares, with absorbed effects or instruments where the formula has them."""

from betahat.design.preparation import learn_sample, prepare, specification_for
from betahat.design.sample import Sample
from betahat.design.variables.specification import instrument_side
from betahat.formula.parser import parse
from betahat.models.families.family import Family
from betahat.models.families.gaussian import Gaussian
from betahat.models.instruments.estimate import TwoStageEstimate
from betahat.models.linear.least_squares import LinearEstimate, fit_linear
from betahat.models.options import BY, COUNTS, ERRORS, SAMPLING_WEIGHTS, WEIGHTS, Options, roles_of
from betahat.models.registration import Estimator, Fitted, Model, Titles
from betahat.sources.source import Source


def _prepare(formula: str, source: Source, options: Options) -> Estimator:
    roles = roles_of(options)
    if isinstance(formula, str) and parse(formula).instruments is not None:
        # Only formulas with bars pay for importing the sparse solvers.
        from betahat.models.instruments.two_stage import fit_two_stage

        stated = specification_for(formula, source, roles.named(source), "shifted")
        instruments = specification_for(f"~ {instrument_side(stated)}", source, (), "shifted")
        sample = prepare(formula, source, roles, also=instruments.used_columns, takes_bars=True)
        # Imputation may have added exogenous terms.
        side = instrument_side(sample.design.specification)
        instruments = specification_for(f"~ {side}", source, (), "shifted")
        design = learn_sample(sample.source, instruments, sample.used_columns).design
        return lambda subset: Fitted(*fit_two_stage(sample.restricted(subset), design))
    return least_squares_estimator(prepare(formula, source, roles, takes_bars=True))


def least_squares_estimator(sample: Sample) -> Estimator:
    """With the absorbed effects of the sample's formula, if it has any."""
    if sample.design.specification.terms.absorbed:
        from betahat.models.absorbed.linear import fit_absorbed

        return lambda subset: Fitted(*fit_absorbed(sample.restricted(subset)))
    return lambda subset: Fitted(*fit_linear(sample.restricted(subset)))


def _titles(options: Options, family: Family) -> Titles:
    if "weights" in options or "sampling_weights" in options:
        return "Weighted least squares", "WLS"
    return "Ordinary least squares", "OLS"


OLS = Model(
    "ols",
    (WEIGHTS, SAMPLING_WEIGHTS, COUNTS, *ERRORS, BY),
    _prepare,
    _titles,
    (LinearEstimate, TwoStageEstimate),
    (Gaussian,),
)

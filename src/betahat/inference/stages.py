"""The parts of a fit that its formula's bars stand for: absorbed effects and first stages."""

from collections.abc import Iterator

import polars as pl

from betahat.design.matrix.design import Design
from betahat.design.preparation import prepare
from betahat.design.variables.specification import factor_operand, instrument_side
from betahat.errors import OptionError
from betahat.formula.functions import BASES
from betahat.formula.syntax import Call, Matrix, Name
from betahat.formula.terms import Term, term_label
from betahat.inference.covariance.options import covariance_options
from betahat.inference.fitting import result_of
from betahat.inference.result import Result
from betahat.inference.updating import source_of
from betahat.models.absorbed.reporting import level_effects
from betahat.models.linear.ols import OLS, least_squares_estimator
from betahat.models.options import roles_of
from betahat.models.protocol import HasInstruments


def absorbed_table(result: Result) -> pl.DataFrame:
    """A row for each level that has rows."""
    absorbed = result.equation.absorbed
    if absorbed is None:
        raise OptionError(
            'absorbed() needs absorbed effects, as in "y ~ x | id", which this fit does not have.'
        )
    tables = []
    for factor, values in zip(absorbed.factors, level_effects(result.equation), strict=True):
        columns = {"factor": factor.label, "level": factor.level_names(), "estimate": values}
        tables.append(pl.DataFrame(columns)[factor.order].drop_nans("estimate"))
    return pl.concat(tables)


def _as_responses(design: Design, term: Term) -> Iterator[str]:
    """Each column of an endogenous term, as the left side of a formula."""
    factors = {factor.variable: factor for factor in design.factors}
    products = [list[str]()]
    for variable in term:
        if isinstance(variable, Call) and variable.function in BASES:
            raise OptionError(
                f"first_stage() cannot write out {variable.text}. Use raw powers, as in e + e^2."
            )
        parts = variable.operands if isinstance(variable, Matrix) else [variable]
        options = [each.text for each in parts]
        if (factor := factors.get(variable)) is not None:
            operand = factor_operand(variable).text
            levels = [level for at, level in enumerate(factor.values) if at != factor.reference]
            options = [
                f"({operand})" if level is True else f"({operand} == {level!r})" for level in levels
            ]
        products = [[*product, option] for option in options for product in products]
    if len(products) != len(design.layout.term_columns[term]):
        raise OptionError(
            f"first_stage() needs the main effects of {term_label(term)} in the model."
        )
    for product in products:
        is_plain = len(term) == 1 and isinstance(term[0], Name | Call) and term[0] not in factors
        yield product[0] if is_plain else f"I(1 * {' * '.join(product)})"


def first_stages(result: Result) -> dict[str, Result]:
    """Each endogenous column on the exogenous terms and instruments, over the fit's own rows."""
    result.estimate.require(HasInstruments, "first_stage()")
    design, options, source = result.design, result.options, source_of(result)
    terms, right = design.specification.terms, instrument_side(design.specification)
    used, errors = result.rows("first_stage()").used_columns, covariance_options(options)
    fits = {}
    for term in (each for each in terms.terms if each in terms.endogenous):
        names = [design.names[at] for at in design.layout.term_columns[term]]
        for name, response in zip(names, _as_responses(design, term), strict=True):
            sample = prepare(
                f"{response} ~ {right}", source, roles_of(options), also=used, takes_bars=True
            )
            fits[name] = result_of(OLS, options, least_squares_estimator(sample)(None), errors)
    return fits

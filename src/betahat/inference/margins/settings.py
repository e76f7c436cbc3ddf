"""A model's variables as users know them, and rows in which some of them are set to a value."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from betahat.design.frame import TIME_UNITS, Frame, as_numbers
from betahat.design.matrix.design import Design
from betahat.design.variables.specification import factor_operand
from betahat.errors import OptionError, suggestion
from betahat.formula.syntax import Expr, Name
from betahat.formula.terms import Term
from betahat.linalg.arrays import Indices


@dataclass(frozen=True, slots=True)
class Variable:
    """A column of the data, or a factor that the formula computes, such as `cut(x, 3)`."""

    name: str
    factor: int | None = None
    """Its number among the design's factors."""
    is_shared: bool = False
    """Whether a factor's column also enters the formula in another form."""


Setting = Mapping[Variable, Any]
"""The value of some variables: one for all rows, or one for each. A factor's is a level's code."""


def forms_of(design: Design) -> Counter[str]:
    """In how many different expressions each column appears."""
    terms = design.specification.terms
    return Counter(name for each in (*terms.variables, *terms.offsets) for name in each.columns)


def factor_variables(design: Design) -> dict[Expr, Variable]:
    """The variable that each of the formula's factors stands for."""
    forms, found = forms_of(design), {}
    for number, factor in enumerate(design.factors):
        operand = factor_operand(factor.variable)
        if isinstance(operand, Name):
            found[factor.variable] = Variable(operand.name, number, forms[operand.name] > 1)
        else:
            found[factor.variable] = Variable(operand.label, number)
    return found


def variables_of(design: Design) -> dict[str, Variable]:
    """The variables of the terms by name, in the formula's order."""
    factors, found = factor_variables(design), dict[str, Variable]()
    numbers = design.specification.predictors.numbers
    for expr in design.specification.terms.variables:
        if expr in factors:
            found[factors[expr].name] = factors[expr]
        else:
            for name in filter(numbers.__contains__, expr.columns):
                found.setdefault(name, Variable(name))
    return found


def absorbed_names(design: Design) -> list[str]:
    """The columns whose effects are absorbed. Those effects cannot be compared."""
    absorbed = design.specification.terms.absorbed
    return list(dict.fromkeys(name for names in absorbed for name in names))


def names_by_term(design: Design) -> dict[Term, list[str]]:
    """The names of the variables in each term."""
    factors = factor_variables(design)

    def names(expr: Expr) -> Iterable[str]:
        return [factors[expr].name] if expr in factors else expr.columns

    return {
        term: list(dict.fromkeys(name for expr in term for name in names(expr)))
        for term in design.specification.terms.terms
    }


def partners_of(design: Design, variable: Variable) -> list[Variable]:
    """The variables that share a term with this one, so that its effect may depend on them."""
    # A computed factor, such as x > 3, moves with its columns, and so is no partner of theirs.
    moved = {
        each.name for e, each in factor_variables(design).items() if variable.name in e.columns
    }
    moved.add(variable.name)
    shared = (names for names in names_by_term(design).values() if not moved.isdisjoint(names))
    names = dict.fromkeys(name for names in shared for name in names if name not in moved)
    variables = variables_of(design) if names else {}
    return [variables[name] for name in names if name in variables]


def find_variable(design: Design, name: object, option: str) -> Variable:
    """The variable that a user names, as a column or as the formula writes it."""
    known = {each: Variable(each) for each in design.specification.predictors.names}
    known |= variables_of(design)
    written = {
        spelling: variable
        for expr, variable in factor_variables(design).items()
        for spelling in (expr.label, expr.text)
    }
    if not isinstance(name, str):
        raise OptionError(f"{option} takes the names of variables, not {type(name).__name__}.")
    if name in absorbed_names(design) and name not in variables_of(design):
        raise OptionError(f"{option}: {name} is absorbed. To use it here, fit it as a term.")
    if name not in known and name not in written:
        raise OptionError(
            f"{option}: {name!r} is not a predictor in this model. "
            + suggestion(name, list(known), "predictors")
        )
    return known.get(name) or written[name]


def _number(design: Design, name: str, value: Any) -> float:
    """A value in the units in which the design holds its column."""
    kind = design.specification.kinds[name]
    try:
        if isinstance(value, str) and kind in ("date", "datetime"):
            value = pl.Series([value]).str.to_datetime()[0]
        if isinstance(value, date | timedelta) and kind in TIME_UNITS:
            value = as_numbers(pl.Series([value]), kind)[0]
        number = float(value)
    except (TypeError, ValueError, pl.exceptions.PolarsError):
        number = np.nan
    if not np.isfinite(number):
        expected = "a date" if kind in ("date", "datetime") else "a finite number"
        raise OptionError(f"at: {name} must be {expected}, not {value!r}.")
    return number


def value_of(design: Design, variable: Variable, given: Any) -> Any:
    """What a user gives for a variable, as a `Setting` holds it."""
    if variable.factor is None:
        is_number = variable.name in design.specification.predictors.numbers
        return _number(design, variable.name, given) if is_number else str(given)
    factor = design.factors[variable.factor]
    is_number = isinstance(given, Real) and not isinstance(given, bool)
    label, labels = factor.label_of(float(given) if is_number else given), factor.labels
    if factor.levels.dtype == pl.Boolean:
        label = {"0": "False", "1": "True"}.get(label, label.capitalize())
    if label not in labels:
        raise OptionError(
            f"{variable.name} has no level {label!r}. {suggestion(label, labels, 'levels')}"
        )
    return labels.index(label)


def shown_values(design: Design, variable: Variable, values: Any) -> pl.Series:
    """Values from settings, as the data has them."""
    if variable.factor is not None:
        return design.factors[variable.factor].levels.gather(values)
    series, kind = pl.Series(values), design.specification.kinds[variable.name]
    if kind == "date":
        return series.floor().cast(pl.Int32).cast(pl.Date)
    if kind == "datetime":
        return (series * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
    is_whole = series.dtype.is_float() and ((series % 1 == 0) & (series.abs() < 1e15)).all()
    return series.cast(pl.Int64) if is_whole else series


def with_columns(design: Design, frame: Frame, setting: Setting) -> Frame:
    """The rows with their columns set, but for factors that need only their codes."""
    numbers, labels = dict(frame.numbers), dict(frame.labels)
    # A value that is set is no longer missing.
    set_names = {variable.name for variable in setting}
    for indicator, name in design.specification.predictors.indicators.items():
        if name in set_names:
            numbers[indicator] = np.zeros(frame.size)
    for variable, value in setting.items():
        name, is_number = variable.name, variable.name in design.specification.predictors.numbers
        if variable.factor is None and is_number:
            numbers[name] = np.full(frame.size, value, dtype=np.float64)
        elif variable.factor is None:
            labels[name] = pl.repeat(value, frame.size, eager=True)
        elif variable.is_shared:
            factor, codes = design.factors[variable.factor], np.full(frame.size, value)
            # An ordered column compares by its own order, not as text.
            dtype = getattr(labels.get(name), "dtype", None)
            levels = factor.levels.cast(dtype) if isinstance(dtype, pl.Enum) else factor.levels
            labels[name] = levels.gather(codes)
            if is_number:
                by_label = frame.batch.value_codes.get(name, factor.value_codes)
                values = [_number(design, name, by_label.get(each, each)) for each in levels]
                numbers[name] = np.array(values)[codes]
    return replace(frame, numbers=numbers, labels=labels)


def with_setting(design: Design, frame: Frame, setting: Setting) -> tuple[Frame, list[Indices]]:
    """The rows with these variables set, and the codes of every factor in them."""
    changed = with_columns(design, frame, setting)
    given = {variable.factor: value for variable, value in setting.items()}
    return changed, [
        np.full(frame.size, given[number], dtype=np.intp)
        if number in given
        else factor.codes(changed, design.constants)
        for number, factor in enumerate(design.factors)
    ]

"""The reference grid of emmeans: every level counts equally, and numbers are at their means.

The linear predictor is a sum over terms, so its average needs only each term's own factors
crossed, never all of them at once.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.design.frame import Frame, RowError
from betahat.design.matrix.design import Design
from betahat.errors import DataError
from betahat.formula.syntax import Expr
from betahat.inference.margins.averages import Axes, Measure, Scenario, at_combinations, scenario_of
from betahat.inference.margins.quantities import Quantities, departures_of, in_basis, on_block
from betahat.inference.margins.settings import (
    Setting,
    Variable,
    factor_variables,
    variables_of,
    with_columns,
)
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.models.equation import Equation
from betahat.sources.batch import Batch


def blank_rows(design: Design, size: int) -> Frame:
    """Rows without any column, for a setting that gives every variable."""
    return Frame(Batch({}, 0, size), design.specification.predictors, None, size, {}, {}, {}, 0, {})


def at_any_row(result: Result, measures: Sequence[Measure]) -> list[Quantities]:
    """Measures of one possible row, for what is the same in all. It needs none of the data."""
    design, ranges = result.design, result.estimate.tally.ranges
    predictors = design.specification.predictors
    setting: dict[Variable, Any] = {Variable(name): "" for name in predictors.labels}
    setting |= {Variable(name): ranges[name][0] for name in predictors.numbers}
    for variable in factor_variables(design).values():
        if variable.name in predictors.labels:
            setting[replace(variable, is_shared=True)] = 0
    row = with_columns(design, blank_rows(design, 1), setting)
    # Absorbed effects cancel in any difference within a row.
    equation = replace(result.equation, absorbed=None)
    return [measure(equation, row) for measure in measures]


@contextmanager
def made_up_rows() -> Iterator[None]:
    """Report a term that is undefined in rows which are not the data's, and so have no name."""
    try:
        yield
    except RowError as error:
        before, _, after = error.args
        raise DataError(f"{before} at the values asked for{after}") from None


def free_factors(design: Design) -> list[Variable]:
    """The factors whose levels do not follow from the numeric columns."""
    numbers = design.specification.predictors.numbers
    variables = variables_of(design)
    return [
        variable
        for expr, variable in factor_variables(design).items()
        if variables[variable.name] == variable
        if variable.name in expr.columns or not numbers.keys() >= set(expr.columns)
    ]


def _crossed(axes: Axes) -> tuple[Setting, int]:
    """One row for each combination."""
    columns = [each.ravel() for each in np.meshgrid(*axes.values(), indexing="ij")]
    return dict(zip(axes, columns, strict=True)), len(columns[0]) if columns else 1


def _grid_means(
    equation: Equation, setting: Setting, equal: Axes, across: Variable | None
) -> Quantities:
    design, by_name = equation.design, {each.name: each for each in equal}
    factors = factor_variables(design)

    def varying(exprs: Sequence[Expr]) -> frozenset[Variable]:
        names = [name for expr in exprs for name in expr.columns]
        names += [factors[expr].name for expr in exprs if expr in factors]
        return frozenset(by_name[name] for name in names if name in by_name)

    def rows_of(own: frozenset[Variable]) -> tuple[Scenario, Frame, Floats]:
        crossed, size = _crossed({each: equal[each] for each in equal if each in own})
        anywhere = {each: values[0] for each, values in equal.items()}
        whole = {**anywhere, **setting, **crossed}
        rows, frame, _ = scenario_of(equation, blank_rows(design, size), whole, across)
        return rows, frame, np.full(size, 1 / size)

    columns: dict[frozenset[Variable], list[int]] = {}
    for term, own in design.layout.term_columns.items():
        columns.setdefault(varying(term), []).extend(own)
    rows, frame, weights = rows_of(varying(design.specification.terms.offsets))
    offset = design.offset(frame)
    constant = design.response_shift + (0.0 if offset is None else offset.mean())
    sums, sizes = np.zeros((2, rows.count, len(design.names) + 1))
    for variables, places in columns.items():
        rows, _, weights = rows_of(variables)
        sums[:, places] = rows.sums(weights)[:, places]
        sizes[:, places] = rows.sums(weights, sizes=True)[:, places]
    means = Quantities.of(
        constant + sums @ on_block(equation, equation.coef), in_basis(equation, sums)
    )
    if not len(equation.aliases):
        return means
    departures, rounding = departures_of(equation, sums, sizes)
    return replace(means, departures=departures, rounding=rounding)


def grid_means(equation: Equation, axes: Axes, equal: Axes) -> Quantities:
    """At each combination of `axes`: the mean at the average linear predictor over `equal`."""
    with made_up_rows():
        means = at_combinations(
            axes, lambda setting, across: _grid_means(equation, setting, equal, across)
        )
    values, slopes = equation.family.link.mean_and_slope(means.estimates)
    return means if slopes is None else Quantities.of(values, means.gradients * slopes[:, None])

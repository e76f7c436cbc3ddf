"""Adjusted means: the average prediction with some variables set to each of their values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from betahat.errors import OptionError, require_choice
from betahat.inference.margins import requests
from betahat.inference.margins.averages import (
    Axes,
    Predictions,
    Subgroup,
    averages_by,
    require_room,
)
from betahat.inference.margins.columns import column_summaries, indicators, is_coding
from betahat.inference.margins.delta import keyed_table, mean_columns
from betahat.inference.margins.grid import free_factors, grid_means
from betahat.inference.margins.original_scale import columns_undone
from betahat.inference.margins.quantities import Quantities
from betahat.inference.margins.settings import Variable, absorbed_names
from betahat.inference.prediction.transformation import Transformation, response_transformation
from betahat.inference.result import Result


@dataclass(frozen=True, eq=False)
class Means:
    """The means in order: by subgroup, then by each of `outer`, then by each of `compared`."""

    quantities: Quantities
    by: Sequence[Variable]
    subgroups: Sequence[Subgroup]
    outer: Axes
    compared: Axes
    undone: Transformation | None = None
    """The response's transformation, if the means are to be shown without it."""


def _every_value(result: Result, variable: Variable) -> Sequence[Any]:
    if variable.factor is not None:
        return range(len(result.design.factors[variable.factor].levels))
    is_number = variable.name in result.design.specification.predictors.numbers
    if not is_number or not indicators(result, [variable.name]):
        raise OptionError(
            f"{variable.name} is not a factor in this model, so say at which values, as in "
            f"at={{{variable.name!r}: [1, 2]}}."
        )
    return [*result.estimate.tally.ranges[variable.name]]


def _rest_of_grid(result: Result, axes: Axes) -> Axes:
    """The values over which the variables that are not set are averaged."""
    design, given = result.design, {each.name for each in axes}
    factors = [
        variable
        for variable in free_factors(design)
        if variable.factor is not None and variable.name not in given
        if not given >= set(design.factors[variable.factor].variable.columns)
    ]
    given |= {each.name for each in factors}
    specification = design.specification
    computed = [each for each in specification.terms.variables if each not in specification.factors]
    for name in (
        name for expr in (*computed, *specification.terms.offsets) for name in expr.columns
    ):
        if name not in given and name not in specification.predictors.numbers:
            raise OptionError(
                f"The model knows no levels of {name} to count equally. Give it a value with at=, "
                "or use average='rows'."
            )
    numbers = [name for name in design.specification.predictors.numbers if name not in given]
    return {each: _every_value(result, each) for each in factors} | {
        Variable(name): [*result.estimate.tally.ranges[name]]
        if summary.is_whole and is_coding(*result.estimate.tally.ranges[name])
        else [summary.mean]
        for name, summary in column_summaries(result, numbers).items()
    }


def adjusted_means(
    result: Result,
    variables: requests.Names,
    by: requests.Names,
    at: requests.At,
    average: str,
    scale: str = "response",
) -> Means:
    """Check the request, and average."""
    require_choice("average", average, ("rows", "equal"))
    require_choice("scale", scale, ("response", "original"))
    design, equation = result.design, result.equation
    undone = response_transformation(result) if scale == "original" else None
    undone = undone if undone and undone.steps else None
    if average == "equal" and equation.absorbed is not None:
        raise OptionError("Absorbed effects are averaged over the rows. Use average='rows'.")
    chosen = requests.chosen_values(design, at)
    # The first variable varies fastest, as in R.
    named = requests.named_variables(design, variables, "means")[::-1]
    if absorbed := [each.name for each in named if each.name in absorbed_names(design)]:
        raise OptionError(f"{absorbed[0]} is absorbed. To compare its levels, fit it as a term.")
    compared = {each: chosen.get(each) or _every_value(result, each) for each in named}
    outer = {each: values for each, values in chosen.items() if each not in compared}
    splitting = requests.subgroup_variables(design, by, chosen)
    if both := [each.name for each in splitting if each in compared]:
        raise OptionError(f"{both[0]} is set to each of its values, so it cannot also be in by=.")
    if average == "equal":
        outer, splitting = {each: _every_value(result, each) for each in splitting} | outer, []
    axes = {**outer, **compared}
    require_room(equation, math.prod(map(len, axes.values())))
    if average == "equal":
        return Means(
            grid_means(equation, axes, _rest_of_grid(result, axes)),
            [],
            [()],
            outer,
            compared,
            undone,
        )
    found = averages_by(result, [Predictions(axes, result.family.link)], splitting)
    joined = Quantities.joined([each for (each,) in found.values()])
    return Means(joined, splitting, list(found), outer, compared, undone)


def means_table(result: Result, means: Means, level: float) -> pl.DataFrame:
    """The variables, then those of `by` and `at`, then each mean with its interval."""
    keys = requests.key_columns(means.by, means.subgroups, {**means.outer, **means.compared})
    order = [*reversed(list(means.compared)), *means.by, *means.outer]
    columns = mean_columns(result, means.quantities, level)
    if means.undone is not None:
        columns = columns_undone(columns, means.undone)
    return keyed_table(result, {each: keys[each] for each in order}, columns)

"""The `by=` and `at=` that effects, means and contrasts share."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from betahat.design.matrix.design import Design
from betahat.errors import OptionError
from betahat.inference.margins.averages import Axes, Subgroup
from betahat.inference.margins.settings import Variable, find_variable, value_of

Names = str | Sequence[str] | None
At = Mapping[str, Any] | None


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def named_variables(design: Design, names: Names, option: str) -> list[Variable]:
    """The variables that one name, or several, stand for."""
    given = [] if names is None else _listed(names)
    return list(dict.fromkeys(find_variable(design, name, option) for name in given))


def chosen_values(design: Design, at: At) -> Axes:
    """The values that `at` gives each variable."""
    if at is not None and not isinstance(at, Mapping):
        raise OptionError('at= gives variables their values, as in at={"age": [30, 50]}.')
    axes = {}
    for name, given in (at or {}).items():
        variable = find_variable(design, name, "at")
        values = [value_of(design, variable, each) for each in _listed(given)]
        if not values:
            raise OptionError(f"at= has no value for {name}. Give one, or a list of them.")
        axes[variable] = list(dict.fromkeys(values))
    return axes


def subgroup_variables(design: Design, by: Names, axes: Axes) -> list[Variable]:
    """The variables that split the rows. One that `at` sets has its own rows of results anyway."""
    variables = [each for each in named_variables(design, by, "by") if each not in axes]
    for each in variables:
        if each.factor is None and each.name not in design.specification.predictors.numbers:
            raise OptionError(
                f"by: the model only compares {each.name} with some text. Name that comparison "
                "as the formula writes it."
            )
    return variables


def key_columns(
    by: Sequence[Variable], subgroups: Iterable[Subgroup], axes: Axes, repeats: int = 1
) -> dict[Variable, list[Any]]:
    """Each variable's value in a table with `repeats` rows for each subgroup and combination."""
    keys = [(*subgroup, *values) for subgroup in subgroups for values in product(*axes.values())]
    return {
        variable: [key[place] for key in keys for _ in range(repeats)]
        for place, variable in enumerate([*by, *axes])
    }

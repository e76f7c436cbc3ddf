"""From a formula and a source to a sample that a model can reduce."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from betahat.design.design import Design
from betahat.design.factors import too_many_levels
from betahat.design.frame import Needs, naming_rows, read_frame
from betahat.design.layout import lay_out
from betahat.design.learning import Learnt, learn
from betahat.design.sample import Sample
from betahat.design.specification import (
    Specification,
    TextAsNumberError,
    require_column,
    specify,
)
from betahat.design.text_levels import not_numeric, vet_levels
from betahat.errors import DataError, FormulaError
from betahat.formula.syntax import Name, column
from betahat.sources.source import Source

MAX_COLUMNS = 10_000
# Squares of design values must stay well inside float64's range.
_SMALLEST, _LARGEST = 1e-130, 1e130
_FEWEST_ROWS_FOR_IDENTIFIER = 100


def _needs(
    source: Source,
    specification: Specification,
    weights: str | None,
    counts: str | None,
    labels: Sequence[str],
) -> Needs:
    needs = specification.needs
    if weights is None and counts is None and not labels:
        return needs
    numbers = dict(needs.numbers)
    for name in (weights, counts):
        if name is not None:
            numbers[name] = source.kind(name)
            if numbers[name] in ("text", "other"):
                raise not_numeric(source, name)
    return Needs(numbers, tuple(dict.fromkeys([*needs.labels, *labels])), weights, counts)


def _with_centres(design: Design, source: Source, needs: Needs) -> Design:
    """Shift each atom by its median in the first rows: near the mean, and exact for constants."""
    with naming_rows(source):
        frame = read_frame(source.head(needs.names), needs)
        if not frame.size:
            return design
        values = np.array(design.atoms(frame), dtype=np.float64)
    values.sort(axis=1)
    sizes = np.maximum(-values[:, 0], values[:, -1]).tolist()
    for piece in design.shifting.pieces if not 1e-2 < min(sizes) <= max(sizes) < 1e2 else ():
        if all(sizes[atom] for atom, _ in piece.monomial):
            digits = sum(power * np.log10(sizes[atom]) for atom, power in piece.monomial)
            if not np.log10(_SMALLEST) < digits < np.log10(_LARGEST):
                name = (*design.names, "The response")[piece.columns[0]]
                raise DataError(
                    f"{name} has values near 1e{digits:.0f}, and sizes from {_SMALLEST:g} to "
                    f"{_LARGEST:g} can be fitted. Change its units."
                )
    return replace(design, centres=values[:, frame.size // 2].copy())


def _row_labels(specification: Specification, learnt: Learnt) -> list[str]:
    """The text columns under `.` that name each row. Elsewhere such a factor is refused."""
    labels = []
    for variable in specification.factors:
        levels = learnt.factors[variable].levels
        assert learnt.tally is not None
        if len(levels) < max(learnt.tally.nobs, 3):
            continue
        from_dot = (
            isinstance(variable, Name) and specification.formula.text[variable.position] == "."
        )
        if from_dot and levels.dtype == pl.String and variable.label in specification.dot:
            labels.append(variable.label)
        elif len(levels) >= _FEWEST_ROWS_FOR_IDENTIFIER:
            raise too_many_levels(variable, f"a level for each of the {len(levels):,} rows")
    return labels


def prepare(
    formula: str,
    source: Source,
    *,
    weights: str | None = None,
    counts: str | None = None,
    groupings: Sequence[tuple[str, str]] = (),
    others: Mapping[str, str | None] | None = None,
    max_columns: int = MAX_COLUMNS,
    skipped: Sequence[str] = (),
) -> Sample:
    """Learn a design over the usable rows.

    `groupings` pairs options with columns whose levels are learnt, such as clusters. `others`
    maps options to further columns. All of them join the mask for missing values.
    """
    extra = [*groupings, *(pair for pair in (others or {}).items() if pair[1] is not None)]
    labels = [require_column(source, option, name) for option, name in extra]
    reserved = [*labels, *skipped]
    for option, name in (("weights", weights), ("counts", counts)):
        if name is not None:
            reserved.append(require_column(source, option, name))
    try:
        specification = specify(formula, source, reserved, False)
    except TextAsNumberError as error:
        raise not_numeric(source, error.args[0]) from None
    if specification.terms.response is None:
        raise FormulaError('The formula needs a response before the ~, as in "y ~ x".')

    needs = _needs(source, specification, weights, counts, labels)
    grouped = [column(name) for _, name in groupings]
    learnt = learn(source, specification, needs, grouped, max_columns)
    if row_labels := _row_labels(specification, learnt):
        return prepare(
            formula,
            source,
            weights=weights,
            counts=counts,
            groupings=groupings,
            others=others,
            max_columns=max_columns,
            skipped=[*skipped, *row_labels],
        )
    factors = tuple(learnt.factors[variable] for variable in specification.factors)
    warnings = [
        warning
        for factor in factors
        if factor.variable not in learnt.declared and factor.levels.dtype == pl.String
        for warning in vet_levels(source, factor)
    ]
    layout = lay_out(specification, tuple(factor.values for factor in factors), max_columns)
    design = Design(
        specification, learnt.constants, factors, layout, np.zeros(len(layout.atoms) + 1)
    )
    notes = [f"The dot leaves out {name!r}, which labels the rows." for name in skipped]
    return Sample(
        source,
        _with_centres(design, source, needs),
        needs,
        {variable.name: learnt.factors[variable] for variable in grouped},
        notes=tuple(notes),
        warnings=tuple(warnings),
        tally=learnt.tally,
    )

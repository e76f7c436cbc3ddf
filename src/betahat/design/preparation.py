"""From a formula and a source to a sample that a model can reduce."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from betahat.design.filling import Filling
from betahat.design.frame import Frame, RequiredColumns, SamplingWeights, loops_over, naming_rows
from betahat.design.held_frames import MOST_HELD_CELLS, FrameReader
from betahat.design.lags import STEP, LaggedSource, with_lags
from betahat.design.matrix.design import Design
from betahat.design.matrix.layout import lay_out
from betahat.design.matrix.shifting import plan_shifts
from betahat.design.sample import Sample
from betahat.design.sampling_weights import with_unit_mean_weights
from betahat.design.sizes import require_sizes
from betahat.design.trials import GROUPED, with_trials
from betahat.design.variables.by_row import as_formula, condition_of
from betahat.design.variables.factors import Factor, Level, too_many_levels
from betahat.design.variables.imputation import fillable, median_notes, pooled_factors, with_medians
from betahat.design.variables.learning import Learnt, learn
from betahat.design.variables.specification import (
    ResponseCoding,
    Specification,
    TextAsNumberError,
    indicating,
    require_column,
    specify,
)
from betahat.design.variables.text_levels import not_numeric, vet_levels, vetting_numbers
from betahat.errors import DataError, FormulaError, OptionError, listing
from betahat.formula.syntax import Name, column
from betahat.linalg.arrays import Floats
from betahat.linalg.kernels.loops import NUMPY_LOOPS
from betahat.records import record
from betahat.sources.source import HEAD_ROWS, Source

# A fit holds about ten matrices of this size squared.
MAX_COLUMNS, _MOST_LEVELS = 4_500, 10_000
_MOST_POOLED = 1_000_000
_FEWEST_ROWS_FOR_IDENTIFIER = 100


COLUMN_OPTIONS = ("weights", "counts", "order", "by", "folds", "sampling_weights", "panel")
"""The options that name one column."""


@dataclass(frozen=True, slots=True)
class FillingOptions:
    """The options `impute` and `rare`, and in cross-validation the rows to learn from."""

    impute: bool
    rare: int
    learnt_on: RequiredColumns | None


@record
class Roles:
    """The columns that options name. All of them join the mask for missing values."""

    weights: str | None = None
    counts: str | None = None
    order: str | None = None
    cluster: tuple[str, ...] = ()
    by: str | None = None
    folds: str | None = None
    sampling_weights: str | None = None
    panel: str | None = None
    where: str | None = None
    """A condition rather than a column."""
    filling: "FillingOptions | None" = None

    def for_events(self) -> "Roles":
        """A 0/1 outcome's variance follows from its mean, so its weights are sampling weights."""
        if self.weights is None:
            return self
        if self.sampling_weights is not None:
            raise OptionError(
                "On a response with two values, weights= are sampling weights too. Give only one "
                "of them. For repeated rows, use counts=."
            )
        return replace(self, weights=None, sampling_weights=self.weights)

    def named(self, source: Source) -> list[str]:
        """The columns, checked against the data."""
        pairs = [(option, getattr(self, option)) for option in COLUMN_OPTIONS]
        pairs += [("cluster", name) for name in self.cluster]
        return [require_column(source, option, name) for option, name in pairs if name is not None]

    @property
    def groupings(self) -> list[str]:
        """The columns whose levels must be learnt."""
        return [name for name in (self.by, self.folds) if name is not None]

    @property
    def units(self) -> list[str]:
        """The columns that tell one series in time from another."""
        return [name for name in (self.by, self.panel) if name is not None]

    def with_lags(self, source: Source, *formulas: object) -> Source:
        """The source, with the lags that these formulas or the condition call for."""
        self.named(source)
        condition = None if self.where is None else as_formula(self.where)
        return with_lags(source, [*formulas, condition], self.order, self.units)

    def used_columns(self, source: Source) -> RequiredColumns:
        """How to read the columns."""
        named = (self.weights, self.sampling_weights, self.counts, self.order)
        numbers = {name: source.kind(name) for name in named if name is not None}
        for name, kind in numbers.items():
            if kind == "text":
                raise not_numeric(source, name)
        for name in self.named(source):
            if source.kind(name) == "other":
                raise DataError(f"Column {name!r} holds neither numbers, text nor dates.")
        sampling = None if self.sampling_weights is None else SamplingWeights(self.sampling_weights)
        labels = tuple(dict.fromkeys([*self.cluster, *self.groupings, *self.units]))
        where = None if self.where is None else condition_of(self.where, source)
        return RequiredColumns(
            numbers,
            labels,
            self.weights,
            self.counts,
            sampling_weights=sampling,
            where=where,
            panel=self.panel,
        )


def centres_of(design: Design, frame: Frame) -> Floats:
    """Shift each atom by its median in the first rows: near the mean, and exact for constants."""
    if not frame.size:
        return design.centres
    values = np.concatenate(design.atoms(frame), dtype=np.float64).reshape(-1, frame.size)
    values = values[:, :HEAD_ROWS]
    values.sort(axis=1)
    require_sizes(design, np.maximum(-values[:, 0], values[:, -1]), frame.precision)
    return values[:, values.shape[1] // 2].copy()


class _RowLabelsError(DataError):
    """The dot took in columns, the only argument, that name rows rather than describe them."""


def _row_labels(specification: Specification, learnt: Learnt, pools: bool) -> list[str]:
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
        elif not pools and len(levels) >= _FEWEST_ROWS_FOR_IDENTIFIER:
            raise too_many_levels(variable, f"a level for each of the {len(levels):,} rows")
    return labels


def specification_for(
    formula: str, source: Source, reserved: Sequence[str], coding: ResponseCoding
) -> Specification:
    """Check a formula against the columns of a source."""
    try:
        return specify(formula, source, reserved, coding)
    except TextAsNumberError as error:
        raise not_numeric(source, error.args[0]) from None


def _event(outcome: Factor, event: Level | None, is_declared: bool) -> Factor:
    """A binary response's two levels, with the event second.

    Unless the data declares an order, text is ordered without regard to case: "no", then "Yes".
    """
    name, labels = outcome.variable.label, outcome.labels
    if len(labels) != 2:
        problem = f"A binomial model needs a response with two values, but {name} has"
        if len(labels) == 1:
            raise DataError(f"{problem} only {labels[0]!r} in the rows used.")
        raise DataError(
            f"{problem} {listing(labels)}. Make it two-valued, as in "
            f"I({outcome.variable.text} == ...) ~ ... For successes in several trials, write "
            "cbind(successes, failures) ~ ..., or give proportions from 0 to 1 with the trials as "
            "weights=."
        )
    if event is None:
        first, second = (label.casefold() for label in labels)
        if outcome.levels.dtype != pl.String or is_declared or first <= second:
            return outcome
        event = labels[0]
    spelt = {"1": "True", "0": "False"} if outcome.levels.dtype == pl.Boolean else {}
    wanted = outcome.label_of(event)
    wanted = spelt.get(wanted, wanted)
    if wanted not in labels:
        raise OptionError(f"event={event!r} is not a value of {name}, which has {listing(labels)}.")
    return outcome if wanted == labels[1] else replace(outcome, levels=outcome.levels.reverse())


def learn_sample(
    source: Source,
    specification: Specification,
    used_columns: RequiredColumns,
    groupings: Sequence[str] = (),
    event: Level | None = None,
    max_columns: int = MAX_COLUMNS,
    allows_unused: bool = False,
) -> Sample:
    """Learn a design over the rows that are complete in `needs`."""
    grouped = [column(name) for name in groupings]
    response = specification.terms.response
    outcomes = [response] if specification.coding == "event" and response else []
    pools = used_columns.filling is not None and used_columns.filling.rare > 1
    most_levels = _MOST_POOLED if pools else min(max_columns, _MOST_LEVELS)
    with vetting_numbers(source, specification.factors, first=pools):
        learnt = learn(
            source, specification, used_columns, grouped, outcomes, most_levels, allows_unused
        )
        labels = _row_labels(specification, learnt, pools)
    if labels:
        raise _RowLabelsError(labels)
    factors = tuple(learnt.factors[variable] for variable in specification.factors)
    pooled, notes = pooled_factors(source, used_columns, factors, learnt.constants)
    kept = {each.variable: each.pooling.kept for each in pooled if each.pooling}
    warnings = [
        warning
        for factor in (*factors, *(learnt.factors[each] for each in (*outcomes, *grouped)))
        for warning in vet_levels(
            source, factor, factor.variable in learnt.declared, kept.get(factor.variable)
        )
    ]
    layout = lay_out(specification, pooled, max_columns)
    if isinstance(source, LaggedSource):
        learnt.constants[STEP] = source.step.as_constants()
    if specification.coding == "proportion":
        learnt.constants[GROUPED] = ()
    design = Design(
        specification,
        learnt.constants,
        pooled,
        layout,
        plan_shifts(layout, specification.coding == "shifted"),
        np.zeros(len(layout.atoms) + 1),
        _event(learnt.factors[outcomes[0]], event, outcomes[0] in learnt.declared)
        if outcomes
        else None,
        used_columns.filling,
    )
    with naming_rows(source):
        used_columns = with_unit_mean_weights(source, used_columns)
        read = FrameReader.of(source, used_columns, None, NUMPY_LOOPS)
        centres = source.on_head(used_columns.names, lambda head: centres_of(design, read(head)))
    return Sample(
        source,
        design.centred_at(centres),
        used_columns,
        {variable.name: learnt.factors[variable] for variable in grouped},
        notes=tuple(notes),
        warnings=(*specification.terms.warnings, *warnings),
        tally=learnt.tally,
        loops=loops_over(source, used_columns, learnt.tally),
    )


def relearnt(sample: Sample, training: RequiredColumns) -> Sample:
    """The same rows and terms, with the medians and pools of the rows that `training` keeps."""
    design, source = sample.design, copy(sample.source)
    assert design.filling is not None
    source.shared_constants = design.constants
    filling = replace(design.filling, learnt_on=training)
    used_columns = with_medians(source, sample.used_columns, filling)[0]
    # A pool that only this fold has may add a few columns.
    most = max(MAX_COLUMNS, 2 * len(design.names))
    again = learn_sample(source, design.specification, used_columns, max_columns=most)
    return replace(
        again, design=replace(again.design, event=design.event), groupings=sample.groupings
    )


def _with_filling(
    source: Source, specification: Specification, used_columns: RequiredColumns, roles: Roles
) -> tuple[Specification, RequiredColumns, list[str]]:
    """With the medians and the indicators that the options ask for, and notes on them."""
    # A model that chooses among terms has its filling, and its indicators, from the first call.
    if (asked := roles.filling) is None or used_columns.filling is not None:
        return specification, used_columns, []
    columns = fillable(specification, used_columns) - {*roles.named(source)} if asked.impute else ()
    filling = Filling(frozenset(columns), {}, asked.rare, asked.learnt_on)
    used_columns, gaps = with_medians(source, used_columns, filling)
    own = specification.predictors.numbers
    specification = indicating(specification, [name for name in gaps if name in own])
    return specification, used_columns | specification.used_columns, median_notes(gaps)


def _is_long_panel(
    source: Source, roles: Roles, used_columns: RequiredColumns, absorbed: Sequence[str]
) -> bool:
    """Whether to learn absorbed levels from their own columns alone, which spares most of a pass.

    A level whose rows are all incomplete then has no effect, like that of a singleton.
    """
    cells = (source.size(used_columns.names) or 0) * len(used_columns.names)
    is_plain = not roles.groupings and roles.where is None and used_columns.filling is None
    are_numbers = all(source.kind(name) == "number" for name in absorbed)
    return is_plain and are_numbers and cells > MOST_HELD_CELLS


def prepare(
    formula: str,
    source: Source,
    roles: Roles,
    *,
    coding: ResponseCoding = "shifted",
    event: Level | None = None,
    also: RequiredColumns | None = None,
    max_columns: int = MAX_COLUMNS,
    takes_bars: bool = False,
) -> Sample:
    """Learn a formula's design over the usable rows, which must be complete in `also` too."""
    source = roles.with_lags(source, formula)
    reserved, skipped = roles.named(source), list[str]()
    if coding == "event":
        roles = roles.for_events()
    are_folds = roles.groupings == [roles.folds]
    while True:
        specification = specification_for(formula, source, reserved + skipped, coding)
        if specification.terms.response is None:
            raise FormulaError('The formula needs a response before the ~, as in "y ~ x".')
        absorbed = [name for names in specification.terms.absorbed for name in names]
        if not takes_bars and (absorbed or specification.terms.endogenous):
            raise FormulaError(
                "This model takes no bar in its formula. Absorbed effects are for ols() and "
                "poisson(), and instruments for ols(). Here, fit a factor as a term: + factor(g). "
                "For a yes-or-no response with few rows in each level, that is biased: use ols()."
            )
        used_columns = (
            specification.used_columns | roles.used_columns(source)
            if reserved or roles.where is not None
            else specification.used_columns
        )
        used_columns = with_trials(specification, used_columns)
        used_columns = used_columns if also is None else used_columns | also
        specification, used_columns, notes = _with_filling(
            source, specification, used_columns, roles
        )
        try:
            sample = learn_sample(
                source,
                specification,
                used_columns,
                [*roles.groupings, *absorbed],
                event,
                max_columns,
                _is_long_panel(source, roles, used_columns, absorbed) if absorbed else are_folds,
            )
        except _RowLabelsError as found:
            skipped += found.args[0]
            continue
        notes += [f"The dot leaves out {name!r}, which labels the rows." for name in skipped]
        return replace(sample, notes=(*notes, *sample.notes)) if notes else sample

"""`lag`, `lead` and `diff`, as further columns of the data.

They are taken once, over all rows, before any is dropped. A row's neighbour can be anywhere in the
data, so these columns are held in memory even when the others are streamed.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import polars as pl

from betahat.design.frame import RequiredColumns, naming_rows
from betahat.design.matrix.design import Design
from betahat.design.reading import read_frame
from betahat.design.timeline import READ_ROWS, Stamps, Step, Timeline, stamps_of, step_of
from betahat.design.variables.by_row import RowExpression
from betahat.design.variables.new_data import require_new_column
from betahat.design.variables.specification import is_learnt, is_logical, specify
from betahat.design.variables.text_levels import not_numeric
from betahat.errors import DataError, FormulaError, OptionError
from betahat.formula.parser import parse
from betahat.formula.syntax import Expr, Lagged, Name, unwrap
from betahat.linalg.arrays import Indices
from betahat.sources.added_columns import AddedColumns
from betahat.sources.batch import Batch, Kind, as_series
from betahat.sources.letter_case import matching_case
from betahat.sources.source import Source

STEP = "(time step)"
"""The key of the step among a design's constants."""


def _lags_among(exprs: Iterable[Expr]) -> list[Lagged]:
    found = (node for expr in exprs for node in expr.walk() if isinstance(node, Lagged))
    return list(dict.fromkeys(found))


@lru_cache(maxsize=64)
def _lags_in(text: str) -> list[Lagged]:
    return _lags_among(parse(text).parts)


class LaggedSource(AddedColumns):
    """A source with the lags that some formulas call for."""

    step: Step


@dataclass(frozen=True, eq=False)
class _Lagging:
    """Adds lags to a source."""

    timeline: Timeline
    step: Step
    size: int

    def _rows_before(self, periods: int) -> pl.Series:
        line, places = self.timeline, self.timeline.earlier(self.step, periods)
        rows: Indices = np.full(self.size, -1)
        rows[line.rows] = np.where(places < 0, -1, line.rows[places])
        return pl.Series(rows).replace(-1, None)

    def added(self, source: Source, lags: Sequence[Lagged]) -> LaggedSource:
        """The source with these lags, after any that they are taken of."""
        if inner := _lags_among(lag.of for lag in lags):
            source = self.added(source, inner)
        originals = _originals(source, lags)
        columns, like = dict[str, pl.Series](), dict[str, str]()
        for lag in lags:
            values = originals[lag.of, lag.is_difference]
            earlier = values.gather(self._rows_before(lag.periods))
            columns[lag.name] = values - earlier if lag.is_difference else earlier
            if isinstance(plain := unwrap(lag.of), Name) and not lag.is_difference:
                like[lag.name] = plain.name
        lagged = LaggedSource(source, columns, like)
        lagged.step = self.step
        return lagged


def _originals(source: Source, lags: Sequence[Lagged]) -> Mapping[tuple[Expr, bool], pl.Series]:
    """All values of what is lagged, in one pass. A column keeps its type, unless subtracted."""
    wanted = list(dict.fromkeys((lag.of, lag.is_difference) for lag in lags))
    readers = []
    for expr, is_difference in wanted:
        if any(map(is_learnt, expr.walk())):
            raise FormulaError(
                f"{expr.text} learns from the rows used, so it cannot be lagged. Put the lag "
                "inside, as in scale(lag(x))."
            )
        if isinstance(plain := unwrap(expr), Name) and not is_difference:
            specify(f"~ {plain.text}", source, (), "shifted")
            readers.append(partial(_copied, plain.name))
        else:
            is_truth = is_logical(expr) and not is_difference
            readers.append(partial(_computed, RowExpression.of(expr, source), is_truth))

    def work(batch: Batch) -> tuple[list[pl.DataFrame], ...]:
        return tuple([read(batch).to_frame()] for read in readers)

    names = list(dict.fromkeys(name for expr, _ in wanted for name in expr.columns))
    parts = source.reduce(names, work, READ_ROWS)
    joined = (pl.concat(own, how="vertical_relaxed", rechunk=True)[:, 0] for own in parts)
    return dict(zip(wanted, joined, strict=True))


def _copied(name: str, batch: Batch) -> pl.Series:
    return as_series(batch.columns[name]).gather(np.arange(batch.size))


def _computed(expression: RowExpression, is_truth: bool, batch: Batch) -> pl.Series:
    values = as_series(expression.values(batch))
    return values.cast(pl.Boolean) if is_truth else values


def _with(
    source: Source, lags: Sequence[Lagged], order: str, units: Sequence[str], step: Step | None
) -> LaggedSource:
    kind: Kind = source.kind(order)
    if kind == "text":
        raise not_numeric(source, order)
    columns = RequiredColumns({order: kind}, tuple(units))

    def work(batch: Batch) -> tuple[Stamps, int]:
        return stamps_of(read_frame(batch, columns), order, units), batch.size

    with naming_rows(source):
        stamps, size = source.reduce(columns.names, work, READ_ROWS)
        timeline = Timeline.of(stamps, source, order, units)
        return _Lagging(timeline, step or step_of(timeline.times, order), size).added(source, lags)


def with_lags(
    source: Source, formulas: Iterable[object], order: str | None, units: Sequence[str]
) -> Source:
    """The source, with a column for each lag in these formulas."""
    lags = [lag for text in formulas if isinstance(text, str) for lag in _lags_in(text)]
    if isinstance(source, LaggedSource):
        lags = [lag for lag in lags if lag.name not in source.added]
    if not lags:
        return source
    if order is None:
        raise OptionError(
            f"{lags[0].text} needs order=, the column of times, and for several series panel=, "
            "the column of units."
        )
    shared = source.shared_constants.get(STEP)
    return _with(source, lags, order, units, Step.from_constants(shared) if shared else None)


def with_lags_of(
    source: Source,
    designs: Sequence[Design],
    order: str | None,
    units: Sequence[str],
    also: Sequence[str] = (),
) -> Source:
    """New data, with the lags that fitted designs need, unless it has columns of their names."""
    found = (
        lag
        for specification in (design.specification for design in designs)
        for lag in _lags_in(specification.formula.text)
        if lag.name in (*specification.predictors.names, *also) and lag.name not in source.names
    )
    if not (lags := list(dict.fromkeys(found))):
        return source
    assert order is not None
    needed = [order, *units, *(name for lag in lags for name in lag.originals)]
    source = matching_case(source, needed)
    for name in needed:
        if name not in source.names:
            raise DataError(
                f"The new data has no column {name!r}, which the model's lags need. Add it, with "
                f"the earlier rows; or give each lag as a column named like {lags[0].name!r}."
            )
    step = Step.from_constants(designs[0].constants[STEP])
    require_new_column(source, order, "number" if step.unit == "number" else source.kind(order))
    return _with(source, lags, order, units, step)

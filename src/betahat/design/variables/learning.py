"""Learn levels, centres and knots over all usable rows, in as few passes as nesting allows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from betahat.design.frame import (
    UNWANTED,
    RequiredColumns,
    Tally,
    loops_over,
    naming_rows,
)
from betahat.design.held_frames import FrameReader
from betahat.design.variables.expressions import evaluate
from betahat.design.variables.factors import Factor, declared_levels, learn_levels, with_few_repeats
from betahat.design.variables.intervals import learn_breaks
from betahat.design.variables.polynomials import learn_orthogonal
from betahat.design.variables.queries import Learner, Query, Spread, quantiles
from betahat.design.variables.specification import Specification, is_learnt
from betahat.design.variables.splines import learn_knots
from betahat.errors import DataError, counted, listing
from betahat.formula.functions import SPLINES
from betahat.formula.syntax import Call, Expr
from betahat.linalg.kernels.loops import MOST_COMPILED_ROWS
from betahat.sources.batch import Batch
from betahat.sources.source import Source

_BATCH_ROWS = 1 << 17


@dataclass
class Learnt:
    """The constants of each call, the levels of each factor, and the rows that were seen."""

    constants: dict[str, tuple[float, ...]] = field(default_factory=dict)
    factors: dict[Expr, Factor] = field(default_factory=dict)
    declared: set[Expr] = field(default_factory=set)
    """The factors whose order of levels came with the data."""
    tally: Tally | None = None


_record: ContextVar[list[Learnt] | None] = ContextVar("learnt", default=None)


@contextmanager
def recording_learnt() -> Iterator[list[Learnt]]:
    """Collect all that is learnt meanwhile, by a model with however many formulas."""
    record: list[Learnt] = []
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)


def require_rows(tally: Tally) -> None:
    """Refuse data in which no row can be used."""
    if tally.used:
        return
    reasons = [f"{name!r} is missing in {counted(n, 'row')}" for name, n in tally.missing.items()]
    reasons += [f"the weight is zero in {counted(tally.zero_weight, 'row')}"] * bool(
        tally.zero_weight
    )
    if tally.set_aside.get(UNWANTED) == tally.total:
        raise DataError(f"None of the {tally.total:,} rows meets where=. Check its values.")
    if not reasons:
        raise DataError("There are no usable rows: the data is empty.")
    raise DataError(
        f"There are no usable rows: of {tally.total:,}, {listing(reasons)}. "
        "Fill those values, as impute=True does for predictors, or leave the columns out."
    )


def rows_at_once(names: Sequence[str]) -> int:
    """How many rows of these columns to summarise at a time."""
    return min(_BATCH_ROWS, max(2048, 16 * _BATCH_ROWS // len(names)))


def _learn_call(call: Call) -> Learner[tuple[float, ...]]:
    options: Any = call.options
    if call.function == "poly":
        return (yield from learn_orthogonal(call.text, int(options.get("degree", 1))))
    if call.function in SPLINES:
        return (yield from learn_knots(call))
    if call.function == "cut":
        return (yield from learn_breaks(call.text, int(options["breaks"])))
    spread: Spread = yield Query(Spread.of)
    if call.function == "median":
        return tuple((yield from quantiles(spread, [0.5])))
    if call.function == "center":
        return spread.mean, 1.0
    if call.function == "scale":
        centre = spread.mean if options.get("center", True) else 0.0
        squares = spread.squares + spread.count * (spread.mean - centre) ** 2
        scale = math.sqrt(squares / max(spread.count - 1, 1)) if options.get("scale", True) else 1
        # A constant becomes a column of zeros, which is then reported as aliased.
        return centre, float(scale or 1)
    summaries = {"mean": spread.mean, "sd": spread.sd, "min": spread.low, "max": spread.high}
    return (summaries[call.function],)


def _answer(
    source: Source,
    used_columns: RequiredColumns,
    learnt: Learnt,
    queries: Sequence[tuple[Expr, bool, Query]],
) -> tuple[Any, ...]:
    """One pass, for queries on variables that are factors or else calls on a number."""
    constants = dict(learnt.constants)
    loops = loops_over(source, used_columns, learnt.tally)
    read = FrameReader.of(source, used_columns, learnt.tally, loops)
    declared = {expr for expr, _, _ in queries if declared_levels(expr, source) is not None}

    def summarise(batch: Batch) -> tuple[Any, ...]:
        frame = read(batch)
        answers = [
            query.summarise(
                with_few_repeats(expr, frame, constants, expr in declared)
                if is_factor
                else evaluate(expr.operands[0], frame, constants),
                frame.counts,
            )
            for expr, is_factor, query in queries
        ]
        return frame.tally(), *answers

    def merge(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
        pairs = zip(queries, first[1:], second[1:], strict=True)
        return first[0] + second[0], *(query.merge(a, b) for (_, _, query), a, b in pairs)

    rows = rows_at_once(used_columns.names)
    if loops.is_compiled:
        rows = min(2 * rows, MOST_COMPILED_ROWS)
        if source.is_in_memory and read.held is None and not used_columns.numbers:
            # Nothing is copied or kept, and the loops are so short that Python's share would show.
            rows *= 4
    with naming_rows(source):
        tally, *answers = source.reduce(used_columns.names, summarise, rows, merge)
    require_rows(tally)
    learnt.tally = learnt.tally or tally
    return tuple(answers)


def learn(
    source: Source,
    specification: Specification,
    used_columns: RequiredColumns,
    groupings: Sequence[Expr],
    outcomes: Sequence[Expr],
    most_levels: int | None,
    allows_unused: bool = False,
) -> Learnt:
    """Learn what the formula needs, and the levels of binary `outcomes` and of `groupings`.

    With `allows_unused`, groupings may have levels that no usable row has.
    """
    shared = source.shared_constants
    learnt = Learnt(
        {call.text: shared[call.text] for call in specification.learnt if call.text in shared}
    )
    if (record := _record.get()) is not None:
        record.append(learnt)
    calls = [call for call in specification.learnt if call.text not in shared]
    loops = loops_over(source, used_columns)
    waiting: dict[tuple[Expr, bool], Learner[Any]] = {
        **{(call, False): _learn_call(call) for call in calls},
        **{
            (each, True): learn_levels(each, None, source, loops)
            for each in (*groupings, *outcomes)
        },
        **{
            (each, True): learn_levels(each, most_levels, source, loops)
            for each in specification.factors
        },
    }
    # With nothing else to learn, the other columns need not be read.
    is_partial = allows_unused and not (specification.learnt or specification.factors or outcomes)
    if is_partial:
        used_columns = RequiredColumns({}, tuple(each.label for each in groupings))
    asking: dict[tuple[Expr, bool], Query] = {}
    while waiting:
        for (expr, is_factor), learner in waiting.items():
            inner = [node for node in expr.walk() if is_factor or node is not expr]
            ready = all(node.text in learnt.constants for node in inner if is_learnt(node))
            if ready and (expr, is_factor) not in asking:
                asking[expr, is_factor] = next(learner)
        answers = _answer(
            source, used_columns, learnt, [(*key, query) for key, query in asking.items()]
        )
        for key, answer in zip(list(asking), answers, strict=True):
            try:
                asking[key] = waiting[key].send(answer)
            except StopIteration as finished:
                del asking[key], waiting[key]
                expr, is_factor = key
                if not is_factor:
                    learnt.constants[expr.text] = finished.value
                    continue
                factor, declared = finished.value
                codes = source.value_codes(expr.columns).values() if declared else ()
                learnt.factors[expr] = replace(factor, value_codes=next(iter(codes), {}))
                if declared:
                    learnt.declared.add(expr)
    if is_partial:
        learnt.tally = None
    return learnt

"""The values of formula expressions on a batch, in float64."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial, reduce
from typing import Any, cast

import numpy as np
import polars as pl

from betahat.design.frame import Frame, RequiredColumns
from betahat.design.variables.intervals import intervals_of
from betahat.design.variables.polynomials import orthogonal_columns
from betahat.design.variables.specification import (
    COMPARISONS,
    is_choice_of_text,
    is_logical,
    text_comparison,
)
from betahat.design.variables.splines import spline_columns
from betahat.errors import FormulaError, listing
from betahat.formula.functions import BASES, ELEMENTWISE, SUMMARIES
from betahat.formula.syntax import Call, Chain, Constant, Expr, Name, Unary, unwrap
from betahat.linalg.arrays import Floats
from betahat.sources.batch import Batch, Column

Constants = Mapping[str, tuple[float, ...]]
"""What was learnt from the data, by the text of the call that needs it."""

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": operator.pow,
    "&": np.logical_and,
    "|": np.logical_or,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_UNARY: dict[str, Callable[[Any], Any]] = {"+": np.positive, "-": np.negative, "!": np.logical_not}
EXTREMES: Mapping[str, np.ufunc] = {"pmin": np.minimum, "pmax": np.maximum}
_LOG_REMEDY = (
    "A log needs positive values: drop those rows, or, outside an offset, use log1p() if they are "
    "zeros."
)
_REMEDIES = {
    "log": _LOG_REMEDY,
    "log2": _LOG_REMEDY,
    "log10": _LOG_REMEDY,
    "log1p": "log1p() needs values above -1: drop those rows.",
    "sqrt": "A square root needs values of zero or more: drop those rows.",
}


def evaluate(expr: Expr, frame: Frame, constants: Constants) -> Floats:
    """One value a row, with truth values as 0 and 1. An undefined value is an error."""
    with np.errstate(all="ignore"):
        values = _value(expr, frame, constants)
    return values if values.ndim else np.full(frame.size, values)


def is_arithmetic(expr: Expr) -> bool:
    """Whether an expression has only numbers, operators and smooth functions of them."""
    if isinstance(expr, Call) and expr.function in SUMMARIES:
        return True
    match expr:
        case Chain(operators=operators) if not {*operators} <= {*"+-*/^"}:
            return False
        case Call(function=function) if function not in (*ELEMENTWISE, "I", "center", "scale"):
            return False
    return not is_logical(expr) and all(map(is_arithmetic, expr.operands))


def evaluate_at(expr: Expr, numbers: Mapping[str, Floats], constants: Constants) -> Floats:
    """An arithmetic expression at these values of its columns. NaN where it is undefined."""
    # A frame that claims no rows has none to refuse.
    frame = Frame(cast(Batch, None), RequiredColumns({}), None, 0, numbers, {}, {}, 0, {})
    with np.errstate(all="ignore"):
        return _value(expr, frame, constants)


def evaluate_columns(expr: Expr, frame: Frame, constants: Constants) -> list[Floats]:
    """The columns of a numeric variable: several for `poly` and splines, otherwise one."""
    if not isinstance(expr, Call) or expr.function not in BASES:
        return [evaluate(expr, frame, constants)]
    values = evaluate(expr.operands[0], frame, constants)
    if expr.function == "poly":
        return orthogonal_columns(values, constants[expr.text])
    return spline_columns(expr, values, constants[expr.text])


def evaluate_levels(expr: Expr, frame: Frame, constants: Constants) -> Column:
    """The values of an expression that a factor groups by."""
    if isinstance(expr, Call) and expr.function == "cut":
        values = evaluate(expr.operands[0], frame, constants)
        return intervals_of(expr, values, frame, constants.get(expr.text))
    if is_choice_of_text(expr):
        return pl.Series(_chosen_text(expr, frame, constants).tolist(), dtype=pl.String)
    values = evaluate(expr, frame, constants)
    return values.astype(np.bool_) if is_logical(expr) else values


def by_branch(
    call: Expr,
    frame: Frame,
    constants: Constants,
    compute: Callable[[Expr, Frame], Any],
    dtype: type = np.float64,
) -> Any:
    """`ifelse`. Each branch sees only its own rows, and may be undefined on the others."""
    condition, yes, no = call.operands
    holds = evaluate(condition, frame, constants) != 0
    values: Any = np.empty(frame.size, dtype)
    for branch, rows in ((yes, holds), (no, ~holds)):
        used = branch.columns
        narrow = replace(
            frame,
            numbers={name: frame.numbers[name] for name in used if name in frame.numbers},
            labels={name: frame.labels[name] for name in used if name in frame.labels},
        )
        values[rows] = compute(branch, narrow.where(rows) if used else narrow)
    return values


def _chosen_text(expr: Expr, frame: Frame, constants: Constants) -> Any:
    expr = unwrap(expr)
    if isinstance(expr, Constant):
        return expr.value
    return by_branch(expr, frame, constants, partial(_chosen_text, constants=constants), object)


def _value(expr: Expr, frame: Frame, constants: Constants) -> Floats:
    if isinstance(expr, Name):
        return frame.floats(expr.name)
    if isinstance(expr, Constant):
        return np.asarray(expr.value, dtype=np.float64)
    if isinstance(expr, Call) and expr.function in SUMMARIES:
        return np.asarray(constants[expr.text][0])
    if compared := text_comparison(expr):
        assert isinstance(expr, Chain)
        return _compare_with_text(frame, expr.operators[0], *compared)
    if isinstance(expr, Call) and expr.function == "ifelse":
        return np.asarray(by_branch(expr, frame, constants, partial(_value, constants=constants)))

    # One operand at a time, since a chain may be thousands long.
    others = (_value(operand, frame, constants) for operand in expr.operands)
    values = next(others)
    match expr:
        case Unary(operator=sign):
            return np.asarray(_UNARY[sign](values), dtype=np.float64)
        case Chain(operators=operators):
            for symbol, other in zip(operators, others, strict=True):
                values = np.asarray(_OPERATORS[symbol](values, other), dtype=np.float64)
            if operators[0] in (*COMPARISONS, "&", "|"):
                return values
        case Call(function="center" | "scale"):
            centre, scale = constants[expr.text]
            values = (values - centre) / scale
        case Call(function="log", options={"base": float(base)}):
            values = np.log(values) / np.log(base)
        case Call(function="cbind"):
            values = values / (values + next(others))
        case Call(function="pmin" | "pmax" as function):
            values = reduce(EXTREMES[function], others, values)
        case Call(function=function) if function not in ("I", "as.numeric"):
            values = getattr(np, function)(values)
        case _:
            return values
    return _require_finite(expr, np.asarray(values), frame)


def _require_finite(expr: Expr, values: Floats, frame: Frame) -> Floats:
    finite = np.isfinite(values)
    if finite.all() or not frame.size:
        return values
    bad = np.broadcast_to(~finite, frame.size)
    inputs = listing(
        f"{name!r} is {frame.numbers[name][bad.argmax()]:g}"
        for name in expr.columns
        if name in frame.numbers
    )
    remedy = _REMEDIES.get(getattr(expr, "function", ""), "Drop those rows, or change the term.")
    where = f", where {inputs}" if inputs else ""
    raise frame.refuse(bad, f"{expr.text} is undefined or infinite", f"{where}. {remedy}")


def _compare_with_text(
    frame: Frame, symbol: str, name: Name, text: str, column_first: bool
) -> Floats:
    values: Any
    constant: str | float = text
    if frame.used_columns.numbers.get(name.name) in ("date", "datetime"):
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise FormulaError(f'{text!r} is not a date. Write it as in "2024-12-31".') from None
        values = frame.floats(name.name)
        constant = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        constant /= 86_400 if frame.used_columns.numbers[name.name] == "date" else 1
    else:
        values = pl.Series(frame.labels[name.name])
        ordered = isinstance(values.dtype, pl.Enum) and text in values.dtype.categories
        values = values if ordered else values.cast(pl.String)
    pair = (values, constant) if column_first else (constant, values)
    truths = _OPERATORS[symbol](*pair)
    if isinstance(truths, pl.Series) and truths.has_nulls():
        # With impute=True a missing value is a level of its own, unlike any other.
        truths = truths.fill_null(symbol == "!=")
    return np.asarray(truths, dtype=np.float64)

"""Exact derivatives of a design's columns with respect to one data column."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.design.matrix.design import Design
from betahat.design.variables.expressions import EXTREMES, Constants, by_branch, evaluate
from betahat.design.variables.polynomials import orthogonal_columns
from betahat.design.variables.specification import is_logical
from betahat.design.variables.splines import spline_columns
from betahat.formula.functions import SUMMARIES
from betahat.formula.syntax import Call, Chain, Expr, Name, Unary
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block

_DERIVATIVES: dict[str, Callable[[Floats], Any]] = {
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * math.log(2)),
    "log10": lambda x: 1 / (x * math.log(10)),
    "log1p": lambda x: 1 / (1 + x),
    "exp": np.exp,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "abs": np.sign,
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "asinh": lambda x: 1 / np.hypot(1, x),
}
# A polynomial's imaginary part at x + ih is h times its slope, with no cancellation.
_IMAGINARY_STEP = 1e-150


@dataclass(frozen=True, eq=False, slots=True)
class _Dual:
    """A value and its slope, which multiply by the product rule.

    They take the places of the high and low parts of a number in extended precision, so that
    `Design.assemble` forms the slopes of interactions as it forms their values.
    """

    high: Floats
    low: Any

    def __mul__(self, other: "_Dual") -> "_Dual":
        return _Dual(self.high * other.high, self.high * other.low + self.low * other.high)


def varies_with(expr: Expr, name: str) -> bool:
    """Whether an expression can have a slope in a column. A comparison only jumps."""
    if isinstance(expr, Name):
        return expr.name == name
    if is_logical(expr) or (isinstance(expr, Call) and expr.function in SUMMARIES):
        return False
    match expr:
        case Call(function="cut"):
            return False
        case Call(function="ifelse", operands=(_, yes, no)):
            return varies_with(yes, name) or varies_with(no, name)
    return any(varies_with(operand, name) for operand in expr.operands)


def slope(expr: Expr, name: str, frame: Frame, constants: Constants, index: int = 0) -> Any:
    """The derivative of an expression, or of its column `index` for `poly` and splines."""
    if not varies_with(expr, name):
        return 0.0
    if isinstance(expr, Name):
        return 1.0
    if isinstance(expr, Call) and expr.function == "ifelse":
        return by_branch(
            expr, frame, constants, lambda branch, rows: slope(branch, name, rows, constants)
        )
    change, *changes = (slope(operand, name, frame, constants) for operand in expr.operands)
    value, *values = (evaluate(operand, frame, constants) for operand in expr.operands)
    match expr:
        case Unary(operator="-"):
            return -change
        case Chain(operators=operators):
            for symbol, other, other_change in zip(operators, values, changes, strict=True):
                value, change = _combine(symbol, value, change, other, other_change)
        case Call(function="center" | "scale"):
            return change / constants[expr.text][1]
        case Call(function="poly"):
            stepped: Any = value + _IMAGINARY_STEP * 1j
            column = orthogonal_columns(stepped, constants[expr.text])[index]
            return change * column.imag / _IMAGINARY_STEP
        case Call(function="ns" | "bs"):
            return change * spline_columns(expr, value, constants[expr.text], derivative=1)[index]
        case Call(function="pmin" | "pmax" as function):
            return _slope_of_extreme(EXTREMES[function], [value, *values], [change, *changes])
        case Call(function="log", options={"base": float(base)}):
            return change / (value * math.log(base))
        case Call(function=function) if function not in ("I", "as.numeric"):
            return change * _DERIVATIVES[function](value)
    return change


def _slope_of_extreme(extreme: np.ufunc, values: list[Floats], slopes: list[Any]) -> Any:
    """The winning operand's slope. At a tie, the mean of those to either side, as for abs."""
    winner = reduce(extreme, values)
    tied = [np.where(each == winner, own, np.nan) for each, own in zip(values, slopes, strict=True)]
    return (reduce(np.fmin, tied) + reduce(np.fmax, tied)) / 2


def _combine(symbol: str, a: Floats, da: Any, b: Floats, db: Any) -> tuple[Floats, Any]:
    match symbol:
        case "+":
            return a + b, da + db
        case "-":
            return a - b, da - db
        case "*":
            return a * b, da * b + a * db
        case "/":
            return a / b, (da - a / b * db) / b
    through_exponent = a**b * np.log(a) * db if np.any(db) else 0.0
    return a**b, (b * a ** (b - 1) * da if np.any(da) else 0.0) + through_exponent


def slope_block(
    design: Design, frame: Frame, name: str, codes: Sequence[Indices]
) -> tuple[Block, Any]:
    """The derivative of the block of rows with these factor codes, and that of the offset."""
    constants = design.constants
    slopes = [slope(expr, name, frame, constants, index) for expr, index in design.layout.atoms]
    slopes.append(0.0)

    def lift(atom: int, values: Floats, centre: float) -> _Dual:
        return _Dual(values - centre, np.broadcast_to(slopes[atom], frame.size))

    block = design.assemble(design.atoms(frame, with_response=False), codes, lift)
    assert block.low is not None
    flat = np.zeros(frame.size)
    cells = [replace(part, values=flat if part.low is None else part.low) for part in block.cells]
    offsets = design.specification.terms.offsets
    return (
        Block(block.low, tuple(cells), block.order),
        sum(slope(expr, name, frame, constants) for expr in offsets),
    )
